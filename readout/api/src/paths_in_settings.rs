//! Finds the strings in an engine's settings, and resolves the relative paths among them.
//!
//! Any string setting is assumed to be able to name a file or a program, unless the schema says otherwise.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};

use crate::EngineKind;

impl EngineKind {
    /// Returns, by setting, the strings that could name a file or a program. Each string comes with its
    /// position within the setting's value.
    ///
    /// Settings that take only fixed words, or that the schema marks `plain`, are left out. So are unknown
    /// keys, which are refused later with a better message.
    pub fn free_form_strings<'a>(
        &self,
        settings: &'a Map<String, Value>,
    ) -> BTreeMap<&'a str, Vec<(String, &'a str)>> {
        let schema = (self.schema)().to_value();
        let is_free_form = |key: &str| {
            let property = schema["properties"].get(key);
            property.is_some_and(|property| property["plain"] != true && !is_choice(property, &schema))
        };
        let free_form = settings.iter().filter(|(key, _)| is_free_form(key));
        let strings = free_form.map(|(key, value)| (key.as_str(), strings_in(value)));
        strings.filter(|(_, strings)| !strings.is_empty()).collect()
    }

    /// Makes relative paths start from the directory `base`. Only the settings that the schema marks
    /// `anchored` are changed.
    pub fn resolve_paths(&self, settings: &mut Map<String, Value>, base: &Path) {
        let schema = (self.schema)().to_value();
        for (key, value) in settings {
            if let (Value::String(path), true) = (value, schema["properties"][key]["anchored"] == true) {
                *path = base.join(&*path).display().to_string();
            }
        }
    }
}

/// Returns every string in a JSON value, sorted, each with the keys and indexes that lead to it.
fn strings_in(value: &Value) -> Vec<(String, &str)> {
    let inner: Vec<(String, &Value)> = match value {
        Value::String(text) => return vec![(String::new(), text)],
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Object(table) => table.iter().map(|(key, item)| (key.clone(), item)).collect(),
        _ => Vec::new(),
    };
    let within = |(key, item): (String, _)| {
        strings_in(item).into_iter().map(move |(position, text)| (format!("{key:?}{position}"), text))
    };
    let mut all: Vec<_> = inner.into_iter().flat_map(within).collect();
    all.sort();
    all
}

/// Whether a property of the schema allows only a fixed set of words.
fn is_choice(property: &Value, schema: &Value) -> bool {
    let property =
        property["$ref"].as_str().and_then(|reference| schema.pointer(&reference[1..])).unwrap_or(property);
    match property["anyOf"].as_array().or(property["oneOf"].as_array()) {
        Some(options) => options.iter().all(|option| is_choice(option, schema)),
        None => property.get("enum").or(property.get("const")).is_some() || property["type"] == "null",
    }
}
