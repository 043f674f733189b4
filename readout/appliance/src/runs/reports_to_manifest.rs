//! Writes each run's manifest and journal, from the graph's reports and the operator's commands.

mod operator_entries;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use readout_api::Notices;
use readout_console::log;
use readout_console::log::Level;
use readout_runtime::{Counter, Counts, Missed, OnFailure, Report, Run, RunId};
use readout_store::{Entry, MANIFEST, Role, RunDirectory, Store};

pub use self::operator_entries::{NotesTarget, RunDescription};
use super::assess_losses::uncounted_losses;
use super::manifest::timestamp;
use super::on_close_queue::QueuedRun;
use super::saved_control::{ControlFile, SavedControl};
use super::{Manifest, RunState, read_journal};
use crate::config::Config;
use crate::totals::Totals;

/// The most journal entries that are held for runs that have not opened yet. There is a limit because such a
/// run may never open.
const MAX_EARLY_ENTRIES: usize = 1024;

/// What the session needs to know of an open run's directory.
#[derive(Clone, Default)]
pub struct OpenRunSummary {
    pub number: u64,
    /// The bytes that the recorders have written, up to this moment.
    pub recorded_bytes: Counter,
    /// The size of the tables, when the directory was last checked.
    pub table_bytes: u64,
}

/// The manifests of the open runs, and what the next runs' manifests are to contain. Its methods wait for the
/// disk, so they are called only on the manifest thread.
pub struct ManifestWriter {
    store: Arc<Store>,
    notices: Notices,
    replay_of: Option<PathBuf>,
    /// What the operator has entered, and is still in force.
    control: SavedControl,
    control_file: Option<ControlFile>,
    /// What the session has said of the open runs that have no manifest.
    descriptions: BTreeMap<RunId, RunDescription>,
    /// The number and the size of each open run that has a manifest.
    summaries: BTreeMap<RunId, OpenRunSummary>,
    /// The version of the graph that each source has switched to.
    configs: BTreeMap<String, Arc<Config>>,
    /// The newest version of the graph, which some sources may not have switched to yet.
    newest_config: Arc<Config>,
    /// The actors that the latest change to the graph restarted, even if their settings stayed the same.
    renewed: Vec<String>,
    open: BTreeMap<RunId, Manifest>,
    early_entries: Vec<(RunId, Entry)>,
}

impl ManifestWriter {
    pub fn new(store: Arc<Store>, notices: Notices, config: &Config, replay_of: Option<PathBuf>) -> Self {
        let config = Arc::new(config.clone());
        let sources = config.actors.iter().filter(|actor| actor.is_source());
        Self {
            store,
            notices,
            replay_of,
            control: SavedControl {
                configured_notes: config.runs.notes.clone(),
                notes: config.runs.notes.clone(),
                ..SavedControl::default()
            },
            control_file: None,
            descriptions: BTreeMap::new(),
            summaries: BTreeMap::new(),
            configs: sources.map(|source| (source.name.clone(), Arc::clone(&config))).collect(),
            newest_config: config,
            renewed: Vec::new(),
            open: BTreeMap::new(),
            early_entries: Vec::new(),
        }
    }

    pub fn summaries(&self) -> BTreeMap<RunId, OpenRunSummary> {
        self.summaries.clone()
    }

    pub fn announce_change(&mut self, config: Config, renewed: Vec<String>) -> Result<()> {
        // Notes from the command line or from an operator stay in force until `runs.notes` itself is edited.
        let notes_of =
            |config: &Config| config.original.get("runs").and_then(|runs| runs.get("notes")).cloned();
        if notes_of(&config) != notes_of(&self.newest_config) {
            self.control.configured_notes.clone_from(&config.runs.notes);
            self.control.notes.clone_from(&config.runs.notes);
        }
        self.newest_config = Arc::new(config);
        self.renewed = renewed;
        Ok(())
    }

