//! What is wrong with a running graph, for the health routes and for systemd's watchdog.

use readout_runtime::{Heartbeats, STALL_TIME};

use super::Status;

fn describe_stall(thread_name: &str) -> String {
    format!("thread {thread_name} has made no progress for {STALL_TIME:?}")
}

/// Returns a sentence for each thread that has stalled in a way that calls for a restart of the process.
///
/// Threads that wait for a disk or run a user's engine are left out, since a restart for their sake would
/// cost the other branches their data. This reads the heartbeats directly, and not a [`Status`], so it
/// answers even while the session's thread is busy or hung.
pub fn hung_threads(heartbeats: &Heartbeats) -> Vec<String> {
    let stalled = heartbeats.stalled();
    stalled
        .iter()
        .filter(|thread| thread.is_critical())
        .map(|thread| describe_stall(&thread.name()))
        .collect()
}

impl Status {
    /// Returns a sentence for each thread that has stalled.
    pub(crate) fn stalls(&self) -> Vec<String> {
        self.stalled_threads.iter().map(|name| describe_stall(name)).collect()
    }

    /// Returns each reason why data that arrived now might not pass through the whole graph.
    pub fn reasons_not_ready(&self) -> Vec<String> {
        let mut reasons = self.stalls();
        for actor in self.actors.iter().filter(|actor| actor.down > 0) {
            reasons.push(format!("actor {} is down", actor.name));
        }
        if let Some(name) = &self.opening {
            reasons.push(format!("actor {name} is still opening"));
        }
        if self.is_stopping {
            reasons.push("the graph is stopping".to_owned());
        }
        reasons
    }
}
