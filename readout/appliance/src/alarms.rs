//! The one list of alarms, which the page, `top`, `ctl`, systemd, `/readyz` and `/metrics` all show.
//!
//! An alarm is a [`Condition`] with a beginning, an end and an acknowledgement. A logged warning is an alarm
//! that ends as it begins. The list has one entry for each id, so repeats do not lengthen it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use readout_api::FaultReport;
use readout_console::redact_credentials::without_credentials;
use readout_console::strip_control_characters::one_line;
pub use readout_store::AlarmLevel;
use readout_store::{AlarmChange, AlarmEntry};
use serde::{Deserialize, Serialize};

/// When the list is longer than this, the least urgent of the ended entries are removed.
const MAX_ALARMS: usize = 200;
/// An alarm's text is cut to this length. The log has all of it.
const MAX_TEXT_CHARACTERS: usize = 1000;
/// An alarm ends when its condition has been absent from this many checks in a row, so that a condition that
/// comes and goes is one alarm.
const CHECKS_TO_END: u32 = 4;

/// How the id of a logged message starts.
const MESSAGE_PREFIX: &str = "message:";
/// The id of the alarm that the process has started after a crash.
pub(crate) const CRASH_ID: &str = "crash:restarted";
/// The id of the alarm that the disk is filling.
pub(crate) const DISK_ID: &str = "disk:filling";
/// The id of the alarm that `runs.on_close` is failing.
pub(crate) const ON_CLOSE_ID: &str = "runs:on-close";
/// The id of the alarm that old runs cannot be removed.
pub(crate) const CLEAN_UP_ID: &str = "runs:clean-up";

/// Something that is wrong now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// Stays the same while the condition lasts, and when it returns. An example is `silence:vtp`.
    pub id: String,
    /// How serious the condition is.
    pub level: AlarmLevel,
    /// What is wrong. It may change while the condition lasts.
    pub text: String,
}

impl Condition {
    /// Creates a condition, with no credentials in its text.
    pub fn new(id: impl Into<String>, level: AlarmLevel, text: impl AsRef<str>) -> Self {
        let text = without_credentials(text.as_ref()).chars().take(MAX_TEXT_CHARACTERS).collect();
        Self { id: id.into(), level, text }
    }

    /// Creates the condition for an engine's fault, whose id ends with the actor's name.
    pub(crate) fn of_fault(FaultReport { id, level, text }: FaultReport) -> Option<Self> {
        let text = format!("{}: {text}", id.rsplit(':').next()?);
        Some(Self::new(id, AlarmLevel::of_message(level)?, text))
    }

    /// Creates the condition for a logged message. Messages that differ only in their numbers have one id.
    pub fn of_message(level: AlarmLevel, text: &str) -> Self {
        let mut condition = Self::new("", level, text);
        let message = condition.text.rsplit_once(" (").filter(|(_, rest)| rest.ends_with(" so far)"));
        let words = message.map_or(&*condition.text, |(message, _)| message).split(' ');
        let is_number = |word: &&str| word.trim_start_matches('(').starts_with(|c: char| c.is_ascii_digit());
        let mut hasher = DefaultHasher::new();
        words.filter(|word| !is_number(word)).for_each(|word| word.hash(&mut hasher));
        condition.id = format!("{MESSAGE_PREFIX}{:08x}", hasher.finish() as u32);
        condition
    }
}

/// One entry of the list. Its serialised form is that of `/api/alarms`, and of the file that keeps the list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    /// The [id](Condition::id) of its condition.
    pub id: String,
    /// The highest level that it has had since it began or, if it is unseen, since it was last seen.
    pub level: AlarmLevel,
    /// The condition's latest text.
    pub text: String,
    /// When it last began.
    pub since: Timestamp,
    /// When it ended. `None` while it is active.
    pub ended: Option<Timestamp>,
    /// Whether its condition holds now.
    pub active: bool,
    /// Whether someone has acknowledged it since it last began, or rose in level.
    pub seen: bool,
    /// How many times it has begun since it was last seen.
    pub count: u64,
}

impl Alarm {
    /// Whether an operator still needs to be shown this alarm.
    pub fn is_current(&self) -> bool {
        self.active || !self.seen
    }

