//! Removes the oldest runs, as `runs.keep_runs` and `runs.keep_free_gib` ask. Only a closed run whose
//! `runs.on_close` command has succeeded is ever removed.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use readout_console::log;
use readout_store::Store;

use super::listing_row::directory_bytes;
use super::manifest::{Manifest, RunState};
use super::manifest_file::lock_closed_manifest;
use super::on_close_queue::{OnCloseState, QueuedRun};
use crate::config::RunsSettings;

/// A run's directory gets this name before its files are removed, so that a crash leaves no part of a run
/// that looks like a whole one.
const BEING_REMOVED: &str = "being-removed";

/// Removes the runs that `settings` no longer keep. A run that cannot be removed does not stop the others.
pub fn clean_up(settings: &RunsSettings) -> Result<()> {
    let root = &settings.directory;
    if (settings.keep_runs.is_none() && settings.keep_free_gib.is_none()) || !root.exists() {
        return Ok(());
    }
    let mut result = finish_removal(root).with_context(|| format!("cannot empty {BEING_REMOVED}"));
    let disk = nix::sys::statvfs::statvfs(root)?;
    let free_bytes = disk.blocks_available() * disk.fragment_size();
    // The shortage is measured only once, because some file systems report freed space late.
    let mut wanted_bytes = settings.keep_free_bytes().unwrap_or(0).saturating_sub(free_bytes);
    let first_kept = settings.keep_runs.map_or(Ok(0), |count| first_of_newest(root, count as usize))?;
    if wanted_bytes == 0 && first_kept == 0 {
        return result;
    }
    for (number, run) in QueuedRun::all_done(root) {
        if wanted_bytes == 0 && number >= first_kept {
            break;
        }
        match remove(&run, root) {
            Ok(None) => {}
            Ok(Some(bytes)) => {
                wanted_bytes = wanted_bytes.saturating_sub(bytes);
                let key = if number < first_kept { "keep_runs" } else { "keep_free_gib" };
                log::info!("run {number} is removed from {}, for `runs.{key}`", root.display());
            }
            Err(error) => result = result.and(Err(error.context(format!("cannot remove run {number}")))),
        }
    }
    result
}

/// Returns the lowest number that is kept if the newest `count` closed runs are, or 0 if all are kept.
fn first_of_newest(root: &Path, count: usize) -> io::Result<u64> {
    let runs = Store::new(root.to_owned()).list()?;
    // A closed run is in the queue, unless it closed while there was no command.
    let is_closed = |path: &Path| QueuedRun::of(path).state().is_some() || is_closed(path);
    let open = runs.iter().rev().take_while(|(_, path)| !is_closed(path)).count();
    Ok(runs.iter().rev().nth(open + count).map_or(0, |(number, _)| number + 1))
}

fn is_closed(directory: &Path) -> bool {
    Manifest::read(directory).is_ok_and(|manifest| manifest.state != RunState::Open)
}

/// Removes a run, and returns its size. Returns `None` if the run is not there or must stay.
fn remove(run: &QueuedRun, root: &Path) -> Result<Option<u64>> {
    if run.is_gone() {
        run.forget();
        return Ok(None);
    }
    // A link in place of the directory stands for a run that is kept elsewhere, and takes no space here.
    if run.directory.is_symlink() {
        return Ok(None);
    }
    let lock = lock_closed_manifest(&run.directory)?;
    if run.state() != Some(OnCloseState::Done) || !is_closed(&run.directory) {
        return Ok(None);
    }
    let bytes = directory_bytes(&run.directory)?;
    fs::rename(&run.directory, root.join(BEING_REMOVED))?;
    drop(lock);
    run.forget();
    finish_removal(root)?;
    Ok(Some(bytes))
}

fn finish_removal(root: &Path) -> io::Result<()> {
    let path = root.join(BEING_REMOVED);
    if path.exists() { fs::remove_dir_all(path) } else { Ok(()) }
}
