//! A function: an engine of the local graph, with its settings.

use std::sync::Arc;

use readout_api::{EngineKind, Plan, SettingError, SplitPoints, nearest};
use readout_codec::BatchType;
use readout_data::State;
use readout_data::detector::Detector;
use serde_json::{Value, json};

use crate::{Table, code, sha256};

pub struct Function {
    kind: EngineKind,
    settings: Table,
    module_hash: Option<String>,
}

/// A function whose settings have been checked.
#[derive(Clone)]
pub struct Step {
    pub plan: Plan,
    pub takes: BatchType,
    pub gives: BatchType,
}

impl Step {
    pub fn makes_events(&self) -> bool {
        self.plan.makes_events()
    }

    /// A state of the automaton that has the name of one that the engine gives to events gets only those.
    pub fn label(&self, state: &str) -> Option<State> {
        let mut labels = self.plan.states.iter().flat_map(|own| own.iter().chain([&State::NONE]));
        labels.find(|label| label.as_str() == state).copied()
    }
}

impl Function {
    /// This reads nothing, and so is safe with a table from the network.
    pub fn new(table: &Table, engines: &[EngineKind]) -> Result<Self, SettingError> {
        let mut settings = table.clone();
        let engines = [engines, &[code::kind()]].concat();
        let Some(Value::String(engine)) = settings.shift_remove("engine") else {
            return Err(SettingError::new("engine", "is missing"));
        };
        let meant = nearest(&engine, engines.iter().map(|kind| kind.name));
        let kind = engines.iter().find(|kind| kind.name == engine);
        let kind = *kind
            .ok_or_else(|| SettingError::new("engine", format!("no engine is named `{engine}`{meant}")))?;
        Ok(Self { kind, settings, module_hash: code::module_hash(table).map(str::to_owned) })
    }

    /// The hash of its WebAssembly, if it is that.
    pub fn code(&self) -> Option<&str> {
        self.module_hash.as_deref()
    }

    /// What a node must offer in order to run it. That is the engine, and with it any code, and any text that
    /// could be a path or a program, since those are for the node's operator to allow.
    pub fn need(&self) -> String {
        let engine = self.kind.name;
        let text = self.kind.free_form_strings(&self.settings);
        match self.code() {
            Some(hash) => code::need(hash),
            None if text.is_empty() => engine.to_owned(),
            None => format!("{engine}-{}", sha256(json!(text).to_string().as_bytes())),
        }
    }

    pub fn plan(&self, detector: Option<&Detector>) -> Result<Step, SettingError> {
        let refuse = |why| {
            Err(SettingError::new("engine", format!("`{}` cannot be a function: {why}", self.kind.name)))
        };
        if !self.kind.is_divisible {
            return refuse("it needs the whole stream, so put it in the graph before or after the fleet");
        }
        let plan = (self.kind.plan)(&self.settings, &["engine"], &[])?;
        plan.check_detector.as_ref().map_or(Ok(()), |check| check(detector))?;
        let takes = plan.takes.first().filter(|_| plan.takes.len() == 1).copied();
        match (&plan.split, takes.and_then(BatchType::of), plan.gives.and_then(BatchType::of)) {
            (SplitPoints::Never(why), ..) => refuse(why),
            (_, Some(takes), Some(gives)) => Ok(Step { plan, takes, gives }),
            _ => refuse(
                "a function takes one of hits, events, visibilities and images, and gives one. \
                 Frames are decoded before the bridge",
            ),
        }
    }
}

/// Checks an automaton's `detector`, which has the keys of a `channel-map`. Returns it with no file in it.
pub fn detector(
    table: &Table,
    engines: &[EngineKind],
) -> Result<(Option<Arc<Detector>>, Table), SettingError> {
    let channel_map = engines.iter().find(|kind| kind.is_channel_map);
    let channel_map = channel_map.ok_or_else(|| SettingError::new("", "this build has no channel map"))?;
    let plan = (channel_map.plan)(table, &[], &[])?;
    Ok((plan.detector, plan.values))
}
