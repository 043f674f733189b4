//! Parses a VTP's `.cnf`. Each line has a key and its values, and lines are grouped into blocks for crates
//! and for event builders.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use crate::commands::import::errors_and_warnings::{Diagnostic, quoted, whole_number};
use crate::commands::import::graph_builder::GraphBuilder;

/// One line of the file that has a key.
struct Entry<'a> {
    line: usize,
    /// The key, in upper case.
    key: String,
    values: Vec<&'a str>,
    /// The event builder that the line applies to: the number on the latest `VTP_STREAMING` line before it.
    builder: i64,
}

impl Entry<'_> {
    /// The first value, and the numbers that directly follow it. Real files have remarks after the numbers,
    /// which the VTP ignores.
    fn numbers(&self) -> Vec<&str> {
        let more =
            self.values.iter().skip(1).take_while(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        self.values.first().into_iter().chain(more).copied().collect()
    }

    fn number(&self, range: RangeInclusive<i64>) -> Result<i64, Diagnostic> {
        whole_number(&self.key, &self.numbers().join(" "), self.line, range)
    }

    /// Parses the values as an IPv4 address. Older files give it as four numbers with no dots.
    fn address(&self) -> Result<Ipv4Addr, Diagnostic> {
        let text = self.numbers().join(".");
        let octets: Option<Vec<u8>> = text.split('.').map(|octet| octet.parse().ok()).collect();
        octets.and_then(|octets| <[u8; 4]>::try_from(octets).ok()).map(Ipv4Addr::from).ok_or_else(|| {
            Diagnostic::new(self.line, format!("`{}` needs an IPv4 address, not {}", self.key, quoted(&text)))
        })
    }
}

fn entries(text: &str) -> impl Iterator<Item = Entry<'_>> {
    text.lines().zip(1..).filter_map(|(text, line)| {
        let mut words = text.split('#').next()?.split_whitespace();
        Some(Entry { line, key: words.next()?.to_ascii_uppercase(), values: words.collect(), builder: 0 })
    })
}

/// Whether `text` looks like a `.cnf`: some line starts with a `VTP_` key that is not a YAML key.
pub fn recognises(text: &str) -> bool {
    entries(text).any(|entry| entry.key.starts_with("VTP_") && !entry.key.contains(':'))
}

/// Whether `text` is the user's file of JLab's readout list, and not a `.cnf` that a VTP reads. It has no
/// `VTP_CRATE` block, and has the FADC250s' settings or a number of streams.
pub fn is_users_file(text: &str) -> bool {
    let has = |is_key: fn(&str) -> bool| entries(text).any(|entry| is_key(&entry.key));
    !has(|key| key == "VTP_CRATE" || key == "VTP_STREAMING_SLOT_EN")
        && has(|key| key == "VTP_STREAMING_NSTREAMS" || key.starts_with("FADC250_"))
}

/// Whether a line starts with `key`, in the same letter case.
pub fn has_key_as_typed(text: &str, key: &str) -> bool {
    text.lines().any(|line| line.split_whitespace().next() == Some(key))
}

/// The lines that apply to one crate. Each is removed when it is used, so that the unused lines can be
/// reported.
pub struct Settings<'a>(Vec<Entry<'a>>);

