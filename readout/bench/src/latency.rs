//! How long frames take, stage by stage. The paths and their bare loops take turns, so a host's moods touch all alike.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use readout_console::log;

use super::emulator::Sent;
use super::trial::{Files, Shortfall, Trial};
use super::{Load, Path, Rig, bare};

/// Something that is timed: its key in files, and its words for a person.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Span(pub &'static str, pub &'static str);

pub const SEND: Span = Span("send", "due to sent");
pub const BUILD: Span = Span("build", "sent to built");
pub const DECODE: Span = Span("decode", "built to decoded");
pub const CLUSTER: Span = Span("cluster", "decoded to events");
pub const FROM_SENT: Span = Span("from_sent", "sent to events");
pub const FROM_DUE: Span = Span("from_due", "due to events");
pub const SETTLE: Span = Span("settle", "sent to settled");
pub const BARE_FROM_SENT: Span = Span("bare_from_sent", "bare loop, from sent");
pub const BARE_FROM_DUE: Span = Span("bare_from_due", "bare loop, from due");
pub const JITTER: Span = Span("jitter", "the host's jitter");

/// Those that each path has.
pub const SPANS: [Span; 9] =
    [SEND, BUILD, DECODE, CLUSTER, FROM_SENT, FROM_DUE, SETTLE, BARE_FROM_SENT, BARE_FROM_DUE];

/// One span of one trial.
pub struct Interval {
    /// The host's jitter has none.
    pub path: Option<Path>,
    pub span: Span,
    /// When the trial ended.
    pub end: SystemTime,
    /// In nanoseconds.
    pub times: Histogram<u64>,
}

/// What bears on one path's figures in one round.
pub struct Round {
    pub path: Path,
    pub clock_error: Duration,
    pub shortfall: Option<Shortfall>,
}

pub struct Latencies {
    pub load: Load,
    pub intervals: Vec<Interval>,
    pub rounds: Vec<Round>,
}

impl Latencies {
    pub fn measure(rig: &Rig, paths: &[Path], load: Load, rounds: u32) -> Result<Self> {
        let mut all = Self { load, intervals: Vec::new(), rounds: Vec::new() };
        let mut files = Files::default();
        for round in 1..=rounds {
            let jitter = bare::jitter(rig, load)?;
            all.add(None, JITTER, |frame| Some(jitter[frame]))?;
            for &path in paths {
                log::info!("{path}: latency, round {round} of {rounds}");
                let bare_error = all.time_bare_loop(rig, path)?;
                let trial = all.time_appliance(rig, path)?;
                let shortfall = trial.shortfall(|| files.physics(rig, load))?;
                all.rounds.push(Round {
                    path,
                    clock_error: bare_error.max(trial.sent.clock_error),
                    shortfall,
                });
            }
        }
        Ok(all)
    }

    /// Returns the error of the sender's clock.
    fn time_bare_loop(&mut self, rig: &Rig, path: Path) -> Result<Duration> {
        let (Sent { due, left, clock_error, .. }, came) = bare::receive(rig, path, self.load)?;
        self.add(Some(path), BARE_FROM_SENT, |frame| Some(came[frame]? - left[frame]))?;
        self.add(Some(path), BARE_FROM_DUE, |frame| Some(came[frame]? - due[frame]))?;
        Ok(clock_error)
    }

    fn time_appliance(&mut self, rig: &Rig, path: Path) -> Result<Trial> {
        let trial = Trial::run(rig, path, self.load)?;
        let moments = |frame| -> [Option<Instant>; 6] {
            let [built, decoded, events] = trial.stages(frame);
            [
                Some(trial.sent.due[frame]),
                Some(trial.sent.left[frame]),
                built,
                decoded,
                events,
                trial.settled(frame),
            ]
        };
        let [due, sent, built, decoded, events, settled] = [0, 1, 2, 3, 4, 5];
        for (span, from, to) in [
            (SEND, due, sent),
            (BUILD, sent, built),
            (DECODE, built, decoded),
            (CLUSTER, decoded, events),
            (FROM_SENT, sent, events),
            (FROM_DUE, due, events),
            (SETTLE, sent, settled),
        ] {
            self.add(Some(path), span, |frame| {
                let moments = moments(frame);
                Some(moments[to]? - moments[from]?)
            })?;
        }
        Ok(trial)
    }

    /// Records the `time` of each timed frame that has one.
    fn add(
        &mut self,
        path: Option<Path>,
        span: Span,
        time: impl Fn(usize) -> Option<Duration>,
    ) -> Result<()> {
        let mut times = Histogram::new(3)?;
        self.load.timed().filter_map(time).try_for_each(|time| times.record(time.as_nanos() as u64))?;
        ensure!(!times.is_empty(), "no frame arrived whole; is --port open, and is --mtu right?");
        self.intervals.push(Interval { path, span, end: SystemTime::now(), times });
        Ok(())
    }

    fn each_round(&self, path: Option<Path>, span: Span) -> impl Iterator<Item = &Histogram<u64>> {
        self.intervals.iter().filter(move |own| (own.path, own.span) == (path, span)).map(|own| &own.times)
    }

    /// A span's times in all the rounds.
    pub fn times(&self, path: Option<Path>, span: Span) -> Histogram<u64> {
        self.each_round(path, span).cloned().sum()
    }

    /// How far the appliance's median was above the bare loop's in each round, in nanoseconds and in rising order.
    pub fn above_bare(&self, path: Path) -> Vec<i64> {
        let medians =
            |span| self.each_round(Some(path), span).map(|times| times.value_at_quantile(0.5) as i64);
        let mut above: Vec<_> =
            medians(FROM_SENT).zip(medians(BARE_FROM_SENT)).map(|(all, bare)| all - bare).collect();
        above.sort_unstable();
        above
    }

    pub fn rounds_of(&self, path: Path) -> impl Iterator<Item = &Round> {
        self.rounds.iter().filter(move |round| round.path == path)
    }

    pub fn clock_error(&self, path: Path) -> Duration {
        self.rounds_of(path).map(|round| round.clock_error).max().unwrap_or_default()
    }
}
