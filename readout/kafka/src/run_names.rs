//! The names that runs have in messages.
//!
//! A run that a graph passes from one topic to another is named after the run that it came from. If that
//! graph is killed and sends the run again, the receiver can then tell that it has some of it already.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use readout_runtime::{RunId, lock};

/// No sink is as many runs as this behind the sources.
const MAX_RUNS: usize = 4096;

static RECEIVED: Mutex<BTreeMap<RunId, String>> = Mutex::new(BTreeMap::new());

/// Gives its name to a run that a source is about to start.
pub fn set(run: RunId, name: String) {
    let mut received = lock(&RECEIVED);
    received.insert(run, name);
    if received.len() > MAX_RUNS {
        received.pop_first();
    }
}

/// Whether a run came from a topic.
pub fn is_received(run: RunId) -> bool {
    lock(&RECEIVED).contains_key(&run)
}

/// Returns the name under which to send a run. A run that did not come from a topic gets a new one.
pub fn get(run: RunId) -> String {
    lock(&RECEIVED).get(&run).cloned().unwrap_or_else(|| {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        format!("{:x}-{:x}", now.as_nanos(), std::process::id())
    })
}