    /// Whether the alarm means that data is not being taken properly now. A past crash, a disk that is not
    /// full yet and trouble with closed runs do not mean that.
    pub(crate) fn affects_data(&self) -> bool {
        let is_about_data = ![CRASH_ID, DISK_ID, ON_CLOSE_ID, CLEAN_UP_ID].contains(&&*self.id);
        self.active && self.level == AlarmLevel::Alarm && is_about_data
    }

    fn urgency(&self) -> impl Ord + use<> {
        (self.active, self.is_current().then_some(self.level), !self.seen, self.since)
    }

    pub(crate) fn entry(&self, change: AlarmChange, utc: Timestamp) -> AlarmEntry {
        AlarmEntry { change, utc, id: self.id.clone(), level: self.level, text: self.text.clone() }
    }
}

/// Gives the level and the text, as in `ALARM: vtp: no frame is arriving`, and says if it is not active.
impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = if self.level == AlarmLevel::Alarm { "ALARM" } else { "warning" };
        let state = match self.active {
            true => "",
            false if self.id.starts_with(MESSAGE_PREFIX) => " (logged)",
            false => " (ended)",
        };
        write!(f, "{level}{state}: {}", one_line(&self.text))
    }
}

/// Every alarm that is active or unseen, and the newest of the others.
#[derive(Default)]
pub struct Alarms {
    /// The most urgent first.
    list: Vec<Alarm>,
    /// For each active alarm whose condition is absent: from how many checks, and since when.
    absences: BTreeMap<String, (u32, Timestamp)>,
    /// What has happened since the last call of [`Self::take_changes`].
    changes: Vec<AlarmEntry>,
}

impl Alarms {
    /// Returns the alarms, the most urgent first.
    pub fn list(&self) -> &[Alarm] {
        &self.list
    }

    /// Takes the result of one check: every condition that holds now.
    pub fn update(&mut self, conditions: Vec<Condition>, now: Timestamp) {
        for alarm in self.list.iter_mut().filter(|alarm| alarm.active) {
            if conditions.iter().any(|condition| condition.id == alarm.id) {
                self.absences.remove(&alarm.id);
                continue;
            }
            let (checks, since) = self.absences.entry(alarm.id.clone()).or_insert((0, now));
            *checks += 1;
            if *checks == CHECKS_TO_END {
                alarm.active = false;
                alarm.ended = Some(*since);
                self.changes.push(alarm.entry(AlarmChange::Ended, *since));
                self.absences.remove(&alarm.id);
            }
        }
        for condition in conditions {
            self.raise(condition, true, now);
        }
        self.sort_and_trim();
    }

    /// Adds an alarm that ends as it begins. While it is unseen, its repeats are only counted.
    pub fn add_message(&mut self, message: Condition, now: Timestamp) {
        self.raise(message, false, now);
        self.sort_and_trim();
    }

    fn raise(&mut self, Condition { id, level, text }: Condition, active: bool, now: Timestamp) {
        let earlier = self.list.iter().position(|alarm| alarm.id == id).map(|at| self.list.swap_remove(at));
        let ended = (!active).then_some(now);
        let new = Alarm { id, level, text, since: now, ended, active, seen: false, count: 1 };
        let (alarm, is_news) = match earlier {
            Some(old) if old.active && level > old.level => {
                (Alarm { since: old.since, count: old.count, ..new }, true)
            }
            Some(old) if old.active => (Alarm { text: new.text, ..old }, false),
            Some(old) if !old.seen => {
                (Alarm { level: level.max(old.level), count: old.count + 1, ..new }, active)
            }
            _ => (new, true),
        };
        if is_news {
            self.changes.push(alarm.entry(AlarmChange::Raised, now));
            self.changes.extend(ended.map(|ended| alarm.entry(AlarmChange::Ended, ended)));
        }
        self.list.push(alarm);
    }

    /// Acknowledges the unseen alarms that `is_chosen` accepts, and returns how many those were.
    pub fn mark_seen(&mut self, is_chosen: impl Fn(&Alarm) -> bool, now: Timestamp) -> usize {
        let before = self.changes.len();
        for alarm in self.list.iter_mut().filter(|alarm| !alarm.seen && is_chosen(alarm)) {
            alarm.seen = true;
            self.changes.push(alarm.entry(AlarmChange::Seen, now));
        }
        self.sort_and_trim();
        self.changes.len() - before
    }

