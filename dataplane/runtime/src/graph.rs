//! Wiring stations together, starting their threads and waiting for them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};

use crate::arc::DEPTH;
use crate::run::Ledger;
use crate::station::Hosted;
use crate::wait::Bell;
use crate::worker::Worker;
use crate::{Counters, Counts, Report, Station, Thread, Waiting};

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

/// A station and its place in a graph.
pub struct Actor {
    /// For messages.
    pub name: String,
    /// The logic.
    pub station: Station,
    /// The counters that the logic was given.
    pub counters: Counters,
    /// The index of the earlier actor that feeds it; `None` for a source.
    pub input: Option<usize>,
    /// Where it runs.
    pub thread: Thread,
}

/// Actors, each after its input.
#[derive(Default)]
pub struct Graph {
    /// The actors.
    pub actors: Vec<Actor>,
    /// How hot threads wait.
    pub waiting: Waiting,
}

impl Graph {
    /// Makes the arcs and starts the threads. The reports end when every station has finished.
    pub fn start(self, stop: &Stop) -> io::Result<Receiver<Report>> {
        let mut workers: Vec<Worker> = Vec::new();
        let mut homes = Vec::new();
        for Actor { thread, .. } in &self.actors {
            if workers.iter().all(|worker| worker.thread != *thread) {
                workers.push(Worker {
                    thread: thread.clone(),
                    bell: Arc::new(Bell::new()?),
                    stations: Vec::new(),
                });
            }
            homes.extend(workers.iter().position(|worker| worker.thread == *thread));
        }
        let (reports, receiver) = mpsc::channel();
        let inputs: Vec<_> = self.actors.iter().map(|actor| actor.input).collect();
        let mut stations: Vec<Hosted> = Vec::new();
        for (Actor { name, station, counters, input, .. }, &home) in self.actors.into_iter().zip(&homes) {
            let heads_branch = input.is_some_and(|from| inputs[from].is_none());
            let (reports, settled) = (reports.clone(), Counts::new());
            let ledger = Ledger { actor: name.into(), counters, reports, heads_branch, run: None, settled };
            let input = input.map(|from| {
                // Waking a thread costs the waker microseconds, so a cold one is left to its timer if it can be.
                let worker = &workers[home];
                let threshold = if worker.thread.is_cold() { DEPTH / 2 } else { 1 };
                let bell = (homes[from] != home).then(|| (Arc::clone(&worker.bell), threshold));
                stations[from].connect(inputs.iter().filter(|&&other| other == input).count(), bell)
            });
            stations.push(station.host(input, ledger));
        }
        for (station, home) in stations.into_iter().zip(homes) {
            workers[home].stations.push(station);
        }
        for worker in workers {
            let stop = stop.clone();
            std::thread::Builder::new()
                .name(worker.thread.name())
                .spawn(move || worker.run(self.waiting, &stop))?;
        }
        Ok(receiver)
    }
}

#[cfg(test)]
mod tests;
