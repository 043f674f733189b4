//! A graph in the making, with what could not be carried over into it.

use std::ops::RangeInclusive;

use readout_appliance::components::Components;
use readout_appliance::config;
use readout_appliance::config::{Config, Table};
use readout_console::sanitize;
use serde_json::Value;

use super::MAX_BYTES;

const COMMENT_WIDTH: usize = 100;

/// Something to say of the imported file: why it is refused, or what was not carried over.
pub struct Remark {
    line: Option<usize>,
    text: String,
}

impl Remark {
    pub fn new(line: impl Into<Option<usize>>, text: impl AsRef<str>) -> Self {
        Self { line: line.into(), text: sanitize::one_line(text.as_ref()) }
    }

    pub fn about(&self, file: &str) -> String {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        format!("{file}{line}: {}", self.text)
    }
}

/// Users' text within a message, cut short if need be.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

/// Reads the value of `key`, which is on `line`.
pub fn whole_number(key: &str, text: &str, line: usize, range: RangeInclusive<i64>) -> Result<i64, Remark> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (low, high) = range.into_inner();
        Remark::new(line, format!("`{key}` needs a whole number from {low} to {high}, not {}", quoted(text)))
    })
}

struct Actor {
    name: String,
    comment: String,
    table: Table,
}

#[derive(Default)]
pub struct Draft {
    actors: Vec<Actor>,
    warnings: Vec<Remark>,
}

impl Draft {
    /// Adds an actor, and returns the name that it got: the nearest to `wanted` that is allowed and free.
    pub fn add(&mut self, wanted: &str, comment: impl Into<String>, table: Value) -> String {
        let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let stem: String = wanted.chars().take(56).map(allowed).collect();
        let is_taken = self.actors.iter().any(|actor| actor.name == stem);
        let name = if is_taken { format!("{stem}-{}", self.actors.len() + 1) } else { stem };
        self.actors.push(Actor { name: name.clone(), comment: comment.into(), table: config::table(table) });
        name
    }

    pub fn warn(&mut self, line: impl Into<Option<usize>>, text: impl AsRef<str>) {
        self.warnings.push(Remark::new(line, text));
    }

    /// In the order of the file.
    pub fn warnings(&self) -> impl Iterator<Item = &Remark> {
        let mut warnings: Vec<_> = self.warnings.iter().collect();
        warnings.sort_by_key(|warning| warning.line);
        warnings.into_iter()
    }

    /// The text of the graph, which has passed all that `check` asks of it.
    pub fn to_toml(&self, file: &str, components: &Components) -> Result<String, Remark> {
        let refused = |why: String| Remark::new(None, format!("it makes no valid graph: {why}"));
        let mut text = comment("# ", &format!("Imported from {file}."));
        if !self.warnings.is_empty() {
            text += "#\n# Not carried over, or not the same:\n";
        }
        for warning in self.warnings() {
            let line = warning.line.map(|line| format!("line {line}: ")).unwrap_or_default();
            text += &comment("# - ", &(line + &warning.text));
        }
        for actor in &self.actors {
            let keys = toml::to_string(&actor.table).map_err(|error| refused(error.to_string()))?;
            text += &format!("\n{}[actors.{}]\n{keys}", comment("# ", &actor.comment), actor.name);
        }
        if text.len() > MAX_BYTES {
            return Err(refused("it would be larger than 1 MiB".into()));
        }
        let table: Table = toml::from_str(&text).map_err(|error| refused(error.to_string()))?;
        Config::new(&table, components).map_err(|fault| refused(fault.to_string()))?;
        Ok(text)
    }
}

/// `text` as comment lines, of which the first starts with `lead`.
fn comment(lead: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in sanitize::one_line(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < COMMENT_WIDTH => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("{:1$}{word}", "#", lead.len())),
            None => lines.push(format!("{lead}{word}")),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
