//! Between a feed and its output: time, faults and the truth.

use std::time::{Duration, Instant};

use anyhow::Result;
use readout_wire::control::Control;
use readout_wire::slice::{Status, TimeSlice};
use readout_wire::{ByteOrder, Words};

use crate::faults::Dice;
use crate::options::Target;
use crate::output::{self, Output};
use crate::truth::Ledger;
use crate::{Options, Truth};

/// How far off a wild frame is.
const WILD_FRAMES: u64 = 1 << 30;

pub struct Sender<'a> {
    options: &'a Options,
    output: Box<dyn Output>,
    ledger: Ledger,
    dice: Dice,
    run: u32,
    is_paced: bool,
    start: Instant,
    /// The frame times that have passed since `start`.
    clock: u64,
}

impl<'a> Sender<'a> {
    /// Connects `links`, each a ROC id and a stream status.
    pub fn open(options: &'a Options, links: Vec<(u16, Status)>) -> Result<Self> {
        Ok(Self {
            options,
            ledger: Ledger::new(links.len(), options)?,
            output: output::open(options, links)?,
            dice: Dice::new(options.seed, 0),
            run: 0,
            is_paced: !options.flat_out && matches!(options.to[0], Target::Network(_)),
            start: Instant::now(),
            clock: 0,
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

    /// Notes that every link counts from 0 again, which a receiver takes for a new run.
    pub fn restart_count(&mut self) {
        self.ledger.end_run(0);
    }

    /// Waits until `frames` more have passed. A late sender catches up, so the mean rate is exact.
    pub fn wait(&mut self, frames: u64) -> Result<()> {
        self.clock += frames;
        let due = self.start + Duration::from_nanos(self.clock * u64::from(self.options.frame_ns));
        if self.is_paced && Instant::now() < due {
            self.output.flush()?;
            while let Some(rest) = due.checked_duration_since(Instant::now()) {
                if self.options.spin { std::hint::spin_loop() } else { std::thread::sleep(rest) }
            }
        }
        self.ledger.truth.send_times.note(due);
        Ok(())
    }

    /// Sends a big-endian slice of the run's frame `index`. `is_buildable` is false if its count is wrong.
    pub fn slice(
        &mut self,
        link: usize,
        index: u64,
        slice: &TimeSlice<'_>,
        is_buildable: bool,
    ) -> Result<()> {
        let faults = &self.options.faults;
        if faults.reconnect.iter().any(|when| when.is_at(link, index)) {
            self.output.reconnect(link)?;
        }
        if faults.is_silent(link, index) {
            self.ledger.truth.slices.lost += 1;
        } else if faults.wild.iter().any(|when| when.is_at(link, index)) {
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
            self.ledger.truth.slices.wild += 1;
        } else {
            let flaw = self.dice.roll(faults.corrupt).then(|| self.dice.flaw(slice));
            let mut lost = false;
            let mut lose = || {
                let now = self.dice.roll(faults.loss);
                lost |= now;
                now
            };
            self.output.slice(link, slice, flaw, &mut lose)?;
            match (lost, is_buildable) {
                (true, _) => self.ledger.truth.slices.lost += 1,
                (false, false) => self.ledger.truth.slices.unbuilt += 1,
                (false, true) => self.ledger.sent(slice, flaw)?,
            }
        }
        Ok(())
    }

    pub fn end_frame(&mut self) -> Result<()> {
        self.output.end_frame()
    }

    /// Ends a run in which the crates made `frames` frames.
    pub fn end_run(&mut self, frames: u64) -> Result<()> {
        self.output.end_frame()?;
        self.ledger.end_run(if self.options.no_control { 0 } else { frames });
        self.control(Control::End { run: self.run, frames: frames as u32 })
    }

    pub fn finish(mut self) -> Result<Truth> {
        let seconds = self.start.elapsed().as_secs_f64();
        self.output.finish()?;
        self.ledger.finish(self.clock as f64 / seconds)
    }
}
