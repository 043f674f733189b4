//! An automaton's function: one of the engines that a local graph can use, with its settings.

use std::sync::Arc;

use readout_api::{EngineKind, Plan, SettingError, SplitPoints, nearest};
use readout_codec::BatchType;
use readout_data::State;
use readout_data::channel_map::ChannelMap;
use serde_json::{Value, json};

use crate::{Table, sha256, wasm};

/// A function whose engine exists, but whose settings have not been checked yet.
pub struct Function {
    kind: EngineKind,
    settings: Table,
    module_hash: Option<String>,
}

/// A function whose settings have been checked and whose data types are known.
#[derive(Clone)]
pub struct PlannedFunction {
    pub plan: Plan,
    pub takes: BatchType,
    pub gives: BatchType,
}

impl PlannedFunction {
    pub fn makes_events(&self) -> bool {
        self.plan.makes_events()
    }

    /// Returns the event state that has the same name as the automaton's state `state`, if the engine can
    /// assign such a state to events. In that case only the events in that event state are sent on to
    /// `state`.
    pub fn event_state(&self, state: &str) -> Option<State> {
        let mut event_states = self.plan.states.iter().flat_map(|states| states.iter().chain([&State::NONE]));
        event_states.find(|event_state| event_state.as_str() == state).copied()
    }
}

impl Function {
    /// Looks up the function's engine. No file is read, so `table` may come from the network.
    pub fn new(table: &Table, engines: &[EngineKind]) -> Result<Self, SettingError> {
        let mut settings = table.clone();
        let engines = [engines, &[wasm::kind()]].concat();
        let Some(Value::String(engine)) = settings.shift_remove("engine") else {
            return Err(SettingError::new("engine", "is missing"));
        };
        let suggestion = nearest(&engine, engines.iter().map(|kind| kind.name));
        let kind = engines.iter().find(|kind| kind.name == engine);
        let kind = *kind.ok_or_else(|| {
            SettingError::new("engine", format!("no engine is named `{engine}`{suggestion}"))
        })?;
        Ok(Self { kind, settings, module_hash: wasm::module_hash(table).map(str::to_owned) })
    }

    /// The SHA-256 of the function's module, if the function is WebAssembly.
    pub fn module_hash(&self) -> Option<&str> {
        self.module_hash.as_deref()
    }

    /// Returns the function's *need*: the name that a worker must offer in order to run it. This is the
    /// engine's name. If the function has a WebAssembly module, or text settings that could name a path or a
    /// program, their hash is appended. The worker's operator must allow each such hash.
    pub fn need(&self) -> String {
        let engine = self.kind.name;
        let text = self.kind.free_form_strings(&self.settings);
        match self.module_hash() {
            Some(hash) => wasm::need(hash),
            None if text.is_empty() => engine.to_owned(),
            None => format!("{engine}-{}", sha256(json!(text).to_string().as_bytes())),
        }
    }

    pub fn plan(&self) -> Result<PlannedFunction, SettingError> {
        let refuse = |why| {
            Err(SettingError::new("engine", format!("`{}` cannot be a function: {why}", self.kind.name)))
        };
        if !self.kind.is_divisible {
            return refuse("it needs the whole stream, so put it in the graph before or after the fleet");
        }
        let plan = (self.kind.plan)(&self.settings, &["engine"], &[])?;
        let takes = plan.takes.first().filter(|_| plan.takes.len() == 1).copied();
        match (&plan.split, takes.and_then(BatchType::of), plan.gives.and_then(BatchType::of)) {
            (SplitPoints::Never(why), ..) => refuse(why),
            (_, Some(takes), Some(gives)) => Ok(PlannedFunction { plan, takes, gives }),
            _ => refuse(
                "a function takes one of hits, events, visibilities and images, and gives one. \
                 Frames are decoded before the bridge",
            ),
        }
    }
}

/// Checks an automaton's `detector` table, which has the settings of a `channel-map` actor. Returns the
/// detector, and a copy of the table in which the `file` setting is replaced by that file's content.
pub fn detector(
    table: &Table,
    engines: &[EngineKind],
) -> Result<(Option<Arc<ChannelMap>>, Table), SettingError> {
    let channel_map = engines.iter().find(|kind| kind.is_channel_map);
    let channel_map = channel_map.ok_or_else(|| SettingError::new("", "this build has no channel map"))?;
    let plan = (channel_map.plan)(table, &[], &[])?;
    Ok((plan.channel_map, plan.values))
}
