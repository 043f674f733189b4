//! The `event-recorder` engine, which records only the hits that are in events.
//!
//! Its input is the events, joined with the frames of their source. Every frame is written, with the hit
//! words of the events picked out of it. So the files have the layout of the raw files, and show the same
//! losses.

mod trigger_file;
mod wanted_hits;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use readout_api::notice_queue::NoticeKind;
use readout_api::{ColumnUse, Contents, Context, Plan, SettingError, Settings, counters};
use readout_console::log::Level;
use readout_data::channel_map::MAX_OFFSET_NS;
use readout_data::{Column, EVENTS, Events, Frame, Frames};
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Gaps, Joined, Result, Shared};
use readout_store::Role;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::trigger_file::TriggerFile;
use self::wanted_hits::WantedHits;
use crate::recorder::{FileSettings, Recorder};

/// Records the hits of its events, as they came off the wire, as EVIO 6 in each run's directory.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EventRecorderSettings {
    #[serde(flatten)]
    files: FileSettings,
}

impl Settings for EventRecorderSettings {
    const ENGINE: &str = "event-recorder";
    const TAKES: &[DataType] = &[EVENTS];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        self.files.plan(plan);
        plan.takes_source_frames = true;
        plan.uses_channel_map = true;
        plan.contents = Some(Contents::Events);
        plan.check_input = Some(Arc::new(|upstream| {
            Ok(ColumnUse {
                reads: Vec::from_iter(upstream.column(Column::TRIGGER_NS).cloned()),
                adds: Vec::new(),
            })
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        Ok(AnyEngine::engine(EventRecorder {
            recorder: self.files.open(vec![(Role::Triggered, context.name.to_string())], context),
            has_triggers: context.upstream.column(Column::TRIGGER_NS).is_some(),
            wanted: WantedHits::new(&context.upstream),
            run: RunState::default(),
            kept: context.counter(counters::RECORDED_HITS),
            unknown: context.counter(counters::RECORDED_UNKNOWN_HITS),
            context: context.clone(),
        }))
    }
}

/// What the engine holds of the current run.
#[derive(Default)]
struct RunState {
    /// The frames that later events may still have hits in, each as its batch and its index there.
    waiting: VecDeque<(Shared<Frames>, usize)>,
    /// The number of the last frame that was written, if it was complete.
    last_complete: Option<u64>,
    /// The times at which events may be missing.
    event_gaps: Gaps,
    frames_sent: Option<u32>,
    triggers: Option<TriggerFile>,
}

impl RunState {
    fn frame(&self, position: usize) -> Option<&Frame> {
        self.waiting.get(position).map(|(batch, index)| &batch.frames[*index])
    }

    /// Whether the first waiting frame must be marked as partial. That is also so if the frame is complete
    /// but its events were lost. A channel map spreads a gap to the frames beside it, so those do not count.
    fn is_next_partial(&self) -> bool {
        let Some(Frame { number, time_ns, complete, .. }) = self.frame(0) else { return false };
        let is_beside_gap = self.last_complete.is_none_or(|last| last + 1 != *number)
            || self.frame(1).is_none_or(|next| next.number != number + 1 || !next.complete);
        let gap = self.event_gaps.find(time_ns.start, time_ns.start);
        !complete || (!is_beside_gap && gap.is_some_and(|gap| gap.end >= time_ns.end))
    }
}

struct EventRecorder {
    recorder: Recorder,
    /// Whether the events come from a trigger.
    has_triggers: bool,
    wanted: WantedHits,
    run: RunState,
    kept: Counter,
    unknown: Counter,
    context: Context,
}

impl EventRecorder {
    fn write_triggers(&mut self, events: &Events) -> io::Result<()> {
        let Some(directory) = self.recorder.directory().filter(|_| self.has_triggers) else { return Ok(()) };
        if self.run.triggers.as_mut().is_some_and(TriggerFile::is_removed) {
            self.run.triggers.take().map_or(Ok(()), TriggerFile::close)?;
        }
        match &mut self.run.triggers {
            Some(file) => file,
            none => none.insert(TriggerFile::create(directory, &self.context.name)?),
        }
        .append(events)
    }

    /// Writes the waiting frames that end by `until_ns`.
    fn write_frames(&mut self, until_ns: i64) -> Result {
        let Self { recorder, wanted, run, .. } = self;
        let due = run.waiting.partition_point(|(batch, index)| batch.frames[*index].time_ns.end <= until_ns);
        let remaining = run.waiting.len() - due;
        let result = recorder.record(due, wanted.len() as u64, run.frames_sent, |series| {
            while run.waiting.len() > remaining {
                let is_partial = run.is_next_partial();
                let Some((batch, index)) = run.waiting.pop_front() else { break };
                let frame = &batch.frames[index];
                run.last_complete = frame.complete.then_some(frame.number);
                series[0].add_event(
                    1,
                    |out| wanted.write_frame(frame, batch.slices_of(frame), is_partial, out),
                    [],
                )?;
            }
            Ok(())
        });
        run.waiting.drain(..run.waiting.len() - remaining);
        let written_ns = run.frame(0).map_or(until_ns, |frame| frame.time_ns.start.min(until_ns));
        run.event_gaps.forget_before(written_ns);
        let [kept, unknown] = wanted.forget_before(written_ns);
        self.kept.add(kept);
        if unknown > 0 {
            let text = "events have hits that are in no raw frame, and those are NOT RECORDED".to_owned();
            self.context.count_fault(&self.unknown, unknown, NoticeKind::Text(Level::Error, text));
        }
        result
    }
}

impl Engine for EventRecorder {
    type Input = Joined;
    type Output = ();

    fn process(&mut self, input: &Shared<Joined>, _: &mut Draft<()>) -> Result {
        let (events, frames) =
            input.port::<Events>(0).zip(input.port::<Frames>(1)).ok_or("it needs events")?;
        self.recorder.count_dropped(frames.extent(), "the disk or the analysis");
        self.run.waiting.extend((0..frames.frames.len()).map(|index| (frames.clone(), index)));
        self.run.frames_sent = self.run.frames_sent.or(frames.frames_sent);
        self.run.event_gaps.add(&events.extent().gaps);
        self.wanted.add(events);
        let written = self.write_triggers(events);
        self.recorder.stop_on_error(written)?;
        self.write_frames(events.extent().time_ns.end - MAX_OFFSET_NS as i64)
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        if let Control::RunEnd = control {
            self.write_frames(i64::MAX)?;
            self.wanted.end_run();
            let closed = std::mem::take(&mut self.run).triggers.map_or(Ok(()), TriggerFile::close);
            self.recorder.stop_on_error(closed)?;
        }
        self.recorder.control(control)
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        self.recorder.take_over(&mut old.recorder);
        self.wanted.take_over(&mut old.wanted);
        self.run = std::mem::take(&mut old.run);
        true
    }

    fn idle(&mut self) -> Result {
        self.recorder.idle()
    }
}
