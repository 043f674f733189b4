//! The automaton: the states that a packet can be in, and the functions that move it from one state to the
//! next. An automaton does not say which nodes run the functions.

mod compiled;
mod enumerate_paths;
mod load;
mod validate_function;

use std::collections::{BTreeMap, BTreeSet};

use readout_api::{DeclaredColumns, SettingError, Strings, is_name, nearest};
use readout_codec::{BatchType, Escort};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::compiled::{CompiledAutomaton, function_input};
pub use self::enumerate_paths::Paths;
pub use self::validate_function::{Function, PlannedFunction, detector};
use crate::Table;

const VERSION: u32 = 1;
const MAX_STATES: usize = 32;
const MAX_TRANSITIONS: usize = 64;
/// The most paths through the automaton that may lead to one state. A packet is copied along each path, so
/// this limits the work that one packet can cause.
const MAX_PATHS: u64 = 64;

/// A validated automaton: the five-tuple (Q, Σ, δ, q0, F) of states, functions, transitions, start state and
/// final states.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Automaton {
    #[serde(default = "version")]
    version: u32,
    pub application: String,
    states: Vec<String>,
    #[serde(default)]
    pub functions: BTreeMap<String, Table>,
    #[serde(default)]
    transitions: Vec<Transition>,
    pub start: String,
    #[serde(rename = "final")]
    finals: Strings,
    #[serde(skip_serializing_if = "Option::is_none")]
    takes: Option<BatchType>,
    #[serde(default)]
    escort: Escort,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detector: Option<Table>,
    /// The added columns that events have when they are sent.
    #[serde(default, skip_serializing_if = "DeclaredColumns::is_empty")]
    pub columns: DeclaredColumns,
    /// The user's promise that no hit or event reaches a final state by two paths, because the functions or
    /// cuts on those paths select different data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    disjoint_inputs: bool,
}

fn version() -> u32 {
    VERSION
}

/// Applies the function `by` to packets in the state `from`, and sends the result to each state in `to`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transition {
    pub from: String,
    pub by: String,
    to: Strings,
}

impl Transition {
    pub fn targets(&self) -> &[String] {
        self.to.as_slice()
    }
}

impl Automaton {
    pub fn new(table: &Table) -> Result<Self, SettingError> {
        // The version is checked first, because a later version may have keys that this one would refuse.
        let is_supported = table.get("version").is_none_or(|version| *version == VERSION);
        SettingError::unless(is_supported, "version", &format!("this program reads version {VERSION}"))?;
        let automaton: Self = SettingError::read(table, &[])?;
        automaton.check_names()?;
        automaton.check_reachability()?;
        Ok(automaton)
    }

    pub fn finals(&self) -> &[String] {
        self.finals.as_slice()
    }

    pub fn is_final(&self, state: &str) -> bool {
        self.finals().iter().any(|name| name == state)
    }

    pub fn leaving<'a>(&'a self, state: &'a str) -> impl Iterator<Item = &'a Transition> {
        self.transitions.iter().filter(move |transition| transition.from == state)
    }

    /// The transition function δ: the states to which `function` sends a packet that is in `state`.
    pub fn targets<'a>(&'a self, state: &'a str, function: &str) -> &'a [String] {
        self.leaving(state).find(|transition| transition.by == function).map_or(&[], Transition::targets)
    }

    /// Returns which hits are sent along with the events in `state`. Until a final state, events always keep
    /// their member hits, because a later function may need them.
    pub fn escort(&self, state: &str) -> Escort {
        if self.escort == Escort::None && !self.is_final(state) { Escort::Members } else { self.escort }
    }

