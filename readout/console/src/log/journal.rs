//! Lines for systemd's journal. Each has its priority, and no one kind of line can crowd out the rest.

use std::collections::BTreeMap;

use crate::log::Level;

/// So many lines of a kind are let in between two renewals.
const ALLOWANCE: u64 = 20;
/// Beyond this many, the further kinds of each level count as one.
const MAX_KINDS: usize = 50;

/// For each kind of line, how many there have been, and the last. Lines are alike if only their numbers
/// differ.
#[derive(Default)]
pub struct Journal(BTreeMap<(Level, String), (u64, String)>);

impl Journal {
    /// The variable alone would not do: a child inherits it, wherever its standard error goes.
    pub fn on_stderr() -> Option<Self> {
        let stream = nix::sys::stat::fstat(std::io::stderr()).ok()?;
        (std::env::var("JOURNAL_STREAM").ok()? == format!("{}:{}", stream.st_dev, stream.st_ino))
            .then(Self::default)
    }

    /// What to write for `text`, which may be nothing.
    pub fn admit(&mut self, level: Level, text: &str) -> String {
        let mut kind = (level, text.replace(|c: char| c.is_ascii_digit(), ""));
        if self.0.len() >= MAX_KINDS && !self.0.contains_key(&kind) {
            kind.1.clear();
        }
        let (count, last) = self.0.entry(kind).or_default();
        (*count, *last) = (*count + 1, text.to_owned());
        if *count <= ALLOWANCE { with_priority(level, text) } else { String::new() }
    }

    /// What to write of the lines that were left out.
    pub fn renew(&mut self) -> String {
        let excess = std::mem::take(&mut self.0).into_iter().filter(|(_, (count, _))| *count > ALLOWANCE);
        let tell = |((level, _), (count, last))| {
            with_priority(level, &format!("{last} (the last of {} that were left out)", count - ALLOWANCE))
        };
        excess.map(tell).collect()
    }
}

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
    fn a_flood_is_counted_and_keeps_nothing_else_out() {
        let mut journal = Journal::default();
        let flood: String =
            (1..=500).map(|frame| journal.admit(Level::Warning, &format!("lost {frame}"))).collect();
        assert_eq!((flood.lines().count(), flood.lines().last()), (20, Some("<4>lost 20")));
        assert_eq!(journal.admit(Level::Warning, "two\n<0>lines"), "<4>two\n<4><0>lines\n");
        assert_eq!(journal.renew(), "<4>lost 500 (the last of 480 that were left out)\n");
        assert_eq!(journal.admit(Level::Warning, "lost 501") + &journal.renew(), "<4>lost 501\n");

        let varied: String =
            (1..=500).map(|length| journal.admit(Level::Info, &"x".repeat(length))).collect();
        assert_eq!(varied.lines().count(), 70);
        assert_eq!(journal.admit(Level::Error, "the disk is full"), "<3>the disk is full\n");
    }
}
