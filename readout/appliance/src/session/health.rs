//! What is wrong with a running session, for systemd's watchdog and the health routes.

use readout_runtime::{Heartbeats, STALL_TIME, Thread};

use super::Session;

fn stall(thread: &Thread) -> String {
    format!("thread {} has made no progress for {STALL_TIME:?}", thread.name())
}

/// A sentence for each thread that has stalled.
pub fn stalls(heartbeats: &Heartbeats) -> Vec<String> {
    heartbeats.stalled().iter().map(stall).collect()
}

/// The same for those that only a restart can help. One for a slow disk or a user's engine would cost the
/// other branches their data.
pub fn hangs(heartbeats: &Heartbeats) -> Vec<String> {
    heartbeats.stalled().iter().filter(|thread| thread.is_critical()).map(stall).collect()
}

impl Session {
    /// Each reason why data that came now might not go through the whole graph.
    pub fn troubles(&self) -> Vec<String> {
        let down = self.config().names().filter(|name| self.graph.replicas_down(name) > 0);
        let mut troubles = stalls(&self.graph.heartbeats());
        troubles.extend(down.map(|name| format!("actor {name} is down")));
        troubles.extend(self.opening().map(|name| format!("actor {name} is still opening")));
        troubles.extend(self.stage.stop.is_requested().then(|| "the graph is stopping".to_owned()));
        troubles
    }
}
