//! Validates settings against their schema, and describes what is wrong with them.

mod nearest_name;
mod schema_mismatch;

use readout_data::State;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

pub use self::nearest_name::{Nearest, nearest};
use self::schema_mismatch::{SchemaPart, unknown_key};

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
        let schema = schemars::schema_for!(T).to_value();
        check_keys_and_limits(&schema, values, other_keys)?;
        serde_path_to_error::deserialize(values).map_err(|error| describe_failure(&schema, values, &error))
    }

    /// Returns the error for a value of `key` that is not of the type that `schema` asks for, if it is not.
    pub fn of_wrong_type(schema: &Value, values: &Map<String, Value>, key: &str) -> Option<Self> {
        SchemaPart::root(schema).explain(values, &[key.to_owned()]).filter(|error| error.key == key)
    }
}

fn check_keys_and_limits(
    schema: &Value,
    values: &Map<String, Value>,
    other_keys: &[&str],
) -> Result<(), SettingError> {
    let known = &schema["properties"];
    for (key, value) in values {
        let Some(property) = known.get(key) else {
            let names = known.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
            return Err(SettingError::new(key, unknown_key(key, names.chain(other_keys.iter().copied()))));
        };
        if let Some(why) = SchemaPart::root(property).range_mismatch(value) {
            return Err(SettingError::new(key, why));
        }
    }
    Ok(())
}

/// Says why settings could not be deserialized. The schema gives the plainer reason, and finds the key within
/// a flattened struct, where serde loses track of it.
fn describe_failure(
    schema: &Value,
    values: &Map<String, Value>,
    error: &serde_path_to_error::Error<serde_json::Error>,
) -> SettingError {
    let step = |segment: &Segment| match segment {
        Segment::Seq { index } => index.to_string(),
        other => other.to_string(),
    };
    let path: Vec<_> = error.path().iter().map(step).collect();
    let key = path.first().map_or("", String::as_str);
    SchemaPart::root(schema).explain(values, &path).unwrap_or_else(|| SettingError::new(key, error.inner()))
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
