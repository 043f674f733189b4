//! `recorder`: keeps what came off the wire, as EVIO 6 in the run's directory.
//!
//! When the disk fails it stops recording, loudly, but it never fails the graph: physics goes on.

mod series;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use readout_api::counters;
use readout_api::notice::NoticeKind;
use readout_api::settings::value;
use readout_api::{Context, DiskLimits, Hosting, Plan, SettingError, Settings};
use readout_console::log::Level;
use readout_console::rate_limit::{Limit, RateLimiter};
use readout_data::{FRAMES, Frames, Slice, StrayReason};
use readout_files::Format;
use readout_runtime::{AnyEngine, Control, Counter, DataType, Draft, Engine, Extent, Result, Run, Shared};
use readout_store::{Entry, Role, RunDirectory};
use readout_wire::{aggregate, control};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::series::{Layout, Series};

/// With the source's wait for silent links and the disk's own time, this must come to less than a second.
const FLUSH_PERIOD: Duration = Duration::from_millis(200);

/// Free space is looked at after each flush, and after this much data.
const SPACE_CHECK_HITS: u64 = 2 << 20;

/// Records raw frames as EVIO 6 in each run's directory.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RecorderSettings {
    /// A new file is begun when one would outgrow this.
    #[serde(default = "value::<2000>")]
    #[schemars(range(min = 1, max = 1_000_000))]
    split_mib: u32,
    /// Whether to compress with LZ4. Not every EVIO reader can unpack it.
    #[serde(default)]
    lz4: bool,
    /// An alarm is raised while the disk has less than this free.
    #[serde(default = "value::<10_240>")]
    warn_free_mib: u32,
    /// Recording and tables stop when the disk has less than this free, which leaves room to close the run.
    #[serde(default = "value::<32>")]
    stop_free_mib: u32,
}

impl Settings for RecorderSettings {
    const ENGINE: &str = "recorder";
    const TAKES: &[DataType] = &[FRAMES];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.recorder = Some(DiskLimits {
            warn_free_bytes: (self.warn_free_mib as usize) << 20,
            stop_free_bytes: (self.stop_free_mib as usize) << 20,
        });
        (plan.hosting, plan.uses_store) = (Hosting::Writer, true);
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let format = if self.lz4 { Format::Evio6Lz4 } else { Format::Evio6 };
        let split_bytes = u64::from(self.split_mib) << 20;
        let bytes = context.counter(counters::RECORDED_BYTES);
        let mut recorder = Recorder {
            layout: Layout { format, split_bytes, context: context.clone(), bytes },
            free_mib: self.stop_free_mib.into()..self.warn_free_mib.into(),
            recording: None,
            flushed: Instant::now(),
            unchecked_hits: 0,
            space_alarm_limiter: RateLimiter::new(Limit::ONCE_A_MINUTE),
            frames: context.counter(counters::RECORDED_FRAMES),
            side_slices: context.counter(counters::RECORDED_SIDE_SLICES),
            unrecorded: context.counter(counters::RECORDED_MISSED_FRAMES),
        };
        context.store.start_recording(u64::from(self.stop_free_mib) << 20);
        // Only to warn before the beam does. It is each run that is refused.
        let _ = recorder.check_space();
        Ok(AnyEngine::engine(recorder))
    }
}

/// The recording of one run.
struct Recording {
    directory: Arc<RunDirectory>,
    number: u32,
    /// In the order of [`Role::RECORDED`].
    series: [Series; 3],
    /// The frames recorded or, once End has said, the frames sent. A replay learns from it what was lost.
    count: u32,
    /// The frames that have been taken in, and are not yet known to be written.
    unwritten: u64,
}

struct Recorder {
    layout: Layout,
    /// From where recording stops to where the alarm does.
    free_mib: Range<u64>,
    recording: Option<Recording>,
    flushed: Instant,
    unchecked_hits: u64,
    space_alarm_limiter: RateLimiter,
    frames: Counter,
    side_slices: Counter,
    unrecorded: Counter,
}

impl Recorder {
    fn start(&mut self, run: Run) -> io::Result<()> {
        let directory = self.layout.context.store.directory(run.id)?;
        let series = Role::RECORDED.map(|role| Series::new(&directory, role, &self.layout));
        let number = run.number.unwrap_or(directory.number as u32);
        self.recording = Some(Recording { directory, number, series, count: 0, unwritten: 0 });
        self.check_space()?;
        [control::Control::Prestart { run: number }, control::Control::Go]
            .into_iter()
            .try_for_each(|event| self.mark(event))
    }

    fn mark(&mut self, event: control::Control) -> io::Result<()> {
        self.recording
            .iter_mut()
            .try_for_each(|recording| recording.series[0].event(0, |out| event.write(out)))
    }

