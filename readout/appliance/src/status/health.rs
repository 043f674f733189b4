//! What is wrong with a running graph, for the health routes and for systemd's watchdog.

use readout_runtime::{Heartbeats, STALL_TIME};

use super::Status;
use crate::alarms::Alarm;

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
    /// Returns the name of each thread that has stalled, and a sentence that says so.
    pub(crate) fn stalls(&self) -> impl Iterator<Item = (&str, String)> {
        self.stalled_threads.iter().map(|name| (&**name, describe_stall(name)))
    }

    /// Returns whether the graph is running with no alarm that affects the data. Also returns a line for each
    /// active alarm, and one if the graph is starting or stopping.
    pub fn readiness(&self) -> (bool, Vec<String>) {
        let mut lines =
            Vec::from_iter(self.opening.iter().map(|name| format!("actor {name} is still opening")));
        if self.is_stopping {
            lines.push("the graph is stopping".to_owned());
        }
        let active = self.alarms.iter().filter(|alarm| alarm.active);
        let is_ready = lines.is_empty() && !active.clone().any(Alarm::affects_data);
        lines.extend(active.map(ToString::to_string));
        (is_ready, lines)
    }
}
