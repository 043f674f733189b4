//! A graph of actors, checked. It may come from a TOML file, a manifest or a command's flags.

mod actor;
mod arcs;
mod edit;
mod event_ids;
mod file;
mod merges;
mod trust;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use readout_api::{ServerUrls, SettingError, is_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::actor::{Actor, CommonSettings};
pub use self::edit::Edit;
pub use self::event_ids::EventSeries;
pub use self::file::load;
pub use self::trust::{check_untrusted, hide_secrets, restore_hidden};
use crate::components::{Components, NO_FLEET};

/// The version of the graph format that this program reads.
const VERSION: u32 = 1;

const MAX_ACTORS: usize = 256;

pub type ConfigTable = Map<String, Value>;

/// What is wrong, and the keys that lead to it.
#[derive(Debug)]
pub struct ConfigError {
    pub path: Vec<String>,
    pub why: String,
}

impl ConfigError {
    pub fn new(path: &[&str], why: impl ToString) -> Self {
        Self {
            path: path.iter().filter(|key| !key.is_empty()).map(|&key| key.to_owned()).collect(),
            why: why.to_string(),
        }
    }

    fn within(path: &[&str]) -> impl FnOnce(SettingError) -> Self {
        move |SettingError { key, why }| Self::new(&[path, &[&key]].concat(), why)
    }
}

impl std::fmt::Display for ConfigError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`{}`: {}", self.path.join("."), self.why)
    }
}

impl std::error::Error for ConfigError {}

