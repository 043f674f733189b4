//! The layout of a `.cnf`: a key and its values on each line, in blocks for crates and for event builders.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use crate::commands::import::draft::{Draft, Remark, quoted, whole_number};

struct Entry<'a> {
    line: usize,
    /// In capitals.
    key: String,
    values: Vec<&'a str>,
    /// The `VTP_STREAMING` that it comes under.
    builder: i64,
}

impl Entry<'_> {
    /// The values as far as they are numbers. Real files have remarks after them, which the VTP ignores.
    fn numbers(&self) -> Vec<&str> {
        let more =
            self.values.iter().skip(1).take_while(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        self.values.first().into_iter().chain(more).copied().collect()
    }

    fn number(&self, range: RangeInclusive<i64>) -> Result<i64, Remark> {
        whole_number(&self.key, &self.numbers().join(" "), self.line, range)
    }

    /// Older files give four numbers with no dots.
    fn address(&self) -> Result<Ipv4Addr, Remark> {
        let text = self.numbers().join(".");
        let octets: Option<Vec<u8>> = text.split('.').map(|octet| octet.parse().ok()).collect();
        octets.and_then(|octets| <[u8; 4]>::try_from(octets).ok()).map(Ipv4Addr::from).ok_or_else(|| {
            Remark::new(self.line, format!("`{}` needs an IPv4 address, not {}", self.key, quoted(&text)))
        })
    }
}

fn entries(text: &str) -> impl Iterator<Item = Entry<'_>> {
    text.lines().zip(1..).filter_map(|(text, line)| {
        let mut words = text.split('#').next()?.split_whitespace();
        Some(Entry { line, key: words.next()?.to_ascii_uppercase(), values: words.collect(), builder: 0 })
    })
}

pub fn recognises(text: &str) -> bool {
    entries(text).any(|entry| entry.key.starts_with("VTP_") && !entry.key.contains(':'))
}

/// The lines for one crate. They are taken out as they are understood, so that the rest can be named.
pub struct Settings<'a>(Vec<Entry<'a>>);

impl<'a> Settings<'a> {
    pub fn read(text: &'a str, wanted: Option<&str>, draft: &mut Draft) -> Result<Self, Remark> {
        let wanted = choose_crate(text, wanted)?;
        let has_blocks = entries(text).any(|entry| entry.key == "VTP_CRATE");
        let mut block = if has_blocks { "end" } else { "all" };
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
                // Passing over this one could change the graph. Real files have such slips in hardware keys.
                return Err(Remark::new(line, format!("{key} is no key; only spaces go before a value")));
            } else if entry.key == "VTP_CRATE" {
                block = entry.values.first().ok_or_else(|| Remark::new(line, "`VTP_CRATE` needs a name"))?;
            } else if is_in("end") {
                draft.warn(line, format!("{key} is left out: it is in no `VTP_CRATE` block"));
            } else if is_in("all") || wanted.as_deref().is_some_and(is_in) {
                if entry.key == "VTP_STREAMING" {
                    builder = entry.number(0..=1)?;
                } else {
                    kept.push(Entry { builder, ..entry });
                }
            }
        }
        let streaming = ["VTP_STREAMING_", "VTP_NET_MODE", "VTP_NUM_CONNECTIONS"];
        if !kept.iter().any(|entry| streaming.iter().any(|start| entry.key.starts_with(start))) {
            let why =
                "it sets up no streaming VTP: no `VTP_STREAMING_DESTIPPORT` or the like applies to a crate";
            return Err(Remark::new(None, why));
        }
        Ok(Self(kept))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|entry| entry.key == key)
    }

    /// The event builders that are told where, or whether, to send. There is always one.
    pub fn builders(&self) -> BTreeSet<i64> {
        let is_own = |key: &str| key.starts_with("VTP_STREAMING_DESTIP") || key == "VTP_STREAMING_CONNECT";
        let told =
            BTreeSet::from_iter(self.0.iter().filter(|entry| is_own(&entry.key)).map(|entry| entry.builder));
        if told.is_empty() { [0].into() } else { told }
    }

    /// Takes the number that any of `keys` gives, to one builder or to the whole VTP, with its line.
    pub fn number(
        &mut self,
        keys: &[&str],
        builder: Option<i64>,
        range: RangeInclusive<i64>,
        draft: &mut Draft,
    ) -> Result<Option<(usize, i64)>, Remark> {
        self.take(keys, builder, draft, |entry| entry.number(range.clone()))
    }

    pub fn address(
        &mut self,
        key: &str,
        builder: i64,
        draft: &mut Draft,
    ) -> Result<Option<Ipv4Addr>, Remark> {
        Ok(self.take(&[key], Some(builder), draft, Entry::address)?.map(|(_, address)| address))
    }

    /// The last line counts, as it does on the VTP.
    fn take<T: PartialEq + std::fmt::Display>(
        &mut self,
        keys: &[&str],
        builder: Option<i64>,
        draft: &mut Draft,
        read: impl Fn(&Entry<'a>) -> Result<T, Remark>,
    ) -> Result<Option<(usize, T)>, Remark> {
        let is_wanted = |entry: &mut Entry| {
            keys.contains(&&*entry.key) && builder.is_none_or(|builder| builder == entry.builder)
        };
        let mut last = None;
        for entry in self.0.extract_if(.., is_wanted) {
            let value = read(&entry)?;
            if let Some((line, earlier)) = last.filter(|(_, earlier)| *earlier != value) {
                draft.warn(
                    entry.line,
                    format!("`{}` {value} replaces the {earlier} of line {line}", entry.key),
                );
            }
            last = Some((entry.line, value));
        }
        Ok(last)
    }

    /// The lines and keys that have not been taken.
    pub fn rest(self) -> impl Iterator<Item = (usize, String)> {
        self.0.into_iter().map(|entry| (entry.line, entry.key))
    }
}

/// The crate whose blocks count, beside those for `all`.
fn choose_crate(text: &str, wanted: Option<&str>) -> Result<Option<String>, Remark> {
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
            Err(Remark::new(None, format!("no `VTP_CRATE` is named {}; it has {list}", quoted(name))))
        }
        None if names.len() > 1 => {
            Err(Remark::new(None, format!("it has several crates; choose with --crate from {list}")))
        }
        None => Ok(names.pop_first()),
    }
}
