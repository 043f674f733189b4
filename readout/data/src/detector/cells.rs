//! Dividing one line of a channel map into cells.

use csv::{ReaderBuilder, Trim};

/// What stands between columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Separator {
    Mark(u8),
    /// Any number of spaces and tabs.
    Spaces,
}

impl Separator {
    /// In order of preference.
    pub const ALL: [Self; 5] =
        [Self::Mark(b','), Self::Mark(b';'), Self::Mark(b'\t'), Self::Mark(b'|'), Self::Spaces];

    /// Takes one line at a time, so that a stray quote cannot swallow the rows after it.
    pub fn split(self, line: &str) -> Vec<String> {
        let Self::Mark(mark) = self else { return words(line) };
        if !line.contains('"') {
            return line.split(char::from(mark)).map(|cell| cell.trim().to_owned()).collect();
        }
        let mut reader = ReaderBuilder::new();
        reader.delimiter(mark).has_headers(false).trim(Trim::All).buffer_capacity(256);
        let record = reader.from_reader(line.as_bytes()).into_records().flatten().next();
        record.iter().flatten().map(str::to_owned).collect()
    }
}

fn words(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut rest = line.trim_start();
    while !rest.is_empty() {
        let quoted = rest.strip_prefix('"').and_then(|inner| inner.split_once('"'));
        let (word, after) = quoted.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        words.push(word.to_owned());
        rest = after.trim_start();
    }
    words
}

/// The text after the mark, if this begins with one that makes a remark.
pub fn remark(text: &str) -> Option<&str> {
    let text = text.trim_start_matches([' ', '\t', '"']);
    let is_remark = text.starts_with(['#', '%', '!']) || text.starts_with("//");
    is_remark.then(|| text.trim_start_matches(['#', '%', '!', '/']))
}
