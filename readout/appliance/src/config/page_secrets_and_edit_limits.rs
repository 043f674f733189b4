//! Protects the graph from the network: hides its secrets from the page, and refuses an edit from the page to
//! any setting that takes arbitrary text, since such text could name a file or a program.

use readout_api::{EngineKind, SettingError};
use readout_console::redact_credentials::remove_credentials;
use serde_json::Value;

use super::compare_and_merge::is_same;
use super::{ConfigError, ConfigTable, RunsSettings, config_table};

const WHY_REFUSED: &str =
    "could name a file or a program, so it can be set only in the graph's file or with `readout ctl`";

/// What the page is shown in place of each string in `params`.
const HIDDEN: &str = "(hidden)";

/// Returns a copy of a graph that anyone may see: with no credentials in its URLs, and with none of the
/// strings that users' programs are given in `params`.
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
            for (key, item) in table {
                hide_params(item, is_param || key == "params");
            }
        }
        _ => {}
    }
}

/// Puts the secrets that [`hide_secrets`] removed back into a draft, which is a graph edited on the page. A
/// value is restored only where the draft still has the text that was shown, at the same key and for the same
/// engine, so that a secret cannot be moved elsewhere.
pub fn restore_hidden(draft: &ConfigTable, running: &ConfigTable) -> ConfigTable {
    let mut draft = Value::from(draft.clone());
    restore(&mut draft, &hide_secrets(running).into(), &running.clone().into());
    let Value::Object(draft) = draft else { return ConfigTable::new() };
    draft
}

fn restore(draft: &mut Value, shown: &Value, running: &Value) {
    match draft {
        Value::String(_) if draft == shown => draft.clone_from(running),
        // A browser writes 1.0 as 1, and rounds an integer of over 53 bits.
        Value::Number(number) if number.as_f64() == running.as_f64() => draft.clone_from(running),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                restore(item, &shown[index], &running[index]);
            }
        }
        Value::Object(table) if table.get("engine").and_then(Value::as_str) == shown["engine"].as_str() => {
            for (key, item) in table {
                restore(item, &shown[key], &running[key]);
            }
        }
        _ => {}
    }
}

/// Refuses a graph that came from the network if it adds or changes a setting that takes arbitrary text, such
/// as a path or a command. Call this before validating the graph, since validation may read the files that
/// the graph names.
pub fn check_untrusted(
    graph: &ConfigTable,
    running: &ConfigTable,
    engines: &[EngineKind],
) -> Result<(), ConfigError> {
    let no_keys = ConfigTable::new();
    let [new, old] =
        [graph, running].map(|graph| graph.get("runs").and_then(Value::as_object).unwrap_or(&no_keys));
    let is_changed = |key: &&String| !new.get(*key).zip(old.get(*key)).is_some_and(|(a, b)| is_same(a, b));
    let is_privileged = |key: &&String| !RunsSettings::PAGE_KEYS.contains(&key.as_str());
    if let Some(key) = new.keys().chain(old.keys()).filter(is_privileged).find(is_changed) {
        let why = "could name a file or a program, or remove runs, so it can be set only in the graph's file";
        return Err(ConfigError::new(&["runs", key], why));
    }
    for (name, actor) in graph.get("actors").and_then(Value::as_object).into_iter().flatten() {
        let Some(kind) = engines.iter().find(|kind| actor["engine"] == kind.name) else { continue };
        let old = running.get("actors").map(|actors| &actors[name]).filter(|old| old["engine"] == kind.name);
        let old = old.and_then(Value::as_object).map(|old| kind.free_form_strings(old)).unwrap_or_default();
        let Some(settings) = actor.as_object() else { continue };
        let new = kind.free_form_strings(settings);
        if let Some(key) = new.keys().find(|&key| old.get(key) != new.get(key)) {
            // A mistyped number arrives as a text too.
            let mistake = SettingError::of_wrong_type((kind.schema)().as_value(), settings, key);
            let why = mistake.map_or(WHY_REFUSED.to_owned(), |mistake| mistake.why);
            return Err(ConfigError::new(&["actors", name, key], why));
        }
    }
    Ok(())
}
