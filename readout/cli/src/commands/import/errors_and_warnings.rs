//! Errors and warnings about an imported file, with their line numbers.

use std::ops::RangeInclusive;

use readout_console::strip_control_characters;

/// A message about the imported file: why the file is refused, or what was not carried over.
pub struct Diagnostic {
    pub line: Option<usize>,
    pub text: String,
}

impl Diagnostic {
    pub fn new(line: impl Into<Option<usize>>, text: impl AsRef<str>) -> Self {
        Self { line: line.into(), text: strip_control_characters::one_line(text.as_ref()) }
    }

    /// The message, prefixed with the file's name and the line number.
    pub fn with_file_name(&self, file: &str) -> String {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        format!("{file}{line}: {}", self.text)
    }
}

/// Puts the user's text in backquotes for a message, cut to 80 characters.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

/// Parses `text`, the value of `key` on `line`, as an integer within `range`.
pub fn whole_number(
    key: &str,
    text: &str,
    line: usize,
    range: RangeInclusive<i64>,
) -> Result<i64, Diagnostic> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (low, high) = range.into_inner();
        Diagnostic::new(
            line,
            format!("`{key}` needs a whole number from {low} to {high}, not {}", quoted(text)),
        )
    })
}
