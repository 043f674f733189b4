//! A graph of actors, checked. It may come from a TOML file, a manifest or a command's flags.

mod file;

use std::path::PathBuf;

use readout_engines::{Kind, Plan, Refusal, nearest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::file::load;

/// The version of the graph format that this program reads.
const VERSION: u32 = 1;

const MAX_ACTORS: usize = 256;

/// The keys that every actor has, beside its engine's.
const ACTOR_KEYS: [&str; 3] = ["engine", "inputs", "core"];

pub type Table = Map<String, Value>;

/// What is wrong, and the keys that lead to it.
#[derive(Debug)]
pub struct Fault {
    pub path: Vec<String>,
    pub why: String,
}

impl Fault {
    fn new(path: &[&str], why: impl ToString) -> Self {
        Self {
            path: path.iter().filter(|key| !key.is_empty()).map(|&key| key.to_owned()).collect(),
            why: why.to_string(),
        }
    }

    fn within(path: &[&str]) -> impl FnOnce(Refusal) -> Self {
        move |Refusal { key, why }| Self::new(&[path, &[&key]].concat(), why)
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}`: {}", self.path.join("."), self.why)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Top {
    version: Option<u32>,
    waiting: Waiting,
    runs: Table,
    actors: Table,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Waiting {
    #[default]
    Adaptive,
    Spin,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Runs {
    pub directory: PathBuf,
    pub notes: String,
}

impl Default for Runs {
    fn default() -> Self {
        Self { directory: "runs".into(), notes: String::new() }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Common {
    engine: String,
    #[serde(default)]
    inputs: Inputs,
    core: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of actors' names")]
enum Inputs {
    One(String),
    Many(Vec<String>),
}

impl Default for Inputs {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

#[derive(Clone)]
pub struct Actor {
    pub name: String,
    pub kind: Kind,
    pub inputs: Vec<String>,
    pub core: Option<usize>,
    pub plan: Plan,
}

#[derive(Clone)]
pub struct Config {
    pub waiting: Waiting,
    pub runs: Runs,
    /// In the order given, except that each comes after its inputs.
    pub actors: Vec<Actor>,
}

impl Config {
    /// Checks everything that can be checked without a device or a data file.
    pub fn new(table: &Table, engines: &[Kind]) -> Result<Self, Fault> {
        let top: Top = Refusal::read(table, &[]).map_err(Fault::within(&[]))?;
        if top.version.is_some_and(|version| version != VERSION) {
            return Err(Fault::new(&["version"], format!("this program reads version {VERSION}")));
        }
        if !(1..=MAX_ACTORS).contains(&top.actors.len()) {
            return Err(Fault::new(
                &["actors"],
                format!("a graph has from 1 to {MAX_ACTORS} [actors.NAME] tables"),
            ));
        }
        let runs = Refusal::read(&top.runs, &[]).map_err(Fault::within(&["runs"]))?;
        let actors: Vec<_> = top
            .actors
            .iter()
            .map(|(name, value)| Actor::new(name, value, engines))
            .collect::<Result<_, _>>()?;
        actors.iter().try_for_each(|actor| actor.check_arcs(&actors))?;
        Ok(Self { waiting: top.waiting, runs, actors: in_order(actors)? })
    }

    /// The table that gives this graph, with every default written out.
    pub fn to_table(&self) -> Table {
        let actors = self.actors.iter().map(|actor| {
            let mut table = Table::from_iter([("engine".to_owned(), actor.kind.name.into())]);
            table.extend((!actor.inputs.is_empty()).then(|| ("inputs".to_owned(), json!(actor.inputs))));
            table.extend(actor.core.map(|core| ("core".to_owned(), core.into())));
            table.extend(actor.plan.values.clone());
            (actor.name.clone(), Value::Object(table))
        });
        let actors: Table = actors.collect();
        table(json!({ "version": VERSION, "waiting": self.waiting, "runs": self.runs, "actors": actors }))
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        self.actors.iter().position(|actor| actor.name == name)
    }

    /// The source that feeds an actor.
    pub fn source_of<'a>(&'a self, actor: &'a Actor) -> &'a Actor {
        let input = actor.inputs.first().and_then(|input| self.index(input));
        input.map_or(actor, |input| self.source_of(&self.actors[input]))
    }

    pub fn is_live(&self) -> bool {
        self.actors.iter().any(Actor::is_live)
    }
}

/// The table of a `json!({ ... })`, less its nulls, so that an `Option` may stand for a key that is not set.
pub fn table(value: Value) -> Table {
    let Value::Object(mut table) = value else { return Table::new() };
    table.retain(|_, value| !value.is_null());
    table
}

impl Actor {
    fn new(name: &str, value: &Value, engines: &[Kind]) -> Result<Self, Fault> {
        let path = ["actors", name];
        // The name becomes part of file and thread names.
        if !(1..=64).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(Fault::new(&path, "an actor's name is up to 64 letters, digits, `-` and `_`"));
        }
        let values = value
            .as_object()
            .ok_or_else(|| Fault::new(&path, format!("expected a table, [actors.{name}]")))?;
        let (common, own): (Table, Table) =
            values.clone().into_iter().partition(|(key, _)| ACTOR_KEYS.contains(&&**key));
        if !common.contains_key("engine") {
            let meant = nearest("engine", own.keys().map(String::as_str)).0;
            let why = meant.map_or("`engine` is missing".to_owned(), |key| {
                format!("`engine` is missing; is `{key}` meant for it?")
            });
            return Err(Fault::new(&["actors", name, meant.unwrap_or("")], why));
        }
        let Common { engine, inputs, core } = Refusal::read(&common, &[]).map_err(Fault::within(&path))?;
        let kind = *engines.iter().find(|kind| kind.name == engine).ok_or_else(|| {
            let names = engines.iter().map(|kind| kind.name);
            Fault::new(
                &["actors", name, "engine"],
                format!("no engine is named `{engine}`{}", nearest(&engine, names)),
            )
        })?;
        let plan = (kind.plan)(&own, &ACTOR_KEYS).map_err(Fault::within(&path))?;
        let inputs = match inputs {
            Inputs::One(one) => vec![one],
            Inputs::Many(many) => many,
        };
        Ok(Self { name: name.to_owned(), kind, inputs, core, plan })
    }

    pub fn is_live(&self) -> bool {
        self.kind.name == "vtp-source"
    }

    fn check_arcs(&self, actors: &[Actor]) -> Result<(), Fault> {
        let (name, engine) = (&self.name, self.kind.name);
        let fault = |why: String| Err(Fault::new(&["actors", name, "inputs"], why));
        let path = self.plan.values.get("path");
        if let Some(other) = actors
            .iter()
            .find(|other| other.name != *name && path.is_some() && other.plan.values.get("path") == path)
        {
            return Err(Fault::new(&["actors", name, "path"], format!("`{}` writes there too", other.name)));
        }
        let (takes, input) = match (self.kind.input, &self.inputs[..]) {
            (None, []) => return Ok(()),
            (None, _) => return fault(format!("`{engine}` is a source, and takes no input")),
            (Some(takes), [input]) => (takes, input),
            (Some(takes), _) => {
                return fault(format!("`{engine}` needs exactly one input, which gives {takes}"));
            }
        };
        let others = actors.iter().map(|other| other.name.as_str()).filter(|other| other != name);
        match actors.iter().find(|other| other.name == *input).map(|other| other.kind.output) {
            None => fault(format!("no actor is named `{input}`{}", nearest(input, others))),
            Some(Some(gives)) if gives == takes => Ok(()),
            Some(gives) => {
                fault(format!("`{name}` takes {takes}, but `{input}` gives {}", gives.unwrap_or("nothing")))
            }
        }
    }
}

fn in_order(mut waiting: Vec<Actor>) -> Result<Vec<Actor>, Fault> {
    let mut placed: Vec<Actor> = Vec::new();
    let is_fed = |actor: &Actor, placed: &[Actor]| {
        actor.inputs.iter().all(|input| placed.iter().any(|other| other.name == *input))
    };
    while let Some(next) = waiting.iter().position(|actor| is_fed(actor, &placed)) {
        placed.push(waiting.remove(next));
    }
    // What is left is the cycles, and what hangs off them.
    while let Some(leaf) =
        waiting.iter().position(|actor| waiting.iter().all(|other| !other.inputs.contains(&actor.name)))
    {
        waiting.remove(leaf);
    }
    let names: Vec<_> = waiting.iter().map(|actor| format!("`{}`", actor.name)).collect();
    match waiting.first() {
        Some(first) => Err(Fault::new(
            &["actors", &first.name, "inputs"],
            format!("a cycle runs through {}", names.join(", ")),
        )),
        None => Ok(placed),
    }
}
