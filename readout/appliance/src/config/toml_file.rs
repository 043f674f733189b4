//! Loads a graph from its TOML file, and finds the line that an error refers to.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use readout_console::redact_credentials::without_quoted_line;
use toml::de::{DeTable, DeValue};

use super::{Config, ConfigTable};
use crate::exit_codes::UsageError;
use crate::supplied_components::Components;

const MAX_BYTES: u64 = 1 << 20;

/// Reads and validates the graph in a TOML file. An error in a setting gives the file's name and the line.
pub fn load(path: &Path, components: &Components) -> Result<Config, UsageError> {
    validate(path, &read_text(path)?, path.parent().unwrap_or(path), components)
}

/// Reads the text of a graph's file.
pub fn read_text(path: &Path) -> Result<String, UsageError> {
    let name = path.display();
    let text =
        File::open(path).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1))).map_err(|error| {
            let advice = if error.kind() == io::ErrorKind::InvalidData {
                "; a graph is a TOML file, saved as UTF-8"
            } else {
                ""
            };
            UsageError(format!("cannot read {name}: {error}{advice}"))
        })?;
    if text.len() as u64 > MAX_BYTES {
        return Err(UsageError(format!("{name} is larger than the 1 MiB that a graph may be")));
    }
    Ok(text)
}

/// Parses the text of the file at `path`.
pub fn parse(path: &Path, text: &str) -> Result<ConfigTable, UsageError> {
    toml::from_str(text).map_err(|error| {
        let why = without_quoted_line(&error.to_string());
        let advice = match error.span().is_some_and(|span| has_wrong_number(text, span.start)) {
            true => "; a number has no unit, blank or comma, and a text is in quotes",
            false => "",
        };
        UsageError(format!("{}: {why}{advice}", path.display()))
    })
}

/// Whether the line at `offset` has a value that only begins as a number, such as `1,5` or `16 ns`. The
/// parser takes that for some other mistake.
fn has_wrong_number(text: &str, offset: usize) -> bool {
    let start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
    let line = text[start..].split(['\n', '#']).next().unwrap_or("");
    let value = line.split_once('=').map_or("", |(_, value)| value.trim());
    value.starts_with(|first: char| first.is_ascii_digit()) && toml::Value::from_str(value).is_err()
}

/// Parses and validates the text of the file at `path`. Relative paths in it start at `base_directory`.
pub fn validate(
    path: &Path,
    text: &str,
    base_directory: &Path,
    components: &Components,
) -> Result<Config, UsageError> {
    Config::from_user(base_directory, &parse(path, text)?, components).map_err(|error| {
        UsageError(format!("{}, line {}: {error}", path.display(), line_of(text, &error.path)))
    })
}

/// Returns the line number of the deepest key along `path` that `text` contains.
fn line_of(text: &str, path: &[String]) -> usize {
    let root = DeTable::parse(text).ok();
    let mut table = root.as_ref().map(toml::Spanned::get_ref);
    let mut offset = 0;
    for wanted in path {
        let Some((key, value)) =
            table.and_then(|table| table.iter().find(|(key, _)| key.get_ref() == wanted))
        else {
            break;
        };
        offset = key.span().start;
        table = if let DeValue::Table(inner) = value.get_ref() { Some(inner) } else { None };
    }
    1 + text[..offset].matches('\n').count()
}
