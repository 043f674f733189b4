//! Measures the latency of frames, stage by stage. Each round takes every receive path in turn, and measures
//! both a receive-only reference loop (the "bare loop") and the appliance on it, so that changes in the
//! host's load affect them all alike.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use readout_console::log;

use crate::bare_reference_loops;
use crate::receive_path_choice::ReceivePath;
use crate::sender::{Load, SendTimes};
use crate::trial::{FileTotals, Shortfall, Trial};
use crate::trial_setup::Setup;

/// A stretch of a frame's journey that is timed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    /// The span's name in JSON and in the HdrHistogram log.
    pub key: &'static str,
    /// The span's name in tables and plots.
    pub label: &'static str,
}

pub(crate) const SEND: Span = Span { key: "send", label: "due to sent" };
pub(crate) const BUILD: Span = Span { key: "build", label: "sent to built" };
pub(crate) const DECODE: Span = Span { key: "decode", label: "built to decoded" };
pub(crate) const CLUSTER: Span = Span { key: "cluster", label: "decoded to events" };
pub(crate) const FROM_SENT: Span = Span { key: "from_sent", label: "sent to events" };
pub(crate) const FROM_DUE: Span = Span { key: "from_due", label: "due to events" };
pub(crate) const SETTLE: Span = Span { key: "settle", label: "sent to settled" };
pub(crate) const BARE_FROM_SENT: Span = Span { key: "bare_from_sent", label: "bare loop, from sent" };
pub(crate) const BARE_FROM_DUE: Span = Span { key: "bare_from_due", label: "bare loop, from due" };
pub(crate) const JITTER: Span = Span { key: "jitter", label: "the host's jitter" };

/// The stretches of a frame's journey that are timed on each receive path.
pub(crate) const SPANS: [Span; 9] =
    [SEND, BUILD, DECODE, CLUSTER, FROM_SENT, FROM_DUE, SETTLE, BARE_FROM_SENT, BARE_FROM_DUE];

/// Given a frame's number, returns when the frame reached some stage, if it did.
type FrameTime<'a> = &'a dyn Fn(usize) -> Option<Instant>;

/// The latencies that one trial measured over one timed stretch ([`Span`]) of the frames' journey.
pub(crate) struct Interval {
    /// The receive path that was measured. `None` for the measurement of the host's scheduling jitter, which
    /// receives nothing.
    pub path: Option<ReceivePath>,
    pub span: Span,
    /// When the trial ended.
    pub end: SystemTime,
    /// The latency of each timed frame, in nanoseconds.
    pub times: Histogram<u64>,
}

/// What could make one round's figures for one receive path unreliable: the error between the clocks, and any
/// reason why the trial was not loss-free.
pub(crate) struct Round {
    pub path: ReceivePath,
    pub clock_error: Duration,
    pub shortfall: Option<Shortfall>,
}

/// Every latency that was measured, for all receive paths and rounds.
pub struct Latencies {
    pub(crate) load: Load,
    pub(crate) intervals: Vec<Interval>,
    rounds: Vec<Round>,
}

impl Latencies {
    /// Measures the latency of each receive path in `paths` under `load`, and repeats that for `rounds`
    /// rounds.
    pub fn measure(setup: &Setup, paths: &[ReceivePath], load: Load, rounds: u32) -> Result<Self> {
        let mut all = Self { load, intervals: Vec::new(), rounds: Vec::new() };
        let mut references = FileTotals::default();
        for round in 1..=rounds {
            let jitter = bare_reference_loops::jitter(setup, load)?;
            all.add(None, JITTER, |frame| Some(jitter[frame]))?;
            for &path in paths {
                log::info!("{path}: latency, round {round} of {rounds}");
                let bare_error = all.time_bare_loop(setup, path)?;
                let trial = all.time_appliance(setup, path)?;
                let shortfall = trial.shortfall(|| references.hit_and_event_totals(setup, load))?;
                all.rounds.push(Round {
                    path,
                    clock_error: bare_error.max(trial.sent.clock_error),
                    shortfall,
                });
            }
        }
        Ok(all)
    }

