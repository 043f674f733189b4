//! How a kind of engine is defined: by one settings struct, which gives the engine's keys, defaults, limits
//! and help text.

use std::sync::Arc;

use readout_runtime::{AnyEngine, DataType, Result};
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Context, Plan, SettingError};

/// The settings of one kind of engine. The doc comments of the implementing struct are the help text that
/// `readout engines` prints.
pub trait Settings: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// The engine's name in a graph.
    const ENGINE: &'static str;
    /// The type of data that the engine takes at each input port. Empty for a source.
    const TAKES: &'static [DataType];
    /// The type of data that the engine produces, if any.
    const GIVES: Option<DataType>;

    /// For an engine with one port, the other types that it takes there. Its plan must have an
    /// [alternative](Plan::alternatives) for each.
    const ALSO_TAKES: &'static [DataType] = &[];

    /// Whether some settings allow the engine's work to be [divided](crate::SplitPoints) among replicas.
    const IS_DIVISIBLE: bool = false;

    /// Whether the engine is the channel map, whose settings describe a detector.
    const IS_CHANNEL_MAP: bool = false;

    /// Completes any settings that refer to other kinds of engine, by looking them up in the given list. It
    /// is called before [`Self::plan`].
    fn resolve(&mut self, _engines: &[EngineKind]) -> std::result::Result<(), SettingError> {
        Ok(())
    }

    /// Makes the checks on the settings that their schema cannot express, and declares in `plan` how the
    /// engine differs from the defaults of [`Plan::new`]. It must not touch a device or a data file.
    fn plan(&self, _plan: &mut Plan) -> std::result::Result<(), SettingError> {
        Ok(())
    }

    /// Creates one instance of the engine.
    fn open(&self, context: &Context) -> Result<AnyEngine>;
}

type Planner = fn(&Map<String, Value>, &[&str], &[EngineKind]) -> std::result::Result<Plan, SettingError>;

/// A kind of engine that a graph can name, with the type of its settings erased.
#[derive(Clone, Copy)]
pub struct EngineKind {
    /// The engine's name in a graph.
    pub name: &'static str,
    /// The input type at each port by default. A [`Plan`] can override it.
    pub takes: &'static [DataType],
    /// See [`Settings::ALSO_TAKES`].
    pub also_takes: &'static [DataType],
    /// The output type by default. A [`Plan`] can override it.
    pub gives: Option<DataType>,
    /// Whether some settings allow the engine's work to be divided among replicas.
    pub is_divisible: bool,
    /// Whether the engine is the channel map, whose settings describe a detector.
    pub is_channel_map: bool,
    /// Returns the JSON schema of the engine's settings.
    pub schema: fn() -> Schema,
    /// Validates settings and returns their plan. The arguments are the settings, the actor's other valid
    /// keys (to suggest for a misspelt key), and every kind of engine.
    pub plan: Planner,
}

impl EngineKind {
    /// Returns the kind of engine that the settings type `S` defines.
    pub fn of<S: Settings>() -> Self {
        let plan: Planner = |values, other_keys, engines| {
            let mut settings: S = SettingError::read(values, other_keys)?;
            settings.resolve(engines)?;
            let settings = Arc::new(settings);
            let Ok(Value::Object(values)) = serde_json::to_value(&*settings) else {
                return Err(SettingError::new("", "the settings are not a table"));
            };
            let shared = Arc::clone(&settings);
            let mut plan =
                Plan::new(S::TAKES, S::GIVES, values, Arc::new(move |context| shared.open(context)));
            settings.plan(&mut plan)?;
            Ok(plan)
        };
        let schema = || schemars::schema_for!(S);
        Self {
            name: S::ENGINE,
            takes: S::TAKES,
            also_takes: S::ALSO_TAKES,
            gives: S::GIVES,
            is_divisible: S::IS_DIVISIBLE,
            is_channel_map: S::IS_CHANNEL_MAP,
            schema,
            plan,
        }
    }
}
