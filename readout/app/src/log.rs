//! Lines for people, on standard error.

use std::fmt::Display;
use std::io::Write;

use readout_engines::Level;

pub fn say(level: Level, text: impl Display) {
    let label = match level {
        Level::Info => "",
        Level::Warning => "warning: ",
        Level::Alarm => "ALARM: ",
        Level::Error => "error: ",
    };
    // Having nowhere to complain is no reason to stop taking data.
    let _ = std::io::stderr().write_all(format!("{label}{text}\n").as_bytes());
}

/// Users' text on one line, with nothing in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    text.replace(char::is_control, " ")
}
