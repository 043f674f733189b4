//! The part of the manifest thread's work that comes from the operator: notes, conditions and the stop count.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use readout_runtime::{Counts, RunId};

use super::ManifestWriter;
use crate::runs::RunConditions;
use crate::runs::manifest::{Break, Continuation, Manifest, StopCount};
use crate::runs::saved_control::{ControlFile, SavedControl, SavedSeries};

/// What the session says of an open run, for its manifest.
#[derive(Clone, Default, PartialEq)]
pub struct RunDescription {
    pub conditions: RunConditions,
    pub stop_count: Option<StopCount>,
    /// What lies between the source's previous run and this one, if this one continues it.
    pub continues_after: Option<Break>,
}

/// The runs to which notes that are saved now belong.
pub enum NotesTarget {
    /// The open runs, by their numbers, with the notes of the first.
    Open(Vec<u64>, String),
    /// The latest run of each source, none of which is open.
    Closed(Vec<PathBuf>),
    /// The next run, with the notes that it is to get.
    Next(String),
}

impl ManifestWriter {
    /// Takes up what an earlier process has saved, and keeps `file` up to date from now on.
    pub fn resume(&mut self, file: ControlFile, saved: Option<SavedControl>) -> Result<()> {
        self.control_file = Some(file);
        if let Some(saved) = saved {
            if saved.configured_notes == self.control.configured_notes {
                self.control.notes = saved.notes;
            }
            self.control.series = saved.series;
            self.control.last_runs = saved.last_runs;
        }
        Ok(())
    }

    pub fn save_control(&mut self) -> Result<()> {
        let file = self.control_file.as_mut().filter(|_| self.newest_config.keeps_runs());
        file.map_or(Ok(()), |file| file.write(self.control.clone()))
    }

    pub fn set_series(&mut self, series: Option<SavedSeries>) -> Result<()> {
        self.control.series = series;
        self.save_control()
    }

    pub fn set_later_notes(&mut self, notes: String) -> Result<()> {
        self.control.notes = notes;
        self.save_control()
    }

    /// Puts `description` in a run's manifest: now if the run has one, and otherwise when it gets one.
    pub fn describe_run(&mut self, run: RunId, description: RunDescription) -> Result<()> {
        let Some(manifest) = self.open.get_mut(&run) else {
            self.descriptions.insert(run, description);
            return Ok(());
        };
        manifest.conditions = description.conditions;
        manifest.stop_count = description.stop_count;
        Ok(manifest.write(&*self.store.directory(run)?)?)
    }

    /// Returns the manifest of a run that is opening, with all that the operator has entered for it.
    pub(super) fn described_manifest(&mut self, source: &str, run: RunId) -> Manifest {
        let number = self.store.directory_number(run);
        let description = self.descriptions.remove(&run).unwrap_or_default();
        let previous = self.control.last_runs.insert(source.to_owned(), number);
        Manifest {
            notes: self.control.notes.clone(),
            conditions: description.conditions,
            stop_count: description.stop_count,
            continues: previous
                .zip(description.continues_after)
                .map(|(run, after)| Continuation { run, after }),
            ..Manifest::new(number)
        }
    }

    /// Gives a run that is closing its final count, and passes the sum on to the run that continues it.
    pub(super) fn settle_stop_count(&mut self, closing: &mut Manifest, counts: &BTreeMap<String, Counts>) {
        let Some(stop) = &mut closing.stop_count else { return };
        stop.update(counts);
        let continues =
            |next: &&mut Manifest| next.continues.is_some_and(|earlier| earlier.run == closing.run);
        if let Some(next) = self.open.values_mut().find(continues).and_then(|next| next.stop_count.as_mut()) {
            next.earlier = stop.earlier + stop.counted;
        }
    }

    /// `is_start_pending` says whether an operator has started a run that has no frame yet.
    pub fn notes_target(&self, is_start_pending: bool) -> NotesTarget {
        if let Some(first) = self.open.values().next() {
            return NotesTarget::Open(self.open.values().map(|run| run.run).collect(), first.notes.clone());
        }
        let paths = self.control.last_runs.values().map(|&number| self.store.run_path(number));
        let closed = Vec::from_iter(paths.filter(|path| path.exists()));
        if is_start_pending || closed.is_empty() {
            return NotesTarget::Next(self.control.notes.clone());
        }
        NotesTarget::Closed(closed)
    }

    /// Sets the notes of the open runs and of later runs. What cannot be written keeps its old notes.
    pub fn save_notes(&mut self, notes: String) -> Result<()> {
        for (&run, manifest) in self.open.iter_mut().filter(|(_, manifest)| manifest.notes != notes) {
            let mut changed = Manifest { notes: notes.clone(), ..manifest.clone() };
            changed.keep_old_value("notes", manifest.notes.as_str().into());
            let written = self.store.directory(run).and_then(|directory| changed.write(&directory));
            written.with_context(|| {
                format!("the notes are NOT saved: cannot write the manifest of run {}", manifest.run)
            })?;
            *manifest = changed;
        }
        let old = std::mem::replace(&mut self.control.notes, notes);
        let failure = match self.open.is_empty() {
            true => "the notes are NOT saved",
            false => "the open run has the notes, but they are NOT saved for later runs",
        };
        self.save_control().inspect_err(|_| self.control.notes = old).context(failure)
    }
}
