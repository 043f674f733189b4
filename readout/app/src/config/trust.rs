//! What a graph from the network may say. Any free text could be a path or a program, so it must be what the
//! running graph has there, unless the engine's schema marks the key as `plain`.

use readout_engines::Kind;
use serde_json::Value;

use super::{Common, Fault, Table};

const WHY: &str =
    "could name a file or a program, so it can be set only in the graph's file or with `readout ctl`";

/// This comes before any other check, since checking a graph may read files.
pub fn check_untrusted(graph: &Table, running: &Table, engines: &[Kind]) -> Result<(), Fault> {
    let directory = |graph: &Table| graph.get("runs").and_then(|runs| runs.get("directory")).cloned();
    if directory(graph) != directory(running) {
        return Err(Fault::new(&["runs", "directory"], WHY));
    }
    for (name, actor) in graph.get("actors").and_then(Value::as_object).into_iter().flatten() {
        let Some(kind) = engines.iter().find(|kind| actor["engine"] == kind.name) else { continue };
        let schema = (kind.schema)().to_value();
        let old = running.get("actors").map(|actors| &actors[name]).filter(|old| old["engine"] == kind.name);
        for (key, value) in actor.as_object().into_iter().flatten() {
            // An unknown key is refused later, with a better message.
            let Some(property) = schema["properties"].get(key).filter(|_| !Common::KEYS.contains(&&**key))
            else {
                continue;
            };
            let is_known = texts(value) == texts(old.map_or(&Value::Null, |old| &old[key]));
            if !is_known && property["plain"] != true && !is_choice(property, &schema) {
                return Err(Fault::new(&["actors", name, key], WHY));
            }
        }
    }
    Ok(())
}

/// Every string in a value, with the way to it.
fn texts(value: &Value) -> Vec<(String, &str)> {
    let inner: Vec<(String, &Value)> = match value {
        Value::String(text) => return vec![(String::new(), text)],
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Object(table) => table.iter().map(|(key, item)| (key.clone(), item)).collect(),
        _ => Vec::new(),
    };
    let within = |(key, item): (String, _)| {
        texts(item).into_iter().map(move |(way, text)| (format!("{key:?}{way}"), text))
    };
    let mut all: Vec<_> = inner.into_iter().flat_map(within).collect();
    all.sort();
    all
}

/// Whether a property takes only some fixed words.
fn is_choice(property: &Value, schema: &Value) -> bool {
    let property =
        property["$ref"].as_str().and_then(|place| schema.pointer(&place[1..])).unwrap_or(property);
    match property["anyOf"].as_array().or(property["oneOf"].as_array()) {
        Some(options) => options.iter().all(|option| is_choice(option, schema)),
        None => property.get("enum").or(property.get("const")).is_some() || property["type"] == "null",
    }
}
