//! A running graph, as its owner sees it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::heartbeat::LONGEST_LOOK;
use crate::reconfigure::Generation;
use crate::wiring::{Member, Wiring};
use crate::worker::Worker;
use crate::{
    Actor, Counters, Counts, Heartbeats, Inherit, Input, OpenedEngines, PendingEngines, Report, Result,
    RingMeter, Stopwatch, Tap, Waiting, lock,
};

/// Asks a graph's sources to finish. Everything that they have taken in still reaches the end.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Asks.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether anyone has asked.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// The flag itself, for a signal handler to set.
    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0)
    }
}

/// Stations and their threads. It starts empty.
pub struct Graph {
    waiting: Waiting,
    stop: Stop,
    reports: (Sender<Report>, Receiver<Report>),
    members: Vec<Member>,
    generation: Weak<Generation>,
    /// The versions of the graph that have stations left.
    versions: usize,
    workers: Vec<Arc<Worker>>,
    /// Those that have been dismissed, and may still be finishing.
    leaving: Vec<Weak<Worker>>,
    watched_at: Instant,
    blocked_limit: Option<Duration>,
    heartbeats: Heartbeats,
    counters: Vec<(Arc<str>, Counters)>,
    /// What the counters that nobody holds any more came to.
    retired: BTreeMap<String, Counts>,
}

impl Graph {
    /// A graph whose hot threads wait in this way.
    pub fn new(waiting: Waiting, stop: &Stop) -> Self {
        Self {
            waiting,
            stop: stop.clone(),
            reports: mpsc::channel(),
            members: Vec::new(),
            generation: Weak::new(),
            versions: 0,
            workers: Vec::new(),
            leaving: Vec::new(),
            watched_at: Instant::now(),
            blocked_limit: None,
            heartbeats: Heartbeats::default(),
            counters: Vec::new(),
            retired: BTreeMap::new(),
        }
    }

    /// [Opens](Self::open) `actors`, waits for that however long it takes, and [installs](Self::install)
    /// them.
    pub fn change(&mut self, actors: &[Actor]) -> Result {
        let engines = self.open(actors)?.wait(Duration::MAX).ok_or("the engines have not opened")??;
        self.install(actors, engines)
    }

    /// Begins to open the engines that `actors` will not inherit from the graph as it is now.
    pub fn open(&self, actors: &[Actor]) -> std::io::Result<PendingEngines> {
        let inherits = |actor: &Actor| actor.inherit == Inherit::Engine && self.member(&actor.name).is_some();
        PendingEngines::start(actors.iter().map(|actor| (actor.clone(), inherits(actor))).collect())
    }

    /// Has `actors`, each of which comes after its inputs, take the place of those that are running.
    /// `engines` must have been opened for them since the last change. Sources must stay as they are. After
    /// an error the graph is as it was.
    pub fn install(&mut self, actors: &[Actor], engines: OpenedEngines) -> Result {
        if self.is_changing() {
            return Err("the last change has not yet reached every actor".into());
        }
        let result = self.rewire(actors, engines);
        let is_needed = |worker: &Worker| {
            self.members.iter().any(|member| threads(&member.actor).any(|thread| *thread == worker.thread))
        };
        self.leaving.retain(|worker| worker.strong_count() > 0);
        for worker in self.workers.extract_if(.., |worker| !is_needed(worker)) {
            worker.dismiss();
            self.leaving.push(Arc::downgrade(&worker));
        }
        for (actor, counters) in self.counters.extract_if(.., |(_, counters)| counters.is_unshared()) {
            counters.add_to(self.retired.entry(actor.to_string()).or_default());
        }
        result
    }

