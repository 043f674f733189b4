//! Splits one line of a channel map into cells.

use csv::{ReaderBuilder, Trim};

/// What separates the cells of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Separator {
    /// One character, such as a comma.
    Character(u8),
    /// Any number of spaces and tabs.
    Spaces,
}

impl Separator {
    /// Every separator that is tried, in order of preference.
    pub const ALL: [Self; 5] = [
        Self::Character(b','),
        Self::Character(b';'),
        Self::Character(b'\t'),
        Self::Character(b'|'),
        Self::Spaces,
    ];

    /// Splits a line into cells. Lines are split one at a time, so that an unmatched quote cannot affect
    /// later rows.
    pub fn split(self, line: &str) -> Vec<String> {
        let Self::Character(character) = self else { return split_at_spaces(line) };
        if !line.contains('"') {
            return line.split(char::from(character)).map(|cell| cell.trim().to_owned()).collect();
        }
        let mut reader = ReaderBuilder::new();
        reader.delimiter(character).has_headers(false).trim(Trim::All).buffer_capacity(256);
        let cells = reader.from_reader(line.as_bytes()).into_records().flatten().next();
        cells.iter().flatten().map(str::to_owned).collect()
    }
}

/// Splits a line at white space, except within double quotes.
fn split_at_spaces(line: &str) -> Vec<String> {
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

/// If `text` starts with a comment marker (`#`, `%`, `!` or `//`), returns the text after the marker.
pub fn remark_text(text: &str) -> Option<&str> {
    let text = text.trim_start_matches([' ', '\t', '"']);
    let is_remark = text.starts_with(['#', '%', '!']) || text.starts_with("//");
    is_remark.then(|| text.trim_start_matches(['#', '%', '!', '/']))
}
