//! Closes the runs that a crash left open.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use readout_api::Share;
use readout_console::log;
use readout_store::{Entry, FrameTime, JOURNAL, Role, RunDirectory, Store, checksum_file};
use readout_wire::FRAME_NS;

use super::manifest::timestamp;
use super::on_close_queue::QueuedRun;
use super::{Manifest, RunState, read_journal, repair_raw_file, scan_file};
use crate::supplied_components::RepairTable;

/// How long after a start the runs that another process had locked are looked at again. A process that has
/// just been killed keeps its locks until the kernel has freed its memory.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// The thread that closes abandoned runs.
pub struct Recovery {
    thread: JoinHandle<bool>,
    /// Dropping this cancels the second look.
    cancel: Sender<()>,
    /// Whether the first look found a run to close.
    pub has_found_run: bool,
}

impl Recovery {
    /// Locks the runs that are still marked as open although no process is writing them, and starts to close
    /// them. With `has_command`, each is queued for `runs.on_close`.
    pub fn start(store: &Store, repair_table: RepairTable, has_command: bool) -> io::Result<Self> {
        let store_lock = store.lock()?;
        let mut open = store.list()?.into_iter().filter(|(_, path)| is_open(path)).collect();
        let abandoned = lock_abandoned(&mut open);
        drop(store_lock);
        let has_found_run = !abandoned.is_empty();
        let (cancel, cancelled) = mpsc::channel();
        let close_all = move |runs: Vec<RunDirectory>| {
            runs.into_iter().filter(|run| !close(run, repair_table, has_command)).count() == 0
        };
        let recover = move || {
            let has_succeeded = close_all(abandoned);
            let looks_again =
                !open.is_empty() && cancelled.recv_timeout(SECOND_LOOK) == Err(RecvTimeoutError::Timeout);
            (!looks_again || close_all(lock_abandoned(&mut open))) && has_succeeded
        };
        let thread = thread::Builder::new().name("recovery".to_owned()).spawn(recover)?;
        Ok(Self { thread, cancel, has_found_run })
    }

    /// Waits for the thread, and returns whether it closed every run that it tried to.
    pub fn finish(self) -> bool {
        drop(self.cancel);
        self.thread.join().unwrap_or(false)
    }
}

fn is_open(run: &Path) -> bool {
    match Manifest::read(run) {
        Ok(manifest) => manifest.state == RunState::Open,
        Err(_) => Manifest::is_not_yet_written(run),
    }
}

/// Removes from `open` the runs that no other process has locked, and returns those that are still open,
/// locked.
fn lock_abandoned(open: &mut Vec<(u64, PathBuf)>) -> Vec<RunDirectory> {
    let mut abandoned = Vec::new();
    open.retain(|(number, path)| {
        let Ok(Some(directory)) = RunDirectory::lock(path, *number) else { return true };
        // The run's process may have closed it since it was listed.
        abandoned.extend(is_open(path).then_some(directory));
        false
    });
    abandoned
}

/// Repairs an abandoned run's files, and closes the run as interrupted. Logs the result, and returns whether
/// it succeeded.
fn close(directory: &RunDirectory, repair_table: RepairTable, has_command: bool) -> bool {
    let number = directory.number;
    let path = directory.path.display();
    let queued = if has_command { QueuedRun::of(&directory.path).queue() } else { Ok(()) };
    let result =
        try_close(directory, repair_table).and(queued.context("cannot queue it for `runs.on_close`"));
    match &result {
        Ok(()) => log::warn!("run {number} in {path} was interrupted, and is now closed"),
        Err(error) => {
            log::error!("cannot close the interrupted run in {path}: {error:#}")
        }
    }
    result.is_ok()
}

fn try_close(directory: &RunDirectory, repair_table: RepairTable) -> Result<()> {
    let path = &directory.path;
    let mut manifest = if Manifest::is_not_yet_written(path) {
        Manifest::new(directory.number)
    } else {
        Manifest::read(path)?
    };
    let journal = read_journal(path)?;
    directory.end_torn_line()?;
    let list_files = || fs::read_dir(path)?.collect::<io::Result<Vec<_>>>();
    let is_listed =
        |name: &str| journal.iter().any(|entry| matches!(entry, Entry::File(file) if file.name == name));
    let mut last_frames = Vec::new();
    for file in list_files()? {
        manifest.ended = manifest.ended.max(timestamp(file.metadata()?.modified()?));
        let name = file.file_name().to_string_lossy().into_owned();
        if Role::of_recorder_file(&name).is_some() && !is_listed(&name) && file.path().is_file() {
            let share = manifest.source_framing().share.filter(|&share| Share::check(Some(share)).is_ok());
            let last_frame = repair_raw_file::repair(directory, &name, &journal, share.unwrap_or_default())?;
            let holds_frames = Role::of_recorder_file(&name).is_some_and(Role::holds_frames);
            last_frames.extend(last_frame.filter(|_| holds_frames));
        }
    }
    let readings = last_frames.into_iter().filter_map(|frame| reading_at(frame, &manifest, &journal));
    if let Some(reading) = readings.max_by_key(|reading| reading.frame) {
        directory.append(&Entry::Clock(reading))?;
    }
    // The files are listed again, since a repair may have added one.
    let mut files = list_files()?;
    // Sorting by name puts a table before its tail file, the side file from which the table is repaired. The
    // repair removes the tail file, so the loop then skips it.
    files.sort_by_key(fs::DirEntry::file_name);
    for entry in files {
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_listed(&name) || name == JOURNAL || name.starts_with("manifest.") || !entry.path().is_file() {
            continue;
        }
        let is_actor =
            |actor: &str| manifest.settings.get("actors").is_none_or(|actors| actors.get(actor).is_some());
        let is_table =
            (name.ends_with(".csv") || name.ends_with(".parquet")) && name.split('.').take(1).all(is_actor);
        if is_table && let Some(rows) = repair_table(&entry.path())? {
            File::open(entry.path())?.sync_data()?;
            directory.append(&Entry::File(checksum_file(path, &name, Role::Table, rows)?))?;
            continue;
        }
        let role = Role::of_recorder_file(&name).unwrap_or(Role::Other);
        File::open(entry.path())?.sync_data()?;
        directory.append(&Entry::File(scan_file(path, &name, role)?.file))?;
    }
    manifest.close(directory, RunState::Interrupted, &[])
}

/// Continues the journal's last reading of the crate's clock, at its nominal rate, to a later frame. Returns
/// `None` if the run ended too soon to reach that frame, as when a link counts its frames apart.
fn reading_at(frame: u32, manifest: &Manifest, journal: &[Entry]) -> Option<FrameTime> {
    /// Allows for frames that were waiting to be received when the clock was read.
    const MARGIN: SignedDuration = SignedDuration::from_secs(5);
    let last = journal.iter().rev().find_map(|entry| match entry {
        Entry::Clock(reading) => Some(reading),
        _ => None,
    })?;
    let frames = frame.wrapping_sub(last.frame as u32);
    let later_ns =
        i64::from(frames) * i64::from(manifest.source_framing().frame_ns.unwrap_or(FRAME_NS).min(FRAME_NS));
    let utc = last.utc?.checked_add(SignedDuration::from_nanos(later_ns)).ok()?;
    let ended: Timestamp = manifest.ended.as_ref()?.parse().ok()?;
    (frames > 0 && utc.duration_since(ended) <= MARGIN).then(|| FrameTime {
        frame: last.frame.saturating_add(frames.into()),
        time_ns: last.time_ns.saturating_add(later_ns),
        utc: Some(utc),
    })
}
