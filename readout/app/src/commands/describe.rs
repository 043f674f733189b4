//! `engines` and `graph`: what can go into a graph, and what has.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;
use readout_engines::{Kind, nearest};
use serde_json::Value;

use crate::config::Config;
use crate::{Exit, Wrong};

/// Prints the engine called `name`, or all of them.
pub fn engines(engines: &[Kind], name: Option<&str>) -> Result<Exit> {
    if let Some(name) = name.filter(|name| engines.iter().all(|kind| kind.name != *name)) {
        let meant = nearest(name, engines.iter().map(|kind| kind.name));
        return Err(Wrong(format!("no engine is named `{name}`{meant}")).into());
    }
    let mut text = String::new();
    for kind in engines.iter().filter(|kind| name.is_none_or(|name| name == kind.name)) {
        let schema = (kind.schema)().to_value();
        let about = |of: &Value, indent| of["description"].as_str().unwrap_or("").replace('\n', indent);
        let ports = [
            kind.input.map(|input| format!("takes {input}")),
            kind.output.map(|output| format!("gives {output}")),
        ];
        writeln!(text, "{} ({})", kind.name, ports.into_iter().flatten().collect::<Vec<_>>().join(", "))?;
        writeln!(text, "  {}", about(&schema, "\n  "))?;
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            let is_required =
                schema["required"].as_array().is_some_and(|keys| keys.contains(&key.as_str().into()));
            write!(text, "    {key}")?;
            match &property["default"] {
                _ if is_required => write!(text, " (required)")?,
                Value::Null => {}
                default => write!(text, " = {default}")?,
            }
            if let (Some(low), Some(high)) = (property.get("minimum"), property.get("maximum")) {
                write!(text, "  ({low} to {high})")?;
            }
            writeln!(text, "\n        {}", about(property, "\n        "))?;
        }
        writeln!(text)?;
    }
    writeln!(std::io::stdout(), "{}", text.trim_end())?;
    Ok(Exit::Done)
}

/// Prints a graph in Graphviz DOT. Names need no escaping, since they are only letters, digits, `-` and `_`.
pub fn graph(config: &Config) -> Result<Exit> {
    let mut text = String::from("digraph readout {\n    rankdir=LR;\n    node [shape=box];\n");
    for actor in &config.actors {
        let (name, core) =
            (&actor.name, actor.core.map(|core| format!("\\ncore {core}")).unwrap_or_default());
        writeln!(text, "    \"{name}\" [label=\"{name}\\n{}{core}\"];", actor.kind.name)?;
        for input in &actor.inputs {
            writeln!(text, "    \"{input}\" -> \"{name}\" [label=\"{}\"];", actor.kind.input.unwrap_or(""))?;
        }
    }
    writeln!(std::io::stdout(), "{text}}}")?;
    Ok(Exit::Done)
}
