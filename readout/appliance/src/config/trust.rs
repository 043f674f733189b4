//! What the network is shown of a graph, and what a graph from there may say: no free text but what the
//! running graph has in the same place.

use readout_api::EngineKind;
use readout_console::credentials::remove_credentials;
use serde_json::Value;

use super::{ConfigError, ConfigTable, config_table};

const WHY: &str =
    "could name a file or a program, so it can be set only in the graph's file or with `readout ctl`";

/// Stands for each text in `params`.
const HIDDEN: &str = "(hidden)";

/// A graph for anyone to see: with no credentials in its URLs, and none of the text that programs are given.
pub fn hide_secrets(graph: &ConfigTable) -> ConfigTable {
    let mut graph = Value::from(graph.clone());
    remove_credentials(&mut graph);
    for actor in graph["actors"].as_object_mut().into_iter().flat_map(ConfigTable::values_mut) {
        hide_params(actor, false);
    }
    config_table(graph)
}

fn hide_params(value: &mut Value, is_param: bool) {
    match value {
        Value::String(text) if is_param => HIDDEN.clone_into(text),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_params(item, is_param)),
        Value::Object(table) => {
            table.iter_mut().for_each(|(key, item)| hide_params(item, is_param || key == "params"));
        }
        _ => {}
    }
}

/// Puts back what [`hide_secrets`] took out, wherever a draft has the text that was shown, in the same place
/// and for the same engine. A secret so goes only where it went before.
pub fn restore_hidden(draft: &ConfigTable, running: &ConfigTable) -> ConfigTable {
    let mut draft = Value::from(draft.clone());
    restore(&mut draft, &hide_secrets(running).into(), &running.clone().into());
    let Value::Object(draft) = draft else { return ConfigTable::new() };
    draft
}

fn restore(draft: &mut Value, shown: &Value, running: &Value) {
    match draft {
        Value::String(_) if draft == shown => draft.clone_from(running),
        Value::Array(items) => {
            items
                .iter_mut()
                .enumerate()
                .for_each(|(index, item)| restore(item, &shown[index], &running[index]));
        }
        Value::Object(table) if table.get("engine").and_then(Value::as_str) == shown["engine"].as_str() => {
            table.iter_mut().for_each(|(key, item)| restore(item, &shown[key], &running[key]));
        }
        _ => {}
    }
}

/// This comes before any other check, since checking a graph may read files.
pub fn check_untrusted(
    graph: &ConfigTable,
    running: &ConfigTable,
    engines: &[EngineKind],
) -> Result<(), ConfigError> {
    let directory = |graph: &ConfigTable| graph.get("runs").and_then(|runs| runs.get("directory")).cloned();
    if directory(graph) != directory(running) {
        return Err(ConfigError::new(&["runs", "directory"], WHY));
    }
    for (name, actor) in graph.get("actors").and_then(Value::as_object).into_iter().flatten() {
        let Some(kind) = engines.iter().find(|kind| actor["engine"] == kind.name) else { continue };
        let old = running.get("actors").map(|actors| &actors[name]).filter(|old| old["engine"] == kind.name);
        let [old, new] = [old, Some(actor)].map(|settings| {
            settings
                .and_then(Value::as_object)
                .map(|settings| kind.free_form_strings(settings))
                .unwrap_or_default()
        });
        if let Some(key) = new.keys().find(|&key| old.get(key) != new.get(key)) {
            return Err(ConfigError::new(&["actors", name, key], WHY));
        }
    }
    Ok(())
}
