//! Checks an automaton against the available engines, and works out what its packets hold in each state.

use std::collections::BTreeMap;
use std::sync::Arc;

use readout_api::data_lineage::FleetRoute;
use readout_api::{EngineKind, SettingError, SplitPoints, Upstream, is_name, merge_columns};
use readout_codec::BatchType;
use readout_data::channel_map::ChannelMap;
use readout_data::{Column, State};
use readout_runtime::{AnyBatch, CanSplit};

use super::{Automaton, Function, Paths, PlannedFunction};
use crate::Servers;

/// Describes the data that packets hold in one state of the automaton.
#[derive(Clone)]
pub struct StateContent {
    pub batch_type: BatchType,
    /// The states that the packet's events can be in, collected from all the functions on the paths to this
    /// automaton state. `None` means the same as in [`Plan::states`](readout_api::Plan::states).
    pub event_states: Option<Vec<State>>,
    /// The added columns that the packet's events have.
    pub columns: Vec<Column>,
}

impl StateContent {
    fn new(batch_type: BatchType) -> Self {
        Self { batch_type, event_states: None, columns: Vec::new() }
    }
}

/// Describes a function's input. The sender may have measured its events, so they count as measured.
pub fn function_input(
    channel_map: Option<Arc<ChannelMap>>,
    states: &[State],
    columns: &[Column],
) -> Upstream {
    let states = [states, &[State::NONE]].concat();
    Upstream { channel_map, states, columns: columns.to_vec(), ..Upstream::default() }
}

/// An automaton that has been checked against the engines: each function's settings are valid, and no two
/// paths deliver the same data.
pub struct CompiledAutomaton {
    pub automaton: Automaton,
    /// The WebAssembly modules that travel in the packets.
    pub modules: Vec<Vec<u8>>,
    pub channel_map: Option<Arc<ChannelMap>>,
    /// For each function, the name that a worker must offer in order to run it. See [`Function::need`].
    pub needs: BTreeMap<String, String>,
    /// The data that packets hold in each state.
    pub contents: BTreeMap<String, StateContent>,
    /// Tests whether a packet may end between two batches. `None` if a packet may end anywhere.
    pub can_split: Option<CanSplit>,
    pub paths: Paths,
    /// The largest `window_ns` among the functions that find events and flag those near missing data. `None`
    /// if there is no such function.
    pub window_ns: Option<i64>,
}

impl CompiledAutomaton {
    pub fn new(
        mut automaton: Automaton,
        modules: Vec<Vec<u8>>,
        engines: &[EngineKind],
    ) -> Result<Self, SettingError> {
        let within =
            |table: &str, SettingError { key, why }| SettingError::new(&format!("{table}.{key}"), why);
        let mut channel_map = None;
        if let Some(table) = &mut automaton.detector {
            (channel_map, *table) =
                super::detector(table, engines).map_err(|error| within("detector", error))?;
        }
        let mut needs = BTreeMap::new();
        let mut planned_functions = BTreeMap::new();
        for (name, table) in &automaton.functions {
            let in_function = |error| within(&format!("functions.{name}"), error);
            let function = Function::new(table, engines).map_err(in_function)?;
            let planned = function.plan().map_err(in_function)?;
            needs.insert(name.clone(), function.need());
            planned_functions.insert(name.as_str(), planned);
        }
        let contents = contents(&automaton, &planned_functions, &channel_map)?;
        let can_split = can_split(&planned_functions);
        let paths = Paths::new(&automaton, &planned_functions);
        paths.check(&automaton)?;
        let window_ns = planned_functions
            .values()
            .filter_map(|planned| planned.plan.cluster_window_ns)
            .max()
            .map(i64::from);
        Ok(Self { automaton, modules, channel_map, needs, contents, can_split, paths, window_ns })
    }

    pub fn takes_events(&self) -> bool {
        self.contents[&self.automaton.start].batch_type == BatchType::Events
    }

