//! Wiring stations together, starting their threads and waiting for them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::arc::{DEPTH, arc};
use crate::wait::Bell;
use crate::worker::Worker;
use crate::{Error, Overload, Station, Thread, Waiting};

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

/// An engine's error or panic. It stops the graph.
#[derive(Debug, thiserror::Error)]
#[error("{actor}: {error}")]
pub struct Failure {
    /// The actor's name.
    pub actor: String,
    /// What went wrong.
    pub error: Error,
}

/// A station and its place in a graph.
pub struct Actor {
    /// For messages.
    pub name: String,
    /// The logic.
    pub station: Station,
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
    /// Makes the arcs and starts the threads.
    pub fn start(mut self, stop: &Stop) -> io::Result<Running> {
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
        for to in 0..self.actors.len() {
            let Some(from) = self.actors[to].input else { continue };
            let branches = self.actors.iter().filter(|actor| actor.input == Some(from)).count();
            let overload = self.actors[from].station.overload;
            let sheds = overload == Overload::Shed || (overload == Overload::ShedIfShared && branches > 1);
            // Waking a thread costs the waker microseconds, so a cold one is left to its timer if it can be.
            let worker = &workers[homes[to]];
            let threshold = if worker.thread.is_cold() { DEPTH / 2 } else { 1 };
            let bell = (homes[from] != homes[to]).then(|| (Arc::clone(&worker.bell), threshold));
            let (sender, receiver) = arc(Station::depth(overload), sheds, bell);
            self.actors[from].station.fan().0.push(sender);
            self.actors[to].station.input = Some(receiver);
        }
        for (actor, home) in self.actors.into_iter().zip(homes) {
            workers[home].stations.push((actor.name, actor.station));
        }

        let (sender, receiver) = mpsc::channel();
        for worker in workers {
            let (stop, sender) = (stop.clone(), sender.clone());
            let thread = std::thread::Builder::new().name(worker.thread.name());
            thread.spawn(move || worker.run(self.waiting, &stop, &sender))?;
        }
        Ok(Running { receiver, failures: Vec::new() })
    }
}

/// A graph whose threads have started.
pub struct Running {
    /// Every thread holds a sender until it ends.
    receiver: mpsc::Receiver<Failure>,
    failures: Vec<Failure>,
}

impl Running {
    /// Waits for at most about `limit`. Once every station has finished, returns those that failed.
    pub fn wait(&mut self, limit: Duration) -> Option<Vec<Failure>> {
        loop {
            match self.receiver.recv_timeout(limit) {
                Ok(failure) => self.failures.push(failure),
                Err(RecvTimeoutError::Timeout) => return None,
                Err(RecvTimeoutError::Disconnected) => return Some(std::mem::take(&mut self.failures)),
            }
        }
    }
}

#[cfg(test)]
mod tests;
