//! The journal's entry for something that happened to an alarm.

use readout_console::log::Level;
use serde::{Deserialize, Serialize};

/// How serious an alarm is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlarmLevel {
    /// Someone should look.
    Warning,
    /// Data is being lost, or soon will be.
    Alarm,
}

impl AlarmLevel {
    /// Returns the level of the alarm for a logged message. `None` if the message is only information.
    pub fn of_message(level: Level) -> Option<Self> {
        match level {
            Level::Info => None,
            Level::Warning => Some(Self::Warning),
            Level::Alarm | Level::Error => Some(Self::Alarm),
        }
    }
}

impl From<AlarmLevel> for Level {
    fn from(level: AlarmLevel) -> Self {
        match level {
            AlarmLevel::Warning => Self::Warning,
            AlarmLevel::Alarm => Self::Alarm,
        }
    }
}

/// What has happened to an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlarmChange {
    /// It began, or rose in level.
    Raised,
    /// Its condition no longer holds.
    Ended,
    /// Someone acknowledged it.
    Seen,
}

/// One change of one alarm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlarmEntry {
    /// What happened.
    pub change: AlarmChange,
    /// When it happened.
    pub utc: jiff::Timestamp,
    /// The alarm's id.
    pub id: String,
    /// The alarm's level at that time.
    pub level: AlarmLevel,
    /// The alarm's text at that time.
    pub text: String,
}
