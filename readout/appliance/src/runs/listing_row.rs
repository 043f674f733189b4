//! The summary of a run that `readout runs` and the page show as one row.

use std::path::Path;

use anyhow::Result;
use readout_api::counters;
use serde::Serialize;

use super::{Manifest, RunConditions, RunState};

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
    /// The live time as a percentage, if it is known.
    pub live_time: Option<String>,
    /// A sentence for each thing that the run lacks.
    pub lacks: Vec<String>,
    /// The number of events found. `None` if no actor finds events.
    pub events: Option<u64>,
    /// The total size of the run's files.
    pub bytes: u64,
    /// The beam's energy, and the position of the movable table that carries the detector.
    #[serde(flatten)]
    pub conditions: RunConditions,
    /// The operator's notes.
    pub notes: String,
}

impl RunListing {
    /// Summarises a run from its manifest and the sizes of the files in its directory.
    pub fn new(manifest: Manifest, directory: &Path) -> Result<Self> {
        let coverage = manifest.completeness.as_ref().map(|completeness| &completeness.run);
        let has_finder = manifest
            .actors_totals()
            .any(|(_, counts)| counters::value_in_json(counts, counters::EVENTS_FOUND).is_some());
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
            live_time: coverage.and_then(|run| run.percent()),
            lacks: coverage.map(|run| run.missing.clone()).unwrap_or_default(),
            events: manifest.count(counters::EVENTS_FOUND).filter(|_| has_finder),
            bytes: std::fs::read_dir(directory)?
                .flatten()
                .flat_map(|entry| entry.metadata())
                .map(|file| file.len())
                .sum(),
            started: manifest.started,
            conditions: manifest.conditions,
            notes: manifest.notes,
        })
    }
}
