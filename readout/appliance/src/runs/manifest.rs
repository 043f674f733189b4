//! The contents of a run's `manifest.json`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use readout_api::counters::{self, CounterName};
use readout_api::frame_building_settings::Framing;
use readout_data::channel_map::Channel;
use readout_runtime::Counts;
use readout_store::{FileEntry, FrameTime, split_recorder_name};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Completeness, RunConditions};
use crate::config::ConfigTable;

/// The version of the manifest's format.
pub(super) const VERSION: u32 = 1;

/// Whether and how a run has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// The run is still being taken, or its process died and the run has not been recovered yet.
    #[default]
    Open,
    /// The run ended in the usual way.
    Closed,
    /// The run's process died, and a later process closed the run.
    Interrupted,
}

/// An operator's judgement of a closed run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quality {
    /// The run is fit for analysis.
    Good,
    /// The run needs a closer look.
    Suspect,
    /// The run is not to be used.
    Bad,
}

/// A value that an operator has since replaced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Amendment {
    /// When it was replaced, in UTC.
    pub time: Option<String>,
    /// The key of the manifest that had the value.
    pub key: String,
    /// The old value.
    pub was: Value,
}

/// What lies between a run and the next one that continues it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Break {
    /// The earlier run reached its greatest length or size. No frame lies between the two.
    Rollover,
    /// The appliance was restarted.
    Restart,
}

/// The run that another one continues.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Continuation {
    /// The number of the earlier run.
    pub run: u64,
    /// Why that run closed.
    pub after: Break,
}

/// The number of events at which an operator asked a run to stop, and how many it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopCount {
    /// The number that was asked for.
    pub events: u64,
    /// The actor whose events are counted.
    pub actor: String,
    /// The actor's counter: `states.beam` or `events.found`.
    pub counter: String,
    /// The count in the earlier runs that this one continues.
    pub earlier: u64,
    /// The count in this run.
    pub counted: u64,
}

impl StopCount {
    /// Takes the count in this run from the actors' `counts`, if they have it.
    pub fn update(&mut self, counts: &BTreeMap<String, Counts>) {
        let counted = counts.get(&self.actor).and_then(|counts| counts.get(&self.counter));
        self.counted = counted.copied().unwrap_or(self.counted);
    }
}

/// The description of one run. docs/runs.md has more on each field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the manifest's format.
    pub version: u32,
    /// The run's number in the run store.
    pub run: u64,
    /// The run number that CODA's Prestart gave, if there was a Prestart.
    pub coda_run: Option<u32>,
    /// Whether and how the run has ended.
    pub state: RunState,
    /// When the run opened, in UTC.
    pub started: Option<String>,
    /// When the run closed, in UTC.
    pub ended: Option<String>,
    /// The number and the time of the run's first frame.
    pub first_frame: Option<FrameTime>,
    /// The number and the time of the run's last frame.
    pub last_frame: Option<FrameTime>,
    /// The name and version of the program that took the run.
    pub program: String,
    /// The operator's notes.
    pub notes: String,
    /// The beam's energy, the detector's position and any named conditions.
    #[serde(flatten)]
    pub conditions: RunConditions,
    /// The operator's judgement of the run.
    pub quality: Option<Quality>,
    /// The earlier values of the notes, the conditions and the quality, oldest first.
    #[serde(default)]
    pub amendments: Vec<Amendment>,
    /// The number of events at which the run was to stop.
    pub stop_count: Option<StopCount>,
    /// The run that this one continues.
    pub continues: Option<Continuation>,
    /// The directory of the recorded run, if this run is a replay.
    pub replay_of: Option<PathBuf>,
    /// The name of the source that opened the run.
    pub source: String,
    /// The graph at the start of the run, with every default written out.
    pub settings: ConfigTable,
    /// What the run lacks. `None` while the run is open.
    pub completeness: Option<Completeness>,
    /// The totals of the run's counters, as JSON. `None` if the run is open or was interrupted.
    pub totals: Option<Value>,
    /// The run's files, with their checksums. Empty while the run is open.
    pub files: Vec<FileEntry>,
}

/// Formats a time as a manifest gives it: in UTC, to the millisecond.
pub fn timestamp(time: SystemTime) -> Option<String> {
    Some(format!("{:.3}", jiff::Timestamp::try_from(time).ok()?))
}

impl Manifest {
    pub(crate) fn new(run: u64) -> Self {
        Self {
            version: VERSION,
            run,
            program: format!("readout {}", env!("CARGO_PKG_VERSION")),
            ..Self::default()
        }
    }

