//! Loads a graph from its TOML file, and finds the line that an error refers to.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::{Config, ConfigTable};
use crate::exit_codes::UsageError;
use crate::supplied_components::Components;

const MAX_BYTES: u64 = 1 << 20;

/// Reads and validates the graph in a TOML file. An error in a setting gives the file's name and the line.
pub fn load(path: &Path, components: &Components) -> Result<Config, UsageError> {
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
    let table: ConfigTable = toml::from_str(&text).map_err(|error| {
        UsageError(format!(
            "{name}: {}",
            readout_console::redact_credentials::without_quoted_line(&error.to_string())
        ))
    })?;
    Config::from_user(path.parent().unwrap_or(path), &table, components)
        .map_err(|error| UsageError(format!("{name}, line {}: {error}", line_of(&text, &error.path))))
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
