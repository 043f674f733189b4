//! One actor of a graph: its engine's settings, and the keys that every actor has.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use readout_api::lineage::{EventIds, Lineage, MAX_SERIES, SERIES_IDS};
use readout_api::{EngineKind, Hosting, Plan, SettingError, SplitPoints, is_name, nearest};
use readout_data::State;
use readout_data::detector::Detector;
use readout_runtime::{Input, Numbering, OnFailure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ConfigError, ConfigTable, config_table};

const DEADLINE_MS: u32 = 5000;

/// The keys that an actor may have beside its engine's.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Common")]
pub struct CommonSettings {
    /// The engine that it runs.
    engine: String,
    /// The actors whose output it takes. `NAME:STATE` takes only the events in that state.
    inputs: Option<OneOrMany<String>>,
    /// The core to pin it to, or one for each replica.
    core: Option<OneOrMany<usize>>,
    /// How many copies of the engine share the work.
    #[schemars(range(min = 1, max = 64))]
    replicas: Option<usize>,
    /// What follows a failure. By default `restart` on live links, and `stop` on files.
    on_failure: Option<Remedy>,
    /// How long a user's engine may take over one batch before it has hung. By default 5000.
    #[schemars(range(min = 10, max = 3_600_000))]
    deadline_ms: Option<u32>,
    /// Says that your own engines or cuts let no hit or event through more than one of its inputs.
    disjoint_inputs: Option<bool>,
    /// For a finder: its events' ids start at this times 10^13. By default the lowest that no finder has
    /// whose events meet its own.
    #[schemars(range(min = 0, max = MAX_SERIES - 1))]
    event_series: Option<u64>,
}