    /// Measures the latency of the receive-only reference loop on `path`. Returns the largest error in
    /// converting the sender's times to the local clock.
    fn time_bare_loop(&mut self, setup: &Setup, path: ReceivePath) -> Result<Duration> {
        let (SendTimes { due, sent_at, clock_error, .. }, arrived) =
            bare_reference_loops::receive(setup, path, self.load)?;
        self.add(Some(path), BARE_FROM_SENT, |frame| Some(arrived[frame]? - sent_at[frame]))?;
        self.add(Some(path), BARE_FROM_DUE, |frame| Some(arrived[frame]? - due[frame]))?;
        Ok(clock_error)
    }

    fn time_appliance(&mut self, setup: &Setup, path: ReceivePath) -> Result<Trial> {
        let trial = Trial::run(setup, path, self.load)?;
        let due = |frame: usize| Some(trial.sent.due[frame]);
        let sent = |frame: usize| Some(trial.sent.sent_at[frame]);
        let built = |frame| trial.stages(frame)[0];
        let decoded = |frame| trial.stages(frame)[1];
        let events = |frame| trial.stages(frame)[2];
        let settled = |frame| trial.settled(frame);
        let spans: [(Span, FrameTime, FrameTime); _] = [
            (SEND, &due, &sent),
            (BUILD, &sent, &built),
            (DECODE, &built, &decoded),
            (CLUSTER, &decoded, &events),
            (FROM_SENT, &sent, &events),
            (FROM_DUE, &due, &events),
            (SETTLE, &sent, &settled),
        ];
        for (span, from, to) in spans {
            self.add(Some(path), span, |frame| Some(to(frame)? - from(frame)?))?;
        }
        Ok(trial)
    }

    /// Adds a histogram for `span`. `time` gives a frame's latency, or `None` if the frame was lost.
    fn add(
        &mut self,
        path: Option<ReceivePath>,
        span: Span,
        time: impl Fn(usize) -> Option<Duration>,
    ) -> Result<()> {
        let mut times = Histogram::new(3)?;
        self.load.timed().filter_map(time).try_for_each(|time| times.record(time.as_nanos() as u64))?;
        ensure!(!times.is_empty(), "no frame arrived whole; is --port open, and is --mtu right?");
        self.intervals.push(Interval { path, span, end: SystemTime::now(), times });
        Ok(())
    }

    fn each_round(&self, path: Option<ReceivePath>, span: Span) -> impl Iterator<Item = &Histogram<u64>> {
        self.intervals
            .iter()
            .filter(move |interval| (interval.path, interval.span) == (path, span))
            .map(|interval| &interval.times)
    }

    /// Returns one histogram with the latencies of `span` on the receive path `path`, from all rounds
    /// together.
    pub(crate) fn times(&self, path: Option<ReceivePath>, span: Span) -> Histogram<u64> {
        self.each_round(path, span).cloned().sum()
    }

    /// For each round, the appliance's median latency minus that of the receive-only reference loop, in
    /// nanoseconds. The values are sorted in rising order.
    pub(crate) fn above_bare(&self, path: ReceivePath) -> Vec<i64> {
        let medians =
            |span| self.each_round(Some(path), span).map(|times| times.value_at_quantile(0.5) as i64);
        let mut above: Vec<_> =
            medians(FROM_SENT).zip(medians(BARE_FROM_SENT)).map(|(all, bare)| all - bare).collect();
        above.sort_unstable();
        above
    }

    pub(crate) fn rounds_of(&self, path: ReceivePath) -> impl Iterator<Item = &Round> {
        self.rounds.iter().filter(move |round| round.path == path)
    }

    pub(crate) fn clock_error(&self, path: ReceivePath) -> Duration {
        self.rounds_of(path).map(|round| round.clock_error).max().unwrap_or_default()
    }
}
