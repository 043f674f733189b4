//! One line of a trigger: its settings, when it fires, and its prescale.

use std::ops::Range;

use readout_api::{Context, Strings, Upstream, counters, is_name, nearest};
use readout_runtime::{Counter, Gaps};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::start_times::StartTimes;

const DEFAULT_WITHIN_NS: u32 = 16;
const MAX_WITHIN_NS: u32 = 1_000_000;
const MAX_SHIFT_NS: u32 = 10_000_000;
/// How long the events of each input are remembered. It is enough for any line, so that a line that is added
/// during a run can be decided at once.
pub const HISTORY_NS: i64 = (MAX_SHIFT_NS + MAX_WITHIN_NS) as i64;
const MIN_PERIOD_NS: u64 = 100;
/// A pulser pauses after this many periods with no frame at all, so that a jump in the frame numbers cannot
/// make events without end.
const MAX_SILENT_PERIODS: i64 = 1 << 16;

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LineSettings {
    /// Names the line's counters, its column `line_NAME`, and the input `ACTOR:NAME`.
    pub name: String,
    /// Inputs of the trigger. The line fires at the start of each event of the first, if each of the others
    /// has an event that starts within `within_ns` of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>")]
    require: Option<Strings>,
    /// Inputs that must have no event that starts within `within_ns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>")]
    veto: Option<Strings>,
    /// The greatest difference between start times, on either side and inclusive. By default 16.
    #[serde(skip_serializing_if = "Option::is_none")]
    within_ns: Option<u32>,
    /// Keeps a run's first firing, and every Nth after it. By default 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    prescale: Option<u64>,
    /// Makes the line a pulser, which fires at each multiple of this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    every_ns: Option<u64>,
    /// How much earlier the window for counting accidentals lies. By default 1000, or four times `within_ns`
    /// if that is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    shift_ns: Option<u32>,
}

/// What makes a line fire. Streams are given by their index among the trigger's inputs of events.
enum Cause {
    Pulser { every_ns: i64, max_silent_periods: i64 },
    Coincidence { first: usize, others: Vec<usize>, vetoes: Vec<usize>, within_ns: i64, shift_ns: i64 },
}

pub struct Line {
    settings: LineSettings,
    cause: Cause,
    /// How many more firings the prescale drops before it keeps one.
    to_drop: u64,
    fired: Counter,
    kept: Counter,
    accidental: Counter,
}

/// Finds a stream by its entry in `inputs`, or by its actor's name if only one entry has that.
fn find_stream(name: &str, inputs: &[String]) -> Result<usize, String> {
    let streams = || inputs[1..].iter().map(String::as_str).enumerate();
    let of_actor = Vec::from_iter(streams().filter(|(_, input)| input.split(':').next() == Some(name)));
    match (streams().find(|(_, input)| *input == name), &of_actor[..]) {
        (Some((index, _)), _) | (None, &[(index, _)]) => Ok(index),
        _ => Err(format!(
            "names `{name}`, which is not among the events in `inputs`{}",
            nearest(name, streams().map(|(_, input)| input))
        )),
    }
}

