//! Replaces secrets' values with `[secret]` in log lines, errors and panic messages.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, Once};

use readout_console::log::Level;
use readout_runtime::{Result, lock};

/// The text that replaces a secret in the log.
pub(super) const MASK: &str = "[secret]";
/// In a secret of several lines, a line shorter than this, such as a brace, reveals nothing and is not
/// masked.
const MIN_LINE_BYTES: usize = 4;

/// The texts to mask in the log. All engines share the set, because one engine may print the secret of
/// another.
static MASKED_TEXTS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Adds a secret to the texts that are masked. The log is searched line by line, so each line of the secret
/// is added separately, both as it is and with the escapes that it would have in a quoted string.
pub fn register_secret(value: &str) {
    let lines = value.split(['\r', '\n']).map(str::trim);
    for line in lines.filter(|&line| line.len() >= MIN_LINE_BYTES || line == value.trim()) {
        let escaped = line.replace('\\', "\\\\").replace('\t', "\\t");
        lock(&MASKED_TEXTS).extend([escaped.replace('"', "\\\""), escaped.replace('\'', "\\'")]);
        lock(&MASKED_TEXTS).extend([escaped, line.to_owned()]);
    }
}

/// Returns the first `limit` bytes of `text`, with every secret that starts within them replaced by
/// `[secret]`.
pub fn hide(text: &str, limit: usize) -> String {
    let mut matches = Vec::new();
    for secret in lock(&MASKED_TEXTS).iter() {
        matches.extend(text.match_indices(secret).map(|(start, _)| start..start + secret.len()));
    }
    matches.sort_unstable_by_key(|range| range.start);
    let limit = text.floor_char_boundary(limit);
    let mut masked = String::new();
    let mut copied_to = 0;
    for range in matches.into_iter().filter(|range| range.start < limit) {
        if range.start >= copied_to {
            masked += &text[copied_to..range.start];
            masked += MASK;
        }
        copied_to = copied_to.max(range.end);
    }
    masked + &text[copied_to.min(limit)..limit]
}

/// Returns `text` with its secrets masked, or `None` if it contains no secret.
fn mask_if_secret(text: &str) -> Option<String> {
    Some(hide(text, text.len())).filter(|masked| masked != text)
}

/// Calls into a user's Rust engine, and masks any secret in the resulting error or panic message. Such
/// messages go to the log and to the run's journal.
#[inline]
pub fn hide_in_failure<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| mask_if_secret(&error.to_string()).map_or(error, Into::into)),
        Err(panic) => match panic.downcast_ref::<String>().and_then(|text| mask_if_secret(text)) {
            Some(masked) => panic::resume_unwind(Box::new(masked)),
            None => panic::resume_unwind(panic),
        },
    }
}

/// Installs a panic hook that masks any secret in a panic's message before it is printed.
pub fn hide_in_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match mask_if_secret(&panic.to_string()) {
            Some(masked) => readout_console::log::relay(Level::Error, &masked),
            None => previous_hook(panic),
        }));
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_when_it_is_quoted_cut_short_or_on_several_lines() {
        register_secret("k9\"x\\7q");
        register_secret("{\n  first-line-of-it\n  second-line-of-it\n}");
        for (text, limit, masked) in [
            ("a k9\"x\\7q b k9\"x\\7q", 99, "a [secret] b [secret]"),
            (r#"{"key": "k9\"x\\7q"}"#, 99, r#"{"key": "[secret]"}"#),
            ("a k9\"x\\7q b", 5, "a [secret]"),
            ("a k9\"x\\7q b", 2, "a "),
            (r"{\n  first-line-of-it\n  second-line-of-it\n}", 99, r"{\n  [secret]\n  [secret]\n}"),
            ("éé", 3, "é"),
        ] {
            assert_eq!(hide(text, limit), masked);
        }
    }
}
