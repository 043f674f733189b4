//! The warnings and alarms that nobody has said they have seen.

use std::collections::VecDeque;
use std::time::SystemTime;

use readout_console::log::Level;
use serde::{Deserialize, Serialize};

/// Beyond this the oldest of the least grave gives way, and is only in the log.
const MAX_ALARMS: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Alarm {
    /// Rises with each, and with each repeat.
    id: u64,
    /// Of its last repeat, in seconds since 1970.
    time: u64,
    is_grave: bool,
    text: String,
    repeats: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Alarms {
    unseen: VecDeque<Alarm>,
    raised: u64,
}

impl Alarms {
    pub fn raise(&mut self, level: Level, text: &str) {
        if level == Level::Info {
            return;
        }
        let earlier = self
            .unseen
            .iter()
            .position(|alarm| alarm.text == text)
            .and_then(|index| self.unseen.remove(index));
        if self.unseen.len() == MAX_ALARMS {
            self.unseen.remove(self.unseen.iter().position(|alarm| !alarm.is_grave).unwrap_or(0));
        }
        self.raised += 1;
        self.unseen.push_back(Alarm {
            id: self.raised,
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            is_grave: level > Level::Warning,
            text: text.to_owned(),
            repeats: earlier.map_or(1, |alarm| alarm.repeats + 1),
        });
    }

    /// The text of each, oldest first, after whether it is more than a warning.
    pub fn unseen(&self) -> impl DoubleEndedIterator<Item = (bool, &str)> {
        self.unseen.iter().map(|alarm| (alarm.is_grave, &*alarm.text))
    }

    /// One that has been repeated since has another id, and stays.
    pub fn dismiss(&mut self, ids: &[u64]) {
        self.unseen.retain(|alarm| !ids.contains(&alarm.id));
    }
}