    /// Adds the alarms of an earlier process. Those that were active end at `ended`.
    pub fn restore(&mut self, earlier: Vec<Alarm>, ended: Timestamp) {
        for old in earlier {
            match self.list.iter_mut().find(|alarm| alarm.id == old.id) {
                Some(alarm) => alarm.count += if old.seen { 0 } else { old.count },
                None => self.list.push(Alarm { active: false, ended: old.ended.or(Some(ended)), ..old }),
            }
        }
        self.sort_and_trim();
    }

    /// Returns each beginning, end and acknowledgement since the last call.
    pub fn take_changes(&mut self) -> Vec<AlarmEntry> {
        std::mem::take(&mut self.changes)
    }

    fn sort_and_trim(&mut self) {
        self.list.sort_by(|a, b| (Reverse(a.urgency()), &a.id).cmp(&(Reverse(b.urgency()), &b.id)));
        let active = self.list.iter().filter(|alarm| alarm.active).count();
        self.list.truncate(MAX_ALARMS.max(active));
    }
}

#[cfg(test)]
mod tests {
    use AlarmChange::{Ended, Raised, Seen};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn changes(alarms: &mut Alarms) -> Vec<(AlarmChange, i64)> {
        alarms.take_changes().iter().map(|entry| (entry.change, entry.utc.as_second())).collect()
    }

    #[test]
    fn a_condition_that_comes_and_goes_is_one_alarm_and_one_that_returns_is_unseen_again() {
        let mut alarms = Alarms::default();
        let check = |alarms: &mut Alarms, first: i64, pattern: &str| {
            for (second, mark) in (first..).zip(pattern.chars()) {
                let level = if mark == 'A' { AlarmLevel::Alarm } else { AlarmLevel::Warning };
                let condition = (mark != '.').then(|| Condition::new("a", level, format!("at {second}")));
                alarms.update(Vec::from_iter(condition), at(second));
            }
        };
        check(&mut alarms, 0, "w...w..w");
        assert_eq!(alarms.mark_seen(|_| true, at(8)), 1);
        check(&mut alarms, 9, "ww");
        assert!(alarms.list()[0].seen && alarms.list()[0].active && alarms.list()[0].text == "at 10");
        check(&mut alarms, 11, "Aw....");
        assert_eq!(changes(&mut alarms), [(Raised, 0), (Seen, 8), (Raised, 11), (Ended, 13)]);
        let [alarm] = alarms.list() else { panic!() };
        assert_eq!((alarm.level, alarm.seen, alarm.active), (AlarmLevel::Alarm, false, false));
        assert_eq!((alarm.since, alarm.ended), (at(0), Some(at(13))));

        check(&mut alarms, 20, "w");
        assert_eq!((alarms.list().len(), alarms.list()[0].count, alarms.list()[0].since), (1, 2, at(20)));
    }

    #[test]
    fn repeated_messages_are_one_entry_and_a_flood_of_others_displaces_no_alarm() {
        let mut alarms = Alarms::default();
        alarms.update(vec![Condition::new("active", AlarmLevel::Warning, "")], at(0));
        for count in 1..=1000 {
            let more = if count > 3 { format!(" ({count} so far)") } else { String::new() };
            let text = format!("det1: byte offset {count}: skipped{more}");
            alarms.add_message(Condition::of_message(AlarmLevel::Alarm, &text), at(count));
        }
        assert_eq!((alarms.list().len(), alarms.list()[1].count), (2, 1000));
        assert_eq!(changes(&mut alarms), [(Raised, 0), (Raised, 1), (Ended, 1)]);
        for actor in 2..1000 {
            let text = format!("det{actor}: byte offset 0: skipped");
            alarms.add_message(Condition::of_message(AlarmLevel::Warning, &text), at(2000));
        }
        let list = alarms.list();
        assert_eq!((list.len(), &*list[0].id, list[1].count), (MAX_ALARMS, "active", 1000));
    }
}
