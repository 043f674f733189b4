//! Lines for people, on standard error.

mod journal;

use std::fmt::Display;
use std::io::Write;
use std::sync::{LazyLock, Mutex, PoisonError};

use readout_engines::Level;

use self::journal::Journal;

static JOURNAL: LazyLock<Option<Mutex<Journal>>> = LazyLock::new(|| Journal::on_stderr().map(Mutex::new));

pub fn say(level: Level, text: impl Display) {
    let label = match level {
        Level::Info => "",
        Level::Warning => "warning: ",
        Level::Alarm => "ALARM: ",
        Level::Error => "error: ",
    };
    let text = format!("{label}{text}");
    write(&with_journal(|journal| journal.admit(level, &text)).unwrap_or_else(|| text + "\n"));
}

/// Tells of the lines that were kept out of systemd's journal, and renews its allowance for each kind.
pub fn flush() {
    write(&with_journal(Journal::renew).unwrap_or_default());
}

fn with_journal(work: impl FnOnce(&mut Journal) -> String) -> Option<String> {
    JOURNAL.as_ref().map(|journal| work(&mut journal.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn write(lines: &str) {
    // Having nowhere to complain is no reason to stop taking data.
    let _ = std::io::stderr().write_all(lines.as_bytes());
}

/// Users' text on one line, with nothing in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    text.replace(char::is_control, " ")
}
