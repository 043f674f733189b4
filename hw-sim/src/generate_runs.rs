//! Generates runs of frames from a workload or a detector model, and sends them.

use std::sync::atomic::{AtomicBool, Ordering};

use readout_wire::hit_word::Port;
use readout_wire::time_slice::{SliceHeader, TimeSlice};
use readout_wire::{ByteOrder, Words};

use crate::calorimeter::Calorimeter;
use crate::hit_generator_trait::Detector;
use crate::options::Scenario;
use crate::paced_sender::Sender;
use crate::pi0::Experiment;
use crate::workload::HitTable;
use crate::{Options, Truth};

/// A generator of hits that plays back a workload's precomputed hits.
struct WorkloadPlayer {
    table: HitTable,
    frames_played: u64,
}

impl Detector for WorkloadPlayer {
    fn advance(&mut self) -> anyhow::Result<()> {
        self.frames_played += 1;
        Ok(())
    }

    fn payloads(&self, link: usize) -> impl Iterator<Item = (Port, Words<'_>)> + Clone {
        self.table.payloads(self.frames_played - 1, link)
    }
}

/// Generates and sends the runs that `options` describe, and returns the totals.
pub fn play(options: &Options, stop: &AtomicBool) -> anyhow::Result<Truth> {
    match options.scenario {
        Some(Scenario::Desy) => {
            let links = options.shape().total_links();
            let mut calorimeter =
                Calorimeter::new(options.desy.clone(), options.frame_ns, links, options.seed)?;
            let truth = send(options, &mut calorimeter, stop)?;
            Ok(Truth { detector: Some(calorimeter.finish()?), ..truth })
        }
        Some(Scenario::Pi0) => {
            let path = options.desy.truth_events.as_deref();
            let mut experiment = Experiment::new(&options.pi0, path, options.frame_ns, options.seed)?;
            let truth = send(options, &mut experiment, stop)?;
            Ok(Truth { pi0: Some(experiment.finish()?), ..truth })
        }
        None => {
            let frames = options.frames_per_run().saturating_mul(options.runs.into());
            let table = HitTable::new(options.shape(), frames, options.frame_ns, options.seed);
            send(options, &mut WorkloadPlayer { table, frames_played: 0 }, stop)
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
        // The number of frames sent since the run began, or since `--restart` reset the frame count.
        let mut counted = 0;
        for index in (0..frames).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let restart = options.faults.restart.filter(|span| index >= span.frame);
            let restarts_alone = restart.is_some_and(|span| span.link.is_some()) && shape.total_links() > 1;
            if restart.is_some_and(|span| index == span.frame) && !restarts_alone {
                sender.restart_count();
                detector.start(run, 0)?;
                counted = 0;
            }
            detector.advance()?;
            sender.wait(1)?;
            for link in 0..shape.total_links() {
                let restart = restart.filter(|span| span.includes_link(link));
                let number = restart.map_or(options.first_frame + index, |span| index - span.frame);
                let (roc, status) = shape.link(link);
                let timestamp_ns = number * u64::from(options.frame_ns);
                bytes.clear();
                SliceHeader { roc, status, frame: number as u32, timestamp_ns }
                    .write(&mut bytes, detector.payloads(link));
                let slice = TimeSlice::parse(Words::new(&bytes, ByteOrder::Big))?;
                sender.slice(link, index, &slice, !(restarts_alone && restart.is_some()))?;
            }
            sender.end_frame()?;
            counted += 1;
        }
        sender.end_run(counted)?;
    }
    sender.finish()
}
