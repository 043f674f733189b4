//! The `trigger` engine. Its lines decide when to read out, from streams of events, and each of its own
//! events has all the hits in a window around that time.

mod line;
mod tick_set;
mod window_hits;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use readout_api::recorded_triggers::TriggerReader;
use readout_api::{ColumnUse, Context, EventOutput, Plan, SettingError, Settings, Upstream, counters};
use readout_data::{Cell, Column, ColumnKind, EVENTS, Event, Events, HITS, Hits};
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Joined, Result, Shared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::line::{HISTORY_NS, Line, LineSettings};
use self::window_hits::WindowHits;
use crate::start_times::StartTimes;

const MAX_LINES: usize = 64;
/// How far from its trigger a readout window may reach.
const MAX_READOUT_NS: i64 = 1_000_000;

/// Makes an event whenever a line fires, with all the hits of the first input in a window around that time.
/// The other inputs are the streams of events that the lines test.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct TriggerSettings {
    /// The first and the last time of an event's hits, from its trigger, as in `[-100, 300]`.
    readout_ns: [i64; 2],
    /// A list such as `[{ name = "physics", require = ["ecal", "scint"], veto = ["veto"], within_ns = 40 }]`.
    #[schemars(extend("plain" = true))]
    lines: Vec<LineSettings>,
    /// Files of triggers that an `event-recorder` has written. If any are given, the triggers come from there
    /// and the lines are not evaluated. `replay` sets this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    recorded: Vec<PathBuf>,
    /// The `readout_ns` with which those were recorded. Events whose windows reach further are flagged as
    /// cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded_ns: Option<[i64; 2]>,
}

impl TriggerSettings {
    fn lines(&self, upstream: &Upstream) -> std::result::Result<Vec<Line>, SettingError> {
        let line = |(index, line): (usize, &LineSettings)| {
            let is_repeated = self.lines[..index].iter().any(|earlier| earlier.name == line.name);
            let checked =
                if is_repeated { Err("is listed twice".to_owned()) } else { Line::new(line, upstream) };
            checked.map_err(|why| SettingError::new("lines", format!("`{}` {why}", line.name)))
        };
        self.lines.iter().enumerate().map(line).collect()
    }

    /// The time of the trigger, and then a column for each line.
    fn columns(&self) -> Vec<Column> {
        let lines = self.lines.iter().map(|line| Column::of_line(&line.name));
        [Column::new(Column::TRIGGER_NS, ColumnKind::Integer)].into_iter().chain(lines).collect()
    }
}

