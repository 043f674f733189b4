//! The commands that show, save and correct what an operator has entered for a run.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use readout_store::Store;
use serde::Serialize;

use super::Control;
use crate::runs::{AmendOptions, Manifest, NotesTarget, RunConditions, check_length};

/// What is saved for the run that the page's form is about: the open run; or else one that has been started
/// and has no frame yet; or else the last one.
#[derive(Serialize)]
pub struct RunForm {
    /// The run's number, or `None` for a run that has not opened.
    run: Option<u64>,
    is_closed: bool,
    beam_gev: Option<f64>,
    position: Option<String>,
    /// The named conditions, as they are typed.
    conditions: String,
    /// The number of events at which the run stops.
    events: Option<u64>,
    notes: String,
}

impl RunForm {
    fn new(run: Option<u64>, conditions: RunConditions, events: Option<u64>, notes: String) -> Self {
        let named = conditions.named_as_text();
        let RunConditions { beam_gev, position, .. } = conditions;
        Self { run, is_closed: false, beam_gev, position, conditions: named, events, notes }
    }

    fn of_closed_run(directory: &Path) -> Result<Self> {
        let Manifest { run, conditions, stop_count, notes, .. } = Manifest::read(directory)?;
        let events = stop_count.map(|count| count.events);
        Ok(Self { is_closed: true, ..Self::new(Some(run), conditions, events, notes) })
    }
}

impl Control {
    /// Returns what the page's form is to show.
    pub fn run_form(&self) -> Result<RunForm> {
        let (target, (conditions, events)) = self.session.call(|session| {
            (session.manifests.notes_target(session.is_start_pending()), session.latest_conditions())
        })?;
        match target.recv().context("the graph has stopped")? {
            NotesTarget::Open(runs, notes) => {
                Ok(RunForm::new(runs.first().copied(), conditions, events, notes))
            }
            NotesTarget::Next(notes) => Ok(RunForm::new(None, conditions, events, notes)),
            NotesTarget::Closed(directories) => RunForm::of_closed_run(&directories[0]),
        }
    }

    /// Saves the notes of the run that [`Self::run_form`] describes. Unless that run is closed, later runs
    /// get them too. Returns once they are on disk.
    pub fn set_notes(&self, notes: String) -> Result<String> {
        check_length("the notes", &notes)?;
        let amendment = AmendOptions::of_notes(notes.clone());
        let target = self.session.call(move |session| {
            ensure!(
                session.config().keeps_runs(),
                "the notes are NOT saved: this graph keeps no runs on disk"
            );
            Ok(session.manifests.save_notes(notes, session.is_start_pending()))
        })??;
        match target.recv().context("the graph has stopped")?? {
            NotesTarget::Open(runs, _) => {
                let runs = Vec::from_iter(runs.iter().map(|number| format!("run {number}")));
                Ok(format!("the notes of {} are saved", runs.join(" and ")))
            }
            NotesTarget::Next(_) => Ok("the notes are saved for the next run".to_owned()),
            NotesTarget::Closed(directories) => {
                let messages = directories.iter().map(|directory| amendment.apply(directory));
                Ok(messages.collect::<Result<Vec<_>>>()?.join(", and "))
            }
        }
    }

    /// Corrects a closed run.
    pub fn amend_run(&self, number: u64, options: &AmendOptions) -> Result<String> {
        let directory = self.session.call(|session| session.config().runs.directory.clone())?;
        options.apply(&Store::new(directory).run_path(number))
    }
}