impl From<ConfigError> for crate::exit::UsageError {
    fn from(fault: ConfigError) -> Self {
        Self(fault.to_string())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Top {
    version: Option<u32>,
    waiting: Waiting,
    runs: ConfigTable,
    http: ConfigTable,
    fleet: Option<ConfigTable>,
    actors: ConfigTable,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// The page.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Http {
    pub listen: Option<SocketAddr>,
    /// More names by which it may be reached.
    pub hosts: Vec<String>,
}

/// The `[fleet]` table: the fleet that the page shows.
#[derive(Clone, PartialEq, Eq)]
pub struct Fleet {
    pub nats: ServerUrls,
    /// The name under which it posts its totals and histograms, to be added to those of other appliances.
    pub group: Option<String>,
}

impl Fleet {
    fn read(table: &ConfigTable, components: &Components) -> Result<Self, SettingError> {
        #[derive(Deserialize, JsonSchema)]
        struct Unchecked {
            nats: String,
            group: Option<String>,
        }

        let Unchecked { nats, group } = SettingError::read(table, &[])?;
        let nats = components.fleet.ok_or(NO_FLEET).and_then(|client| client.parse_servers(&nats));
        let nats = nats.map_err(|why| SettingError::new("nats", why))?;
        let why = "must be up to 64 letters, digits, `-` and `_`";
        SettingError::unless(group.as_deref().is_none_or(is_name), "group", why)?;
        Ok(Self { nats, group })
    }
}

#[derive(Clone)]
pub struct Config {
    pub http: Http,
    pub fleet: Option<Fleet>,
    /// The directory of its file, from which a channel map's path counts.
    pub base_directory: PathBuf,
    pub waiting: Waiting,
    pub runs: Runs,
    /// In the order given, except that each comes after its inputs.
    pub actors: Vec<Actor>,
    /// What it was made from.
    pub original: ConfigTable,
    /// The engines and other parts of the build with which the graph was checked.
    pub components: Components,
}

impl Config {
    /// Checks everything that can be checked without a device or a data file.
    pub fn new(table: &ConfigTable, components: &Components) -> Result<Self, ConfigError> {
        let config = Self::read(Path::new(""), table, components)?;
        merges::check(&config.actors).map(|()| config)
    }

    /// The same, for a graph that a user has written, whose file is in `home`. It may hold no secret.
    pub fn from_user(
        base_directory: &Path,
        table: &ConfigTable,
        components: &Components,
    ) -> Result<Self, ConfigError> {
        let config = Self::read(base_directory, table, components)?;
        for actor in config.actors.iter().filter(|actor| actor.is_user_engine()) {
            readout_api::secrets::refuse_in_settings(&actor.plan.values)
                .map_err(ConfigError::within(&["actors", &actor.name]))?;
        }
        merges::check(&config.actors).map(|()| config)
    }

    /// The graph that a run was taken with, to be edited and not to be run: it may merge the same data twice.
    pub fn recorded(table: &ConfigTable, components: &Components) -> Result<Self, ConfigError> {
        Self::read(Path::new(""), table, components)
    }

    fn read(
        base_directory: &Path,
        table: &ConfigTable,
        components: &Components,
    ) -> Result<Self, ConfigError> {
        let top: Top = SettingError::read(table, &[]).map_err(ConfigError::within(&[]))?;
        if top.version.is_some_and(|version| version != VERSION) {
            return Err(ConfigError::new(&["version"], format!("this program reads version {VERSION}")));
        }
        if !(1..=MAX_ACTORS).contains(&top.actors.len()) {
            return Err(ConfigError::new(
                &["actors"],
                format!("a graph has from 1 to {MAX_ACTORS} [actors.NAME] tables"),
            ));
        }
        let runs = SettingError::read(&top.runs, &[]).map_err(ConfigError::within(&["runs"]))?;
        let http = SettingError::read(&top.http, &[]).map_err(ConfigError::within(&["http"]))?;
        let fleet = top.fleet.as_ref().map(|fleet| Fleet::read(fleet, components));
        let fleet = fleet.transpose().map_err(ConfigError::within(&["fleet"]))?;
        let actors = top
            .actors
            .iter()
            .map(|(name, value)| Actor::new(name, value, base_directory, &components.engines));
        let mut actors = arcs::connect(actors.collect::<Result<_, _>>()?)?;
        merges::trace(&mut actors);
        EventSeries::default().assign(&mut actors)?;
        Ok(Self {
            http,
            fleet,
            base_directory: base_directory.to_owned(),
            waiting: top.waiting,
            runs,
            actors,
            original: table.clone(),
            components: components.clone(),
        })
    }

    /// The table that gives this graph, with every default of its engines written out, and no credentials.
    pub fn to_table(&self) -> ConfigTable {
        let actors: ConfigTable =
            self.actors.iter().map(|actor| (actor.name.clone(), actor.to_value())).collect();
        let mut graph =
            json!({ "version": VERSION, "waiting": self.waiting, "runs": self.runs, "actors": actors });
        readout_console::credentials::remove_credentials(&mut graph);
        config_table(graph)
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        self.actors.iter().position(|actor| actor.name == name)
    }

    pub fn actor(&self, name: &str) -> Option<&Actor> {
        self.actors.iter().find(|actor| actor.name == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.actors.iter().map(|actor| actor.name.as_str())
    }

    /// The first input that gives events in `state`, as `ACTOR:STATE`.
    pub fn input_for_state(&self, state: &str) -> Option<String> {
        let gives = |actor: &&Actor| actor.states.iter().any(|own| own.as_str() == state);
        self.actors.iter().find(gives).map(|actor| format!("{}:{state}", actor.name))
    }

    /// The servers of `fleet`, or else of the first bridge.
    pub fn servers(&self) -> Option<ServerUrls> {
        match &self.fleet {
            Some(fleet) => Some(fleet.nats.clone()),
            None => self.actors.iter().find_map(|actor| actor.plan.fleet_servers.clone()),
        }
    }

    /// The actor whose input `source` gets back from the fleet.
    pub fn sender_to(&self, source: &str) -> Option<&Actor> {
        merges::sender(self.actor(source)?, &self.actors)
    }

    pub fn is_live(&self) -> bool {
        self.actors.iter().any(|actor| actor.is_live)
    }

    /// Whether the runs of a source have directories.
    pub fn keeps_runs_of(&self, source: &str) -> bool {
        self.actors.iter().any(|actor| actor.plan.uses_store && actor.sources[0] == source)
    }

    /// Whether an actor's data goes on, run after run, until the graph is stopped.
    pub fn is_service(&self, actor: &Actor) -> bool {
        actor.sources.iter().filter_map(|source| self.actor(source)).any(|source| source.plan.is_endless)
    }

    /// Whether any actor keeps files in the runs' directories.
    pub fn keeps_runs(&self) -> bool {
        self.actors.iter().any(|actor| actor.plan.uses_store)
    }
}

/// The table of a `json!({ ... })`, less its nulls, so that an `Option` may stand for a key that is not set.
pub fn config_table(value: Value) -> ConfigTable {
    let Value::Object(mut table) = value else { return ConfigTable::new() };
    table.retain(|_, value| !value.is_null());
    table
}