    /// Adds the value that `key` has had until now to the amendments.
    pub(super) fn keep_old_value(&mut self, key: &str, was: Value) {
        self.amendments.push(Amendment { time: timestamp(SystemTime::now()), key: key.to_owned(), was });
    }

    /// Returns the number of frames in each series of files that the manifest lists, by the start of their
    /// names: `raw`, or the name of an `event-recorder`.
    pub fn recorded_frames(&self) -> BTreeMap<&str, u64> {
        let mut frames = BTreeMap::new();
        for file in self.files.iter().filter(|file| file.role.holds_frames()) {
            *frames.entry(split_recorder_name(&file.name).map_or("", |(prefix, _)| prefix)).or_default() +=
                file.items;
        }
        frames
    }

    /// Returns the number of frames that the recording lacks, whether its recorder missed them, could not
    /// write them, or was not in the graph at the time. With several recordings, it is that of the worst.
    pub fn unrecorded_frames(&self) -> u64 {
        let built = [counters::FRAMES_COMPLETE, counters::FRAMES_PARTIAL].map(|name| self.count(name));
        let built: u64 = built.into_iter().flatten().sum();
        // The frames that each recording has, and those that it is known to lack.
        let mut recordings = BTreeMap::<&str, (u64, u64)>::new();
        for (actor, totals) in self.actors_totals() {
            let count = |name| counters::value_in_json(totals, name);
            let Some(frames) = count(counters::RECORDED_FRAMES) else { continue };
            let prefix = if count(counters::RECORDED_HITS).is_some() { actor } else { "raw" };
            let (recorded, missed) = recordings.entry(prefix).or_default();
            *recorded += frames;
            *missed += count(counters::RECORDED_MISSED_FRAMES).unwrap_or(0);
        }
        let lacking =
            recordings.values().map(|&(recorded, missed)| built.saturating_sub(recorded).max(missed));
        lacking.max().unwrap_or(0)
    }

    /// Returns one of the run's totals, such as `frames.lost`.
    pub fn count(&self, counter: CounterName<'_>) -> Option<u64> {
        counters::value_in_json(self.totals.as_ref()?, counter)
    }

    /// Returns each actor's name and its part of the run's totals.
    pub fn actors_totals(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.totals.iter().filter_map(|totals| totals["actors"].as_object()).flatten()
    }

    /// Returns a counter, summed over all the run's actors.
    pub fn sum_over_actors(&self, counter: CounterName<'_>) -> u64 {
        self.actors_totals().filter_map(|(_, counts)| counters::value_in_json(counts, counter)).sum()
    }

    /// Returns the settings with which the run's source built its frames. Returns the defaults if the
    /// manifest has no settings, as when the process was killed while the run was opening.
    pub fn source_framing(&self) -> Framing {
        stored_actor(&self.settings, &self.source).unwrap_or_default()
    }

    /// The rows of the channel map that `actor` applied at the start of the run, if it applied one.
    pub fn channel_map_of(&self, actor: &str) -> Option<Vec<Channel>> {
        #[derive(Deserialize)]
        struct ChannelMap {
            channels: Vec<Channel>,
        }

        stored_actor::<ChannelMap>(&self.settings, actor).map(|map| map.channels)
    }

    /// Returns the UTC time at which the crate's clock read `time_ns`, interpolated linearly between the
    /// first frame and the last.
    pub fn utc_of(&self, time_ns: i64) -> Option<jiff::Timestamp> {
        let (first, last) = self.first_frame.zip(self.last_frame)?;
        let elapsed = first.utc?.duration_until(last.utc?);
        let share = (time_ns - first.time_ns) as f64 / (last.time_ns - first.time_ns).max(1) as f64;
        let since = jiff::SignedDuration::try_from_secs_f64(share * elapsed.as_secs_f64()).ok()?;
        first.utc?.checked_add(since).ok()
    }

    /// Updates `first_frame` and `last_frame` with a reading of the crate's clock. Returns whether the
    /// reading is of the first frame.
    pub(crate) fn add_clock_reading(&mut self, reading: FrameTime) -> bool {
        let is_first = self.first_frame.is_none_or(|first| first.frame == reading.frame);
        if is_first {
            self.first_frame = Some(reading);
        }
        self.last_frame = Some(reading);
        is_first
    }
}

/// Reads the settings of `actor` from a graph that a manifest or journal has stored. The fields of `T` select
/// the keys to read. Returns `None` if there is no such actor, or its settings do not fit `T`.
pub(super) fn stored_actor<T: DeserializeOwned>(graph: &ConfigTable, actor: &str) -> Option<T> {
    T::deserialize(graph.get("actors")?.get(actor)?).ok()
}
