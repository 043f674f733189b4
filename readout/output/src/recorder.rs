//! What both recorders do: write a run's frames as EVIO 6 in its directory, flush them, and watch the disk.
//!
//! If the disk fails, the recorder logs an error and stops recording, but does not fail the graph, so the
//! analysis continues.

mod file_series;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use readout_api::notice_queue::NoticeKind;
use readout_api::settings_validation::value;
use readout_api::{Context, DiskLimits, Hosting, Plan, counters};
use readout_console::log::Level;
use readout_console::rate_limit::{Limit, RateLimiter};
use readout_files::Format;
use readout_runtime::{Control, Counter, Extent, Result, Run};
use readout_store::{Entry, Role, RunDirectory};
use readout_wire::control_event;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::file_series::FileSeries;
use self::file_series::SeriesConfig;

/// The longest that a frame waits before it is written. A frame must reach the disk within a second, and that
/// second covers this period, the source's wait for silent links and the disk's own delay.
const FLUSH_PERIOD: Duration = Duration::from_millis(200);

/// Free space is checked after each flush, and also after this many hits.
const SPACE_CHECK_HITS: u64 = 2 << 20;

/// The settings that both recorders have.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FileSettings {
    /// A new file is started when the current one would grow beyond this size.
    #[serde(default = "value::<2000>")]
    #[schemars(range(min = 1, max = 1_000_000))]
    split_mib: u32,
    /// Whether to compress with LZ4. EVIO's Java and C++ libraries can read the files, but its C library
    /// cannot.
    #[serde(default)]
    lz4: bool,
    /// An alarm is raised while the disk has less free space than this.
    #[serde(default = "value::<10_240>")]
    warn_free_mib: u32,
    /// Recording and tables stop when the disk has less free space than this, which leaves room to close the
    /// run.
    #[serde(default = "value::<32>")]
    stop_free_mib: u32,
}

impl FileSettings {
    pub fn plan(&self, plan: &mut Plan) {
        plan.recorder = Some(DiskLimits {
            warn_free_bytes: (self.warn_free_mib as usize) << 20,
            stop_free_bytes: (self.stop_free_mib as usize) << 20,
        });
        plan.hosting = Hosting::Writer;
        plan.uses_store = true;
    }

    /// Creates a recorder. `series` has the role and the start of the name of each series of files. The first
    /// holds the frames.
    pub fn open(&self, series: Vec<(Role, String)>, context: &Context) -> Recorder {
        let format = if self.lz4 { Format::Evio6Lz4 } else { Format::Evio6 };
        let split_bytes = u64::from(self.split_mib) << 20;
        let bytes = context.counter(counters::RECORDED_BYTES);
        let mut recorder = Recorder {
            config: SeriesConfig { format, split_bytes, context: context.clone(), bytes },
            free_mib: self.stop_free_mib.into()..self.warn_free_mib.into(),
            series,
            recording: None,
            flush_due: Instant::now(),
            unchecked_hits: 0,
            space_alarm_limiter: RateLimiter::new(Limit::ONCE_A_MINUTE),
            frames: context.counter(counters::RECORDED_FRAMES),
            side_slices: context.counter(counters::RECORDED_SIDE_SLICES),
            unrecorded: context.counter(counters::RECORDED_MISSED_FRAMES),
        };
        context.store.start_recording(u64::from(self.stop_free_mib) << 20);
        // Check the disk now, only to warn the operator before there is beam. The error is ignored, because a
        // full disk stops the recording of each run but must not stop the engine from opening.
        let _ = recorder.check_space();
        recorder
    }
}

/// The recording of one run.
struct Recording {
    directory: Arc<RunDirectory>,
    number: u32,
    /// The series of files that holds the frames, and then any that hold single slices.
    series: Vec<FileSeries>,
    /// The frame count to write in the End control event. It is the number of frames recorded, until the
    /// source's own End event gives the number sent. A replay learns from this count how many frames were
    /// lost.
    count: u32,
    /// The number of frames that have been accepted but are not yet known to be written.
    unwritten: u64,
}

pub struct Recorder {
    config: SeriesConfig,
    series: Vec<(Role, String)>,
    /// Two limits on free disk space: recording stops below `start`, and an alarm is raised below `end`.
    free_mib: Range<u64>,
    recording: Option<Recording>,
    flush_due: Instant,
    unchecked_hits: u64,
    space_alarm_limiter: RateLimiter,
    frames: Counter,
    side_slices: Counter,
    unrecorded: Counter,
}

impl Recorder {
    fn start(&mut self, run: Run) -> io::Result<()> {
        let directory = self.config.context.store.directory(run.id)?;
        let series =
            self.series.iter().map(|role| FileSeries::new(&directory, role.clone(), &self.config)).collect();
        let number = run.number.unwrap_or(directory.number as u32);
        self.recording = Some(Recording { directory, number, series, count: 0, unwritten: 0 });
        self.check_space()?;
        self.write_controls(&[control_event::Control::Prestart { run: number }, control_event::Control::Go])?;
        // Write the new file's header now, so that a crash does not leave the file empty.
        self.flush()
    }

    /// Adds control events to the raw files, in a record of their own. So the records of frames do not depend
    /// on the pauses before a run's first frame and after its last.
    fn write_controls(&mut self, events: &[control_event::Control]) -> io::Result<()> {
        let Some(Recording { series, .. }) = &mut self.recording else { return Ok(()) };
        let raw = &mut series[0];
        raw.end_record()?;
        events.iter().try_for_each(|event| raw.add_event(0, |out| event.write(out), []))?;
        raw.end_record()
    }

