//! What goes into each run's manifest and journal.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use readout_api::Notices;
use readout_api::counters;
use readout_console::log;
use readout_console::log::Level;
use readout_runtime::{Counts, Missed, OnFailure, Report, Run, RunId};
use readout_store::{Entry, MANIFEST, RunDirectory, Store};

use super::completeness::uncounted_losses;
use super::manifest::{Manifest, RunConditions, RunState, read_journal, timestamp};
use crate::config::Config;
use crate::totals::Totals;

/// The entries that are held for runs that have not opened, and may never.
const MAX_EARLY: usize = 1024;

pub struct Books {
    store: Arc<Store>,
    notices: Notices,
    replay_of: Option<PathBuf>,
    notes: String,
    /// For the next run of each source.
    conditions: BTreeMap<String, RunConditions>,
    /// The runs that have taken the newest conditions.
    heirs: BTreeSet<RunId>,
    /// The graph that each source is in.
    configs: BTreeMap<String, Arc<Config>>,
    /// The newest graph, and the actors that got new engines in it for no reason that it shows.
    newest: (Arc<Config>, Vec<String>),
    open: BTreeMap<RunId, Manifest>,
    early: Vec<(RunId, Entry)>,
}

impl Books {
    pub fn new(store: Arc<Store>, notices: Notices, config: &Config, replay_of: Option<PathBuf>) -> Self {
        let config = Arc::new(config.clone());
        let sources = config.actors.iter().filter(|actor| actor.is_source());
        Self {
            store,
            notices,
            replay_of,
            notes: config.runs.notes.clone(),
            conditions: BTreeMap::new(),
            heirs: BTreeSet::new(),
            configs: sources.map(|source| (source.name.clone(), Arc::clone(&config))).collect(),
            newest: (config, Vec::new()),
            open: BTreeMap::new(),
            early: Vec::new(),
        }
    }

    pub fn numbers(&self) -> BTreeMap<RunId, u64> {
        self.open.iter().map(|(&run, manifest)| (run, manifest.run)).collect()
    }

    pub fn annotate(&mut self, notes: Option<String>, conditions: &RunConditions) -> Result<()> {
        notes.into_iter().for_each(|notes| self.notes = notes);
        self.heirs.clear();
        self.conditions = self.configs.keys().map(|source| (source.clone(), conditions.clone())).collect();
        Ok(())
    }

    pub fn amend(&mut self, notes: String) -> Result<()> {
        self.notes = notes;
        for (&run, manifest) in &mut self.open {
            manifest.notes.clone_from(&self.notes);
            manifest.write(&*self.store.directory(run)?)?;
        }
        Ok(())
    }

    pub fn expect(&mut self, config: Config, renewed: Vec<String>) -> Result<()> {
        // Notes that were given in some other way stand until the graph's own are edited.
        let given = |config: &Config| config.original.get("runs").and_then(|runs| runs.get("notes")).cloned();
        if given(&config) != given(&self.newest.0) {
            self.notes.clone_from(&config.runs.notes);
        }
        self.newest = (Arc::new(config), renewed);
        Ok(())
    }

