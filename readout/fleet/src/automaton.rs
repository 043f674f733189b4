//! The automaton: the states that data can be in, and the functions that take it from one to the next. It
//! says nothing of where they run.

mod course;
mod file;
mod function;
mod paths;

use std::collections::{BTreeMap, BTreeSet};

use readout_api::{SettingError, Strings, is_name, nearest};
use readout_codec::{BatchType, Escort};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::course::Course;
pub use self::file::read;
pub use self::function::{Function, Step, detector};
pub use self::paths::Paths;
use crate::Table;

const VERSION: u32 = 1;
const MAX_STATES: usize = 32;
const MAX_TRANSITIONS: usize = 64;
/// A packet is copied along each path, so this bounds what one can cost.
const MAX_PATHS: u64 = 64;

/// The five-tuple (Q, Σ, δ, q0, F), checked.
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
    /// Whether users' functions or cuts let no item reach a final state by two paths.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    disjoint_inputs: bool,
}

fn version() -> u32 {
    VERSION
}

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
        // A later version may have keys that this one does not know, so this comes first.
        let is_ours = table.get("version").is_none_or(|version| *version == VERSION);
        SettingError::unless(is_ours, "version", &format!("this program reads version {VERSION}"))?;
        let automaton: Self = SettingError::read(table, &[])?;
        automaton.check_names().and_then(|()| automaton.check_shape()).map(|()| automaton)
    }

    pub fn finals(&self) -> &[String] {
        self.finals.as_slice()
    }

    pub fn is_final(&self, state: &str) -> bool {
        self.finals().iter().any(|own| own == state)
    }

    pub fn leaving<'a>(&'a self, state: &'a str) -> impl Iterator<Item = &'a Transition> {
        self.transitions.iter().filter(move |transition| transition.from == state)
    }

    /// δ: where `function` takes a packet that is in `state`.
    pub fn targets<'a>(&'a self, state: &'a str, function: &str) -> &'a [String] {
        self.leaving(state).find(|transition| transition.by == function).map_or(&[], Transition::targets)
    }

    /// The hits that go with events in `state`. A function that is still to come may need their members.
    pub fn escort(&self, state: &str) -> Escort {
        if self.escort == Escort::None && !self.is_final(state) { Escort::Members } else { self.escort }
    }

    /// Each state with the number of paths to it, after all those that lead to it. Those in or beyond a cycle
    /// are left out.
    pub fn paths(&self) -> Vec<(&str, u64)> {
        let mut placed: Vec<(&str, u64)> = Vec::new();
        let paths_to = |state: &String, placed: &[(&str, u64)]| {
            let mut into = self.transitions.iter().filter(|transition| transition.targets().contains(state));
            into.try_fold(u64::from(*state == self.start), |sum, transition| {
                placed.iter().find(|(known, _)| *known == transition.from).map(|(_, paths)| sum + paths)
            })
        };
        while let Some(next) = self.states.iter().find_map(|state| {
            let is_new = placed.iter().all(|(known, _)| known != state);
            Some((state.as_str(), paths_to(state, &placed).filter(|_| is_new)?))
        }) {
            placed.push(next);
        }
        placed
    }

    fn check_names(&self) -> Result<(), SettingError> {
        let Self { application, states, functions, transitions, start, .. } = self;
        SettingError::unless(
            states.len() <= MAX_STATES,
            "states",
            &format!("there may be {MAX_STATES} at most"),
        )?;
        let is_few = transitions.len().max(functions.len()) <= MAX_TRANSITIONS;
        SettingError::unless(is_few, "transitions", &format!("there may be {MAX_TRANSITIONS} at most"))?;
        distinct("application", [application])?;
        distinct("states", states)?;
        distinct("functions", functions.keys())?;
        distinct("final", self.finals())?;
        among("start", start, "states", states)?;
        self.finals().iter().try_for_each(|state| among("final", state, "states", states))?;
        for (index, transition @ Transition { from, by, .. }) in transitions.iter().enumerate() {
            let key = &format!("transitions[{}]", index + 1);
            among(key, by, "functions", functions.keys())?;
            distinct(key, transition.targets())?;
            transition
                .targets()
                .iter()
                .chain([from])
                .try_for_each(|state| among(key, state, "states", states))?;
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

    /// Every packet must come to an end, and every part must be of use.
    fn check_shape(&self) -> Result<(), SettingError> {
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

fn distinct<'a>(key: &str, names: impl IntoIterator<Item = &'a String>) -> Result<(), SettingError> {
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

fn among<'a>(
    key: &str,
    name: &str,
    what: &str,
    names: impl IntoIterator<Item = &'a String, IntoIter: Clone>,
) -> Result<(), SettingError> {
    let names = names.into_iter().map(String::as_str);
    if names.clone().any(|known| known == name) {
        return Ok(());
    }
    Err(SettingError::new(key, format!("`{name}` is not among the {what}{}", nearest(name, names))))
}
