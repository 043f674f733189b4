//! Writes each run's manifest and journal, from the graph's reports and the operator's commands.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use readout_api::{Notices, counters};
use readout_console::log;
use readout_console::log::Level;
use readout_runtime::{Counts, Missed, OnFailure, Report, Run, RunId};
use readout_store::{Entry, MANIFEST, RunDirectory, Store};

use super::assess_losses::uncounted_losses;
use super::manifest::timestamp;
use super::{Manifest, RunConditions, RunState, read_journal};
use crate::config::Config;
use crate::totals::Totals;

/// The most journal entries that are held for runs that have not opened yet. There is a limit because such a
/// run may never open.
const MAX_EARLY_ENTRIES: usize = 1024;

/// The manifests of the open runs, and what the next runs' manifests are to contain. Its methods wait for the
/// disk, so they are called only on the manifest thread.
pub struct ManifestWriter {
    store: Arc<Store>,
    notices: Notices,
    replay_of: Option<PathBuf>,
    notes: String,
    /// The beam energy and position to record for each source's next run, by the source's name.
    conditions: BTreeMap<String, RunConditions>,
    /// The runs that were given the beam energy and position that the operator last entered. If one of them
    /// closes with no frames, those values pass to the next run.
    runs_with_conditions: BTreeSet<RunId>,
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
            notes: config.runs.notes.clone(),
            conditions: BTreeMap::new(),
            runs_with_conditions: BTreeSet::new(),
            configs: sources.map(|source| (source.name.clone(), Arc::clone(&config))).collect(),
            newest_config: config,
            renewed: Vec::new(),
            open: BTreeMap::new(),
            early_entries: Vec::new(),
        }
    }

    pub fn run_numbers(&self) -> BTreeMap<RunId, u64> {
        self.open.iter().map(|(&run, manifest)| (run, manifest.run)).collect()
    }

    pub fn set_next_run_details(&mut self, notes: Option<String>, conditions: &RunConditions) -> Result<()> {
        if let Some(notes) = notes {
            self.notes = notes;
        }
        self.runs_with_conditions.clear();
        self.conditions = self.configs.keys().map(|source| (source.clone(), conditions.clone())).collect();
        Ok(())
    }

    pub fn set_notes(&mut self, notes: String) -> Result<()> {
        self.notes = notes;
        for (&run, manifest) in &mut self.open {
            manifest.notes.clone_from(&self.notes);
            manifest.write(&*self.store.directory(run)?)?;
        }
        Ok(())
    }

    pub fn announce_change(&mut self, config: Config, renewed: Vec<String>) -> Result<()> {
        // Notes from the command line or from an operator stay in force until `runs.notes` itself is edited.
        let notes_of =
            |config: &Config| config.original.get("runs").and_then(|runs| runs.get("notes")).cloned();
        if notes_of(&config) != notes_of(&self.newest_config) {
            self.notes.clone_from(&config.runs.notes);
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
        let config = &self.configs[source];
        if !config.keeps_runs_of(source) {
            return Ok(());
        }
        let conditions = self.conditions.remove(source);
        // If the directory cannot be made, do not return the error yet. First put the manifest in
        // `self.open`, so that making the directory is retried until the run closes.
        let directory = self.store.directory(run.id);
        if conditions.is_some() {
            self.runs_with_conditions.insert(run.id);
        }
        let manifest = self.open.entry(run.id).or_insert(Manifest {
            coda_run: run.number,
            started: timestamp(time),
            notes: self.notes.clone(),
            conditions: conditions.unwrap_or_default(),
            replay_of: self.replay_of.clone(),
            source: source.to_owned(),
            settings: config.to_table(),
            ..Manifest::new(self.store.directory_number(run.id))
        });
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
        let totals = Totals::new(counts, &self.configs[&manifest.source]);
        if self.runs_with_conditions.remove(&run) && totals.sum(counters::FRAMES_EXPECTED) == 0 {
            self.pass_conditions_on(&manifest.source, std::mem::take(&mut manifest.conditions))?;
        }
        manifest.totals = Some(totals.to_json());
        manifest.ended = timestamp(time);
        let directory = self.store.directory(run)?;
        directory.recreate_if_removed()?;
        report_removed_files(&directory, &manifest.source, &self.notices);
        let inherited = match &self.replay_of {
            Some(path) => uncounted_losses(&Manifest::read(path)?, &read_journal(path)?),
            None => Vec::new(),
        };
        manifest.close(&directory, RunState::Closed, &inherited)?;
        let coverage = manifest.completeness.map(|completeness| completeness.run).filter(|run| !run.complete);
        let remark =
            coverage.map(|run| format!("; it is {run}: {}", run.missing.join("; "))).unwrap_or_default();
        log::info!("run {} closed in {}{remark}", directory.number, directory.path.display());
        Ok(())
    }

    /// Checks that each open run still has its directory, its manifest and its closed files. Recreates the
    /// first two if they are gone, and reports what was removed.
    pub fn check_directories(&self) {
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
        }
    }

    /// Passes the conditions (beam energy and position) of a run that closed with no frames on to the
    /// source's next run. A CODA Prestart event that arrives just after the operator's start leaves such an
    /// empty run, and the operator meant the conditions for the run that follows.
    fn pass_conditions_on(&mut self, source: &str, conditions: RunConditions) -> Result<()> {
        let Some((&run, next)) = self.open.iter_mut().find(|(_, next)| next.source == source) else {
            self.conditions.insert(source.to_owned(), conditions);
            return Ok(());
        };
        next.conditions = conditions;
        self.runs_with_conditions.insert(run);
        Ok(next.write(&*self.store.directory(run)?)?)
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
