//! The sender's side of a trial: the data that hw-sim is asked to send, and the times at which it sent each
//! frame.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hw_sim::{Options, Workload};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::FRAME;
use crate::run_on_thread::run_pinned;

/// The untimed frames at the start of a trial, sent while the links connect and the caches fill.
const WARM_UP_FRAMES: usize = 1500;
/// The untimed frames at the end of a trial. Without them, the last timed frame's events would wait for the
/// end of the run.
const TRAILING_FRAMES: usize = 16;
/// The longest trial: a little over ten minutes of frames.
const MAX_FRAMES: usize = 10_000_000;

/// The data that is sent in one trial.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The hw-sim workload.
    pub workload: Workload,
    /// The hits in each frame. This overrides the workload's own number.
    pub hits: u32,
    /// The number of frames, including the untimed ones.
    pub frames: usize,
}

impl Load {
    /// A load whose timed frames last for `time`.
    pub fn new(workload: Workload, time: Duration) -> Self {
        let frames = WARM_UP_FRAMES + time.div_duration_f64(FRAME).round() as usize + TRAILING_FRAMES;
        Self { workload, hits: workload.shape().hits, frames }
    }

    /// The numbers of the frames that are timed.
    pub(crate) fn timed(&self) -> Range<usize> {
        WARM_UP_FRAMES..self.frames - TRAILING_FRAMES
    }

    /// How long it takes to send all the frames at the VTP's frame rate.
    pub(crate) fn time(&self) -> Duration {
        FRAME * self.frames as u32
    }

    /// The hw-sim options that send this load to `target`, with `extra_flags` appended.
    pub(crate) fn options(&self, target: &str, extra_flags: &[&str]) -> Result<Options> {
        let Self { workload, hits, frames } = *self;
        ensure!(frames <= MAX_FRAMES, "a trial has at most {MAX_FRAMES} frames");
        let workload = json!(workload);
        let flags = format!(
            "hw-sim --to {target} --workload {} --hits {hits} --frames {frames}",
            workload.as_str().unwrap_or_default()
        );
        Ok(Options::try_parse_from(flags.split(' ').chain(extra_flags.iter().copied()))?)
    }
}

/// A request to send one trial's data. It holds no address, so that no client can direct a remote sender at a
/// third host.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SendRequest {
    pub load: Load,
    pub is_tcp: bool,
    pub port: u16,
    pub mtu: u16,
}

/// When the frames of a request were sent, on the sender's clock.
#[derive(Serialize, Deserialize)]
pub struct SendReport {
    /// When the first frame was due, counted from an epoch that both ends share.
    first_due: Duration,
    /// How long after its due time each frame was sent.
    late_ns: Vec<u64>,
    frames_per_second: f64,
}

/// When the frames of a trial were sent, on the appliance's clock.
pub struct SendTimes {
    /// When each frame was due to be sent.
    pub due: Vec<Instant>,
    /// When each frame was actually sent.
    pub sent_at: Vec<Instant>,
    pub frames_per_second: f64,
    /// The largest error of the times in `due` and `sent_at`, in either direction.
    pub clock_error: Duration,
}

impl SendRequest {
    /// Sends the load to the address `to` from a thread pinned to `core`. If `has_core` is true, nothing else
    /// uses that core, and the sender spins between frames.
    pub fn send(
        &self,
        to: IpAddr,
        core: usize,
        has_core: bool,
        epoch: Instant,
        stop: &AtomicBool,
    ) -> Result<SendReport> {
        let target =
            format!("{}://{}", if self.is_tcp { "tcp" } else { "udp" }, SocketAddr::new(to, self.port));
        let mtu = self.mtu.to_string();
        let mut flags = vec!["--mtu", &mtu];
        if has_core {
            flags.push("--spin");
        }
        let mut options = self.load.options(&target, &flags)?;
        options.timed_frames = self.load.frames;
        let truth = run_pinned(core, || hw_sim::run(&options, stop))?;
        Ok(SendReport {
            first_due: truth.send_times.first_due.context("no frame was sent")? - epoch,
            late_ns: truth.send_times.late_ns,
            frames_per_second: truth.frames_per_second,
        })
    }
}

impl SendReport {
    /// Converts the times to the appliance's clock. `to_local` converts one time.
    pub fn into_local_times(
        self,
        to_local: impl Fn(Duration) -> Instant,
        clock_error: Duration,
    ) -> SendTimes {
        let times = (0..).zip(self.late_ns).map(|(frame, late_ns)| {
            let due = self.first_due + FRAME * frame;
            (to_local(due), to_local(due + Duration::from_nanos(late_ns)))
        });
        let (due, sent_at) = times.unzip();
        SendTimes { due, sent_at, frames_per_second: self.frames_per_second, clock_error }
    }
}
