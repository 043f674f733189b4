//! The feed that makes its hits up.

use std::sync::atomic::{AtomicBool, Ordering};

use readout_wire::hit::Port;
use readout_wire::slice::{SliceHeader, TimeSlice};
use readout_wire::{ByteOrder, Words};

use crate::desy::Calorimeter;
use crate::options::Scenario;
use crate::sender::Sender;
use crate::workload::Table;
use crate::{Options, Truth};

/// What the crates are cabled to.
pub trait Detector {
    /// The crates begin to count frames, from this time.
    fn start(&mut self, _run: u32, _timestamp_ns: u64) -> anyhow::Result<()> {
        Ok(())
    }

    /// Makes the next frame's hits.
    fn advance(&mut self) -> anyhow::Result<()>;

    /// One link's share of them.
    fn payloads(&self, link: usize) -> impl Iterator<Item = (Port, Words<'_>)> + Clone;
}

/// A workload's table, and how many frames it has given.
struct Cursor(Table, u64);

impl Detector for Cursor {
    fn advance(&mut self) -> anyhow::Result<()> {
        self.1 += 1;
        Ok(())
    }

    fn payloads(&self, link: usize) -> impl Iterator<Item = (Port, Words<'_>)> + Clone {
        self.0.payloads(self.1 - 1, link)
    }
}

pub fn play(options: &Options, stop: &AtomicBool) -> anyhow::Result<Truth> {
    match options.scenario {
        Some(Scenario::Desy) => {
            let mut calorimeter = Calorimeter::new(options)?;
            let truth = send(options, &mut calorimeter, stop)?;
            Ok(Truth { detector: Some(calorimeter.finish()?), ..truth })
        }
        None => {
            let frames = options.frames_per_run().saturating_mul(options.runs.into());
            let table = Table::new(options.shape(), frames, options.frame_ns, options.seed);
            send(options, &mut Cursor(table, 0), stop)
        }
    }
}

fn send(options: &Options, detector: &mut impl Detector, stop: &AtomicBool) -> anyhow::Result<Truth> {
    let shape = options.shape();
    let frames = options.frames_per_run();
    let mut sender = Sender::open(options, (0..shape.total_links()).map(|link| shape.link(link)).collect())?;
    let mut bytes = Vec::new();
    for run in (0..options.runs).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let run = options.run.wrapping_add(run);
        sender.start_run(run)?;
        detector.start(run, options.first_frame * u64::from(options.frame_ns))?;
        // The frames since the count last started.
        let mut counted = 0;
        for index in (0..frames).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let restart = options.faults.restart.filter(|when| index >= when.frame);
            let is_alone = restart.is_some_and(|when| when.link.is_some()) && shape.total_links() > 1;
            if restart.is_some_and(|when| index == when.frame) && !is_alone {
                sender.restart_count();
                detector.start(run, 0)?;
                counted = 0;
            }
            detector.advance()?;
            sender.wait(1)?;
            for link in 0..shape.total_links() {
                let restart = restart.filter(|when| when.is_on(link));
                let number = restart.map_or(options.first_frame + index, |when| index - when.frame);
                let (roc, status) = shape.link(link);
                let timestamp_ns = number * u64::from(options.frame_ns);
                bytes.clear();
                SliceHeader { roc, status, frame: number as u32, timestamp_ns }
                    .write(&mut bytes, detector.payloads(link));
                let slice = TimeSlice::parse(Words::new(&bytes, ByteOrder::Big))?;
                sender.slice(link, index, &slice, !(is_alone && restart.is_some()))?;
            }
            sender.end_frame()?;
            counted += 1;
        }
        sender.end_run(counted)?;
    }
    sender.finish()
}
