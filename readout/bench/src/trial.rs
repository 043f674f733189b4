//! One run of the appliance: the graph of `cluster --count`, timed by the stopwatches that every actor has.

use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::{Result, ensure};
use hw_sim::Workload;
use readout_api::counters;
use readout_appliance::config::{Config, table};
use readout_appliance::session::{Replaying, Session};
use readout_appliance::totals::Totals;
use readout_net::Backend;
use readout_runtime::{Completion, Stop};
use readout_wire::FRAME_NS;
use serde::Serialize;
use serde_json::{Value, json};

use super::emulator::Sent;
use super::{FRAME, Load, Path, Rig, beside};

const ACTORS: [&str; 3] = ["source", "decoder", "acwec"];

/// How far the sender's rate may be off, and how much of a trial's time the appliance may end it behind by.
const TOLERANCE: f64 = 0.01;

/// Why a trial does not count as having lost nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Shortfall {
    #[error("frames were lost")]
    FramesLost,
    #[error("hits were dropped")]
    HitsDropped,
    #[error("the sender did not hold the frame rate")]
    SenderSlow,
    #[error("the appliance fell behind")]
    FellBehind,
    #[error("the events were not those of the same data in a file")]
    EventsDiffer,
}

pub struct Trial {
    pub load: Load,
    pub sent: Sent,
    pub totals: Totals,
    /// Those of each of the actors.
    completions: [Vec<Completion>; 3],
}

impl Trial {
    pub fn run(rig: &Rig, path: Path, load: Load) -> Result<Self> {
        let source = json!({
            "engine": "vtp-source",
            "listen": rig.endpoint(path)?.to_string(),
            "links": load.workload.shape().total_links(),
            "io_uring": path.backend() != Backend::Socket,
            "stop_at_end": true,
        });
        let stop = Stop::default();
        let session = rig.site.enter(|| start(rig, source, load, &stop))?;
        let stopwatches = ACTORS.map(|actor| session.graph.stopwatch(actor).unwrap_or_default());
        stopwatches.iter().for_each(|stopwatch| stopwatch.keep_completions(load.frames));
        let (sent, totals) = rig.feed(path, load, |is_over| {
            finish(session, || {
                if is_over() {
                    stop.request();
                }
            })
        })?;
        ensure!(
            totals.sum(counters::RUNS) > 0,
            "nothing arrived; is port {} open, and is --mtu right?",
            rig.port
        );
        let backend = totals.backend();
        ensure!(backend == path.backend().name(), "the data came by `{backend}` instead; is --mtu right?");
        Ok(Self {
            load,
            sent,
            totals,
            completions: stopwatches.map(|stopwatch| stopwatch.take_completions()),
        })
    }

    fn reached(&self, actor: usize, time_ns: i64) -> Option<Instant> {
        let completions = &self.completions[actor];
        completions
            .get(completions.partition_point(|completion| completion.reached_ns < time_ns))
            .map(|completion| completion.at)
    }

    /// When a frame was built, was decoded, and had its events found. A finder holds back the last few
    /// nanoseconds of a frame, so what marks it is the frame's middle.
    pub fn stages(&self, frame: usize) -> [Option<Instant>; 3] {
        [0, 1, 2].map(|actor| self.reached(actor, (2 * frame as i64 + 1) * i64::from(FRAME_NS) / 2))
    }

    /// When the finder had decided on every hit of a frame, for which it may have needed the next.
    pub fn settled(&self, frame: usize) -> Option<Instant> {
        self.reached(2, (frame as i64 + 1) * i64::from(FRAME_NS))
    }

    /// `from_file` gives the totals of the same data in a file. It is called only if all else is well.
    pub fn shortfall(&self, from_file: impl FnOnce() -> Result<Value>) -> Result<Option<Shortfall>> {
        let Self { load, sent, totals, .. } = self;
        // Buffers can hide an overload for a whole trial. Unlike a pause, it leaves every one of the last frames late.
        let is_prompt = |frame: usize| {
            self.stages(frame)[2].is_some_and(|at| at - sent.left[frame] < load.time().mul_f64(TOLERANCE))
        };
        let checks = [
            (totals.sum(counters::FRAMES_COMPLETE) == load.frames as u64, Shortfall::FramesLost),
            (totals.lead(counters::HITS_DROPPED) == 0, Shortfall::HitsDropped),
            ((sent.frames_per_second * FRAME.as_secs_f64() - 1.0).abs() < TOLERANCE, Shortfall::SenderSlow),
            (load.timed().rev().take(load.frames / 10).any(is_prompt), Shortfall::FellBehind),
        ];
        match checks.into_iter().find(|(holds, _)| !holds) {
            Some((_, shortfall)) => Ok(Some(shortfall)),
            None => Ok((physics(totals) != from_file()?).then_some(Shortfall::EventsDiffer)),
        }
    }
}

/// The hits and events of each load that has been read as a file, since that takes as long as a trial.
#[derive(Default)]
pub struct Files(Vec<(Load, Value)>);

