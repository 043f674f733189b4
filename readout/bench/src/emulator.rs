//! The sender's side of a trial: what hw-sim is asked for, and what it tells of it.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hw_sim::{Options, Workload};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{FRAME, pinned};

/// The frames that are sent before those that are timed, while links are enrolled and caches fill.
const WARM_UP: usize = 1500;
/// Those after them, so that the last one's events do not have to wait for the end of the run.
const RUN_OUT: usize = 16;
/// Ten minutes, and a little more.
const MAX_FRAMES: usize = 10_000_000;

/// The data of one trial.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub workload: Workload,
    /// In each frame, in place of the workload's own number.
    pub hits: u32,
    pub frames: usize,
}

impl Load {
    pub fn new(workload: Workload, time: Duration) -> Self {
        let frames = WARM_UP + time.div_duration_f64(FRAME).round() as usize + RUN_OUT;
        Self { workload, hits: workload.shape().hits, frames }
    }

    /// The numbers of the frames that are timed.
    pub fn timed(&self) -> Range<usize> {
        WARM_UP..self.frames - RUN_OUT
    }

    /// The time that all its frames stand for.
    pub fn time(&self) -> Duration {
        FRAME * self.frames as u32
    }

    /// What makes hw-sim send it to `target`.
    pub fn options(&self, target: &str, more: &[&str]) -> Result<Options> {
        let Self { workload, hits, frames } = *self;
        ensure!(frames <= MAX_FRAMES, "a trial has at most {MAX_FRAMES} frames");
        let workload = json!(workload);
        let flags = format!(
            "hw-sim --to {target} --workload {} --hits {hits} --frames {frames}",
            workload.as_str().unwrap_or_default()
        );
        Ok(Options::try_parse_from(flags.split(' ').chain(more.iter().copied()))?)
    }
}

/// All that the sender is told. It holds no address, so nobody can have a sender aim at someone else.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Order {
    pub load: Load,
    pub is_tcp: bool,
    pub port: u16,
    pub mtu: u16,
}

/// How an order was carried out, by the sender's clock.
#[derive(Serialize, Deserialize)]
pub struct Played {
    /// Since some moment that both ends know of.
    first_due: Duration,
    late_ns: Vec<u64>,
    frames_per_second: f64,
}

/// The same, by the appliance's clock.
pub struct Sent {
    /// For each frame.
    pub due: Vec<Instant>,
    pub left: Vec<Instant>,
    pub frames_per_second: f64,
    /// How far off those times may be, either way.
    pub clock_error: Duration,
}

impl Order {
    /// Sends from `core`, and spins there between frames if it `has_core` to itself.
    pub fn play(
        &self,
        to: IpAddr,
        (core, has_core): (usize, bool),
        epoch: Instant,
        stop: &AtomicBool,
    ) -> Result<Played> {
        let target =
            format!("{}://{}", if self.is_tcp { "tcp" } else { "udp" }, SocketAddr::new(to, self.port));
        let flags = ["--mtu", &self.mtu.to_string(), "--spin"];
        let mut options = self.load.options(&target, &flags[..2 + usize::from(has_core)])?;
        options.timed_frames = self.load.frames;
        let truth = pinned(core, || hw_sim::run(&options, stop))?;
        Ok(Played {
            first_due: truth.send_times.first_due.context("no frame was sent")? - epoch,
            late_ns: truth.send_times.late_ns,
            frames_per_second: truth.frames_per_second,
        })
    }
}

impl Played {
    /// `ours` turns a time of the sender's into one of the appliance's.
    pub fn on_clock(self, ours: impl Fn(Duration) -> Instant, clock_error: Duration) -> Sent {
        let times = (0..).zip(self.late_ns).map(|(frame, late_ns)| {
            let due = self.first_due + FRAME * frame;
            (ours(due), ours(due + Duration::from_nanos(late_ns)))
        });
        let (due, left) = times.unzip();
        Sent { due, left, frames_per_second: self.frames_per_second, clock_error }
    }
}
