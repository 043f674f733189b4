//! Formats lines for journald: each gets a priority prefix, and each kind of line is rate-limited.

use std::time::{Duration, Instant};

use crate::log_severity::Level;
use crate::rate_limit::{Limit, LimitersByKind, Suppressed};

/// At most this many log lines of one kind are written between two calls of [`Journald::reset`].
const LINES_PER_KIND: Limit = Limit::without_refill(20);
const MAX_KINDS: usize = 50;
/// If the rate limits have not been reset for this long, the next log line resets them.
const PERIOD: Duration = Duration::from_secs(60);

/// The rate limits on journald's input. Lines are of one kind if they differ only in their digits.
pub struct Journald {
    limiters: LimitersByKind,
    last_reset: Instant,
}

impl Journald {
    fn new() -> Self {
        Self { limiters: LimitersByKind::new(LINES_PER_KIND, MAX_KINDS), last_reset: Instant::now() }
    }

    /// Returns `Some` if standard error goes to journald. `JOURNAL_STREAM` is compared with the actual
    /// stream, because a child process inherits the variable even if its standard error is redirected.
    pub fn on_stderr() -> Option<Self> {
        let stream = nix::sys::stat::fstat(std::io::stderr()).ok()?;
        let named_stream = std::env::var("JOURNAL_STREAM").ok()?;
        (named_stream == format!("{}:{}", stream.st_dev, stream.st_ino)).then(Self::new)
    }

    /// Returns the lines to write: `text` with its priority, unless its kind is over the limit.
    pub fn admit(&mut self, level: Level, text: &str) -> String {
        let mut lines = if self.last_reset.elapsed() >= PERIOD { self.reset() } else { String::new() };
        let kind = text.replace(|c: char| c.is_ascii_digit(), "");
        if self.limiters.admit(level, &kind, text, Instant::now()) {
            lines += &with_priority(level, text);
        }
        lines
    }

    /// Resets the rate limits. Returns text to log: for each kind of line, the last one that was suppressed
    /// and how many were.
    pub fn reset(&mut self) -> String {
        self.last_reset = Instant::now();
        let mut lines = String::new();
        for (level, Suppressed { count, last_line }) in self.limiters.reset() {
            lines += &with_priority(level, &format!("{last_line} (the last of {count} that were left out)"));
        }
        lines
    }
}

/// Starts each line of `text` with the syslog priority of `level`, such as `<4>`.
pub fn with_priority(level: Level, text: &str) -> String {
    let priority = match level {
        Level::Info => libc::LOG_INFO,
        Level::Warning => libc::LOG_WARNING,
        Level::Alarm | Level::Error => libc::LOG_ERR,
    };
    text.lines().map(|line| format!("<{priority}>{line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suppressed_kind_is_logged_again_after_a_minute_with_no_call_of_reset() {
        let mut journald = Journald::new();
        let flood: String = (1..=22).map(|n| journald.admit(Level::Warning, &format!("lost {n}"))).collect();
        assert_eq!(flood.lines().count(), 20);
        journald.last_reset -= PERIOD;
        assert_eq!(
            journald.admit(Level::Warning, "lost 23"),
            "<4>lost 22 (the last of 2 that were left out)\n<4>lost 23\n"
        );
    }

    #[test]
    fn a_flood_is_counted_and_suppresses_no_other_kind_of_line() {
        let mut journald = Journald::new();
        let flood: String =
            (1..=500).map(|frame| journald.admit(Level::Warning, &format!("lost {frame}"))).collect();
        assert_eq!((flood.lines().count(), flood.lines().last()), (20, Some("<4>lost 20")));
        assert_eq!(journald.admit(Level::Warning, "two\n<0>lines"), "<4>two\n<4><0>lines\n");
        assert_eq!(journald.reset(), "<4>lost 500 (the last of 480 that were left out)\n");
        assert_eq!(journald.admit(Level::Warning, "lost 501") + &journald.reset(), "<4>lost 501\n");

        let varied: String =
            (1..=500).map(|length| journald.admit(Level::Info, &"x".repeat(length))).collect();
        assert_eq!(varied.lines().count(), 70);
        assert_eq!(journald.admit(Level::Error, "the disk is full"), "<3>the disk is full\n");
    }
}
