//! One trial: runs the graph of `cluster --count` against the sender, times each frame with the actors'
//! stopwatches, and checks that nothing was lost.

use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use anyhow::{Result, ensure};
use readout_api::counters;
use readout_appliance::config::{Config, config_table};
use readout_appliance::session::{ReplayOptions, Session};
use readout_appliance::totals::Totals;
use readout_net::Backend;
use readout_runtime::{Completion, Stop};
use readout_wire::FRAME_NS;
use serde::Serialize;
use serde_json::{Value, json};

use crate::FRAME;
use crate::receive_path_choice::ReceivePath;
use crate::run_on_thread::run_alongside;
use crate::sender::{Load, SendTimes};
use crate::trial_setup::Setup;

const ACTORS: [&str; 3] = ["source", "decoder", "acwec"];

/// The allowed relative error in the sender's frame rate. It is also the fraction of a trial's duration by
/// which the appliance may be behind at the end.
const TOLERANCE: f64 = 0.01;

/// Why a trial does not count as loss-free.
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
    pub sent: SendTimes,
    pub totals: Totals,
    /// When each of [`ACTORS`] finished each batch.
    completions: [Vec<Completion>; 3],
}

impl Trial {
    pub fn run(setup: &Setup, path: ReceivePath, load: Load) -> Result<Self> {
        let source = json!({
            "engine": "vtp-source",
            "listen": setup.endpoint(path)?.to_string(),
            "links": load.workload.shape().total_links(),
            "io_uring": path.backend() != Backend::Socket,
            "stop_at_end": true,
        });
        let stop = Stop::default();
        let session = setup.network.enter(|| start(setup, source, load, &stop))?;
        let stopwatches = ACTORS.map(|actor| session.graph.stopwatch(actor).unwrap_or_default());
        stopwatches.iter().for_each(|stopwatch| stopwatch.keep_completions(load.frames));
        let (sent, totals) = setup.send_while(path, load, |is_over| {
            finish(session, || {
                if is_over() {
                    stop.request();
                }
            })
        })?;
        ensure!(
            totals.sum(counters::RUNS) > 0,
            "nothing arrived; is port {} open, and is --mtu right?",
            setup.port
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

    /// Returns when an actor had first processed all the data up to `time_ns`. `actor` is an index into
    /// [`ACTORS`].
    fn reached(&self, actor: usize, time_ns: i64) -> Option<Instant> {
        let completions = &self.completions[actor];
        completions
            .get(completions.partition_point(|completion| completion.reached_ns < time_ns))
            .map(|completion| completion.at)
    }

    /// When a frame was built, when it was decoded, and when its events were found. The event finder holds
    /// back the last few nanoseconds of a frame, so a stage counts as done when it passes the frame's middle.
    pub fn stages(&self, frame: usize) -> [Option<Instant>; 3] {
        [0, 1, 2].map(|actor| self.reached(actor, (2 * frame as i64 + 1) * i64::from(FRAME_NS) / 2))
    }

    /// Returns when the event finder had classed every hit of a frame as part of an event or as noise. The
    /// finder may need the start of the next frame for that.
    pub fn settled(&self, frame: usize) -> Option<Instant> {
        self.reached(2, (frame as i64 + 1) * i64::from(FRAME_NS))
    }

    /// Returns why the trial was not loss-free, if it was not. `from_file` gives the hit and event totals of
    /// the same data read from a file; it is called only if every other check passes.
    pub fn shortfall(&self, from_file: impl FnOnce() -> Result<Value>) -> Result<Option<Shortfall>> {
        let Self { load, sent, totals, .. } = self;
        // Buffers can absorb an overload for a whole trial with no loss, so check that some of the last
        // frames were processed promptly. An overload makes all of them late, whereas a pause of the host
        // delays only some.
        let is_prompt = |frame: usize| {
            self.stages(frame)[2].is_some_and(|at| at - sent.sent_at[frame] < load.time().mul_f64(TOLERANCE))
        };
        let checks = [
            (totals.sum(counters::FRAMES_COMPLETE) == load.frames as u64, Shortfall::FramesLost),
            (totals.of_main_actor(counters::HITS_DROPPED) == 0, Shortfall::HitsDropped),
            ((sent.frames_per_second * FRAME.as_secs_f64() - 1.0).abs() < TOLERANCE, Shortfall::SenderSlow),
            (load.timed().rev().take(load.frames / 10).any(is_prompt), Shortfall::FellBehind),
        ];
        match checks.into_iter().find(|(holds, _)| !holds) {
            Some((_, shortfall)) => Ok(Some(shortfall)),
            None => Ok((hit_and_event_totals(totals) != from_file()?).then_some(Shortfall::EventsDiffer)),
        }
    }
}

/// A cache of the hit and event totals that each load gives when it is read as a file. Computing them takes
/// as long as a trial.
#[derive(Default)]
pub struct FileTotals(Vec<(Load, Value)>);

impl FileTotals {
    pub fn hit_and_event_totals(&mut self, setup: &Setup, load: Load) -> Result<Value> {
        if let Some((_, known)) = self.0.iter().find(|(cached, _)| *cached == load) {
            return Ok(known.clone());
        }
        let (reader, writer) = std::io::pipe()?;
        let name = |end: &dyn AsRawFd| format!("/proc/self/fd/{}", end.as_raw_fd());
        // Each closure owns one end of the pipe and closes it on finishing, so that neither can block for
        // ever.
        let (written, totals) = run_alongside(
            move || hw_sim::run(&load.options(&name(&writer), &[])?, &AtomicBool::new(false)),
            move || {
                let source = json!({ "engine": "file-source", "files": [name(&reader)] });
                finish(start(setup, source, load, &Stop::default())?, || ())
            },
        );
        let found = hit_and_event_totals(&totals?);
        written?;
        self.0.push((load, found.clone()));
        Ok(found)
    }
}

fn hit_and_event_totals(totals: &Totals) -> Value {
    let summary = totals.to_json();
    json!([summary["hits"], summary["events"]])
}

fn start(setup: &Setup, source: Value, load: Load, stop: &Stop) -> Result<Session> {
    let min_hits = load.workload.min_hits();
    let mut actors = [
        source,
        json!({ "engine": "fadc-decoder", "inputs": [ACTORS[0]] }),
        json!({ "engine": "acwec", "inputs": [ACTORS[1]], "min_hits": min_hits, "window_ns": 16 }),
    ];
    actors.iter_mut().zip(setup.cores).for_each(|(actor, core)| actor["core"] = core.into());
    let actors = Value::from_iter(ACTORS.into_iter().zip(actors));
    let graph = config_table(json!({ "waiting": setup.spins.then_some("spin"), "actors": actors }));
    let mut session = Session::start(Config::new(&graph, setup.components)?, stop, ReplayOptions::default())?;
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
    use hw_sim::Workload;

    use std::time::Duration;

    use super::*;

    /// A one-second trial whose frames are sent on time, and whose events are found after `delay(frame)`.
    fn trial(delay: impl Fn(u32) -> Duration) -> Trial {
        let load = Load::new(Workload::Sparse, Duration::from_secs(1));
        let start = Instant::now();
        let due: Vec<_> = (0..load.frames as u32).map(|frame| start + FRAME * frame).collect();
        // Like the real event finder, report progress only up to 8 ns before the end of each frame.
        let completion = |(frame, due): (u32, &Instant)| Completion {
            reached_ns: i64::from((frame + 1) * FRAME_NS - 8),
            at: *due + delay(frame),
        };
        let completions = [(); 3].map(|()| (0..).zip(&due).map(completion).collect());
        let counts = [(counters::FRAMES_COMPLETE, load.frames as u64), (counters::EVENTS_FOUND, 5)];
        let totals =
            Totals(vec![("all".to_owned(), counts.map(|(name, count)| (name.to_string(), count)).into())]);
        let sent =
            SendTimes { sent_at: due.clone(), due, frames_per_second: 15_259.0, clock_error: Duration::ZERO };
        Trial { load, sent, totals, completions }
    }

    #[test]
    fn a_frame_is_timed_by_its_own_batch_and_its_last_hits_by_the_next() {
        let trial = trial(|frame| Duration::from_nanos(frame.into()));
        assert_eq!(trial.stages(7), [Some(trial.sent.due[7] + Duration::from_nanos(7)); 3]);
        assert_eq!(trial.settled(7), trial.stages(8)[2]);
    }

    #[test]
    fn each_shortfall_is_detected_and_a_pause_is_not_a_shortfall() {
        let judge = |mut trial: Trial, alter: fn(&mut Trial)| {
            let from_file = hit_and_event_totals(&trial.totals);
            alter(&mut trial);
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
