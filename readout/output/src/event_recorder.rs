//! The `event-recorder` engine, which records only the hits that are in events.
//!
//! Its input is the events, joined with the frames of their source.

mod trigger_file;

use std::io;
use std::sync::Arc;

use readout_api::notice_queue::NoticeKind;
use readout_api::{ColumnUse, Contents, Context, Plan, SettingError, Settings, counters};
use readout_console::log::Level;
use readout_data::{Column, EVENTS, Events, Frames};
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Joined, Result, Shared};
use readout_store::Role;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::trigger_file::TriggerFile;
use crate::recorder::{FileSettings, Recorder};
use crate::triggered_frames::TriggeredFrames;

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
            frames: TriggeredFrames::new(&context.upstream),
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
    frames_sent: Option<u32>,
    triggers: Option<TriggerFile>,
}

struct EventRecorder {
    recorder: Recorder,
    /// Whether the events come from a trigger.
    has_triggers: bool,
    frames: TriggeredFrames,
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
        let Self { recorder, frames, run, .. } = self;
        let hits = frames.waiting_hits() as u64;
        let result = recorder.record(frames.count_due(until_ns), hits, run.frames_sent, |series| {
            while let Some(frame) = frames.take(until_ns) {
                series[0].add_event(1, |out| frame.write(out), [])?;
            }
            Ok(())
        });
        let [kept, unknown] = frames.forget_before(until_ns);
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
        self.run.frames_sent = self.run.frames_sent.or(frames.frames_sent);
        let until_ns = self.frames.add(events, frames);
        let written = self.write_triggers(events);
        self.recorder.stop_on_error(written)?;
        self.write_frames(until_ns)
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        if let Control::RunEnd = control {
            self.write_frames(i64::MAX)?;
            self.frames.end_run();
            let closed = std::mem::take(&mut self.run).triggers.map_or(Ok(()), TriggerFile::close);
            self.recorder.stop_on_error(closed)?;
        }
        self.recorder.control(control)
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        self.recorder.take_over(&mut old.recorder);
        self.frames.take_over(&mut old.frames);
        self.run = std::mem::take(&mut old.run);
        true
    }

    fn idle(&mut self) -> Result {
        self.recorder.idle()
    }
}