impl Files {
    pub fn physics(&mut self, rig: &Rig, load: Load) -> Result<Value> {
        if let Some((_, known)) = self.0.iter().find(|(own, _)| *own == load) {
            return Ok(known.clone());
        }
        let (reader, writer) = std::io::pipe()?;
        let name = |end: &dyn AsRawFd| format!("/proc/self/fd/{}", end.as_raw_fd());
        // Each end is closed as its user finishes, so that neither can wait for ever on the other.
        let (written, totals) = beside(
            move || hw_sim::run(&load.options(&name(&writer), &[])?, &AtomicBool::new(false)),
            move || {
                let source = json!({ "engine": "file-source", "files": [name(&reader)] });
                finish(start(rig, source, load, &Stop::default())?, || ())
            },
        );
        let found = physics(&totals?);
        written?;
        self.0.push((load, found.clone()));
        Ok(found)
    }
}

fn physics(totals: &Totals) -> Value {
    let summary = totals.to_json();
    json!([summary["hits"], summary["events"]])
}

fn start(rig: &Rig, source: Value, load: Load, stop: &Stop) -> Result<Session> {
    let min_hits = if load.workload == Workload::LineRate { 16 } else { 4 };
    let mut actors = [
        source,
        json!({ "engine": "fadc-decoder", "inputs": [ACTORS[0]] }),
        json!({ "engine": "acwec", "inputs": [ACTORS[1]], "min_hits": min_hits, "window_ns": 16 }),
    ];
    actors.iter_mut().zip(rig.cores).for_each(|(actor, core)| actor["core"] = core.into());
    let actors = Value::from_iter(ACTORS.into_iter().zip(actors));
    let graph = table(json!({ "waiting": rig.spins.then_some("spin"), "actors": actors }));
    let mut session = Session::start(Config::new(&graph, rig.components)?, stop, Replaying::default())?;
    session.is_quiet = true;
    Ok(session)
}

fn finish(session: Session, mut tick: impl FnMut()) -> Result<Totals> {
    let outcome = session.finish(|_| tick());
    ensure!(!outcome.failed, "the appliance failed");
    Ok(outcome.totals)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A second of frames that leave when they are due, and whose events are each out after `delay`.
    fn trial(delay: impl Fn(u32) -> Duration) -> Trial {
        let load = Load::new(Workload::Sparse, Duration::from_secs(1));
        let start = Instant::now();
        let due: Vec<_> = (0..load.frames as u32).map(|frame| start + FRAME * frame).collect();
        // Each frame's last few hits are left undecided.
        let completion = |(frame, due): (u32, &Instant)| Completion {
            reached_ns: i64::from((frame + 1) * FRAME_NS - 8),
            at: *due + delay(frame),
        };
        let completions = [(); 3].map(|()| (0..).zip(&due).map(completion).collect());
        let counts = [(counters::FRAMES_COMPLETE, load.frames as u64), (counters::EVENTS_FOUND, 5)];
        let totals =
            Totals(vec![("all".to_owned(), counts.map(|(name, count)| (name.to_string(), count)).into())]);
        let sent = Sent { left: due.clone(), due, frames_per_second: 15_259.0, clock_error: Duration::ZERO };
        Trial { load, sent, totals, completions }
    }

    #[test]
    fn a_frame_is_timed_by_its_own_batch_and_its_last_hits_by_the_next() {
        let trial = trial(|frame| Duration::from_nanos(frame.into()));
        assert_eq!(trial.stages(7), [Some(trial.sent.due[7] + Duration::from_nanos(7)); 3]);
        assert_eq!(trial.settled(7), trial.stages(8)[2]);
    }

    #[test]
    fn each_way_to_fall_short_is_told_and_a_pause_is_none() {
        let judge = |mut trial: Trial, spoil: fn(&mut Trial)| {
            let from_file = physics(&trial.totals);
            spoil(&mut trial);
            trial.shortfall(|| Ok(from_file)).unwrap()
        };
        fn set(trial: &mut Trial, name: counters::CounterName<'_>) {
            trial.totals.0[0].1.insert(name.to_string(), 9);
        }
        let prompt = || trial(|_| Duration::ZERO);
        let paused = trial(|frame| if frame < 16_000 { Duration::ZERO } else { FRAME * (17_000 - frame) });
        assert_eq!([judge(prompt(), |_| ()), judge(paused, |_| ())], [None; 2]);
        assert_eq!(judge(trial(|frame| FRAME * frame / 50), |_| ()), Some(Shortfall::FellBehind));
        assert_eq!(
            judge(prompt(), |trial| set(trial, counters::FRAMES_COMPLETE)),
            Some(Shortfall::FramesLost)
        );
        assert_eq!(judge(prompt(), |trial| set(trial, counters::HITS_DROPPED)), Some(Shortfall::HitsDropped));
        assert_eq!(
            judge(prompt(), |trial| set(trial, counters::EVENTS_FOUND)),
            Some(Shortfall::EventsDiffer)
        );
        assert_eq!(
            judge(prompt(), |trial| trial.sent.frames_per_second = 15_000.0),
            Some(Shortfall::SenderSlow)
        );
    }
}
