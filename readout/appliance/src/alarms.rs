//! The list of warnings and alarms that nobody has marked as seen on the page.

use std::collections::VecDeque;
use std::time::SystemTime;

use readout_console::log::Level;
use serde::{Deserialize, Serialize};

/// When the list is this long, a new entry replaces the oldest warning or, if there is none, the oldest
/// alarm. The replaced entry remains only in the log.
const MAX_ALARMS: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
struct Alarm {
    /// A number that is higher for each new entry, and that changes when the entry is repeated.
    id: u64,
    /// The time of the last repeat, in seconds since 1970.
    time: u64,
    /// Whether this is an alarm or an error, and not just a warning.
    is_grave: bool,
    text: String,
    repeats: u64,
}

/// The unseen warnings and alarms, oldest first. The page reads their serialised form.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Alarms {
    unseen: VecDeque<Alarm>,
    /// How many warnings and alarms have ever been raised. This is also the id of the newest entry.
    raised: u64,
}

impl Alarms {
    /// Adds a message to the list, unless it is only information. A message that is already listed moves to
    /// the end, and is counted as a repeat.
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

    /// Returns the unseen entries, oldest first, each as a pair: whether it is graver than a warning, and its
    /// text.
    pub fn unseen(&self) -> impl DoubleEndedIterator<Item = (bool, &str)> {
        self.unseen.iter().map(|alarm| (alarm.is_grave, &*alarm.text))
    }

    /// Removes the entries with these ids. An entry that has been repeated since the caller saw it has a new
    /// id, and so stays.
    pub fn dismiss(&mut self, ids: &[u64]) {
        self.unseen.retain(|alarm| !ids.contains(&alarm.id));
    }
}
