//! Reading settings against their schema, and saying what is wrong with them.

use readout_data::State;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Why some settings are wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError {
    /// The key at fault, which may be one that is missing.
    pub key: String,
    /// What is wrong with it.
    pub why: String,
}

impl std::fmt::Display for SettingError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.key.is_empty() { f.write_str(&self.why) } else { write!(f, "`{}`: {}", self.key, self.why) }
    }
}

impl std::error::Error for SettingError {}

impl SettingError {
    /// A refusal of `key`.
    pub fn new(key: &str, why: impl ToString) -> Self {
        Self { key: key.to_owned(), why: why.to_string() }
    }

    /// Fails unless `sound`.
    pub fn unless(sound: bool, key: &str, why: &str) -> std::result::Result<(), Self> {
        if sound { Ok(()) } else { Err(Self::new(key, why)) }
    }

    /// Reads `values` as a `T`. Keys and limits are those of its schema, and `others` are keys that are
    /// dealt with elsewhere but might be what was meant.
    pub fn read<T: DeserializeOwned + JsonSchema>(
        values: &Map<String, Value>,
        others: &[&str],
    ) -> std::result::Result<T, Self> {
        let schema = schemars::schema_for!(T);
        let known = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        for (key, value) in values {
            let Some(property) = known.get(key) else {
                let names = known.keys().map(String::as_str).chain(others.iter().copied());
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

/// The name that was most likely meant. It prints as the end of a message.
pub struct Nearest<'a>(pub Option<&'a str>);

/// Finds the one of `names` that is closest to a wrong `name`.
pub fn nearest<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Nearest<'a> {
    let likeness = |other: &&str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    Nearest(names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))))
}

impl std::fmt::Display for Nearest<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.map_or(Ok(()), |name| write!(f, "; did you mean `{name}`?"))
    }
}

/// A setting that takes one string or a list of them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
#[allow(missing_docs, reason = "see above")]
pub enum Strings {
    One(String),
    Many(Vec<String>),
}

impl Strings {
    /// As a list.
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

/// Checks the names of the states that are given under `key`.
pub fn declare_states(
    key: &str,
    names: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<State>, SettingError> {
    names
        .into_iter()
        .map(|name| State::declare(name.as_ref()).map_err(|why| SettingError::new(key, why)))
        .collect()
}

/// Names go into those of files, threads and queues, and into drawings, as they are.
pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// A constant default, for `#[serde(default = "value::<N>")]`.
pub fn value<const N: u32>() -> u32 {
    N
}

/// A default of `true`.
pub fn yes() -> bool {
    true
}
