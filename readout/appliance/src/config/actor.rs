//! One actor of a graph: its engine's settings, and the keys that every actor has.

use std::path::Path;
use std::time::Duration;

use readout_api::data_lineage::Lineage;
use readout_api::event_id_ranges::{EventIds, MAX_SERIES, SERIES_IDS};
use readout_api::{
    ColumnUse, EngineKind, Hosting, Plan, SettingError, SplitPoints, Upstream, find_detector, is_name,
    nearest,
};
use readout_data::channel_map::ChannelMap;
use readout_data::{Column, EVENTS, FRAMES, HITS, State};
use readout_runtime::{Input, Numbering, OnFailure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ConfigError, ConfigTable, config_table};

const DEFAULT_DEADLINE_MS: u32 = 5000;

/// The keys that every actor may have, in addition to the settings of its engine.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Common")]
pub struct CommonSettings {
    /// The engine that the actor runs.
    engine: String,
    /// The actors whose output this actor takes. `NAME:STATE` takes only the events in that state or
    /// trigger line, and `MAP:DETECTOR` only that detector's hits.
    inputs: Option<OneOrMany<String>>,
    /// The core to pin the actor to, or one core for each replica.
    core: Option<OneOrMany<usize>>,
    /// How many copies of the engine share the work. By default 1, but `acwec` and `classify` use the spare
    /// cores unless `core` is set.
    #[schemars(range(min = 1, max = 64))]
    replicas: Option<usize>,
    /// What happens when the engine fails. By default `restart` on live links, and `stop` on files.
    on_failure: Option<FailurePolicy>,
    /// How long a user's engine may take over one batch before it counts as hung. By default 5000.
    #[schemars(range(min = 10, max = 3_600_000))]
    deadline_ms: Option<u32>,
    /// Declares that your own engines or cuts let no hit or event reach this actor through more than one of
    /// its inputs.
    disjoint_inputs: Option<bool>,
    /// For an engine that finds events: the events' ids start at this number times 10^13. By default, the
    /// lowest number that is not used by another finder whose events reach the same actor.
    #[schemars(range(min = 0, max = MAX_SERIES - 1))]
    event_series: Option<u64>,
}

