//! Parses an `ACTOR.KEY=VALUE` from a command line, and applies it to a graph.

use std::str::FromStr;

use readout_api::nearest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ConfigTable;
use crate::exit_codes::UsageError;

/// A change to one setting, typed as `ACTOR.KEY=VALUE`. With no value, the key returns to its default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Edit {
    /// The name of the actor whose setting changes.
    pub actor: String,
    /// The path to the setting, outermost key first, as in `params.threshold`.
    keys: Vec<String>,
    value: Option<Value>,
}

impl FromStr for Edit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts =
            text.split_once('=').and_then(|(name, value)| Some((name.split_once('.')?, value.trim())));
        let ((actor, keys), value) = parts.ok_or("expected ACTOR.KEY=VALUE")?;
        // A value that is not valid TOML is taken as a string, so that a shell needs no quotes within quotes.
        let parse =
            || toml::from_str::<Value>(&format!("value = {value}")).map(|mut table| table["value"].take());
        if parse().is_ok_and(|value| has_null(&value)) {
            return Err("a number must be finite");
        }
        if value.starts_with(['[', '{']) && parse().is_err() {
            return Err(
                "the value is not a list or a table of TOML. Each text in it needs quotes that the shell \
                        leaves, as in 'beam.inputs=[\"a\", \"b\"]'",
            );
        }
        Ok(Self {
            actor: actor.trim().to_owned(),
            keys: keys.splitn(8, '.').map(|key| key.trim().to_owned()).collect(),
            value: (!value.is_empty()).then(|| parse().unwrap_or_else(|_| value.into())),
        })
    }
}

/// Whether a value parsed from TOML contains a null. TOML has no null, so any null was an `inf` or a `nan`.
pub(super) fn has_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_null),
        Value::Object(table) => table.values().any(has_null),
        other => other.is_null(),
    }
}

impl Edit {
    /// Returns the outermost key of the edited setting: `params` for `ACTOR.params.threshold`.
    pub fn key(&self) -> &str {
        &self.keys[0]
    }

    /// Makes the change in a graph's table. The caller must validate the graph afterwards.
    pub fn apply(&self, graph: &mut ConfigTable) -> Result<(), UsageError> {
        let Self { actor, keys, value } = self;
        let mut no_actors = ConfigTable::new();
        let actors = graph.get_mut("actors").and_then(Value::as_object_mut).unwrap_or(&mut no_actors);
        let advice = match actor.as_str() {
            "actors" => "; leave out `actors.`".to_owned(),
            "runs" | "http" | "fleet" | "alarms" => format!("; [{actor}] is set in the graph's file"),
            _ => nearest(actor, actors.keys().map(String::as_str)).to_string(),
        };
        let mut table = actors
            .get_mut(actor)
            .ok_or_else(|| UsageError(format!("no actor is named `{actor}`{advice}")))?;
        for (depth, key) in (1..).zip(keys) {
            let inner = table.as_object_mut().ok_or_else(|| {
                let outer = keys[..depth - 1].join(".");
                UsageError(format!(
                    "`{actor}.{outer}` is no table, and so has no key `{key}`; set it as a whole"
                ))
            })?;
            if depth == keys.len() && value.is_none() {
                let meant = nearest(key, inner.keys().map(String::as_str)).to_string();
                let not_set = || UsageError(format!("`{actor}.{}` is not set{meant}", keys.join(".")));
                return inner.shift_remove(key).map(drop).ok_or_else(not_set);
            }
            table = inner.entry(key).or_insert(json!({}));
        }
        *table = value.clone().unwrap_or_default();
        Ok(())
    }
}