    /// Describes the automaton's paths to `state`, so that the validation of a graph can follow data through
    /// the fleet.
    pub fn routes(self: &Arc<Self>, servers: &Servers, state: &str) -> FleetRoute {
        let application = format!("{} on {servers}", self.automaton.application);
        let compiled = Arc::clone(self);
        let state = state.to_owned();
        FleetRoute {
            application: application.clone(),
            finders: self.paths.finders(),
            follow: Arc::new(move |sent| compiled.paths.follow(&application, sent, &state)),
        }
    }
}

/// Works out the type of data that packets hold in each state, and checks that each function accepts the type
/// that it will be given.
fn contents(
    automaton: &Automaton,
    planned_functions: &BTreeMap<&str, PlannedFunction>,
    channel_map: &Option<Arc<ChannelMap>>,
) -> Result<BTreeMap<String, StateContent>, SettingError> {
    let first =
        automaton.leaving(&automaton.start).next().map(|transition| planned_functions[&*transition.by].takes);
    let missing = || {
        SettingError::new("takes", "is missing; with no function, nothing else says what the packets hold")
    };
    let mut start = StateContent::new(automaton.takes.or(first).ok_or_else(missing)?);
    let sent = automaton.columns.0.clone();
    for Column { name, .. } in &sent {
        let is_line = is_name(name) && name.starts_with(Column::LINE_PREFIX);
        Column::check_name(name)
            .or_else(|why| if is_line { Ok(()) } else { Err(SettingError::new("columns", why)) })?;
    }
    merge_columns(&mut start.columns, &sent).map_err(|why| SettingError::new("columns", why))?;
    let mut contents = BTreeMap::from([(automaton.start.clone(), start)]);
    let refuse =
        |function: &str, verb: &str, function_type: BatchType, state: &str, state_type: BatchType| {
            let function_type = function_type.data().name;
            let state_type = state_type.data().name;
            Err(SettingError::new(
                "transitions",
                format!("`{function}` {verb} {function_type}, but the state `{state}` holds {state_type}"),
            ))
        };
    for transition in automaton.paths().into_iter().flat_map(|(state, _)| automaton.leaving(state)) {
        let planned = &planned_functions[&*transition.by];
        let before = contents[&transition.from].clone();
        if planned.takes != before.batch_type {
            return refuse(&transition.by, "takes", planned.takes, &transition.from, before.batch_type);
        }
        let states = before.event_states.as_deref().unwrap_or_default();
        let in_function = |key: &str, why| {
            SettingError::new(format!("functions.{}.{key}", transition.by).trim_end_matches('.'), why)
        };
        let connected = planned.plan.connect(&function_input(channel_map.clone(), states, &before.columns));
        let (_, columns) = connected.map_err(|error| in_function(&error.key, error.why))?;
        for state in transition.targets() {
            let after = contents.entry(state.clone()).or_insert(StateContent::new(planned.gives));
            merge_columns(&mut after.columns, &columns).map_err(|why| in_function("", why))?;
            if planned.gives != after.batch_type {
                return refuse(&transition.by, "gives", planned.gives, state, after.batch_type);
            }
            for states in [&before.event_states, &planned.plan.states].into_iter().flatten() {
                let event_states = after.event_states.get_or_insert_default();
                let added: Vec<_> =
                    states.iter().filter(|event_state| !event_states.contains(event_state)).collect();
                event_states.extend(added);
            }
        }
    }
    Ok(contents)
}

/// Combines all the functions' rules for where their input may be split. Only functions that take hits have
/// such a rule, and hits are made only from hits, so every rule can be applied to the sender's batches.
fn can_split(planned_functions: &BTreeMap<&str, PlannedFunction>) -> Option<CanSplit> {
    let rule_of = |planned: &PlannedFunction| {
        if let SplitPoints::Where(can_split) = &planned.plan.split {
            Some(Arc::clone(can_split))
        } else {
            None
        }
    };
    let rules: Vec<_> = planned_functions.values().filter_map(rule_of).collect();
    (!rules.is_empty()).then(|| {
        Arc::new(move |before: &AnyBatch, after: &AnyBatch| {
            rules.iter().all(|can_split| can_split(before, after))
        }) as CanSplit
    })
}
