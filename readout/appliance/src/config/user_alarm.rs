//! The `[alarms.NAME]` tables: users' own alarms, as expressions over counters and their rates.

use std::time::Duration;

use readout_api::{SettingError, counters, is_name, nearest};
use readout_expression::{Compiler, Expression, Output, Program, Quantity};
use readout_store::AlarmLevel;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Actor, ConfigError, ConfigTable};

const MAX_USER_ALARMS: usize = 64;
const MAX_FOR_SECONDS: f64 = 86_400.0;

/// The names that are not counters, with their meanings.
const LEVELS: [(&str, Variable); 2] =
    [("run_seconds", Variable::RunSeconds), ("disk_free_gib", Variable::DiskFreeGib)];

#[derive(Deserialize, JsonSchema)]
struct Settings {
    when: String,
    #[serde(default)]
    for_s: f64,
    text: Option<String>,
    #[schemars(with = "Option<String>")]
    level: Option<AlarmLevel>,
}

/// A value that an alarm's expression reads.
#[derive(Clone)]
pub(crate) enum Variable {
    /// A counter of one actor or, with none, of the whole graph.
    Counter {
        actor: Option<String>,
        name: String,
        is_rate: bool,
    },
    /// How long the run has been open.
    RunSeconds,
    DiskFreeGib,
}

/// One of the user's own alarms.
#[derive(Clone)]
pub(crate) struct UserAlarm {
    pub name: String,
    pub level: AlarmLevel,
    pub text: String,
    /// How long the expression must hold before the alarm begins.
    pub delay: Duration,
    pub program: Program,
    pub condition: Output,
    /// The values that the program must be given.
    pub variables: Vec<Variable>,
}

/// Validates the `[alarms]` table of a graph with these actors.
pub(super) fn read(alarms: &ConfigTable, actors: &[Actor]) -> Result<Vec<UserAlarm>, ConfigError> {
    if alarms.len() > MAX_USER_ALARMS {
        return Err(ConfigError::new(&["alarms"], format!("a graph has at most {MAX_USER_ALARMS} alarms")));
    }
    let read_one = |(name, table): (&String, &Value)| {
        UserAlarm::read(name, table, actors).map_err(ConfigError::within(&["alarms", name]))
    };
    alarms.iter().map(read_one).collect()
}

impl UserAlarm {
    fn read(name: &str, table: &Value, actors: &[Actor]) -> Result<Self, SettingError> {
        SettingError::unless(is_name(name), "", "a name is up to 64 letters, digits, `-` and `_`")?;
        let why = "each alarm is a table, such as [alarms.NAME], with `when` and `text`";
        let table = table.as_object().ok_or_else(|| SettingError::new("", why))?;
        let Settings { when, for_s, text, level } = SettingError::read(table, &[])?;
        SettingError::unless((0.0..=MAX_FOR_SECONDS).contains(&for_s), "for_s", "must be from 0 to 86400")?;

        let mut variables = Vec::new();
        let mut accept = |quantity: Quantity<'_>| variable(quantity, actors).map(|it| variables.push(it));
        let compiled = Expression::parse(&when).and_then(|when| Compiler::of_quantities(&when, &mut accept));
        let (program, condition) = compiled.map_err(|why| SettingError::new("when", why))?;
        Ok(Self {
            name: name.to_owned(),
            level: level.unwrap_or(AlarmLevel::Alarm),
            text: text.filter(|text| !text.trim().is_empty()).unwrap_or_else(|| format!("{name}: {when}")),
            delay: Duration::from_secs_f64(for_s),
            program,
            condition,
            variables,
        })
    }
}

/// Looks up `COUNTER`, `ACTOR.COUNTER`, or one of [`LEVELS`].
fn variable(Quantity { name, is_rate }: Quantity<'_>, actors: &[Actor]) -> Result<Variable, String> {
    if let Some((_, level)) = LEVELS.into_iter().find(|(known, _)| *known == name) {
        return if is_rate { Err(format!("`{name}` is no counter, and has no rate")) } else { Ok(level) };
    }
    let of_actor = name.split_once('.').and_then(|(actor, counter)| {
        actors.iter().find(|known| known.name == actor).map(|actor| (actor, counter))
    });
    let (actor, counter) = match of_actor.filter(|_| counters::find(name).is_none()) {
        Some((actor, counter)) => (Some(actor), counter),
        None => (None, name),
    };
    if counters::find(counter).is_none() {
        if let Some((actor, _)) = name.split_once('.').filter(|(_, rest)| counters::find(rest).is_some()) {
            let names = actors.iter().map(|actor| actor.name.as_str());
            return Err(format!("no actor is named `{actor}`{}", nearest(actor, names)));
        }
        let names = counters::all().map(|spec| spec.pattern).chain(LEVELS.map(|(name, _)| name));
        return Err(format!("no counter is named `{counter}`{}", nearest(counter, names)));
    }
    let routed = [counters::LINES_FIRED, counters::LINES_KEPT, counters::LINES_ACCIDENTAL, counters::STATES];
    if let Some(label) = routed.iter().find_map(|family| family.label_in(counter)) {
        let routes = || actor.map_or(actors, std::slice::from_ref).iter().flat_map(Actor::routes);
        if routes().all(|route| route != label) {
            return Err(format!("no line or state is named `{label}`{}", nearest(label, routes())));
        }
    }
    Ok(Variable::Counter { actor: actor.map(|actor| actor.name.clone()), name: counter.to_owned(), is_rate })
}