    pub fn handle_report(&mut self, report: Report, time: SystemTime) -> Result<()> {
        match report {
            Report::Opened(source, run) => self.open(&source, run, time),
            Report::Switched(source, place) => self.switch(&source, place, time),
            Report::Missed(actor, run, Missed { input, bypassed, extent, .. }) => {
                let from_ns = extent.time_ns.start;
                let to_ns = extent.time_ns.end;
                let actor = actor.to_string();
                let frames = extent.dropped_frames;
                let hits = extent.dropped_hits;
                self.append_to_journal(
                    run,
                    Entry::Missed { actor, input, bypassed, from_ns, to_ns, frames, hits },
                )
            }
            Report::Failed(actor, error, action) => {
                let failed = Entry::Failed { actor: actor.to_string(), why: error.to_string() };
                let mut result = self.append_to_all_journals(&failed);
                if action == OnFailure::Stop {
                    let cut_short = Entry::CutShort { why: format!("{actor}: {error}") };
                    result = result.and(self.append_to_all_journals(&cut_short));
                }
                result
            }
            Report::Restarted(actor) => {
                self.append_to_all_journals(&Entry::Restarted { actor: actor.to_string() })
            }
            Report::Closed(run, counts) => self.close(run, counts, time),
            Report::Ended(_) | Report::AwaitingChange(_) | Report::Drained => Ok(()),
        }
    }

    fn open(&mut self, source: &str, run: Run, time: SystemTime) -> Result<()> {
        let config = Arc::clone(&self.configs[source]);
        if !config.keeps_runs_of(source) {
            return Ok(());
        }
        // If the directory cannot be made, do not return the error yet. First put the manifest in
        // `self.open`, so that making the directory is retried until the run closes.
        let directory = self.store.directory(run.id);
        let manifest = Manifest {
            coda_run: run.number,
            started: timestamp(time),
            replay_of: self.replay_of.clone(),
            source: source.to_owned(),
            settings: config.to_table(),
            ..self.described_manifest(source, run.id)
        };
        let recorded_bytes = directory.as_ref().map(|run| run.recorded_bytes.clone()).unwrap_or_default();
        self.summaries
            .insert(run.id, OpenRunSummary { number: manifest.run, recorded_bytes, table_bytes: 0 });
        let manifest = self.open.entry(run.id).or_insert(manifest);
        let directory = directory?;
        manifest.write(&directory)?;
        log::info!("run {} opened in {}", directory.number, directory.path.display());
        let early_entries: Vec<_> =
            self.early_entries.extract_if(.., |(other, _)| *other == run.id).collect();
        early_entries.into_iter().try_for_each(|(run, entry)| self.append_to_journal(run, entry))
    }

    /// Handles a source's switch to the newest graph. `place` gives the run and the time of the switch, or is
    /// `None` if the switch came between runs.
    fn switch(&mut self, source: &str, place: Option<(Run, i64)>, time: SystemTime) -> Result<()> {
        let config = Arc::clone(&self.newest_config);
        let renewed = self.renewed.clone();
        self.configs.insert(source.to_owned(), Arc::clone(&config));
        match place {
            Some((run, time_ns)) if self.open.contains_key(&run.id) => {
                let time_ns = time_ns as u64;
                let settings = config.to_table();
                let frame = time_ns / u64::from(run.frame_ns);
                self.append_to_journal(run.id, Entry::Change { frame, time_ns, renewed, settings })
            }
            // The run has no manifest yet. It gets one now if the new graph, unlike the old, keeps this
            // source's runs on disk.
            Some((run, _)) => self.open(source, run, time),
            None => Ok(()),
        }
    }

    fn close(&mut self, run: RunId, counts: BTreeMap<String, Counts>, time: SystemTime) -> Result<()> {
        self.early_entries.retain(|(other, _)| *other != run);
        self.descriptions.remove(&run);
        self.summaries.remove(&run);
        let closed = self
            .open
            .remove(&run)
            .map_or(Ok(()), |manifest| self.close_manifest(run, manifest, counts, time));
        self.store.release(run);
        closed
    }

