//! The `spectrum` and `event-spectrum` engines, which find and track periodic modulations (lines) in the rate
//! of hits or of events.

mod json_and_csv_results;
mod track_and_find_lines;
mod waterfall;

use std::marker::PhantomData;

use readout_api::end_of_run_csv::RunTable;
use readout_api::settings_validation::{value, yes};
use readout_api::{Context, Hosting, Monitor, Plan, SettingError, Settings, SharedMonitor};
use readout_data::{EVENTS, Events, HITS, Hits};
use readout_runtime::{AnyEngine, Batch, Control, DataType, Draft, Engine, Joined, Result, Shared};
use readout_wire::hit_word::{HitWord, TICK_NS};
use readout_wire::{ByteOrder, Words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::track_and_find_lines::LineAnalysis;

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

    /// Adds the times of a batch's hits or events to the analysis, frame by frame.
    fn feed(batch: &Shared<Self>, analysis: &mut LineAnalysis);
}

impl SpectrumInput for Hits {
    const ENGINE: &str = "spectrum";
    const ABOUT: &str =
        "Tracks lines in the hit rate of each group of channels, and surveys the whole rate for others.";
    const TAKES: &[DataType] = &[HITS];

    fn feed(hits: &Shared<Self>, analysis: &mut LineAnalysis) {
        for frame in &hits.frames {
            let banks = hits.banks(frame).map(|(bank, words)| (Some((bank.roc, bank.port.slot().0)), words));
            analysis.add_frame(frame.time_ns.clone(), frame.is_intact, banks);
        }
        analysis.mark_rest_lost(&hits.extent().time_ns);
    }
}

impl SpectrumInput for Joined {
    const ENGINE: &str = "event-spectrum";
    const ABOUT: &str = "Tracks and surveys lines in the rate at which events start. \
         Its second input is the events' hits, which show which frames were lost.";
    const TAKES: &[DataType] = &[EVENTS, HITS];

    fn feed(joined: &Shared<Self>, analysis: &mut LineAnalysis) {
        let Some((events, hits)) = joined.port::<Events>(0).zip(joined.port::<Hits>(1)) else { return };
        let mut starts = events.iter().map(|event| event.start_ns).peekable();
        let mut bytes = Vec::new();
        // If more frames were dropped from the input of events than from the input of hits, there is no way
        // to tell which frames they were, so the whole batch counts as lost.
        for frame in
            hits.frames.iter().filter(|_| events.extent().dropped_frames <= hits.extent().dropped_frames)
        {
            let starts_in_frame = std::iter::from_fn(|| starts.next_if(|start| *start < frame.time_ns.end));
            let ticks = starts_in_frame
                .filter_map(|start| u32::try_from(start - frame.time_ns.start).ok())
                .map(|ns| ns / TICK_NS);
            bytes.clear();
            bytes.extend(ticks.flat_map(|tick| HitWord::new(tick, 0, 0).0.to_be_bytes()));
            analysis.add_frame(
                frame.time_ns.clone(),
                frame.is_intact,
                std::iter::once((None, Words::new(&bytes, ByteOrder::Big))),
            );
        }
        analysis.mark_rest_lost(&joined.extent().time_ns);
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
        plan.hosting = Hosting::Shedding;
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
        let analysis = LineAnalysis::new(
            &self.lines,
            self.groups,
            self.window_s,
            self.survey.then_some(self.bin_ns),
            context,
        );
        Ok(AnyEngine::engine(Spectrum::<S> {
            analysis: context.monitors.register(&context.name, analysis),
            table: self.per_run.then(|| RunTable::new(context)),
            input: PhantomData,
        }))
    }
}

struct Spectrum<S> {
    analysis: SharedMonitor<LineAnalysis>,
    table: Option<RunTable>,
    input: PhantomData<S>,
}

impl<S: SpectrumInput> Engine for Spectrum<S> {
    type Input = S;
    type Output = ();

    fn process(&mut self, input: &Shared<S>, _: &mut Draft<()>) -> Result {
        S::feed(input, &mut self.analysis.lock());
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        match control {
            Control::RunStart(_) => self.analysis.lock().start_run(self.table.is_some()),
            Control::RunEnd | Control::NextReplica => self.analysis.lock().end_run(),
        }
        if let Some(table) = &mut self.table {
            table.on_control(control, || self.analysis.lock().table().unwrap_or_default());
        }
        Ok(())
    }
}