impl Settings for TriggerSettings {
    const ENGINE: &str = "trigger";
    const TAKES: &[DataType] = &[HITS, EVENTS];
    const GIVES: Option<DataType> = Some(EVENTS);

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        let [from_ns, to_ns] = self.readout_ns;
        let why = format!("must be two times in rising order, from -{MAX_READOUT_NS} to {MAX_READOUT_NS}");
        SettingError::unless(
            [-MAX_READOUT_NS, from_ns, to_ns, MAX_READOUT_NS].is_sorted(),
            "readout_ns",
            &why,
        )?;
        SettingError::unless((1..=MAX_LINES).contains(&self.lines.len()), "lines", "must list from 1 to 64")?;
        plan.repeats_last_port = true;
        plan.is_trigger = true;
        plan.event_output = EventOutput::New;
        let settings = self.clone();
        plan.check_input = Some(Arc::new(move |upstream| {
            let mut channels = upstream.channel_map.iter().flat_map(|map| map.channels());
            let are_aligned = upstream.are_hits_mapped || channels.all(|channel| channel.shift_ticks() == 0);
            let why = "the events have a map's time offsets, and the hits do not; take the hits from the map";
            SettingError::unless(are_aligned, "inputs", why)?;
            settings.lines(upstream).map(|_| ColumnUse { reads: Vec::new(), adds: settings.columns() })
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        if context.is_live && !self.recorded.is_empty() {
            return Err("`recorded` is only for data from files".into());
        }
        let mut lines = self.lines(&context.upstream)?;
        lines.iter_mut().for_each(|line| line.register_counters(context));
        let within_ns = lines.iter().map(Line::within_ns).max().unwrap_or(0);
        Ok(AnyEngine::engine(Trigger {
            readout_ns: self.readout_ns,
            within_ns,
            columns: self.columns(),
            lines,
            streams: context.upstream.inputs[1..].iter().map(|_| StartTimes::default()).collect(),
            inputs: context.upstream.inputs.clone(),
            hits: WindowHits::default(),
            progress: None,
            joins_late: false,
            recorded: (!self.recorded.is_empty()).then(|| TriggerReader::new(&self.recorded)),
            exceeds_recording: self
                .recorded_ns
                .is_some_and(|[from_ns, to_ns]| self.readout_ns[0] < from_ns || self.readout_ns[1] > to_ns),
            firings: Vec::new(),
            windows: Vec::new(),
            triggers: context.counter(counters::TRIGGERS),
        }))
    }
}

/// A time at which some lines have fired, and their prescales have kept it.
#[derive(Clone, Copy)]
struct Firing {
    time_ns: i64,
    /// A bit for each of those lines.
    lines: u64,
    flags: u32,
    /// For a recorded trigger, the number of hits and the id that its event had.
    recorded: Option<(u32, u64)>,
}

/// How far the engine has got in a run.
struct Progress {
    /// The times at which it is not yet known whether a line fires. They end where the input does.
    undecided_ns: Range<i64>,
    /// The end of the last output batch. No later event starts before it.
    sent_ns: i64,
}

struct Trigger {
    readout_ns: [i64; 2],
    /// The widest window of any line.
    within_ns: i64,
    columns: Vec<Column>,
    lines: Vec<Line>,
    inputs: Vec<String>,
    /// The events of each input after the first.
    streams: Vec<StartTimes>,
    hits: WindowHits,
    /// `None` before a run's first input.
    progress: Option<Progress>,
    /// Whether the engine started in the middle of a run.
    joins_late: bool,
    recorded: Option<TriggerReader>,
    /// Whether the readout window reaches beyond the hits that were recorded.
    exceeds_recording: bool,
    /// The firings and the readout windows of the batch that is being made.
    firings: Vec<Firing>,
    windows: Vec<Range<i64>>,
    triggers: Counter,
}

impl Trigger {
    /// Fills `firings` with one entry for each time in `time_ns` at which there is a trigger.
    fn fire(&mut self, time_ns: &Range<i64>) -> Result {
        let Self { lines, streams, hits, recorded, firings, .. } = self;
        firings.clear();
        if let Some(reader) = recorded {
            while let Some(trigger) = reader.next_before(time_ns.end)? {
                let is_named = |line: &&Line| trigger.lines.split(' ').any(|name| name == line.name());
                let own = lines.iter().zip(0..).filter(|(line, _)| is_named(line));
                let own = own
                    .filter(|_| trigger.trigger_ns >= time_ns.start)
                    .inspect(|(line, _)| line.count_recorded());
                if let lines @ 1.. = own.fold(0, |bits, (_, index)| bits | 1 << index) {
                    let time_ns = trigger.trigger_ns;
                    firings.push(Firing {
                        time_ns,
                        lines,
                        flags: trigger.flags,
                        recorded: trigger.hits_and_id,
                    });
                }
            }
        } else {
            for (index, line) in lines.iter_mut().enumerate() {
                line.fire(time_ns, streams, hits.silences(), |time_ns, is_near_gap| {
                    let flags = if is_near_gap { Event::NEAR_GAP } else { 0 };
                    firings.push(Firing { time_ns, lines: 1 << index, flags, recorded: None });
                });
            }
        }
        firings.sort_unstable_by_key(|firing| firing.time_ns);
        firings.dedup_by(|later, first| {
            let is_same = later.time_ns == first.time_ns;
            if is_same {
                first.lines |= later.lines;
                first.flags |= later.flags;
            }
            is_same
        });
        Ok(())
    }

    /// Outputs every event that later input cannot change or, if `is_last`, all that remain.
    fn decide(&mut self, is_last: bool, output: &mut Draft<Events>) -> Result {
        let Some(Progress { undecided_ns, sent_ns }) = &mut self.progress else { return Ok(()) };
        let [from_ns, to_ns] = self.readout_ns;
        let known_ns = undecided_ns.end;
        let until_ns = if is_last { known_ns } else { known_ns - self.within_ns.max(to_ns) };
        let earliest_ns = *sent_ns;
        let is_due = until_ns > undecided_ns.start && (is_last || until_ns + from_ns > earliest_ns);
        if is_due || is_last {
            *sent_ns = (until_ns + if is_last { from_ns.max(0) } else { from_ns }).max(earliest_ns + 1);
        }
        output.extent_mut().time_ns = earliest_ns..*sent_ns;
        if !is_due {
            return Ok(());
        }
        let sent_ns = *sent_ns;
        let decided_ns = std::mem::replace(&mut undecided_ns.start, until_ns)..until_ns;
        self.fire(&decided_ns)?;
        // A window starts before `earliest_ns` only just after a live change has made it reach further back.
        let window = |firing: &Firing| {
            let [start_ns, end_ns] =
                self.readout_ns.map(|offset_ns| (firing.time_ns + offset_ns).max(earliest_ns));
            start_ns..end_ns + 1
        };
        self.windows.clear();
        self.windows.extend(self.firings.iter().map(window));
        self.make_events(known_ns, output);
        self.hits.forget_before(sent_ns.min(until_ns));
        self.streams.iter_mut().for_each(|stream| stream.forget_before(until_ns - HISTORY_NS));
        Ok(())
    }

    /// Outputs an event for each of `firings`. The input so far ends at `known_ns`.
    fn make_events(&mut self, known_ns: i64, output: &mut Events) {
        if self.firings.is_empty() {
            return;
        }
        let parent = self.hits.select(&self.windows);
        for (firing, window) in self.firings.iter().zip(&self.windows) {
            let (hits, charge) = parent.totals(window);
            let mut event = Event::new(window.start, window.end - 1, hits, charge);
            event.flags = firing.flags;
            // A recorded trigger has its flags already. It gets this one too only if it has since lost hits,
            // as the last trigger before a crash may have.
            let has_gap = self.hits.has_gap(window);
            if firing.recorded.map_or(has_gap, |(had, _)| hits < had && (has_gap || window.end > known_ns)) {
                event.flags |= Event::NEAR_GAP;
            }
            if window.start > firing.time_ns + self.readout_ns[0] || self.exceeds_recording {
                event.flags |= Event::CUT;
            }
            event.id = firing.recorded.map_or(event.id, |(_, id)| id);
            output.push(event);
        }
        output.parents.push(parent);
        for (index, column) in self.columns.iter().enumerate() {
            for (cell, firing) in output.cells_mut(column).iter_mut().zip(&self.firings) {
                *cell = Cell(
                    index.checked_sub(1).map_or(firing.time_ns, |line| (firing.lines >> line & 1) as i64),
                );
            }
        }
        output.count_new_events();
        self.triggers.add(output.len() as u64);
    }
}

impl Engine for Trigger {
    type Input = Joined;
    type Output = Events;

    fn process(&mut self, input: &Shared<Joined>, output: &mut Draft<Events>) -> Result {
        let hits = input.port::<Hits>(0).ok_or("its first input must be hits")?;
        let span = &hits.extent().time_ns;
        if span.is_empty() && self.progress.is_none() {
            return Ok(());
        }
        if std::mem::take(&mut self.joins_late) {
            self.hits.begin_late(span.start);
            self.streams.iter_mut().for_each(|stream| stream.begin_late(span.start));
        }
        let sent_ns = span.start + self.readout_ns[0].min(0);
        self.progress.get_or_insert(Progress { undecided_ns: span.clone(), sent_ns }).undecided_ns.end =
            span.end;
        self.hits.add(hits);
        for (port, stream) in (1..).zip(&mut self.streams) {
            stream.add(input.port(port).ok_or("its other inputs must be events")?);
        }
        output.extent_mut().gaps.add_widened(&input.extent().gaps, self.within_ns);
        self.decide(false, output)
    }

    fn control(&mut self, control: Control, output: &mut Draft<Events>) -> Result {
        self.decide(true, output)?;
        self.progress = None;
        self.hits.clear();
        self.streams.fill_with(StartTimes::default);
        self.lines.iter_mut().for_each(Line::start_run);
        self.joins_late = matches!(control, Control::RunStart(run) if run.under_way);
        Ok(())
    }

    /// The new lines apply from the first time that was not decided. They know the recent events of every
    /// input that the old lines had.
    fn take_over(&mut self, old: &mut Self) -> bool {
        self.progress = old.progress.take();
        self.joins_late = old.joins_late;
        std::mem::swap(&mut self.hits, &mut old.hits);
        if self.recorded.is_some() && old.recorded.is_some() {
            self.recorded = old.recorded.take();
        }
        for (input, stream) in self.inputs[1..].iter().zip(&mut self.streams) {
            match (old.inputs[1..].iter().position(|known| known == input), &self.progress) {
                (Some(index), _) => std::mem::swap(stream, &mut old.streams[index]),
                (None, Some(progress)) => stream.begin_late(progress.undecided_ns.end),
                (None, None) => {}
            }
        }
        self.lines.iter_mut().for_each(|line| line.take_over(&old.lines));
        true
    }
}