    fn record(&mut self, frames: &Frames, extent: &Extent) -> io::Result<()> {
        let Some(Recording { series: [raw, late, unbuilt], count, unwritten, .. }) = &mut self.recording
        else {
            self.unrecorded.add(frames.frames().len() as u64);
            return Ok(());
        };
        *unwritten += frames.frames().len() as u64;
        for frame in frames.frames() {
            let start = frame.time_ns.start;
            let slices = frames.slices_of(frame).iter().map(Slice::view);
            raw.event(1, |out| {
                aggregate::write(out, frame.number as u32, start as u64, !frame.complete, slices)
            })?;
        }
        for (stray, slice) in &frames.strays {
            if *stray == StrayReason::Late { &mut *late } else { &mut *unbuilt }
                .event(1, |out| out.extend_from_slice(&slice.bytes))?;
        }

        *count = frames.frames_sent.unwrap_or(count.wrapping_add(frames.frames().len() as u32));
        self.unchecked_hits += extent.hits;
        if self.unchecked_hits >= SPACE_CHECK_HITS {
            self.check_space()?;
        }
        self.flush_if_due()
    }

    fn flush_if_due(&mut self) -> io::Result<()> {
        let Some(recording) = self.recording.as_mut().filter(|_| self.flushed.elapsed() >= FLUSH_PERIOD)
        else {
            return Ok(());
        };
        self.flushed = Instant::now();
        recording.series.iter_mut().try_for_each(Series::flush)?;
        self.check_space()
    }

    fn finish_run(&mut self) -> io::Result<()> {
        let Some(recording) = &self.recording else { return Ok(()) };
        self.mark(control::Control::End { run: recording.number, frames: recording.count })?;
        self.recording.iter_mut().flat_map(|recording| &mut recording.series).try_for_each(Series::finish)?;
        self.count_written();
        self.recording = None;
        Ok(())
    }

    fn check_space(&mut self) -> io::Result<()> {
        self.unchecked_hits = 0;
        let root = self.layout.context.store.root();
        let disk = match nix::sys::statvfs::statvfs(root) {
            // Someone has removed it, and it is made again with the next file.
            Err(nix::Error::ENOENT) => return Ok(()),
            disk => disk?,
        };
        let free_mib = (disk.blocks_available() * disk.fragment_size()) >> 20;
        if free_mib < self.free_mib.end && self.space_alarm_limiter.admit(1, Instant::now()) {
            let root = root.display();
            let limit = self.free_mib.start;
            let text = format!(
                "the disk is nearly full: {root} has {free_mib} MiB free, and recording stops at {limit}"
            );
            self.layout.context.log(Level::Alarm, text);
        }
        if free_mib < self.free_mib.start {
            return Err(io::Error::other(format!("the disk is full, with {free_mib} MiB free")));
        }
        Ok(())
    }

    fn count_written(&mut self) {
        if let Some(Recording { series, unwritten, .. }) = &mut self.recording {
            let [raw, late, unbuilt] = series.each_mut().map(|series| std::mem::take(&mut series.kept));
            *unwritten -= raw;
            self.frames.add(raw);
            self.side_slices.add(late + unbuilt);
        }
    }

    /// Turns an error into the end of this run's recording. The next run tries again.
    fn survive(&mut self, result: io::Result<()>) -> Result {
        self.count_written();
        let Err(error) = result else { return Ok(()) };
        let root = self.layout.context.store.root().display();
        let text = format!(
            "RECORDING HAS STOPPED in {root}: {error}. What was written is intact, and analysis goes on"
        );
        self.layout.context.log(Level::Error, text);
        // The disk has already failed, and been named for it.
        for series in self.recording.iter_mut().flat_map(|recording| &mut recording.series) {
            let _ = series.finish();
        }
        self.count_written();
        if let Some(recording) = self.recording.take() {
            self.unrecorded.add(recording.unwritten);
            let _ = recording.directory.append(&Entry::RecordingStopped { why: error.to_string() });
        }
        Ok(())
    }
}

impl Engine for Recorder {
    type Input = Frames;
    type Output = ();

    fn process(&mut self, input: &Shared<Frames>, _: &mut Draft<()>) -> Result {
        if let frames @ 1.. = input.extent().dropped_frames {
            let text = "frames were NOT RECORDED, because the disk did not keep up".to_owned();
            self.layout.context.count_fault(&self.unrecorded, frames, NoticeKind::Text(Level::Error, text));
        }
        let result = self.record(input, input.extent());
        self.survive(result)
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        let result = match control {
            Control::RunStart(run) => self.start(run),
            Control::RunEnd => self.finish_run(),
            Control::NextReplica => Ok(()),
        };
        self.survive(result)
    }

    /// The run's files go on as they were begun, and new settings for them hold from the next run.
    fn take_over(&mut self, old: &mut Self) -> bool {
        self.recording = old.recording.take();
        true
    }

    fn idle(&mut self) -> Result {
        let result = self.flush_if_due();
        self.survive(result)
    }
}