    pub fn take(&mut self, report: Report, time: SystemTime) -> Result<()> {
        match report {
            Report::Opened(source, run) => self.open(&source, run, time),
            Report::Switched(source, place) => self.switch(&source, place, time),
            Report::Missed(actor, run, Missed { input, bypassed, extent, .. }) => {
                let from_ns = extent.time_ns.start;
                let to_ns = extent.time_ns.end;
                let actor = actor.to_string();
                let frames = extent.dropped_frames;
                let hits = extent.dropped_hits;
                self.note(run, Entry::Missed { actor, input, bypassed, from_ns, to_ns, frames, hits })
            }
            Report::Failed(actor, error, then) => {
                let noted =
                    self.note_in_all(&Entry::Failed { actor: actor.to_string(), why: error.to_string() });
                let cut =
                    (then == OnFailure::Stop).then(|| Entry::CutShort { why: format!("{actor}: {error}") });
                noted.and(cut.map_or(Ok(()), |entry| self.note_in_all(&entry)))
            }
            Report::Restarted(actor) => self.note_in_all(&Entry::Restarted { actor: actor.to_string() }),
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
        // A directory that cannot be made now is tried for again, until the run closes.
        let directory = self.store.directory(run.id);
        self.heirs.extend(conditions.as_ref().map(|_| run.id));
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
        let early: Vec<_> = self.early.extract_if(.., |(other, _)| *other == run.id).collect();
        early.into_iter().try_for_each(|(run, entry)| self.note(run, entry))
    }

    fn switch(&mut self, source: &str, place: Option<(Run, i64)>, time: SystemTime) -> Result<()> {
        let (config, renewed) = self.newest.clone();
        self.configs.insert(source.to_owned(), Arc::clone(&config));
        match place {
            Some((run, time_ns)) if self.open.contains_key(&run.id) => {
                let time_ns = time_ns as u64;
                let settings = config.to_table();
                let frame = time_ns / u64::from(run.frame_ns);
                self.note(run.id, Entry::Change { frame, time_ns, renewed, settings })
            }
            // The new graph may be the first to keep it.
            Some((run, _)) => self.open(source, run, time),
            None => Ok(()),
        }
    }

    fn close(&mut self, run: RunId, counts: BTreeMap<String, Counts>, time: SystemTime) -> Result<()> {
        self.early.retain(|(other, _)| *other != run);
        let closed =
            self.open.remove(&run).map_or(Ok(()), |manifest| self.finish(run, manifest, counts, time));
        self.store.release(run);
        closed
    }

    fn finish(
        &mut self,
        run: RunId,
        mut manifest: Manifest,
        counts: BTreeMap<String, Counts>,
        time: SystemTime,
    ) -> Result<()> {
        let totals = Totals::new(counts, &self.configs[&manifest.source]);
        if self.heirs.remove(&run) && totals.sum(counters::FRAMES_EXPECTED) == 0 {
            self.pass_on(&manifest.source, std::mem::take(&mut manifest.conditions))?;
        }
        (manifest.totals, manifest.ended) = (Some(totals.to_json()), timestamp(time));
        let directory = self.store.directory(run)?;
        directory.recreate_if_removed()?;
        tell_of_removed(&directory, &manifest.source, &self.notices);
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

    /// Makes sure that each open run still has its directory, its manifest and its closed files.
    pub fn audit(&self) {
        for (&run, manifest) in &self.open {
            // The failure to make it has been told.
            let Ok(directory) = self.store.directory(run) else { continue };
            if !directory.path.exists() {
                let text =
                    format!("{} has been removed or moved, and is made again", directory.path.display());
                self.notices.log(&manifest.source, Level::Error, text);
            }
            if !directory.path.join(MANIFEST).exists() {
                // Likewise, and it is tried again at the next look.
                let _ = manifest.write(&directory);
            }
            let _ = directory.recreate_if_removed();
            tell_of_removed(&directory, &manifest.source, &self.notices);
        }
    }

    /// A Prestart that comes just after the operator's start leaves that run empty. The next is the one that
    /// was meant.
    fn pass_on(&mut self, source: &str, conditions: RunConditions) -> Result<()> {
        let Some((&run, next)) = self.open.iter_mut().find(|(_, next)| next.source == source) else {
            self.conditions.insert(source.to_owned(), conditions);
            return Ok(());
        };
        next.conditions = conditions;
        self.heirs.insert(run);
        Ok(next.write(&*self.store.directory(run)?)?)
    }

    pub fn note(&mut self, run: RunId, mut entry: Entry) -> Result<()> {
        if let (Entry::Clock(moment), Some(path)) = (&mut entry, &self.replay_of) {
            moment.utc = Manifest::read(path)?.utc_of(moment.time_ns);
        }
        if let Some(manifest) = self.open.get_mut(&run) {
            let directory = self.store.directory(run)?;
            directory.append(&entry)?;
            if matches!(entry, Entry::Clock(moment) if manifest.note_clock(moment)) {
                manifest.write(&directory)?;
            }
        } else if self.early.len() < MAX_EARLY {
            self.early.push((run, entry));
        }
        Ok(())
    }

    fn note_in_all(&self, entry: &Entry) -> Result<()> {
        self.open.keys().try_for_each(|&run| Ok(self.store.directory(run)?.append(entry)?))
    }
}

/// Raises the alarm for each closed file that has gone.
fn tell_of_removed(directory: &RunDirectory, source: &str, notices: &Notices) {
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
