//! The `recorder` engine, which writes the raw frames as EVIO 6 in the run's directory.

use std::io;

use readout_api::{Context, Plan, SettingError, Settings};
use readout_data::{FRAMES, Frames, Slice, StrayReason};
use readout_runtime::{AnyEngine, Control, DataType, Draft, Engine, Result, Shared};
use readout_store::Role;
use readout_wire::aggregated_frame;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::recorder::{FileSeries, FileSettings, Recorder};

/// Records raw frames as EVIO 6 in each run's directory.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RawRecorderSettings {
    #[serde(flatten)]
    files: FileSettings,
}

impl Settings for RawRecorderSettings {
    const ENGINE: &str = "recorder";
    const TAKES: &[DataType] = &[FRAMES];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        self.files.plan(plan);
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let series = Role::RECORDED.map(|(role, prefix)| (role, prefix.to_owned()));
        Ok(AnyEngine::engine(RawRecorder(self.files.open(series.into(), context))))
    }
}

struct RawRecorder(Recorder);

/// Adds a batch to the series of [`Role::RECORDED`].
fn write(frames: &Frames, series: &mut [FileSeries]) -> io::Result<()> {
    let [raw, late, unbuilt] = series else { return Err(io::ErrorKind::InvalidInput.into()) };
    for frame in frames.frames() {
        let start_ns = frame.time_ns.start as u64;
        let slices = frames.slices_of(frame);
        let views = slices.iter().map(Slice::view);
        let write_header = |out: &mut Vec<u8>| {
            aggregated_frame::write_header(out, frame.number as u32, start_ns, !frame.complete, views);
        };
        raw.add_event(1, write_header, slices.iter().map(|slice| &slice.bytes))?;
    }
    for (stray, slice) in &frames.strays {
        let series = if *stray == StrayReason::Late { &mut *late } else { &mut *unbuilt };
        // Strays are far apart in the pool. They are copied at once, or each would hold a page of it.
        series.add_event(1, |out| out.extend_from_slice(&slice.bytes), [])?;
    }
    Ok(())
}

impl Engine for RawRecorder {
    type Input = Frames;
    type Output = ();

    fn process(&mut self, input: &Shared<Frames>, _: &mut Draft<()>) -> Result {
        self.0.count_dropped(input.extent(), "the disk");
        self.0.record(input.frames().len(), input.extent().hits, input.frames_sent, |series| {
            write(input, series)
        })
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        self.0.control(control)
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        self.0.take_over(&mut old.0);
        true
    }

    fn idle(&mut self) -> Result {
        self.0.idle()
    }
}
