//! Passes slices to the output at the frame rate, injects the faults, and counts what a receiver should see.

use std::time::{Duration, Instant};

use anyhow::Result;
use readout_wire::control_event::Control;
use readout_wire::time_slice::{Status, TimeSlice};
use readout_wire::{ByteOrder, Words};

use crate::faults::FaultRandom;
use crate::options::Target;
use crate::output::{self, Output};
use crate::truth_totals::TruthCounter;
use crate::{Options, Truth};

/// The number of frames that `--wild` adds to a slice's frame number.
const WILD_FRAMES: u64 = 1 << 30;

pub struct Sender<'a> {
    options: &'a Options,
    output: Box<dyn Output>,
    counter: TruthCounter,
    random: FaultRandom,
    run: u32,
    is_paced: bool,
    start: Instant,
    /// The number of frame periods that `wait` has been asked to wait since `start`.
    elapsed_frames: u64,
}

impl<'a> Sender<'a> {
    /// Opens the output for `links`, each of which is a ROC id and a stream status.
    pub fn open(options: &'a Options, links: Vec<(u16, Status)>) -> Result<Self> {
        Ok(Self {
            options,
            counter: TruthCounter::new(links.len(), options)?,
            output: output::open(options, links)?,
            random: FaultRandom::new(options.seed, 0),
            run: 0,
            is_paced: !options.flat_out && matches!(options.to[0], Target::Network(_)),
            start: Instant::now(),
            elapsed_frames: 0,
        })
    }

    fn control(&mut self, control: Control) -> Result<()> {
        if self.options.no_control { Ok(()) } else { self.output.control(control) }
    }

    pub fn start_run(&mut self, run: u32) -> Result<()> {
        self.run = run;
        self.control(Control::Prestart { run })?;
        self.control(Control::Go)
    }

    /// Records that every link restarts its frame count from 0, which a receiver treats as a new run.
    pub fn restart_count(&mut self) {
        self.counter.end_run(0);
    }

    /// Waits until `frames` more frame periods have passed. A late sender catches up, so the mean rate is
    /// exact.
    pub fn wait(&mut self, frames: u64) -> Result<()> {
        self.elapsed_frames += frames;
        let due = self.start + Duration::from_nanos(self.elapsed_frames * u64::from(self.options.frame_ns));
        if self.is_paced && Instant::now() < due {
            self.output.flush()?;
            while let Some(rest) = due.checked_duration_since(Instant::now()) {
                if self.options.spin { std::hint::spin_loop() } else { std::thread::sleep(rest) }
            }
        }
        self.counter.truth.send_times.note(due);
        Ok(())
    }

    /// Sends a big-endian slice, with any faults applied. `index` is the position of its frame in the run.
    /// `is_buildable` is false if this link alone has restarted its frame count, so that a receiver cannot
    /// put the slice in a frame.
    pub fn slice(
        &mut self,
        link: usize,
        index: u64,
        slice: &TimeSlice<'_>,
        is_buildable: bool,
    ) -> Result<()> {
        let faults = &self.options.faults;
        if faults.reconnect.iter().any(|span| span.starts_at(link, index)) {
            self.output.reconnect(link)?;
        }
        if faults.is_silent(link, index) {
            self.counter.truth.slices.lost += 1;
        } else if faults.wild.iter().any(|span| span.starts_at(link, index)) {
            let timestamp_ns = slice.timestamp_ns() + WILD_FRAMES * u64::from(self.options.frame_ns);
            let time = [
                slice.frame().wrapping_add(WILD_FRAMES as u32),
                timestamp_ns as u32,
                (timestamp_ns >> 32) as u32,
            ];
            let mut bytes = slice.words().bytes().to_vec();
            bytes[20..32].copy_from_slice(time.map(u32::to_be_bytes).as_flattened());
            self.output.slice(
                link,
                &TimeSlice::parse(Words::new(&bytes, ByteOrder::Big))?,
                None,
                &mut || false,
            )?;
            self.counter.truth.slices.wild += 1;
        } else {
            let bit_flip = self.random.happens(faults.corrupt).then(|| self.random.bit_flip(slice));
            let mut lost = false;
            let mut should_drop = || {
                let is_dropped = self.random.happens(faults.loss);
                lost |= is_dropped;
                is_dropped
            };
            self.output.slice(link, slice, bit_flip, &mut should_drop)?;
            match (lost, is_buildable) {
                (true, _) => self.counter.truth.slices.lost += 1,
                (false, false) => self.counter.truth.slices.unbuilt += 1,
                (false, true) => self.counter.count_sent(slice, bit_flip)?,
            }
        }
        Ok(())
    }

    pub fn end_frame(&mut self) -> Result<()> {
        self.output.end_frame()
    }

    /// Ends the run, with an End event that announces `frames` frames.
    pub fn end_run(&mut self, frames: u64) -> Result<()> {
        self.output.end_frame()?;
        self.counter.end_run(if self.options.no_control { 0 } else { frames });
        self.control(Control::End { run: self.run, frames: frames as u32 })
    }

    pub fn finish(mut self) -> Result<Truth> {
        let seconds = self.start.elapsed().as_secs_f64();
        self.output.finish()?;
        self.counter.finish(self.elapsed_frames as f64 / seconds)
    }
}
