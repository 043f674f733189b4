//! The handle through which a program starts a graph, changes it, and reads its reports and counters.

mod pending_engines;
pub(crate) mod wiring;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub use self::pending_engines::{OpenedEngines, PendingEngines};
use self::wiring::{WiredActor, Wiring};
use crate::heartbeat::MAX_CHECK_INTERVAL;
use crate::reconfigure::GraphVersion;
use crate::worker::Worker;
use crate::{
    Actor, Counters, Counts, Heartbeats, Inherit, Input, OnFailure, Report, Result, RingMeter, Stop,
    Stopwatch, Tap, Thread, Waiting,
};

/// A running graph: the stations that host its actors, and the threads that run those stations. A new graph
/// has no actors.
pub struct Graph {
    waiting: Waiting,
    stop: Stop,
    report_sender: Sender<Report>,
    reports: Receiver<Report>,
    /// The actors of the newest version of the graph.
    actors: Vec<WiredActor>,
    newest_version: Weak<GraphVersion>,
    /// The number of versions of the graph for which [`Report::Drained`] has not yet been received.
    running_versions: usize,
    workers: Vec<Arc<Worker>>,
    /// The worker threads that the newest version of the graph does not use. They may still be finishing the
    /// work of an older version.
    exiting_workers: Vec<Weak<Worker>>,
    /// When the watchdog last checked the workers.
    checked_at: Instant,
    blocked_limit: Option<Duration>,
    heartbeats: Heartbeats,
    /// Each set of counters that may still be in use, with the name of its actor.
    counters: Vec<(Arc<str>, Counters)>,
    /// For each actor, the sums of the counters that are no longer in use.
    final_counts: BTreeMap<String, Counts>,
}

impl Graph {
    /// Creates an empty graph. `waiting` selects whether its hot threads spin or sleep when they have no
    /// work.
    pub fn new(waiting: Waiting, stop: &Stop) -> Self {
        let (report_sender, reports) = mpsc::channel();
        Self {
            waiting,
            stop: stop.clone(),
            report_sender,
            reports,
            actors: Vec::new(),
            newest_version: Weak::new(),
            running_versions: 0,
            workers: Vec::new(),
            exiting_workers: Vec::new(),
            checked_at: Instant::now(),
            blocked_limit: None,
            heartbeats: Heartbeats::default(),
            counters: Vec::new(),
            final_counts: BTreeMap::new(),
        }
    }

    /// [Opens](Self::open) the engines of `actors`, waits for them with no time limit, and
    /// [installs](Self::install) them.
    pub fn change(&mut self, actors: &[Actor]) -> Result {
        let engines = self.open(actors)?.wait(Duration::MAX).ok_or("the engines have not opened")??;
        self.install(actors, engines)
    }

    /// Begins to open the engines of `actors`, except the engines that are kept from the running graph.
    pub fn open(&self, actors: &[Actor]) -> std::io::Result<PendingEngines> {
        let inherits = |actor: &Actor| actor.inherit == Inherit::Engine && self.actor(&actor.name).is_some();
        PendingEngines::start(actors.iter().map(|actor| (actor.clone(), inherits(actor))).collect())
    }

    /// Replaces the running actors with `actors`, in which each actor must come after its inputs. `engines`
    /// must have been opened for `actors` since the last change, and the sources must stay the same. After an
    /// error the graph is unchanged.
    pub fn install(&mut self, actors: &[Actor], engines: OpenedEngines) -> Result {
        if self.is_changing() {
            return Err("the last change has not yet reached every actor".into());
        }
        let result = self.start_version(actors, engines);
        let is_needed = |worker: &Worker| {
            self.actors.iter().flat_map(|wired| threads(&wired.actor)).any(|thread| *thread == worker.thread)
        };
        self.exiting_workers.retain(|worker| worker.strong_count() > 0);
        for worker in self.workers.extract_if(.., |worker| !is_needed(worker)) {
            worker.exit_when_empty();
            self.exiting_workers.push(Arc::downgrade(&worker));
        }
        for (actor, counters) in self.counters.extract_if(.., |(_, counters)| counters.is_unshared()) {
            counters.add_to(self.final_counts.entry(actor.to_string()).or_default());
        }
        result
    }

