//! A running session at one moment, as `/metrics` and `readout top` see it.

use std::collections::BTreeMap;
use std::time::Duration;

use readout_runtime::{Counts, Stopwatch, Thread};
use serde::{Deserialize, Serialize};

use super::Session;
use crate::config::Actor;
use crate::placement::Seat;

#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// How long the session has run.
    pub age: Duration,
    /// Each open run, for a person.
    pub runs: Vec<String>,
    /// In the graph's order.
    pub actors: Vec<ActorState>,
    /// Those of every actor that there has been.
    pub counts: BTreeMap<String, Counts>,
    /// Those that nobody has marked as seen, oldest first, each with whether it is more than a warning.
    pub alarms: Vec<(bool, String)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ActorState {
    pub name: String,
    pub engine: String,
    /// For each replica.
    pub threads: Vec<String>,
    pub down: usize,
    pub arcs: Vec<ArcState>,
    /// The frames in each of its stopwatch's buckets.
    pub latency: [u64; Stopwatch::BUCKETS],
    pub latency_sum: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct ArcState {
    pub from: String,
    pub waiting: u64,
    pub capacity: u64,
    pub items: u64,
}

impl Session {
    pub fn snapshot(&self) -> Snapshot {
        let actors = &self.config().actors;
        let mut counts = self.graph.counts();
        // The runtime makes these at the first mishap, and a monitor cannot see a rise from nothing.
        for actor in actors {
            let missed = actor.plan.takes.iter().map(|data| data.name);
            let missed = missed.flat_map(|data| [format!("missed.{data}"), format!("bypassed.{data}")]);
            for name in missed.chain(["failures", "restarts"].map(str::to_owned)) {
                counts.entry(actor.name.clone()).or_default().entry(name).or_default();
            }
        }
        Snapshot {
            age: self.since.elapsed(),
            runs: self.runs.iter().map(|(id, open)| self.describe_run(*id, open)).collect(),
            actors: actors
                .iter()
                .zip(&self.cast.seats)
                .map(|(actor, seat)| self.state(actor, seat))
                .collect(),
            counts,
            alarms: self.alarms.unseen().map(|(is_grave, text)| (is_grave, text.to_owned())).collect(),
        }
    }

    fn state(&self, actor: &Actor, seat: &Seat) -> ActorState {
        let stopwatch = self.graph.stopwatch(&actor.name).unwrap_or_default();
        let arcs = self.graph.arcs(&actor.name).map(|(input, meter)| ArcState {
            from: input.to_string(),
            waiting: meter.waiting(),
            capacity: meter.capacity(),
            items: meter.items(),
        });
        ActorState {
            name: actor.name.clone(),
            engine: actor.kind.name.to_owned(),
            threads: seat.threads.iter().map(Thread::name).collect(),
            down: self.graph.replicas_down(&actor.name),
            arcs: arcs.collect(),
            latency: stopwatch.frames(),
            latency_sum: stopwatch.sum(),
        }
    }
}