impl CommonSettings {
    pub const KEYS: [&str; 8] = [
        "engine",
        "inputs",
        "core",
        "replicas",
        "on_failure",
        "deadline_ms",
        "disjoint_inputs",
        "event_series",
    ];
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a value or a list: `inputs` takes actors' names, and `core` numbers")]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

fn listed<T>(values: &Option<OneOrMany<T>>) -> &[T] {
    match values {
        None => &[],
        Some(OneOrMany::One(one)) => std::slice::from_ref(one),
        Some(OneOrMany::Many(many)) => many,
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Remedy {
    Restart,
    Bypass,
    Shed,
    Stop,
}

#[derive(Clone)]
pub struct Actor {
    pub name: String,
    pub kind: EngineKind,
    pub plan: Plan,
    pub inputs: Vec<Input>,
    common: CommonSettings,
    /// The sources that feed it. What it gives belongs to the runs of the first.
    pub sources: Vec<String>,
    /// Whether any of them is live.
    pub is_live: bool,
    /// See [`readout_api::Context::states`].
    pub states: Vec<State>,
    /// See [`readout_api::Context::detector`].
    pub detector: Option<Arc<Detector>>,
    /// That of what it gives or, if it gives nothing, of what it takes.
    pub lineage: Lineage,
    /// How the events that it makes get their ids.
    pub numbering: Option<Numbering>,
    /// See [`readout_api::Context::event_ids`].
    pub event_ids: EventIds,
}

impl Actor {
    /// What follows from its inputs is filled in when the graph is connected.
    pub(super) fn new(
        name: &str,
        value: &Value,
        base_directory: &Path,
        engines: &[EngineKind],
    ) -> Result<Self, ConfigError> {
        let path = ["actors", name];
        if !is_name(name) {
            return Err(ConfigError::new(&path, "an actor's name is up to 64 letters, digits, `-` and `_`"));
        }
        let values = value
            .as_object()
            .ok_or_else(|| ConfigError::new(&path, format!("expected a table, [actors.{name}]")))?;
        let (common, mut own): (ConfigTable, ConfigTable) =
            values.clone().into_iter().partition(|(key, _)| CommonSettings::KEYS.contains(&&**key));
        if !common.contains_key("engine") {
            let meant = nearest("engine", own.keys().map(String::as_str)).0;
            let why = meant.map_or("`engine` is missing".to_owned(), |key| {
                format!("`engine` is missing; is `{key}` meant for it?")
            });
            return Err(ConfigError::new(&["actors", name, meant.unwrap_or("")], why));
        }
        let common: CommonSettings = SettingError::read(&common, &[]).map_err(ConfigError::within(&path))?;
        let engine = &common.engine;
        let kind = *engines.iter().find(|kind| kind.name == engine).ok_or_else(|| {
            let meant = nearest(engine, engines.iter().map(|kind| kind.name));
            ConfigError::new(&["actors", name, "engine"], format!("no engine is named `{engine}`{meant}"))
        })?;
        kind.resolve_paths(&mut own, base_directory);
        let input = |text: &String| match text.split_once(':') {
            Some((from, state)) => Input { from: from.into(), state: Some(state.into()) },
            None => Input { from: text.as_str().into(), state: None },
        };
        let plan = (kind.plan)(&own, &CommonSettings::KEYS, engines).map_err(ConfigError::within(&path))?;
        let actor = Self {
            name: name.to_owned(),
            kind,
            is_live: plan.listener.is_some(),
            plan,
            inputs: listed(&common.inputs).iter().map(input).collect(),
            common,
            sources: Vec::new(),
            states: Vec::new(),
            detector: None,
            lineage: Lineage::default(),
            numbering: None,
            event_ids: EventIds::default(),
        };
        actor.check().map(|()| actor)
    }

    fn check(&self) -> Result<(), ConfigError> {
        let Plan { takes, gives, split, hosting, .. } = &self.plan;
        let engine = self.kind.name;
        let cores = self.cores().len();
        let replicas = self.replicas();
        if let (SplitPoints::Never(why), 2..) = (split, replicas) {
            return Err(self.config_error("replicas", format!("`{engine}` can have no replicas: {why}")));
        }
        if cores != 0 && cores != replicas {
            return Err(
                self.config_error("core", format!("names {cores} cores, and `replicas` is {replicas}"))
            );
        }
        if self.common.deadline_ms.is_some() && !self.is_user_engine() {
            return Err(self.config_error("deadline_ms", "only a user's engine has a deadline"));
        }
        if self.common.event_series.is_some() && !self.makes_events() {
            return Err(self.config_error("event_series", format!("`{engine}` makes no events of its own")));
        }
        match self.common.on_failure {
            Some(_) if self.is_source() || *hosting == Hosting::Writer => {
                Err(self.config_error("on_failure", format!("`{engine}` deals with its own failures")))
            }
            Some(Remedy::Bypass)
                if takes.len() > 1 || gives.is_none_or(|gives| gives.name != takes[0].name) =>
            {
                Err(self
                    .config_error("on_failure", "only an engine that gives what it takes can be bypassed"))
            }
            _ => Ok(()),
        }
    }

    pub fn config_error(&self, key: &str, why: impl ToString) -> ConfigError {
        ConfigError::new(&["actors", &self.name, key], why)
    }

    pub fn to_value(&self) -> Value {
        let mut values = config_table(json!(self.common));
        values.extend(self.plan.values.clone());
        // A replay has only part of the graph, and none of its earlier versions, to work this out from.
        if let Some(numbering) = self.numbering.as_ref().filter(|numbering| numbering.first > 0) {
            values.insert("event_series".to_owned(), (numbering.first / SERIES_IDS).into());
        }
        values.into()
    }

    pub fn is_source(&self) -> bool {
        self.plan.takes.is_empty()
    }

    pub fn is_recorder(&self) -> bool {
        self.plan.recorder.is_some()
    }

    /// Whether its engine is a user's code.
    pub fn is_user_engine(&self) -> bool {
        matches!(self.plan.hosting, Hosting::Plugin | Hosting::Program)
    }

    pub fn makes_events(&self) -> bool {
        self.plan.makes_events()
    }

    pub fn event_series(&self) -> Option<u64> {
        self.common.event_series
    }

    pub fn has_disjoint_inputs(&self) -> bool {
        self.common.disjoint_inputs == Some(true)
    }

    pub fn can_be_bypassed(&self) -> bool {
        matches!(self.common.on_failure, Some(Remedy::Bypass))
    }

    /// The file that it writes, if that is outside the runs' directories.
    pub fn path(&self) -> Option<&str> {
        self.plan.output.as_ref()?.0.to_str()
    }

    /// One for each replica, or none.
    pub fn cores(&self) -> &[usize] {
        listed(&self.common.core)
    }

    pub fn replicas(&self) -> usize {
        self.common.replicas.unwrap_or(1)
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_millis(self.common.deadline_ms.unwrap_or(DEADLINE_MS).into())
    }

    pub fn on_failure(&self, keeps_runs: bool) -> OnFailure {
        match (self.common.on_failure, self.plan.hosting) {
            (Some(Remedy::Restart), _) => OnFailure::Restart,
            (Some(Remedy::Bypass), _) => OnFailure::Bypass,
            (Some(Remedy::Shed), _) => OnFailure::Shed,
            (Some(Remedy::Stop), _) => OnFailure::Stop,
            // A restart would write over the file.
            (None, Hosting::Writer) if keeps_runs => OnFailure::Shed,
            (None, Hosting::Writer) => OnFailure::Stop,
            (None, _) if self.is_live => OnFailure::Restart,
            (None, _) => OnFailure::Stop,
        }
    }
}
