//! Collects the actors of an imported graph and the warnings about it, and writes both as TOML.

use readout_appliance::config;
use readout_appliance::config::{Config, ConfigTable};
use readout_appliance::supplied_components::Components;
use readout_console::strip_control_characters;
use serde_json::Value;

use super::MAX_BYTES;
use super::errors_and_warnings::Diagnostic;

const COMMENT_WIDTH: usize = 100;

struct Actor {
    name: String,
    comment: String,
    table: ConfigTable,
}

/// The graph that an importer is building.
#[derive(Default)]
pub struct GraphBuilder {
    actors: Vec<Actor>,
    warnings: Vec<Diagnostic>,
}

impl GraphBuilder {
    /// Adds an actor, and returns its name. The name is `wanted`, altered if need be to be valid and unique.
    pub fn add(&mut self, wanted: &str, comment: impl Into<String>, table: Value) -> String {
        let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let stem: String = wanted.chars().take(56).map(allowed).collect();
        let is_taken = self.actors.iter().any(|actor| actor.name == stem);
        let name = if is_taken { format!("{stem}-{}", self.actors.len() + 1) } else { stem };
        self.actors.push(Actor {
            name: name.clone(),
            comment: comment.into(),
            table: config::config_table(table),
        });
        name
    }

    pub fn warn(&mut self, line: impl Into<Option<usize>>, text: impl AsRef<str>) {
        self.warnings.push(Diagnostic::new(line, text));
    }

    /// The warnings, in the order of their lines in the imported file.
    pub fn warnings(&self) -> impl Iterator<Item = &Diagnostic> {
        let mut warnings: Vec<_> = self.warnings.iter().collect();
        warnings.sort_by_key(|warning| warning.line);
        warnings.into_iter()
    }

    /// Returns the graph as TOML, with the warnings as comments. It fails if `readout check` would refuse the
    /// graph.
    pub fn to_toml(&self, file: &str, components: &Components) -> Result<String, Diagnostic> {
        let refused = |why: String| Diagnostic::new(None, format!("it makes no valid graph: {why}"));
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
        let table: ConfigTable = toml::from_str(&text).map_err(|error| refused(error.to_string()))?;
        Config::new(&table, components).map_err(|fault| refused(fault.to_string()))?;
        Ok(text)
    }
}

/// Wraps `text` into TOML comment lines. The first line starts with `prefix`, and the others are indented to
/// match.
fn comment(prefix: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in strip_control_characters::one_line(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < COMMENT_WIDTH => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("{:1$}{word}", "#", prefix.len())),
            None => lines.push(format!("{prefix}{word}")),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