    /// The states in topological order, each with the number of paths that lead to it. States in or after a
    /// cycle are omitted.
    pub fn paths(&self) -> Vec<(&str, u64)> {
        let mut sorted: Vec<(&str, u64)> = Vec::new();
        let paths_to = |state: &String, sorted: &[(&str, u64)]| {
            let mut into = self.transitions.iter().filter(|transition| transition.targets().contains(state));
            into.try_fold(u64::from(*state == self.start), |sum, transition| {
                sorted.iter().find(|(known, _)| *known == transition.from).map(|(_, paths)| sum + paths)
            })
        };
        while let Some(next) = self.states.iter().find_map(|state| {
            let is_new = sorted.iter().all(|(known, _)| known != state);
            Some((state.as_str(), paths_to(state, &sorted).filter(|_| is_new)?))
        }) {
            sorted.push(next);
        }
        sorted
    }

    fn check_names(&self) -> Result<(), SettingError> {
        let Self { application, states, functions, transitions, start, .. } = self;
        SettingError::unless(
            states.len() <= MAX_STATES,
            "states",
            &format!("there may be {MAX_STATES} at most"),
        )?;
        let is_within_limit = transitions.len().max(functions.len()) <= MAX_TRANSITIONS;
        SettingError::unless(
            is_within_limit,
            "transitions",
            &format!("there may be {MAX_TRANSITIONS} at most"),
        )?;
        check_distinct_names("application", [application])?;
        check_distinct_names("states", states)?;
        check_distinct_names("functions", functions.keys())?;
        check_distinct_names("final", self.finals())?;
        check_among("start", start, "states", states)?;
        self.finals().iter().try_for_each(|state| check_among("final", state, "states", states))?;
        for (index, transition @ Transition { from, by, .. }) in transitions.iter().enumerate() {
            let key = &format!("transitions[{}]", index + 1);
            check_among(key, by, "functions", functions.keys())?;
            check_distinct_names(key, transition.targets())?;
            transition
                .targets()
                .iter()
                .chain([from])
                .try_for_each(|state| check_among(key, state, "states", states))?;
            SettingError::unless(!transition.targets().is_empty(), key, "`to` names no state")?;
            let is_new = transitions[..index].iter().all(|other| (&other.from, &other.by) != (from, by));
            SettingError::unless(
                is_new,
                key,
                &format!("`{by}` leaves `{from}` twice; list both states in one `to`"),
            )?;
        }
        Ok(())
    }

    /// Checks that every packet reaches a final state, and that every state and function is used.
    fn check_reachability(&self) -> Result<(), SettingError> {
        let paths = self.paths();
        for state in &self.states {
            let count = paths.iter().find(|(known, _)| known == state).map(|(_, count)| *count);
            let why = match (count, self.is_final(state), self.leaving(state).next()) {
                (None, ..) => "is in or beyond a cycle, so a packet would never finish".to_owned(),
                (Some(0), ..) => format!("cannot be reached from `{}`", self.start),
                (Some(count), ..) if count > MAX_PATHS => format!("is reached in over {MAX_PATHS} ways"),
                (_, true, Some(_)) => "is final, so no transition may leave it".to_owned(),
                (_, false, None) => "is not final, and no transition leaves it".to_owned(),
                _ => continue,
            };
            return Err(SettingError::new("transitions", format!("the state `{state}` {why}")));
        }
        match self
            .functions
            .keys()
            .find(|&name| self.transitions.iter().all(|transition| transition.by != *name))
        {
            Some(name) => Err(SettingError::new("functions", format!("no transition is by `{name}`"))),
            None => Ok(()),
        }
    }
}

fn check_distinct_names<'a>(
    key: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<(), SettingError> {
    let mut seen = BTreeSet::new();
    names.into_iter().try_for_each(|name| {
        SettingError::unless(
            is_name(name),
            key,
            &format!("{name:?} is not up to 64 letters, digits, `-` and `_`"),
        )?;
        SettingError::unless(seen.insert(name), key, &format!("`{name}` is named twice"))
    })
}

fn check_among<'a>(
    key: &str,
    name: &str,
    kind: &str,
    names: impl IntoIterator<Item = &'a String, IntoIter: Clone>,
) -> Result<(), SettingError> {
    let names = names.into_iter().map(String::as_str);
    if names.clone().any(|known| known == name) {
        return Ok(());
    }
    Err(SettingError::new(key, format!("`{name}` is not among the {kind}{}", nearest(name, names))))
}