impl<'a> Settings<'a> {
    pub fn read(text: &'a str, wanted: Option<&str>, graph: &mut GraphBuilder) -> Result<Self, Diagnostic> {
        let wanted = choose_crate(text, wanted)?;
        let has_blocks = entries(text).any(|entry| entry.key == "VTP_CRATE");
        let mut block = if has_blocks { "end" } else { "all" };
        let is_users_file = is_users_file(text);
        let mut builder = 0;
        let mut kept = Vec::new();
        for entry in entries(text) {
            let line = entry.line;
            let key = quoted(&entry.key);
            let is_in = |name: &str| block.eq_ignore_ascii_case(name);
            let is_key = entry.key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !entry.key.starts_with("VTP_") {
                kept.push(entry);
            } else if !is_key && !super::is_hardware(&entry.key) {
                // Ignoring a malformed key could change the graph, so it is refused. Malformed hardware keys
                // are allowed, because real files have them.
                return Err(Diagnostic::new(line, format!("{key} is no key; only spaces go before a value")));
            } else if entry.key == "VTP_CRATE" {
                block =
                    entry.values.first().ok_or_else(|| Diagnostic::new(line, "`VTP_CRATE` needs a name"))?;
            } else if is_in("end") {
                graph.warn(line, format!("{key} is left out: it is in no `VTP_CRATE` block"));
            } else if is_in("all") || wanted.as_deref().is_some_and(is_in) {
                if entry.key == "VTP_STREAMING" {
                    // A user's file describes one builder, whatever its numbers.
                    builder = entry.number(0..=1)? * i64::from(!is_users_file);
                } else {
                    kept.push(Entry { builder, ..entry });
                }
            }
        }
        let streaming = ["VTP_STREAMING_", "VTP_NET_MODE", "VTP_NUM_CONNECTIONS"];
        if !kept.iter().any(|entry| streaming.iter().any(|start| entry.key.starts_with(start))) {
            let why =
                "it sets up no streaming VTP: no `VTP_STREAMING_DESTIPPORT` or the like applies to a crate";
            return Err(Diagnostic::new(None, why));
        }
        Ok(Self(kept))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|entry| entry.key == key)
    }

    /// Returns the event builders for which the file sets a destination or `VTP_STREAMING_CONNECT`, or only
    /// builder 0 if there are none.
    pub fn builders(&self) -> BTreeSet<i64> {
        let is_destination_key =
            |key: &str| key.starts_with("VTP_STREAMING_DESTIP") || key == "VTP_STREAMING_CONNECT";
        let configured = BTreeSet::from_iter(
            self.0.iter().filter(|entry| is_destination_key(&entry.key)).map(|entry| entry.builder),
        );
        if configured.is_empty() { [0].into() } else { configured }
    }

    /// Removes the lines with any of `keys`, and returns the last one's line number and value. With a
    /// `builder`, only that event builder's lines are used.
    pub fn number(
        &mut self,
        keys: &[&str],
        builder: Option<i64>,
        range: RangeInclusive<i64>,
        graph: &mut GraphBuilder,
    ) -> Result<Option<(usize, i64)>, Diagnostic> {
        self.take(keys, builder, graph, |entry| entry.number(range.clone()))
    }

    pub fn address(
        &mut self,
        key: &str,
        builder: i64,
        graph: &mut GraphBuilder,
    ) -> Result<Option<Ipv4Addr>, Diagnostic> {
        Ok(self.take(&[key], Some(builder), graph, Entry::address)?.map(|(_, address)| address))
    }

    /// Removes the lines with any of `keys`, parses each with `read`, and returns the last. The last line
    /// wins on the VTP too. A line that overrides a different value gets a warning.
    fn take<T: PartialEq + std::fmt::Display>(
        &mut self,
        keys: &[&str],
        builder: Option<i64>,
        graph: &mut GraphBuilder,
        read: impl Fn(&Entry<'a>) -> Result<T, Diagnostic>,
    ) -> Result<Option<(usize, T)>, Diagnostic> {
        let is_wanted = |entry: &mut Entry| {
            keys.contains(&&*entry.key) && builder.is_none_or(|builder| builder == entry.builder)
        };
        let mut last = None;
        for entry in self.0.extract_if(.., is_wanted) {
            let value = read(&entry)?;
            if let Some((line, earlier)) = last.filter(|(_, earlier)| *earlier != value) {
                graph.warn(
                    entry.line,
                    format!("`{}` {value} replaces the {earlier} of line {line}", entry.key),
                );
            }
            last = Some((entry.line, value));
        }
        Ok(last)
    }

    /// The line number and key of each line that has not been used.
    pub fn rest(self) -> impl Iterator<Item = (usize, String)> {
        self.0.into_iter().map(|entry| (entry.line, entry.key))
    }
}

/// Chooses the crate whose `VTP_CRATE` blocks are read, in addition to the blocks for `all`.
fn choose_crate(text: &str, wanted: Option<&str>) -> Result<Option<String>, Diagnostic> {
    let mut names: BTreeSet<_> = entries(text)
        .filter(|entry| entry.key == "VTP_CRATE")
        .filter_map(|entry| Some(entry.values.first()?.to_ascii_lowercase()))
        .filter(|name| name != "all" && name != "end")
        .collect();
    let list = names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
    match wanted {
        Some(name) if names.is_empty() || names.contains(&name.to_ascii_lowercase()) => {
            Ok(Some(name.to_owned()))
        }
        Some(name) => {
            Err(Diagnostic::new(None, format!("no `VTP_CRATE` is named {}; it has {list}", quoted(name))))
        }
        None if names.len() > 1 => {
            Err(Diagnostic::new(None, format!("it has several crates; choose with --crate from {list}")))
        }
        None => Ok(names.pop_first()),
    }
}