    /// Builds the next version of the graph, asks the running version to switch to it, and hands the new
    /// stations to their worker threads.
    fn start_version(&mut self, actors: &[Actor], engines: OpenedEngines) -> Result {
        for thread in actors.iter().flat_map(threads) {
            if self.workers.iter().all(|worker| worker.thread != *thread) {
                let worker = Worker::new(thread.clone(), self.waiting, &self.heartbeats)?;
                worker.spawn()?;
                self.workers.push(worker);
            }
        }
        // Count the new version now, because it sends `Report::Drained` when it is dropped, even if an error
        // below keeps it from starting.
        self.running_versions += 1;
        let version = GraphVersion::new(self.stop.clone(), self.report_sender.clone());
        let mut wiring = Wiring::build(actors, engines, &self.actors, &self.workers, version)?;
        if !self.actors.is_empty() {
            let is_switching = self.newest_version.upgrade().is_some_and(|old| wiring.switch_from(&old));
            if !is_switching {
                return Err("a source has ended, so the graph can no longer change".into());
            }
        }
        for worker in &self.workers {
            worker.add_stations(wiring.take_stations(&worker.thread));
        }
        let Wiring { version, wired, counters, .. } = wiring;
        self.actors = wired;
        self.newest_version = Arc::downgrade(&version);
        self.counters.extend(counters);
        Ok(())
    }

    /// Limits, from now on, how long the graph waits for an engine call that [may block](Actor::blocks_on) or
    /// that restarts an engine. After the limit, the actor misses its input until the call returns, so that
    /// runs can end without that actor. For data from files, the limit applies only once the graph is
    /// stopping.
    pub fn limit_blocked_calls(&mut self, limit: Option<Duration>) {
        self.blocked_limit = limit;
    }

    /// Waits at most `limit` for the next report. Call this often, because it also runs the watchdog.
    pub fn next_report(&mut self, limit: Duration) -> Option<Report> {
        let interval = self.checked_at.elapsed();
        if interval >= MAX_CHECK_INTERVAL / 10 {
            self.checked_at += interval;
            // The result is not needed here, but stalls are timed correctly only if this is called often.
            self.heartbeats.stalled();
            let exiting = self.exiting_workers.iter().filter_map(Weak::upgrade);
            for worker in self.workers.iter().cloned().chain(exiting) {
                if let Err(error) = worker.check_call(interval.min(MAX_CHECK_INTERVAL), self.blocked_limit) {
                    return Some(Report::Failed(worker.thread.name().into(), error.into(), OnFailure::Shed));
                }
            }
        }
        let report = self.reports.recv_timeout(limit).ok()?;
        if matches!(report, Report::Drained) {
            self.running_versions -= 1;
        }
        Some(report)
    }

    /// Whether an earlier version of the graph is still running, judging by the reports read so far.
    pub fn is_changing(&self) -> bool {
        self.running_versions > 1
    }

    /// Whether every actor has finished, and [`Self::next_report`] has returned every report.
    pub fn is_done(&self) -> bool {
        self.running_versions == 0
    }

    /// The heartbeats of the graph's threads, including any threads that start later.
    pub fn heartbeats(&self) -> Heartbeats {
        self.heartbeats.clone()
    }

    /// The counts of every actor, including those that have been removed from the graph.
    pub fn counts(&self) -> BTreeMap<String, Counts> {
        let mut all = self.final_counts.clone();
        for (actor, counters) in &self.counters {
            counters.add_to(all.entry(actor.to_string()).or_default());
        }
        all
    }

    /// How many of an actor's replicas have no working engine at present.
    pub fn replicas_down(&self, actor: &str) -> usize {
        let Some(wired) = self.actor(actor) else { return 0 };
        let is_down = |flag: &&Arc<AtomicBool>| flag.load(Ordering::Relaxed);
        let (replicas, collector) = wired.down.split_at(wired.down.len().min(wired.actor.threads.len()));
        // If the engine that completes the preparers' work is down, none of them is of any use.
        collector.iter().find(is_down).map_or(replicas.iter().filter(is_down).count(), |_| replicas.len())
    }

    /// An actor's inputs, each with the meter that counts the traffic through that input's ring.
    pub fn arcs(&self, actor: &str) -> impl Iterator<Item = (&Input, &RingMeter)> {
        let arcs =
            self.actor(actor).into_iter().flat_map(|wired| wired.actor.inputs.iter().zip(&wired.meters));
        arcs.map(|(input, meter)| (input, &**meter))
    }

    /// The tap that samples an actor's output. It survives changes of the graph that keep the actor's name.
    pub fn tap(&self, actor: &str) -> Option<Arc<Tap>> {
        self.actor(actor).map(|wired| Arc::clone(&wired.tap))
    }

    /// An actor's latency histogram. It survives changes of the graph that keep the actor's name.
    pub fn stopwatch(&self, actor: &str) -> Option<Arc<Stopwatch>> {
        self.actor(actor).map(|wired| Arc::clone(&wired.stopwatch))
    }

    fn actor(&self, name: &str) -> Option<&WiredActor> {
        self.actors.iter().find(|wired| *wired.actor.name == *name)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        for worker in &self.workers {
            worker.exit_when_empty();
        }
    }
}

/// The threads that an actor runs on: that of each replica and, with several replicas, the distributor's.
fn threads(actor: &Actor) -> impl Iterator<Item = &Thread> {
    actor.threads.iter().chain((actor.threads.len() > 1).then_some(&actor.distributor_thread))
}

#[cfg(test)]
mod tests;
