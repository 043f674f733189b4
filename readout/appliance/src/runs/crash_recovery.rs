//! Closes the runs that a crash left open.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};

use anyhow::Result;
use readout_console::log;
use readout_store::{Entry, JOURNAL, Role, RunDirectory, Store, checksum_file};

use super::manifest::timestamp;
use super::{Manifest, RunState, read_journal, scan_file};
use crate::supplied_components::RepairTable;

/// Finds the runs that are still marked as open although no process is writing them, and returns their
/// directories, locked.
pub fn lock_abandoned_runs(store: &Store) -> io::Result<Vec<RunDirectory>> {
    let _store_lock = store.lock()?;
    let is_open = |path: &std::path::Path| match Manifest::read(path) {
        Ok(manifest) => manifest.state == RunState::Open,
        Err(_) => Manifest::is_not_yet_written(path),
    };
    let open = store.list()?.into_iter().filter(|(_, path)| is_open(path));
    // Each run is checked again once it is locked, since its process may have closed it in between.
    let locked = open.filter_map(|(number, path)| RunDirectory::lock(&path, number).ok().flatten());
    Ok(locked.filter(|directory| is_open(&directory.path)).collect())
}

/// Repairs an abandoned run's files, and closes the run as interrupted. Logs the result, and returns whether
/// it succeeded.
pub fn close(directory: &RunDirectory, repair_table: RepairTable) -> bool {
    let number = directory.number;
    let path = directory.path.display();
    let result = try_close(directory, repair_table);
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
    let mut files = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    for file in &files {
        manifest.ended = manifest.ended.max(timestamp(file.metadata()?.modified()?));
    }
    // Sorting by name puts a table before its tail file, the side file from which the table is repaired. The
    // repair removes the tail file, so the loop then skips it.
    files.sort_by_key(fs::DirEntry::file_name);
    for entry in files {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_listed = journal.iter().any(|entry| matches!(entry, Entry::File(file) if file.name == name));
        if is_listed || name == JOURNAL || name.starts_with("manifest.") || !entry.path().is_file() {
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
        let scan = scan_file(path, &name, role)?;
        let valid_bytes = scan.valid_bytes;
        if role != Role::Other && valid_bytes < scan.file.bytes {
            // An incomplete last record is cut off, since other programs stop reading at one. The record may
            // still hold whole frames, so it is kept in a separate file.
            let torn = format!("{name}.torn");
            let mut file = File::options().read(true).write(true).open(entry.path())?;
            let mut copy = File::create(path.join(&torn))?;
            file.seek(SeekFrom::Start(valid_bytes))?;
            io::copy(&mut file, &mut copy)?;
            copy.sync_data()?;
            directory.append(&Entry::File(checksum_file(path, &torn, Role::Other, 0)?))?;
            file.set_len(valid_bytes)?;
        }
        File::open(entry.path())?.sync_data()?;
        directory.append(&Entry::File(checksum_file(path, &name, role, scan.valid_items)?))?;
    }
    manifest.close(directory, RunState::Interrupted, &[])
}