    fn rewire(&mut self, actors: &[Actor], engines: OpenedEngines) -> Result {
        for thread in actors.iter().flat_map(threads) {
            if self.workers.iter().all(|worker| worker.thread != *thread) {
                self.workers.push(Worker::start(thread.clone(), self.waiting, &self.heartbeats)?);
            }
        }
        // It reports that it has drained even if it never starts.
        self.versions += 1;
        let stop = self.stop.clone();
        let reports = self.reports.0.clone();
        let mut wiring = Wiring {
            actors,
            before: &self.members,
            workers: &self.workers,
            generation: Arc::new(Generation { stop, reports, switch: false.into(), ended: false.into() }),
            members: Vec::new(),
            stations: Vec::new(),
            claims: Vec::new(),
            counters: Vec::new(),
        };
        for (actor, instances) in actors.iter().zip(engines.0) {
            wiring.add(actor, instances).map_err(|error| format!("{}: {error}", actor.name))?;
        }
        let Wiring { generation, members, mut stations, claims, counters, .. } = wiring;

        if !self.members.is_empty() {
            const ENDED: &str = "a source has ended, so the graph can no longer change";
            let old = self.generation.upgrade().ok_or(ENDED)?;
            let _still_running = Some(lock(&old.ended)).filter(|ended| !**ended).ok_or(ENDED)?;
            for (handoff, wants_junction, instance) in claims {
                handoff.instance.want(instance);
                if wants_junction {
                    handoff.junction.want(None);
                }
            }
            old.switch.store(true, Ordering::Release);
        }
        for worker in &self.workers {
            let own = stations.extract_if(.., |(thread, _)| *thread == worker.thread);
            worker.employ(own.map(|(_, station)| station).collect());
        }
        (self.members, self.generation) = (members, Arc::downgrade(&generation));
        self.counters.extend(counters);
        Ok(())
    }

    /// From now on, a call that [may block](Actor::blocks_on) or restarts an engine may take this
    /// long. Its actor then misses its input until the call returns, so that runs can end without it. Data
    /// that is not live is missed only once the graph is stopping.
    pub fn limit_blocked_calls(&mut self, limit: Option<Duration>) {
        self.blocked_limit = limit;
    }

    /// Waits for a report, for no longer than `limit`. It must be called often: it is also the watchdog.
    pub fn next_report(&mut self, limit: Duration) -> Option<Report> {
        let passed = self.watched_at.elapsed();
        if passed >= LONGEST_LOOK / 10 {
            self.watched_at += passed;
            self.heartbeats.stalled();
            for worker in self.workers.iter().cloned().chain(self.leaving.iter().filter_map(Weak::upgrade)) {
                if let Err(error) = worker.watch(passed.min(LONGEST_LOOK), self.blocked_limit) {
                    return Some(Report::Failed(
                        worker.thread.name().into(),
                        error.into(),
                        crate::OnFailure::Shed,
                    ));
                }
            }
        }
        let report = self.reports.1.recv_timeout(limit).ok()?;
        self.versions -= usize::from(matches!(report, Report::Drained));
        Some(report)
    }

    /// Whether stations of an earlier version are still at work, as far as the reports have told.
    pub fn is_changing(&self) -> bool {
        self.versions > 1
    }

    /// Whether every station has finished, and every report has been taken.
    pub fn is_done(&self) -> bool {
        self.versions == 0
    }

    /// The pulses of its threads, now and to come.
    pub fn heartbeats(&self) -> Heartbeats {
        self.heartbeats.clone()
    }

    /// The counts of every actor that there has been.
    pub fn counts(&self) -> BTreeMap<String, Counts> {
        let mut all = self.retired.clone();
        for (actor, counters) in &self.counters {
            counters.add_to(all.entry(actor.to_string()).or_default());
        }
        all
    }

    /// How many of an actor's replicas are down.
    pub fn replicas_down(&self, actor: &str) -> usize {
        let flags = self.member(actor).into_iter().flat_map(|member| &member.down);
        flags.filter(|is_down| is_down.load(Ordering::Relaxed)).count()
    }

    /// The arcs into an actor.
    pub fn arcs(&self, actor: &str) -> impl Iterator<Item = (&Input, &RingMeter)> {
        let arcs =
            self.member(actor).into_iter().flat_map(|member| member.actor.inputs.iter().zip(&member.meters));
        arcs.map(|(input, meter)| (input, &**meter))
    }

    /// The tap on an actor's output. It stays the same while the graph has an actor of that name.
    pub fn tap(&self, actor: &str) -> Option<Arc<Tap>> {
        self.member(actor).map(|member| Arc::clone(&member.tap))
    }

    /// An actor's stopwatch, which stays the same likewise.
    pub fn stopwatch(&self, actor: &str) -> Option<Arc<Stopwatch>> {
        self.member(actor).map(|member| Arc::clone(&member.stopwatch))
    }

    fn member(&self, actor: &str) -> Option<&Member> {
        self.members.iter().find(|member| *member.actor.name == *actor)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.workers.iter().for_each(|worker| worker.dismiss());
    }
}

fn threads(actor: &Actor) -> impl Iterator<Item = &crate::Thread> {
    actor.threads.iter().chain((actor.threads.len() > 1).then_some(&actor.distributor_thread))
}

#[cfg(test)]
mod tests;
