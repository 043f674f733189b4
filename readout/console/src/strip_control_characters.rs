//! Removes control characters from text that comes from outside, so that printing it cannot drive a terminal.

use std::fmt::Display;

const MAX_SHORT_LINE_CHARS: usize = 1000;

/// `text` with a space in place of each control character, line breaks included.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Applies [`one_line`] to `text` and keeps the first 1,000 characters. Use it for text from the network. If
/// `text` is an error, its causes are included.
pub fn short_line(text: impl Display) -> String {
    one_line(&format!("{text:#}")).chars().take(MAX_SHORT_LINE_CHARS).collect()
}

/// `text` with a space in place of each control character other than a newline or a tab.
pub(crate) fn multi_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', " ")
}