impl CommonSettings {
    /// The names of the common keys. No engine may have a setting with one of these names.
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
#[serde(untagged, expecting = "expected a value or a list")]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

fn as_slice<T>(values: &Option<OneOrMany<T>>) -> &[T] {
    match values {
        None => &[],
        Some(OneOrMany::One(one)) => std::slice::from_ref(one),
        Some(OneOrMany::Many(many)) => many,
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Remedy")]
enum FailurePolicy {
    Restart,
    Bypass,
    Shed,
    Stop,
}

/// One actor of a validated graph.
#[derive(Clone)]
pub struct Actor {
    /// The actor's name in the graph.
    pub name: String,
    /// The actor's engine.
    pub kind: EngineKind,
    /// What the engine declares for these settings, and how to open it.
    pub plan: Plan,
    /// The arcs into the actor, in the order of its `inputs` key.
    pub inputs: Vec<Input>,
    common: CommonSettings,
    /// The sources that feed the actor. The actor's output belongs to the runs of the first of them.
    pub sources: Vec<String>,
    /// Whether any of the actor's sources receives from the network.
    pub is_live: bool,
    /// The states that the actor's events may be in.
    pub states: Vec<State>,
    /// The added columns that the actor's events have.
    pub columns: Vec<Column>,
    /// What is known about the actor's input.
    pub upstream: Upstream,
    pub(crate) column_use: ColumnUse,
    /// Where the actor's output data came from, and which selections it has passed. For an actor with no
    /// output, this describes its input.
    pub(crate) lineage: Lineage,
    /// How the events that the actor finds get their ids. `None` if the actor finds no events.
    pub(crate) numbering: Option<Numbering>,
    /// For a bridge to the fleet: the blocks of event ids that are reserved for events found in the fleet,
    /// and for events found by the graph that sends to the fleet.
    pub(crate) event_ids: EventIds,
}

impl Actor {
    /// Reads and validates one `[actors.NAME]` table. The fields that depend on the actor's inputs are filled
    /// in later, when the graph is connected.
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
        let (common, mut engine_settings): (ConfigTable, ConfigTable) =
            values.clone().into_iter().partition(|(key, _)| CommonSettings::KEYS.contains(&&**key));
        if !common.contains_key("engine") {
            let suggestion = nearest("engine", engine_settings.keys().map(String::as_str)).0;
            let why = suggestion.map_or("`engine` is missing".to_owned(), |key| {
                format!("`engine` is missing; is `{key}` meant for it?")
            });
            return Err(ConfigError::new(&["actors", name, suggestion.unwrap_or("")], why));
        }
        let common: CommonSettings = SettingError::read(&common, &[]).map_err(ConfigError::within(&path))?;
        let engine = &common.engine;
        let kind = *engines.iter().find(|kind| kind.name == engine).ok_or_else(|| {
            let suggestion = nearest(engine, engines.iter().map(|kind| kind.name));
            ConfigError::new(
                &["actors", name, "engine"],
                format!("no engine is named `{engine}`{suggestion}"),
            )
        })?;
        kind.resolve_paths(&mut engine_settings, base_directory);
        let parse_input = |text: &String| match text.split_once(':') {
            Some((from, state)) => Input { from: from.into(), state: Some(state.into()) },
            None => Input { from: text.as_str().into(), state: None },
        };
        let mut plan = (kind.plan)(&engine_settings, &CommonSettings::KEYS, engines)
            .map_err(ConfigError::within(&path))?;
        if let Some(repeated) = plan.takes.pop_if(|_| plan.repeats_last_port) {
            plan.takes.resize(plan.takes.len().max(as_slice(&common.inputs).len()), repeated);
        }
        let actor = Self {
            name: name.to_owned(),
            kind,
            is_live: plan.listener.is_some(),
            plan,
            inputs: as_slice(&common.inputs).iter().map(parse_input).collect(),
            common,
            sources: Vec::new(),
            states: Vec::new(),
            columns: Vec::new(),
            upstream: Upstream::default(),
            column_use: ColumnUse::default(),
            lineage: Lineage::default(),
            numbering: None,
            event_ids: EventIds::default(),
        };
        actor.check_common_settings()?;
        Ok(actor)
    }

    fn check_common_settings(&self) -> Result<(), ConfigError> {
        let Plan { takes, gives, split, hosting, .. } = &self.plan;
        let engine = self.kind.name;
        let cores = self.cores().len();
        let replicas = self.replicas();
        if let (SplitPoints::Never(why), 2..) = (split, replicas) {
            return Err(self.config_error("replicas", format!("`{engine}` can have no replicas: {why}")));
        }
        if cores > 1 && self.plan.listener.is_some() {
            let why = "a source has one core; name those of its receive threads in `receive_cores`";
            return Err(self.config_error("core", why));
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
            Some(FailurePolicy::Bypass)
                if takes.len() > 1 || gives.is_none_or(|gives| gives.name != takes[0].name) =>
            {
                Err(self
                    .config_error("on_failure", "only an engine that gives what it takes can be bypassed"))
            }
            _ => Ok(()),
        }
    }

    /// Returns an error at one of the actor's keys, or at the actor itself if `key` is empty. A key within a
    /// table is given as `TABLE.KEY`.
    pub(crate) fn config_error(&self, key: &str, why: impl ToString) -> ConfigError {
        let (key, inner) = key.split_once('.').unwrap_or((key, ""));
        ConfigError::new(&["actors", &self.name, key, inner], why)
    }

    /// Returns the actor's table, with every default of its engine written out.
    pub fn to_value(&self) -> Value {
        let mut values = config_table(json!(self.common));
        values.extend(self.plan.values.clone());
        // `event_series` is written out even if it was chosen automatically, because a replay could not
        // repeat the choice: a replay has only part of the graph, and none of the graph's earlier versions.
        if let Some(numbering) = self.numbering.as_ref().filter(|numbering| numbering.first > 0) {
            values.insert("event_series".to_owned(), (numbering.first / SERIES_IDS).into());
        }
        values.into()
    }

    /// Whether the actor takes no input.
    pub fn is_source(&self) -> bool {
        self.plan.takes.is_empty()
    }

    /// Whether the actor records raw frames.
    pub fn is_raw_recorder(&self) -> bool {
        self.plan.recorder.is_some() && self.plan.takes == [FRAMES]
    }

    /// Whether the actor records the hits of events.
    pub fn is_event_recorder(&self) -> bool {
        self.plan.recorder.is_some() && !self.is_raw_recorder()
    }

    /// The actor's map, if it is a `channel-map`. Only then can an input take one of its detectors.
    pub(crate) fn own_map(&self) -> Option<&ChannelMap> {
        self.plan.channel_map.as_deref().filter(|_| self.kind.is_channel_map)
    }

    /// Returns each name that may follow the actor's in an input, as in `kinds:beam`: the states and trigger
    /// lines of its events, or the detectors of its map.
    pub fn routes(&self) -> impl Iterator<Item = &str> {
        let detectors =
            self.own_map().into_iter().flat_map(|map| map.detectors()).map(|detector| detector.name.as_str());
        let lines = self.columns.iter().filter_map(Column::line);
        self.states.iter().map(State::as_str).chain(lines).chain(detectors.filter(|name| is_name(name)))
    }

    /// Fails unless an input may be this actor's name, a colon and `route`.
    pub fn check_route(&self, route: &str) -> Result<(), String> {
        let name = &self.name;
        if let Some(map) = self.own_map() {
            find_detector(map, route)?;
            return match (is_name(route), self.can_be_bypassed()) {
                (false, _) => {
                    Err("a detector in an input must be named with letters, digits, `-` and `_`".to_owned())
                }
                (_, true) => Err(format!("`{name}` may be bypassed, and its hits then have no detector")),
                _ => Ok(()),
            };
        }
        let why = match self.routes().filter(|given| *given == route).count() {
            1 => return Ok(()),
            2.. => return Err(format!("`{route}` is both a state and a trigger line; rename one")),
            _ if self.plan.gives == Some(HITS) => {
                "only events have states, and only the hits of a `channel-map` itself have detectors"
                    .to_owned()
            }
            _ if self.plan.gives != Some(EVENTS) => "only events have states".to_owned(),
            _ if self.routes().next().is_none() => {
                "put a `classify`, or an engine of your own, between".to_owned()
            }
            _ => format!("it gives {:?}{}", Vec::from_iter(self.routes()), nearest(route, self.routes())),
        };
        Err(format!("`{name}` gives nothing in the state `{route}`: {why}"))
    }

    /// Whether the engine passes on the items that come in at a port, rather than only test others against
    /// them.
    pub fn passes_on(&self, port: usize) -> bool {
        match self.plan.takes.len() {
            1 => true,
            _ if self.is_user_engine() => self.plan.gives == Some(self.plan.takes[port]),
            _ => port == 0,
        }
    }

    /// Whether the actor runs a user's code, in this process or as a program.
    pub fn is_user_engine(&self) -> bool {
        matches!(self.plan.hosting, Hosting::Plugin | Hosting::Program)
    }

    /// Whether the actor finds new events, which need ids.
    pub fn makes_events(&self) -> bool {
        self.plan.makes_events()
    }

    pub(crate) fn event_series(&self) -> Option<u64> {
        self.common.event_series
    }

    pub(crate) fn has_disjoint_inputs(&self) -> bool {
        self.common.disjoint_inputs == Some(true)
    }

    pub(crate) fn can_be_bypassed(&self) -> bool {
        matches!(self.common.on_failure, Some(FailurePolicy::Bypass))
    }

    /// Returns the file that the actor writes, if that file is outside the runs' directories.
    pub fn path(&self) -> Option<&str> {
        self.plan.output.as_ref()?.0.to_str()
    }

    /// Returns the core of each replica, or an empty list if the graph does not pin the actor.
    pub fn cores(&self) -> &[usize] {
        as_slice(&self.common.core)
    }

    /// Whether the placement chooses how many replicas the actor has, because the graph does not say.
    pub(crate) fn has_default_replicas(&self) -> bool {
        self.plan.replicates_by_default && self.common.replicas.is_none() && self.cores().is_empty()
    }

    /// Returns the number of instances of the engine that the graph asks for.
    pub fn replicas(&self) -> usize {
        self.common.replicas.unwrap_or(1)
    }

    pub(crate) fn deadline(&self) -> Duration {
        Duration::from_millis(self.common.deadline_ms.unwrap_or(DEFAULT_DEADLINE_MS).into())
    }

    /// Returns what is to happen when the engine fails: the graph's choice, or else the default for this
    /// actor.
    pub(crate) fn on_failure(&self, keeps_runs: bool) -> OnFailure {
        match (self.common.on_failure, self.plan.hosting) {
            (Some(FailurePolicy::Restart), _) => OnFailure::Restart,
            (Some(FailurePolicy::Bypass), _) => OnFailure::Bypass,
            (Some(FailurePolicy::Shed), _) => OnFailure::Shed,
            (Some(FailurePolicy::Stop), _) => OnFailure::Stop,
            // An engine that writes a file is never restarted, since a restart would overwrite its file.
            (None, Hosting::Writer) if keeps_runs => OnFailure::Shed,
            (None, Hosting::Writer) => OnFailure::Stop,
            (None, _) if self.is_live => OnFailure::Restart,
            (None, _) => OnFailure::Stop,
        }
    }
}
