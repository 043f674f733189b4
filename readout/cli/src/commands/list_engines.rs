//! `readout engines`: prints each engine's manual, from the schema of its settings.

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::Result;
use readout_api::{EngineKind, nearest};
use readout_appliance::config::CommonSettings;
use readout_appliance::exit_codes::{Exit, UsageError};
use serde_json::Value;

/// Prints the manual of the engine called `name`, or of every engine.
pub fn print(engines: &[EngineKind], name: Option<&str>) -> Result<Exit> {
    if let Some(name) = name.filter(|name| engines.iter().all(|kind| kind.name != *name)) {
        let meant = nearest(name, engines.iter().map(|kind| kind.name));
        return Err(UsageError(format!("no engine is named `{name}`{meant}")).into());
    }
    let mut text = String::new();
    for kind in engines.iter().filter(|kind| name.is_none_or(|name| name == kind.name)) {
        let takes: Vec<_> = kind.takes.iter().map(|data| data.name).collect();
        let or: String = kind.also_takes.iter().flat_map(|data| [" or ", data.name]).collect();
        let ports = [
            (!takes.is_empty()).then(|| format!("takes {}{or}", takes.join(" and "))),
            kind.gives.map(|data| format!("gives {}", data.name)),
        ];
        let ports = ports.into_iter().flatten().collect::<Vec<_>>().join(", ");
        writeln!(text, "{} ({})", kind.name, if ports.is_empty() { "as its settings say" } else { &ports })?;
        append_manual(&(kind.schema)().to_value(), &mut text)?;
    }
    if name.is_none() {
        writeln!(text, "every actor")?;
        append_manual(&schemars::schema_for!(CommonSettings).to_value(), &mut text)?;
    }
    writeln!(readout_console::stdout::Stdout, "{}", text.trim_end())?;
    Ok(Exit::Done)
}

/// Appends a schema's description to `text`, and then each key with its default, limits and description.
fn append_manual(schema: &Value, text: &mut String) -> std::fmt::Result {
    let description = |node: &Value, indent| node["description"].as_str().unwrap_or("").replace('\n', indent);
    writeln!(text, "  {}", description(schema, "\n  "))?;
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
        writeln!(text, "\n        {}", description(property, "\n        "))?;
    }
    writeln!(text)
}
