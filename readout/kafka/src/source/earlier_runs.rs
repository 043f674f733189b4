//! Remembers a topic's latest runs, since a graph that passes runs on sends all of them again that it has not
//! stored a place after.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

/// They are stored with the place, for which brokers allow 4 kB.
const MAX_RUNS: usize = 100;

/// The hashes of the runs' names, the oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EarlierRuns(VecDeque<u64>);

impl EarlierRuns {
    pub fn add(&mut self, name: &str) {
        if self.0.len() >= MAX_RUNS {
            self.0.pop_front();
        }
        self.0.push_back(hash(name));
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains(&hash(name))
    }
}

fn hash(name: &str) -> u64 {
    XxHash64::oneshot(0, name.as_bytes())
}