impl Line {
    /// Checks a line's settings against the trigger's inputs. An error continues a sentence that starts
    /// with the line's name.
    pub fn new(settings: &LineSettings, upstream: &Upstream) -> Result<Self, String> {
        let inputs = &upstream.inputs;
        let LineSettings { name, require, veto, within_ns, prescale, every_ns, shift_ns } = settings;
        let streams = |names: &Option<Strings>| {
            let names = names.iter().flat_map(Strings::as_slice);
            names.map(|name| find_stream(name, inputs)).collect::<Result<Vec<_>, _>>()
        };
        let required = streams(require)?;
        let vetoes = streams(veto)?;
        let mut all = [&required[..], &vetoes].concat();
        all.sort_unstable();
        let within = within_ns.unwrap_or(DEFAULT_WITHIN_NS);
        let shift = shift_ns.unwrap_or(within.saturating_mul(4).max(1000));
        if let Some(pair) = all.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("names the input `{}` twice", inputs[1 + pair[0]]));
        }
        for (is_valid, why) in [
            (
                is_name(name) && name.len() <= 32 && name.starts_with(char::is_alphabetic),
                "is not a letter and up to 31 letters, digits, `-` and `_`",
            ),
            (*prescale != Some(0), "has a `prescale` of 0; remove the line to turn it off"),
            (within <= MAX_WITHIN_NS, "has a `within_ns` above 1000000"),
            (shift > 2 * within.min(MAX_WITHIN_NS), "has a `shift_ns` that is not above twice `within_ns`"),
            (shift <= MAX_SHIFT_NS, "has a `shift_ns` above 10000000"),
            (
                every_ns.is_none_or(|ns| (MIN_PERIOD_NS..1 << 50).contains(&ns)),
                "needs an `every_ns` from 100 to 10^15",
            ),
        ] {
            if !is_valid {
                return Err(why.to_owned());
            }
        }
        let cause = match (every_ns, required.split_first()) {
            (Some(every_ns), _) if all.is_empty() => Cause::Pulser {
                every_ns: *every_ns as i64,
                // The appliance that has a frame fires the pulses in it.
                max_silent_periods: if upstream.is_share { 0 } else { MAX_SILENT_PERIODS },
            },
            (Some(_), _) => return Err("is a pulser, and so can have no `require` or `veto`".to_owned()),
            (None, None) => return Err("needs `require` or `every_ns`".to_owned()),
            (None, Some((&first, others))) => Cause::Coincidence {
                first,
                others: others.to_vec(),
                vetoes,
                within_ns: within.into(),
                shift_ns: shift.into(),
            },
        };
        let [fired, kept, accidental] = Default::default();
        Ok(Self { settings: settings.clone(), cause, to_drop: 0, fired, kept, accidental })
    }

    pub fn register_counters(&mut self, context: &Context) {
        let name = &self.settings.name;
        self.fired = context.counter(counters::LINES_FIRED.member(name));
        self.kept = context.counter(counters::LINES_KEPT.member(name));
        self.accidental = context.counter(counters::LINES_ACCIDENTAL.member(name));
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// How far past a time the input must be known, to tell whether the line fires then.
    pub fn within_ns(&self) -> i64 {
        if let Cause::Coincidence { within_ns, .. } = self.cause { within_ns } else { 0 }
    }

    pub fn start_run(&mut self) {
        self.to_drop = 0;
    }

    /// Continues the prescale of the line that this one replaces, if their settings are the same.
    pub fn take_over(&mut self, old: &[Self]) {
        self.to_drop = old.iter().find(|old| old.settings == self.settings).map_or(0, |old| old.to_drop);
    }

    /// Counts a trigger that was read from a recording. The firings that were not kept are unknown there.
    pub fn count_recorded(&self) {
        self.fired.add(1);
        self.kept.add(1);
    }

    /// Calls `keep` for each firing in `time_ns` that the prescale keeps. Its second argument says whether
    /// missing data could have changed the line's decision. `silences` are the times that have no frame.
    pub fn fire(
        &mut self,
        time_ns: &Range<i64>,
        streams: &[StartTimes],
        silences: &Gaps,
        mut keep: impl FnMut(i64, bool),
    ) {
        let prescale = self.settings.prescale.unwrap_or(1);
        let [mut fired, mut kept, mut accidental] = [0; 3];
        let to_drop = &mut self.to_drop;
        let mut passes_prescale = || {
            let is_kept = *to_drop == 0;
            *to_drop = if is_kept { prescale } else { *to_drop } - 1;
            fired += 1;
            kept += u64::from(is_kept);
            is_kept
        };
        match self.cause {
            Cause::Pulser { every_ns, max_silent_periods } => {
                pulses(time_ns, every_ns, silences, max_silent_periods)
                    .filter(|_| passes_prescale())
                    .for_each(|ns| keep(ns, false));
            }
            Cause::Coincidence { first, ref others, ref vetoes, within_ns, shift_ns } => {
                for start_ns in streams[first].within(time_ns) {
                    let has_event = |index: &usize, at_ns| streams[*index].has_event_near(at_ns, within_ns);
                    let all_agree = |at_ns| others.iter().all(|index| has_event(index, at_ns));
                    if vetoes.iter().any(|index| has_event(index, start_ns)) {
                        continue;
                    }
                    accidental += u64::from(!others.is_empty() && all_agree(start_ns - shift_ns));
                    if all_agree(start_ns) && passes_prescale() {
                        let mut used = [&first].into_iter().chain(others).chain(vetoes);
                        keep(start_ns, used.any(|&index| streams[index].has_gap_near(start_ns, within_ns)));
                    }
                }
            }
        }
        self.fired.add(fired);
        self.kept.add(kept);
        self.accidental.add(accidental);
    }
}

/// Returns the multiples of `every_ns` in `time_ns`, except those that are `max_silent_periods` or more into
/// one of `silences`.
fn pulses(
    time_ns: &Range<i64>,
    every_ns: i64,
    silences: &Gaps,
    max_silent_periods: i64,
) -> impl Iterator<Item = i64> {
    let first_from = move |mut from_ns: i64| {
        loop {
            let pulse_ns = from_ns + (-from_ns).rem_euclid(every_ns);
            match silences.find(pulse_ns, pulse_ns) {
                Some(silence) if (pulse_ns - silence.start) / every_ns >= max_silent_periods => {
                    from_ns = silence.end
                }
                _ => return pulse_ns,
            }
        }
    };
    let all =
        std::iter::successors(Some(first_from(time_ns.start)), move |last_ns| Some(first_from(last_ns + 1)));
    all.take_while(|pulse_ns| *pulse_ns < time_ns.end)
}
