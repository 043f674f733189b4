//! The text in an engine's settings. Any of it could be a path or a program, unless the schema says otherwise.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};

use crate::EngineKind;

impl EngineKind {
    /// Each setting's strings, with the way to them, leaving out the keys that take only fixed words or are marked
    /// `plain`. Unknown keys are left out too, to be refused later with a better message.
    pub fn free_form_strings<'a>(
        &self,
        settings: &'a Map<String, Value>,
    ) -> BTreeMap<&'a str, Vec<(String, &'a str)>> {
        let schema = (self.schema)().to_value();
        let is_free = |key: &str| {
            let property = schema["properties"].get(key);
            property.is_some_and(|property| property["plain"] != true && !is_choice(property, &schema))
        };
        let free = settings.iter().filter(|(key, _)| is_free(key));
        free.map(|(key, value)| (key.as_str(), texts(value))).filter(|(_, texts)| !texts.is_empty()).collect()
    }

    /// Makes the paths of the keys that are marked `anchored` count from `home`.
    pub fn resolve_paths(&self, settings: &mut Map<String, Value>, home: &Path) {
        let schema = (self.schema)().to_value();
        for (key, value) in settings {
            if let (Value::String(path), true) = (value, schema["properties"][key]["anchored"] == true) {
                *path = home.join(&*path).display().to_string();
            }
        }
    }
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