    /// The directory of the run that is being recorded, unless the recording has stopped.
    pub fn directory(&self) -> Option<&Arc<RunDirectory>> {
        self.recording.as_ref().map(|recording| &recording.directory)
    }

    /// Counts and reports the frames of a batch that were dropped before they reached the recorder.
    pub fn count_dropped(&self, extent: &Extent, why: &str) {
        if let frames @ 1.. = extent.dropped_frames {
            let text = format!("frames were NOT RECORDED, because {why} did not keep up");
            self.config.context.count_fault(&self.unrecorded, frames, NoticeKind::Text(Level::Error, text));
        }
    }

    /// Calls `write` to add `frames` frames to the series of files, unless the recording has stopped. They
    /// have at most `hits` hits. `frames_sent` is the count in the source's End event, if that has come.
    pub fn record(
        &mut self,
        frames: usize,
        hits: u64,
        frames_sent: Option<u32>,
        write: impl FnOnce(&mut [FileSeries]) -> io::Result<()>,
    ) -> Result {
        let Some(Recording { series, count, unwritten, .. }) = &mut self.recording else {
            self.unrecorded.add(frames as u64);
            return Ok(());
        };
        *unwritten += frames as u64;
        *count = frames_sent.unwrap_or(count.wrapping_add(frames as u32));
        self.unchecked_hits += hits;
        let result = write(series).and_then(|()| self.check_and_flush());
        self.stop_on_error(result)
    }

    fn check_and_flush(&mut self) -> io::Result<()> {
        if self.unchecked_hits >= SPACE_CHECK_HITS {
            self.check_space()?;
        }
        self.flush_if_due()
    }

    fn flush_if_due(&mut self) -> io::Result<()> {
        if Instant::now() >= self.flush_due { self.flush() } else { Ok(()) }
    }

    /// Writes the records that have ended. A record is ended early only if it is a whole period old, so the
    /// clock has no effect on the records of a stream that fills them sooner.
    fn flush(&mut self) -> io::Result<()> {
        let Some(Recording { series, .. }) = &mut self.recording else { return Ok(()) };
        let now = Instant::now();
        series.iter_mut().try_for_each(|series| series.flush(FLUSH_PERIOD))?;
        let oldest = series.iter().filter_map(FileSeries::pending_since).fold(now, Instant::min);
        self.flush_due = oldest + FLUSH_PERIOD;
        self.check_space()
    }

    fn finish_run(&mut self) -> io::Result<()> {
        let Some(recording) = &self.recording else { return Ok(()) };
        let end = control_event::Control::End { run: recording.number, frames: recording.count };
        self.write_controls(&[end])?;
        if let Some(recording) = &mut self.recording {
            recording.series.iter_mut().try_for_each(FileSeries::finish)?;
        }
        self.count_written();
        self.recording = None;
        Ok(())
    }

    fn check_space(&mut self) -> io::Result<()> {
        self.unchecked_hits = 0;
        let root = self.config.context.store.root();
        let disk = match nix::sys::statvfs::statvfs(root) {
            // The directory that holds the runs has been removed. It is created again with the next file.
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
            self.config.context.queue_notice(NoticeKind::DiskNearlyFull(text), 1);
        }
        if free_mib < self.free_mib.start {
            return Err(io::Error::other(format!("the disk is full, with {free_mib} MiB free")));
        }
        Ok(())
    }

    /// Updates the counters with the frames and slices that have been written since the last call.
    fn count_written(&mut self) {
        if let Some(Recording { series, unwritten, .. }) = &mut self.recording {
            let frames = series[0].take_newly_written();
            *unwritten -= frames;
            self.frames.add(frames);
            self.side_slices.add(series[1..].iter_mut().map(FileSeries::take_newly_written).sum());
        }
    }

    /// If `result` is an error, logs it and ends this run's recording, without failing the engine. The next
    /// run tries to record again.
    pub fn stop_on_error(&mut self, result: io::Result<()>) -> Result {
        self.count_written();
        let Err(error) = result else { return Ok(()) };
        let root = self.config.context.store.root().display();
        let text = format!(
            "RECORDING HAS STOPPED in {root}: {error}. What was written is intact, and analysis goes on"
        );
        self.config.context.log(Level::Error, text);
        // The disk's failure has just been logged, so further errors are ignored.
        if let Some(recording) = &mut self.recording {
            for series in &mut recording.series {
                let _ = series.finish();
            }
        }
        self.count_written();
        if let Some(recording) = self.recording.take() {
            self.unrecorded.add(recording.unwritten);
            let _ = recording.directory.append(&Entry::RecordingStopped { why: error.to_string() });
        }
        Ok(())
    }

    pub fn control(&mut self, control: Control) -> Result {
        let result = match control {
            Control::RunStart(run) => self.start(run),
            Control::RunEnd => self.finish_run(),
            Control::NextReplica => Ok(()),
        };
        self.stop_on_error(result)
    }

    /// Takes over the recording from the instance that this one replaces. The current run's files keep their
    /// old settings, and new settings for files apply from the next run.
    pub fn take_over(&mut self, old: &mut Self) {
        self.recording = old.recording.take();
        self.flush_due = old.flush_due;
    }

    pub fn idle(&mut self) -> Result {
        let result = self.flush_if_due();
        self.stop_on_error(result)
    }
}
