//! Parses YAML into a tree whose nodes have line numbers. Keys are removed as they are used, so that the
//! unused keys can be reported.

use std::fmt;
use std::ops::RangeInclusive;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::errors_and_warnings::{Diagnostic, quoted, whole_number};

/// The most nodes in a file, counted with aliases expanded. A real file has about a hundred.
const MAX_NODES: usize = 20_000;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Default)]
pub struct Node {
    /// The node's key in its map. It is empty for an item of a list.
    pub key: String,
    pub line: usize,
    value: Content,
}

#[derive(Clone, Default)]
enum Content {
    #[default]
    Empty,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

pub fn parse(text: &str) -> Result<Node, Diagnostic> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: super::MAX_BYTES,
        },
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
    };
    let value = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map(|location| location.line() as usize);
        let why = error.render_with_formatter(&UserMessageFormatter);
        // The parser reports a stray tab at the position of the preceding value, so search from there for the
        // line that really has the tab.
        let tabbed = text
            .lines()
            .zip(1..)
            .find(|(text, number)| Some(*number) >= line && text.trim_start_matches(' ').starts_with('\t'));
        match tabbed.filter(|_| why.contains("found a tab")) {
            Some((_, line)) => Diagnostic::new(line, "YAML is indented with spaces, and this line has a tab"),
            None => Diagnostic::new(line, format!("cannot be read as YAML: {why}")),
        }
    })?;
    Ok(Node { key: String::new(), line: 1, value })
}

impl Node {
    pub fn is_map(&self) -> bool {
        matches!(self.value, Content::Map(_))
    }

    /// Returns an error which says that this node needs `what`, such as "one value".
    fn expected(&self, what: &str) -> Diagnostic {
        let subject = if self.key.is_empty() { "this".to_owned() } else { quoted(&self.key) };
        Diagnostic::new(self.line, format!("{subject} needs {what}"))
    }

    /// Removes and returns the value of `key`. If no key matches exactly, letter case is ignored.
    pub fn take(&mut self, key: &str) -> Result<Option<Self>, Diagnostic> {
        let entries = match &mut self.value {
            Content::Map(entries) => entries,
            Content::Empty => return Ok(None),
            _ => {
                return Err(self
                    .expected("`key: value` lines; check the indentation, and the space after each colon"));
            }
        };
        let exact = entries.iter().position(|entry| entry.key == key);
        let index = exact.or_else(|| entries.iter().position(|entry| entry.key.eq_ignore_ascii_case(key)));
        Ok(index.map(|index| entries.remove(index)))
    }

    /// Removes and returns the section `key`. A missing section gives an empty node.
    pub fn section(&mut self, key: &str) -> Result<Self, Diagnostic> {
        Ok(self.take(key)?.unwrap_or_else(|| Self {
            key: key.to_owned(),
            line: self.line,
            ..Self::default()
        }))
    }

    /// The entries that have not been removed.
    pub fn rest(self) -> Vec<Self> {
        match self.value {
            Content::Map(entries) => entries,
            Content::Empty => Vec::new(),
            _ => vec![self],
        }
    }

    pub fn items(self) -> Result<Vec<Self>, Diagnostic> {
        match self.value {
            Content::List(items) => Ok(items),
            Content::Empty => Ok(Vec::new()),
            _ => Err(self.expected("a list, with `- ` before each item")),
        }
    }

    pub fn text(&self) -> Result<&str, Diagnostic> {
        match &self.value {
            Content::Scalar(text) if !text.trim().is_empty() => Ok(text.trim()),
            _ => Err(self.expected("one value")),
        }
    }

    /// The text of a number, which may be quoted in the file. A leading zero is refused.
    fn digits(&self) -> Result<&str, Diagnostic> {
        let text = self.text()?;
        match text.trim_start_matches(['+', '-']).as_bytes() {
            [b'0', b'0'..=b'9', ..] => {
                Err(self.expected("a number with no leading zero, which ERSAP reads as octal"))
            }
            _ => Ok(text),
        }
    }

    pub fn integer(&self, range: RangeInclusive<i64>) -> Result<i64, Diagnostic> {
        whole_number(&self.key, self.digits()?, self.line, range)
    }

    pub fn real(&self) -> Result<f64, Diagnostic> {
        let text = self.digits()?;
        let number = text.parse().ok().filter(|number: &f64| number.abs() < f64::from(i32::MAX));
        number.ok_or_else(|| self.expected(&format!("a number of up to nine digits, not {}", quoted(text))))
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value, a list or keys")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Content, E> {
        Ok(Content::Empty)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<Spanned<Content>>()? {
            items.push(Node { key: String::new(), line: item.referenced.line() as usize, value: item.value });
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Content>()? {
            entries.push(Node { line: key.referenced.line() as usize, key: key.value, value });
        }
        Ok(Content::Map(entries))
    }
}
