//! `spectrum` and `event-spectrum`: lines in the rate of hits, or of events.

mod analyser;
mod display;

use std::marker::PhantomData;

use readout_api::run_table::RunTable;
use readout_api::settings::{value, yes};
use readout_api::{Context, Hosting, Monitor, Plan, SettingError, Settings, SharedMonitor};
use readout_data::{EVENTS, Events, HITS, Hits};
use readout_runtime::{AnyEngine, Batch, Control, DataType, Draft, Engine, Joined, Result, Shared};
use readout_wire::hit::{HitWord, TICK_NS};
use readout_wire::{ByteOrder, Words};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::analyser::Analyser;

const MAX_LINES: usize = 64;
/// Ticks of 4 ns can show nothing faster.
const MAX_HZ: f64 = 125e6;

/// What can have a spectrum.
pub trait Subject: Batch + Sized {
    const ENGINE: &'static str;
    const ABOUT: &'static str;
    const TAKES: &'static [DataType];

    fn feed(batch: &Shared<Self>, analyser: &mut Analyser);
}

impl Subject for Hits {
    const ENGINE: &str = "spectrum";
    const ABOUT: &str =
        "Tracks lines in the hit rate of each group of channels, and surveys the whole rate for others.";
    const TAKES: &[DataType] = &[HITS];

    fn feed(hits: &Shared<Self>, analyser: &mut Analyser) {
        for frame in &hits.frames {
            let banks = hits.banks(frame).map(|(bank, words)| (Some((bank.roc, bank.port.slot().0)), words));
            analyser.add(frame.time_ns.clone(), frame.is_intact, banks);
        }
        analyser.pass(&hits.extent().time_ns);
    }
}

impl Subject for Joined {
    const ENGINE: &str = "event-spectrum";
    const ABOUT: &str =
        "The same for the starts of events. Its second input is their hits, which say what frames were lost.";
    const TAKES: &[DataType] = &[EVENTS, HITS];

    fn feed(joined: &Shared<Self>, analyser: &mut Analyser) {
        let Some((events, hits)) = joined.port::<Events>(0).zip(joined.port::<Hits>(1)) else { return };
        let mut starts = events.iter().map(|event| event.start_ns).peekable();
        let mut bytes = Vec::new();
        // If the events alone were shed, there is no telling for which frames.
        for frame in
            hits.frames.iter().filter(|_| events.extent().dropped_frames <= hits.extent().dropped_frames)
        {
            let own = std::iter::from_fn(|| starts.next_if(|start| *start < frame.time_ns.end));
            let ticks = own
                .filter_map(|start| u32::try_from(start - frame.time_ns.start).ok())
                .map(|ns| ns / TICK_NS);
            bytes.clear();
            bytes.extend(ticks.flat_map(|tick| HitWord::new(tick, 0, 0).0.to_be_bytes()));
            analyser.add(
                frame.time_ns.clone(),
                frame.is_intact,
                std::iter::once((None, Words::new(&bytes, ByteOrder::Big))),
            );
        }
        analyser.pass(&joined.extent().time_ns);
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
#[schemars(bound = "S: Subject", rename = "Spectrum", description = S::ABOUT)]
pub struct SpectrumSettings<S> {
    /// Up to 64 frequencies to track, in Hz.
    #[serde(default)]
    lines: Vec<f64>,
    /// What each line is given for, beside all hits together: each `channel`, `slot` or `crate`, or only `all`.
    #[serde(default)]
    groups: Groups,
    /// The page shows tracked lines over about this many of the newest seconds.
    #[serde(default = "value::<10>")]
    #[schemars(range(min = 1, max = 86_400))]
    window_s: u32,
    /// Whether to look for other lines.
    #[serde(default = "yes")]
    survey: bool,
    /// The survey's bins of time, a power of two. It holds 131,072 of them, and reaches half of one over this.
    #[serde(default = "value::<16_384>")]
    #[schemars(range(min = 256, max = 1_048_576))]
    bin_ns: u32,
    /// Whether each run's directory gets a table of its lines. If not, the sums go on from run to run.
    #[serde(default = "yes")]
    per_run: bool,
    #[serde(skip)]
    subject: PhantomData<S>,
}

impl<S: Subject> Settings for SpectrumSettings<S> {
    const ENGINE: &'static str = S::ENGINE;
    const TAKES: &'static [DataType] = S::TAKES;
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        (plan.hosting, plan.uses_store) = (Hosting::Shedding, self.per_run);
        SettingError::unless(self.lines.len() <= MAX_LINES, "lines", "at most 64 can be tracked")?;
        SettingError::unless(
            self.lines.iter().all(|hz| (1e-3..=MAX_HZ).contains(hz)),
            "lines",
            "each must be from 0.001 Hz to 125 MHz",
        )?;
        SettingError::unless(self.bin_ns.is_power_of_two(), "bin_ns", "must be a power of two")
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let analyser = Analyser::new(
            &self.lines,
            self.groups,
            self.window_s,
            self.survey.then_some(self.bin_ns),
            context,
        );
        Ok(AnyEngine::engine(Spectrum::<S> {
            analyser: context.monitors.register(&context.name, analyser),
            table: self.per_run.then(|| RunTable::new(context)),
            subject: PhantomData,
        }))
    }
}

struct Spectrum<S> {
    analyser: SharedMonitor<Analyser>,
    table: Option<RunTable>,
    subject: PhantomData<S>,
}

impl<S: Subject> Engine for Spectrum<S> {
    type Input = S;
    type Output = ();

    fn process(&mut self, input: &Shared<S>, _: &mut Draft<()>) -> Result {
        S::feed(input, &mut self.analyser.lock());
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        match control {
            Control::RunStart(_) => self.analyser.lock().start_run(self.table.is_some()),
            Control::RunEnd | Control::NextReplica => self.analyser.lock().end_run(),
        }
        let text = || self.analyser.lock().table().unwrap_or_default();
        self.table.iter_mut().for_each(|table| table.follow(control, text));
        Ok(())
    }
}
