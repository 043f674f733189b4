//! `engines` and `graph`: what can go into a graph, and what has.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;
use readout_api::{EngineKind, nearest};
use readout_appliance::config::{Common, Config};
use readout_appliance::exit::{Exit, UsageError};
use readout_runtime::Input;
use serde_json::Value;

/// Prints the engine called `name`, or all of them.
pub fn engines(engines: &[EngineKind], name: Option<&str>) -> Result<Exit> {
    if let Some(name) = name.filter(|name| engines.iter().all(|kind| kind.name != *name)) {
        let meant = nearest(name, engines.iter().map(|kind| kind.name));
        return Err(UsageError(format!("no engine is named `{name}`{meant}")).into());
    }
    let mut text = String::new();
    for kind in engines.iter().filter(|kind| name.is_none_or(|name| name == kind.name)) {
        let takes: Vec<_> = kind.takes.iter().map(|data| data.name).collect();
        let ports = [
            (!takes.is_empty()).then(|| format!("takes {}", takes.join(" and "))),
            kind.gives.map(|data| format!("gives {}", data.name)),
        ];
        let ports = ports.into_iter().flatten().collect::<Vec<_>>().join(", ");
        writeln!(text, "{} ({})", kind.name, if ports.is_empty() { "as its settings say" } else { &ports })?;
        describe(&(kind.schema)().to_value(), &mut text)?;
    }
    if name.is_none() {
        writeln!(text, "every actor")?;
        describe(&schemars::schema_for!(Common).to_value(), &mut text)?;
    }
    writeln!(readout_console::stdout::Stdout, "{}", text.trim_end())?;
    Ok(Exit::Done)
}

/// Adds the manual that is in a schema to `text`.
fn describe(schema: &Value, text: &mut String) -> std::fmt::Result {
    let about = |of: &Value, indent| of["description"].as_str().unwrap_or("").replace('\n', indent);
    writeln!(text, "  {}", about(schema, "\n  "))?;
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
    writeln!(text)
}

/// Prints a graph in Graphviz DOT. Names need no escaping, since they are only letters, digits, `-` and `_`.
pub fn graph(config: &Config) -> Result<Exit> {
    let mut text = String::from("digraph readout {\n    rankdir=LR;\n    node [shape=box];\n");
    for actor in &config.actors {
        let name = &actor.name;
        let mut label = format!("{}\\n{}", actor.name, actor.kind.name);
        if actor.replicas() > 1 {
            write!(label, " × {}", actor.replicas())?;
        }
        if !actor.cores().is_empty() {
            write!(
                label,
                "\\ncore {}",
                actor.cores().iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
            )?;
        }
        writeln!(text, "    \"{name}\" [label=\"{label}\"];")?;
        for (Input { from, state }, data) in actor.inputs.iter().zip(actor.plan.takes.iter().cycle()) {
            let state = state.as_ref().map(|state| format!(": {state}")).unwrap_or_default();
            writeln!(text, "    \"{from}\" -> \"{name}\" [label=\"{}{state}\"];", data.name)?;
        }
    }
    writeln!(readout_console::stdout::Stdout, "{text}}}")?;
    Ok(Exit::Done)
}
