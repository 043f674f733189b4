//! How an engine is described, checked and made. One struct gives its keys, defaults, limits and manual.

use std::sync::Arc;

use readout_runtime::{Counter, Counters, Result, Station};
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Notices;
use crate::store::Store;

/// An engine's settings, from which it is made.
pub trait Settings: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// The engine's name in a graph.
    const ENGINE: &'static str;
    /// The name of the data that it takes; `None` for a source.
    const INPUT: Option<&'static str>;
    /// The name of the data that it gives, if any.
    const OUTPUT: Option<&'static str>;
    /// Whether it may block, and so needs a thread of its own.
    const COLD: bool = false;

    /// Checks what the schema cannot, without touching a device or a file.
    fn check(&self) -> std::result::Result<(), Refusal> {
        Ok(())
    }

    /// Whether the engine keeps files in each run's directory.
    fn uses_store(&self) -> bool {
        false
    }

    /// Makes the engine.
    fn open(&self, context: &Context) -> Result<Station>;
}

/// What an engine is given when it is made.
#[derive(Clone)]
pub struct Context {
    /// The actor's name.
    pub name: Arc<str>,
    /// The actor's counters.
    pub counters: Counters,
    /// Its way to the log.
    pub notices: Notices,
    /// The run directories.
    pub store: Arc<Store>,
    /// Whether the graph keeps runs, which no lesser output's failure may cut short.
    pub keeps_runs: bool,
}

impl Context {
    /// The actor's counter of this name.
    pub fn counter(&self, name: &str) -> Counter {
        self.counters.counter(name)
    }
}

/// Why some settings are wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The key at fault, which may be one that is missing.
    pub key: String,
    /// What is wrong with it.
    pub why: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.key.is_empty() { f.write_str(&self.why) } else { write!(f, "`{}`: {}", self.key, self.why) }
    }
}

impl std::error::Error for Refusal {}

impl Refusal {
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

/// An engine that a graph can name.
#[derive(Clone, Copy)]
pub struct Kind {
    /// See [`Settings::ENGINE`].
    pub name: &'static str,
    /// See [`Settings::INPUT`].
    pub input: Option<&'static str>,
    /// See [`Settings::OUTPUT`].
    pub output: Option<&'static str>,
    /// See [`Settings::COLD`].
    pub cold: bool,
    /// The schema of its settings.
    pub schema: fn() -> Schema,
    /// Checks settings. The second argument is as for [`Refusal::read`].
    pub plan: Planner,
}

type Planner = fn(&Map<String, Value>, &[&str]) -> std::result::Result<Plan, Refusal>;
type Opener = dyn Fn(&Context) -> Result<Station> + Send + Sync;

/// Settings that have been checked.
#[derive(Clone)]
pub struct Plan {
    /// Every setting, defaults included.
    pub values: Map<String, Value>,
    /// See [`Settings::uses_store`].
    pub uses_store: bool,
    /// Makes the engine.
    pub open: Arc<Opener>,
}

impl Kind {
    /// The engine that `S` describes.
    pub fn of<S: Settings>() -> Self {
        let plan: Planner = |values, others| {
            let settings: S = Refusal::read(values, others)?;
            settings.check()?;
            let Ok(Value::Object(mut values)) = serde_json::to_value(&settings) else {
                return Err(Refusal::new("", "the settings are not a table"));
            };
            values.retain(|_, value| !value.is_null());
            Ok(Plan {
                values,
                uses_store: settings.uses_store(),
                open: Arc::new(move |context| settings.open(context)),
            })
        };
        Self {
            name: S::ENGINE,
            input: S::INPUT,
            output: S::OUTPUT,
            cold: S::COLD,
            schema: || schemars::schema_for!(S),
            plan,
        }
    }
}

/// A setting that takes one string or a list of them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub(crate) enum Strings {
    One(String),
    Many(Vec<String>),
}

impl Strings {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

/// A constant default, for `#[serde(default = "value::<N>")]`.
pub(crate) fn value<const N: u32>() -> u32 {
    N
}

/// A default of `true`.
pub(crate) fn yes() -> bool {
    true
}
