//! The summary of a run that `readout runs` and the page show as one row.

use std::io;
use std::path::Path;

use anyhow::Result;
use readout_api::counters;
use serde::Serialize;

use super::on_close_queue::{OnCloseState, QueuedRun};
use super::{Amendment, Continuation, Manifest, Quality, RunConditions, RunState, StopCount};

/// One row in a list of runs.
#[derive(Serialize)]
pub struct RunListing {
    /// The run's number in the run store.
    pub run: u64,
    /// The run number that CODA's Prestart gave, if there was a Prestart.
    pub coda_run: Option<u32>,
    /// When the run opened, in UTC.
    pub started: Option<String>,
    /// One of `open`, `interrupted`, `incomplete` and `closed`.
    pub state: &'static str,
    /// The number of frames that were expected. For an interrupted run, it is the number that were recorded.
    pub frames: Option<u64>,
    /// The number of frames that are not complete.
    pub missing: Option<u64>,
    /// The number of frames that were built and not recorded.
    pub unrecorded: u64,
    /// The live time as a percentage, if it is known.
    pub live_time: Option<String>,
    /// A sentence for each thing that the run lacks.
    pub lacks: Vec<String>,
    /// The number of events: those that the run's stop count counted, or else those of the first actor that
    /// finds events. `None` if there is no such actor.
    pub events: Option<u64>,
    /// Which events those are, such as `class beam` or `found by acwec`.
    pub counted: Option<String>,
    /// The number of events at which the run was to stop.
    pub stop_count: Option<StopCount>,
    /// The run that this one continues.
    pub continues: Option<Continuation>,
    /// The operator's judgement of the run.
    pub quality: Option<Quality>,
    /// How far the run's `runs.on_close` command has got, if it has one.
    pub on_close: Option<OnCloseState>,
    /// Why that command failed when it was last tried.
    pub on_close_failure: Option<String>,
    /// The earlier values of the notes, the conditions and the quality.
    pub amendments: Vec<Amendment>,
    /// The total size of the run's files.
    pub bytes: u64,
    /// The beam's energy, the detector's position and any named conditions.
    #[serde(flatten)]
    pub conditions: RunConditions,
    /// The operator's notes.
    pub notes: String,
}

impl RunListing {
    /// Summarises a run from its manifest and the sizes of the files in its directory.
    pub fn new(manifest: Manifest, directory: &Path) -> Result<Self> {
        let coverage = manifest.completeness.as_ref().map(|completeness| &completeness.run);
        let (events, counted) = counted_events(&manifest).unzip();
        let queued = QueuedRun::of(directory);
        let expected = manifest.count(counters::FRAMES_EXPECTED);
        Ok(Self {
            run: manifest.run,
            coda_run: manifest.coda_run,
            state: match manifest.state {
                RunState::Open => "open",
                RunState::Interrupted => "interrupted",
                RunState::Closed if coverage.is_some_and(|run| !run.complete) => "incomplete",
                RunState::Closed => "closed",
            },
            frames: expected.or((manifest.state == RunState::Interrupted)
                .then(|| manifest.recorded_frames().into_values().max().unwrap_or(0))),
            missing: expected
                .zip(manifest.count(counters::FRAMES_COMPLETE))
                .map(|(all, whole)| all.saturating_sub(whole)),
            unrecorded: manifest.unrecorded_frames(),
            live_time: coverage.and_then(|run| run.percent()),
            lacks: coverage.map(|run| run.missing.clone()).unwrap_or_default(),
            events,
            counted,
            stop_count: manifest.stop_count,
            continues: manifest.continues,
            quality: manifest.quality,
            on_close: queued.state(),
            on_close_failure: queued.failure(),
            amendments: manifest.amendments,
            bytes: directory_bytes(directory)?,
            started: manifest.started,
            conditions: manifest.conditions,
            notes: manifest.notes,
        })
    }
}

/// Returns the number of a run's events, and says which events they are.
fn counted_events(manifest: &Manifest) -> Option<(u64, String)> {
    if let Some(StopCount { actor, counter, counted, .. }) = &manifest.stop_count {
        let class = counters::STATES.label_in(counter).map(|class| format!("class {class}"));
        return Some((*counted, class.unwrap_or_else(|| format!("found by {actor}"))));
    }
    manifest.actors_totals().find_map(|(actor, counts)| {
        Some((counters::value_in_json(counts, counters::EVENTS_FOUND)?, format!("found by {actor}")))
    })
}

/// Returns the total size of the files in a run's directory.
pub fn directory_bytes(directory: &Path) -> io::Result<u64> {
    Ok(std::fs::read_dir(directory)?
        .flatten()
        .flat_map(|entry| entry.metadata())
        .map(|file| file.len())
        .sum())
}
