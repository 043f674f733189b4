//! The `spectrum` and `event-spectrum` engines, which find and track periodic modulations (lines) in the rate
//! of hits or of events.
//!
//! Everything that is done for each hit runs on the engine's hot thread, in `track_lines`. That thread sends
//! its sums and counts to a cold thread, where `find_lines` takes the FFTs and keeps the results for the page
//! and the run's table.

mod cold_thread;
mod find_lines;
mod found_lines;
mod hot_channels;
mod json_and_csv_results;
mod line_measurements;
mod track_lines;
mod update;
mod waterfall;

use std::marker::PhantomData;

use readout_api::end_of_run_csv::RunTable;
use readout_api::settings_validation::{value, yes};
use readout_api::{Context, Monitor, Plan, SettingError, Settings};
use readout_data::{EVENTS, Events, HITS, Hits};
use readout_runtime::{AnyEngine, Batch, Control, DataType, Draft, Engine, Joined, Result, Shared};
use readout_wire::hit_word::{HitWord, TICK_NS};
use readout_wire::{ByteOrder, FRAME_NS, Words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::cold_thread::ColdThread;
use self::find_lines::LineAnalysis;
use self::track_lines::LineTracking;
use self::update::Setup;

const MAX_LINES: usize = 64;
/// The highest frequency that can be detected in hit times, which have a resolution of 4 ns.
const MAX_HZ: f64 = 125e6;

/// A type of batch whose rate can be analysed. Each has its own engine.
pub trait SpectrumInput: Batch + Sized {
    /// The engine's name in a graph.
    const ENGINE: &'static str;
    /// The engine's description in `readout engines`.
    const ABOUT: &'static str;
    const TAKES: &'static [DataType];
    /// Whether the input's items belong to channels.
    const HAS_CHANNELS: bool;

    /// Adds the times of a batch's hits or events to `tracking`, from the frame with index `first` on.
    /// Returns the index of the frame to continue from, if `tracking` must wait before that frame.
    fn feed(batch: &Shared<Self>, first: usize, tracking: &mut LineTracking) -> Option<usize>;
}

impl SpectrumInput for Hits {
    const ENGINE: &str = "spectrum";
    const ABOUT: &str =
        "Tracks lines in the hit rate of each group of channels, and surveys the whole rate for others.";
    const TAKES: &[DataType] = &[HITS];
    const HAS_CHANNELS: bool = true;

    fn feed(hits: &Shared<Self>, first: usize, tracking: &mut LineTracking) -> Option<usize> {
        for (index, frame) in hits.frames.iter().enumerate().skip(first) {
            if !tracking.try_start_frame(frame) {
                return Some(index);
            }
            for (bank, words) in hits.banks(frame) {
                tracking.add(Some((bank.roc, bank.port.slot().0)), words);
            }
        }
        None
    }
}

impl SpectrumInput for Joined {
    const ENGINE: &str = "event-spectrum";
    const ABOUT: &str = "Tracks and surveys lines in the rate at which events start. \
         Its second input is the events' hits, which show which frames were lost.";
    const TAKES: &[DataType] = &[EVENTS, HITS];
    const HAS_CHANNELS: bool = false;

    fn feed(joined: &Shared<Self>, first: usize, tracking: &mut LineTracking) -> Option<usize> {
        let (events, hits) = joined.port::<Events>(0).zip(joined.port::<Hits>(1))?;
        // If more frames were dropped from the input of events than from the input of hits, there is no way
        // to tell which frames they were, so the whole batch counts as lost.
        if events.extent().dropped_frames > hits.extent().dropped_frames {
            return None;
        }
        let mut starts = events.iter().map(|event| event.start_ns).peekable();
        let mut words = [[0; 4]; 256];
        for (index, frame) in hits.frames.iter().enumerate().skip(first) {
            if !tracking.try_start_frame(frame) {
                return Some(index);
            }
            let mut ticks = std::iter::from_fn(|| starts.next_if(|start| *start < frame.time_ns.end))
                .filter_map(|start| u32::try_from(start - frame.time_ns.start).ok())
                .map(|ns| ns / TICK_NS)
                .peekable();
            while ticks.peek().is_some() {
                let mut count = 0;
                for (word, tick) in words.iter_mut().zip(&mut ticks) {
                    *word = HitWord::new(tick, 0, 0).0.to_be_bytes();
                    count += 1;
                }
                tracking.add(None, Words::new(words[..count].as_flattened(), ByteOrder::Big));
            }
        }
        None
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Groups {
    #[default]
    Channel,
    Slot,
    Crate,
    All,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "S: SpectrumInput", rename = "Spectrum", description = S::ABOUT)]
pub struct SpectrumSettings<S> {
    /// Up to 64 frequencies to track, in Hz.
    #[serde(default)]
    lines: Vec<f64>,
    /// How hits are grouped when each spectral line is measured: by `channel`, by `slot`, by `crate`, or only
    /// `all` together. The group `all` is always measured.
    #[serde(default)]
    groups: Groups,
    /// The page shows the tracked spectral lines over a sliding window of about this many seconds.
    #[serde(default = "value::<10>")]
    #[schemars(range(min = 1, max = 86_400))]
    window_s: u32,
    /// Whether to run the survey, an FFT search for spectral lines that are not in `lines`.
    #[serde(default = "yes")]
    survey: bool,
    /// The width of a time bin in the FFT search (the survey). It must be a power of two. The survey holds
    /// 131,072 bins, and its highest frequency is 1 / (2 × the width).
    #[serde(default = "value::<16_384>")]
    #[schemars(range(min = 256, max = 1_048_576))]
    bin_ns: u32,
    /// Whether each run's directory gets a table of that run's spectral lines. If not, the measurements
    /// accumulate from run to run.
    #[serde(default = "yes")]
    per_run: bool,
    #[serde(skip)]
    input: PhantomData<S>,
}

impl<S: SpectrumInput> Settings for SpectrumSettings<S> {
    const ENGINE: &'static str = S::ENGINE;
    const TAKES: &'static [DataType] = S::TAKES;
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.is_own_branch = true;
        plan.uses_store = self.per_run;
        SettingError::unless(self.lines.len() <= MAX_LINES, "lines", "at most 64 can be tracked")?;
        SettingError::unless(
            self.lines.iter().all(|hz| (1e-3..=MAX_HZ).contains(hz)),
            "lines",
            "each must be from 0.001 Hz to 125 MHz",
        )?;
        SettingError::unless(self.bin_ns.is_power_of_two(), "bin_ns", "must be a power of two")
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let setup = Setup {
            lines_hz: self.lines.clone(),
            groups: if S::HAS_CHANNELS { self.groups } else { Groups::All },
            window_s: self.window_s,
            is_searching: self.survey,
            // Without a search, the rate of whole frames still shows the sidebands that missing data makes.
            bin_ns: if self.survey { self.bin_ns } else { FRAME_NS },
        };
        let analysis = LineAnalysis::new(&setup, self.per_run, context);
        let analysis = context.monitors.register(&context.name, analysis);
        let mut table = self.per_run.then(|| RunTable::new(context));
        let cold_thread = ColdThread::start(&context.name, &setup, move |update| {
            let offer = analysis.lock().apply(update);
            if let Some((table, control)) = table.as_mut().zip(update.control) {
                table.on_control(control, || analysis.lock().table().unwrap_or_default());
            }
            offer
        })?;
        let tracking = LineTracking::new(&setup, cold_thread);
        Ok(AnyEngine::engine(Spectrum::<S> { tracking, unfinished: None }))
    }
}

struct Spectrum<S> {
    tracking: LineTracking,
    /// A batch that had to wait for the cold thread, and the index of its next frame.
    unfinished: Option<(Shared<S>, usize)>,
}

impl<S: SpectrumInput> Spectrum<S> {
    fn feed(&mut self, batch: &Shared<S>, first: usize) {
        match S::feed(batch, first, &mut self.tracking) {
            Some(next) => self.unfinished = Some((batch.clone(), next)),
            None => self.tracking.end_batch(&batch.extent().time_ns),
        }
    }
}

impl<S: SpectrumInput> Engine for Spectrum<S> {
    type Input = S;
    type Output = ();
    const DEFERS_WORK: bool = true;

    fn process(&mut self, input: &Shared<S>, _: &mut Draft<()>) -> Result {
        self.feed(input, 0);
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        self.tracking.control(control);
        Ok(())
    }

    fn continue_work(&mut self) -> Result<bool> {
        if let Some((batch, next)) = self.unfinished.take() {
            self.feed(&batch, next);
        }
        Ok(self.tracking.catch_up()? && self.unfinished.is_none())
    }
}