    fn close_manifest(
        &mut self,
        run: RunId,
        mut manifest: Manifest,
        counts: BTreeMap<String, Counts>,
        time: SystemTime,
    ) -> Result<()> {
        self.settle_stop_count(&mut manifest, &counts);
        let totals = Totals::new(counts, &self.configs[&manifest.source]);
        manifest.totals = Some(totals.to_json());
        manifest.ended = timestamp(time);
        let directory = self.store.directory(run)?;
        directory.recreate_if_removed()?;
        report_removed_files(&directory, &manifest.source, &self.notices);
        let inherited = match &self.replay_of {
            Some(path) => uncounted_losses(&Manifest::read(path)?, &read_journal(path)?),
            None => Vec::new(),
        };
        // The run is queued before it is closed, so that no crash can leave it closed and not queued.
        let has_command = !self.newest_config.runs.on_close.is_empty();
        let queued = if has_command { QueuedRun::of(&directory.path).queue() } else { Ok(()) };
        manifest.close(&directory, RunState::Closed, &inherited)?;
        let coverage = manifest.completeness.map(|completeness| completeness.run).filter(|run| !run.complete);
        let remark =
            coverage.map(|run| format!("; it is {run}: {}", run.missing.join("; "))).unwrap_or_default();
        log::info!("run {} closed in {}{remark}", directory.number, directory.path.display());
        queued.with_context(|| format!("cannot queue run {} for `runs.on_close`", directory.number))
    }

    /// Checks that each open run still has its directory, its manifest and its closed files. Recreates the
    /// first two if they are gone, and reports what was removed. Also measures the run's tables.
    pub fn check_directories(&mut self) {
        for (&run, manifest) in &self.open {
            // A failure to make the directory was reported when the run opened.
            let Ok(directory) = self.store.directory(run) else { continue };
            if !directory.path.exists() {
                let text =
                    format!("{} has been removed or moved, and is made again", directory.path.display());
                self.notices.log(&manifest.source, Level::Error, text);
            }
            if !directory.path.join(MANIFEST).exists() {
                // A failure to write the manifest is not reported here, and the write is retried at the next
                // check.
                let _ = manifest.write(&directory);
            }
            let _ = directory.recreate_if_removed();
            report_removed_files(&directory, &manifest.source, &self.notices);
            if let Some(summary) = self.summaries.get_mut(&run) {
                summary.recorded_bytes = directory.recorded_bytes.clone();
                summary.table_bytes = table_bytes(&directory);
            }
        }
    }

    /// Appends an entry to a run's journal, or holds the entry if the run has not opened yet.
    pub fn append_to_journal(&mut self, run: RunId, mut entry: Entry) -> Result<()> {
        if let (Entry::Clock(reading), Some(path)) = (&mut entry, &self.replay_of) {
            reading.utc = Manifest::read(path)?.utc_of(reading.time_ns);
        }
        if let Some(manifest) = self.open.get_mut(&run) {
            let directory = self.store.directory(run)?;
            directory.append(&entry)?;
            if matches!(entry, Entry::Clock(reading) if manifest.add_clock_reading(reading)) {
                manifest.write(&directory)?;
            }
        } else if self.early_entries.len() < MAX_EARLY_ENTRIES {
            self.early_entries.push((run, entry));
        }
        Ok(())
    }

    fn append_to_all_journals(&self, entry: &Entry) -> Result<()> {
        self.open.keys().try_for_each(|&run| Ok(self.store.directory(run)?.append(entry)?))
    }
}

/// Posts an error for each closed file of the run that has been removed since the last call.
fn report_removed_files(directory: &RunDirectory, source: &str, notices: &Notices) {
    for file in directory.take_removed() {
        let path = directory.path.join(&file.name);
        let text = format!(
            "{} HAS BEEN REMOVED or moved, with {}; the run goes on",
            path.display(),
            file.describe_items()
        );
        notices.log(source, Level::Error, text);
    }
}

/// Returns the size of an open run's files, apart from its manifest and those of the recorders. The length of
/// a recorder's open file includes space that is only reserved.
fn table_bytes(directory: &RunDirectory) -> u64 {
    let is_table = |name: &str| Role::of_recorder_file(name).is_none() && !name.starts_with("manifest.");
    let files = std::fs::read_dir(&directory.path).into_iter().flatten().flatten();
    let tables = files.filter(|file| file.file_name().to_str().is_some_and(is_table));
    tables.flat_map(|file| file.metadata()).map(|file| file.len()).sum()
}
