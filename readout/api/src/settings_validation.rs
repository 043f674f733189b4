//! Validates settings against their schema, and describes what is wrong with them.

use readout_data::State;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// An error in an engine's settings: the key at fault, and the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError {
    /// The key at fault, which may be one that is missing.
    pub key: String,
    /// What is wrong with the key or its value.
    pub why: String,
}

impl std::fmt::Display for SettingError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.key.is_empty() { f.write_str(&self.why) } else { write!(f, "`{}`: {}", self.key, self.why) }
    }
}

impl std::error::Error for SettingError {}

impl SettingError {
    /// Returns an error about `key`.
    pub fn new(key: &str, why: impl ToString) -> Self {
        Self { key: key.to_owned(), why: why.to_string() }
    }

    /// Returns an error about `key` unless `is_valid`.
    pub fn unless(is_valid: bool, key: &str, why: &str) -> std::result::Result<(), Self> {
        if is_valid { Ok(()) } else { Err(Self::new(key, why)) }
    }

    /// Deserializes `values` as a `T`, after checking the keys and the limits of integers against `T`'s
    /// schema. `other_keys` lists valid keys that the caller handles itself; they are used here only to
    /// suggest a correction for an unknown key.
    pub fn read<T: DeserializeOwned + JsonSchema>(
        values: &Map<String, Value>,
        other_keys: &[&str],
    ) -> std::result::Result<T, Self> {
        let schema = schemars::schema_for!(T);
        let known = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        for (key, value) in values {
            let Some(property) = known.get(key) else {
                let names = known.keys().map(String::as_str).chain(other_keys.iter().copied());
                return Err(Self::new(key, format!("unknown key{}", nearest(key, names))));
            };
            let limit = |name| property.get(name).and_then(Value::as_i64);
            match (value.as_i64(), limit("minimum"), limit("maximum")) {
                (Some(value), Some(low), Some(high)) if !(low..=high).contains(&value) => {
                    return Err(Self::new(key, format!("{value} is not from {low} to {high}")));
                }
                (Some(value), Some(low), _) if value < low => {
                    return Err(Self::new(key, format!("{value} is below {low}")));
                }
                _ => {}
            }
        }
        serde_path_to_error::deserialize(values).map_err(|error| {
            let key = error.path().iter().next().map(ToString::to_string).unwrap_or_default();
            Self::new(&key, error.into_inner())
        })
    }
}

/// The valid name that is closest to a misspelt one. It displays as "; did you mean `NAME`?", or as nothing.
pub struct Nearest<'a>(pub Option<&'a str>);

/// Returns the one of `names` that is most similar to the misspelt `name`, unless none resembles it.
pub fn nearest<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Nearest<'a> {
    let similarity = |other: &&str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let alike = names.filter(|other| similarity(other) >= 0.5);
    Nearest(alike.max_by(|a, b| similarity(a).total_cmp(&similarity(b))))
}

impl std::fmt::Display for Nearest<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.map_or(Ok(()), |name| write!(f, "; did you mean `{name}`?"))
    }
}

/// A setting that takes one string or a list of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
#[allow(missing_docs, reason = "a documented variant would change the schema of the setting")]
pub enum Strings {
    One(String),
    Many(Vec<String>),
}

impl Strings {
    /// Returns the strings as a list.
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

/// Validates the names of event states that are listed in the setting `key`, and returns the states.
pub fn declare_states(
    key: &str,
    names: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<State>, SettingError> {
    names
        .into_iter()
        .map(|name| State::declare(name.as_ref()).map_err(|why| SettingError::new(key, why)))
        .collect()
}

/// Whether `name` is 1 to 64 letters, digits, `-` and `_`. Such a name needs no escaping in the name of a
/// file, thread or queue, or in a drawing of the graph.
pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// A constant default, for `#[serde(default = "value::<N>")]`.
pub fn value<const N: u32>() -> u32 {
    N
}

/// A default of `true`, for `#[serde(default = "yes")]`.
pub fn yes() -> bool {
    true
}
