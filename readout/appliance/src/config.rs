//! The validated configuration of a graph, which may come from a TOML file, a manifest or a command's flags.

mod actor;
mod assign_event_ids;
mod compare_and_merge;
mod connect_actors;
mod error;
mod page_secrets_and_edit_limits;
mod redact_comments;
mod rewrite_toml;
mod runs_settings;
mod setting_edit;
mod toml_file;
mod trace_data_origins;
mod user_alarm;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use readout_api::{DiskLimits, ServerUrls, SettingError, is_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::actor::{Actor, CommonSettings};
pub(crate) use self::assign_event_ids::EventSeries;
pub use self::compare_and_merge::{Merged, differences, merge};
pub use self::error::ConfigError;
pub(crate) use self::page_secrets_and_edit_limits::check_untrusted;
pub use self::page_secrets_and_edit_limits::{hide_secrets, restore_hidden};
pub(crate) use self::redact_comments::redact_comments;
pub(crate) use self::rewrite_toml::rewrite;
pub use self::runs_settings::RunsSettings;
pub use self::setting_edit::Edit;
pub use self::toml_file::load;
pub(crate) use self::toml_file::{parse, read_text, validate};
pub(crate) use self::user_alarm::{UserAlarm, Variable};
use crate::supplied_components::{Components, NO_FLEET};

/// The version of the graph format that this program reads.
const VERSION: u32 = 1;

const MAX_ACTORS: usize = 256;

/// One table of a graph's configuration, or the whole of it. TOML is converted to this JSON form when it is
/// read.
pub type ConfigTable = Map<String, Value>;

/// The top-level keys of a graph, with their tables not yet validated.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct TopLevel {
    version: Option<u32>,
    waiting: WaitMode,
    runs: ConfigTable,
    http: ConfigTable,
    fleet: Option<ConfigTable>,
    actors: ConfigTable,
    alarms: ConfigTable,
}

/// The `waiting` key: what a hot thread does while it has no work.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WaitMode {
    #[default]
    Adaptive,
    Spin,
}

/// The `[http]` table: where the page is served.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HttpSettings {
    /// The server's address. With `None`, the graph asks for no server.
    pub listen: Option<SocketAddr>,
    /// Further host names by which browsers may reach the page.
    pub hosts: Vec<String>,
}

/// The `[fleet]` table: the fleet that the page shows.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct FleetSettings {
    pub nats: ServerUrls,
    /// The name under which the appliance publishes its totals and histograms, to be added to those of other
    /// appliances.
    pub group: Option<String>,
}

impl FleetSettings {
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

/// A graph that has been validated, and in which each actor's sources, event states and channel map have been
/// worked out.
#[derive(Clone)]
pub struct Config {
    /// The `[http]` table.
    pub http: HttpSettings,
    pub(crate) fleet: Option<FleetSettings>,
    /// The directory of the graph's file. Relative paths, such as that of a channel map, start there.
    pub base_directory: PathBuf,
    pub(crate) waiting: WaitMode,
    /// The `[runs]` table.
    pub runs: RunsSettings,
    /// The actors in the order given, except that each comes after its inputs.
    pub actors: Vec<Actor>,
    pub(crate) alarms: Vec<UserAlarm>,
    /// The table that this configuration was read from, with no defaults filled in.
    pub original: ConfigTable,
    /// The engines and other parts of the build with which the graph was checked.
    pub components: Components,
}

impl Config {
    /// Validates everything in a graph that can be validated without a device or a data file.
    pub fn new(table: &ConfigTable, components: &Components) -> Result<Self, ConfigError> {
        let config = Self::read(Path::new(""), table, components)?;
        trace_data_origins::check_merges(&config.actors)?;
        Ok(config)
    }

    /// Validates a graph that a user has written, as [`Config::new`] does. Relative paths start at
    /// `base_directory`, and a secret in the settings of a user's engine is refused.
    pub fn from_user(
        base_directory: &Path,
        table: &ConfigTable,
        components: &Components,
    ) -> Result<Self, ConfigError> {
        check_finite(table, &[])?;
        let config = Self::read(base_directory, table, components)?;
        for actor in config.actors.iter().filter(|actor| actor.is_user_engine()) {
            readout_api::secrets::refuse_in_settings(&actor.plan.values)
                .map_err(ConfigError::within(&["actors", &actor.name]))?;
        }
        trace_data_origins::check_merges(&config.actors)?;
        Ok(config)
    }

    /// Reads the graph that a recorded run's manifest stores. Use the result only as a basis for edits, and
    /// do not run it: this skips the check that no actor receives the same data through two inputs.
    pub fn recorded(table: &ConfigTable, components: &Components) -> Result<Self, ConfigError> {
        Self::read(Path::new(""), table, components)
    }

    fn read(
        base_directory: &Path,
        table: &ConfigTable,
        components: &Components,
    ) -> Result<Self, ConfigError> {
        let top: TopLevel = SettingError::read(table, &[]).map_err(ConfigError::within(&[]))?;
        if top.version.is_some_and(|version| version != VERSION) {
            return Err(ConfigError::new(&["version"], format!("this program reads version {VERSION}")));
        }
        if !(1..=MAX_ACTORS).contains(&top.actors.len()) {
            return Err(ConfigError::new(
                &["actors"],
                format!("a graph has from 1 to {MAX_ACTORS} [actors.NAME] tables"),
            ));
        }
        let runs = RunsSettings::read(&top.runs).map_err(ConfigError::within(&["runs"]))?;
        let http = SettingError::read(&top.http, &[]).map_err(ConfigError::within(&["http"]))?;
        let fleet = top.fleet.as_ref().map(|fleet| FleetSettings::read(fleet, components));
        let fleet = fleet.transpose().map_err(ConfigError::within(&["fleet"]))?;
        let actors = top
            .actors
            .iter()
            .map(|(name, value)| Actor::new(name, value, base_directory, &components.engines));
        let mut actors = connect_actors::connect(actors.collect::<Result<_, _>>()?)?;
        trace_data_origins::trace(&mut actors);
        EventSeries::default().assign(&mut actors)?;
        Ok(Self {
            http,
            fleet,
            base_directory: base_directory.to_owned(),
            waiting: top.waiting,
            runs,
            alarms: user_alarm::read(&top.alarms, &actors)?,
            actors,
            original: table.clone(),
            components: components.clone(),
        })
    }

    /// Returns the table that describes this graph, with every default of its engines written out, and with
    /// no credentials.
    pub(crate) fn to_table(&self) -> ConfigTable {
        let actors: ConfigTable =
            self.actors.iter().map(|actor| (actor.name.clone(), actor.to_value())).collect();
        let mut graph =
            json!({ "version": VERSION, "waiting": self.waiting, "runs": self.runs, "actors": actors });
        readout_console::redact_credentials::remove_credentials(&mut graph);
        config_table(graph)
    }

    /// Returns the position of an actor in `actors`.
    pub fn index(&self, name: &str) -> Option<usize> {
        self.actors.iter().position(|actor| actor.name == name)
    }

    /// Returns the actor of this name.
    pub fn actor(&self, name: &str) -> Option<&Actor> {
        self.actors.iter().find(|actor| actor.name == name)
    }

    /// Whether the output of the actor `from` reaches the actor `to`, directly or through others.
    pub fn feeds(&self, from: &str, to: &str) -> bool {
        self.feeds_through(from, to, |_, _| true)
    }

    /// Like [`Self::feeds`], by way of only those actors and input ports that `is_followed` accepts.
    pub fn feeds_through(&self, from: &str, to: &str, is_followed: impl Fn(&Actor, usize) -> bool) -> bool {
        let mut reached = vec![from];
        for actor in &self.actors {
            let mut inputs = actor.inputs.iter().enumerate();
            if inputs.any(|(port, input)| reached.contains(&&*input.from) && is_followed(actor, port)) {
                reached.push(&actor.name);
            }
        }
        reached[1..].contains(&to)
    }

    /// Returns the actors' names, in the graph's order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.actors.iter().map(|actor| actor.name.as_str())
    }

    /// Returns `ACTOR:STATE` for the first actor that gives events in `state`.
    pub fn input_for_state(&self, state: &str) -> Option<String> {
        let gives = |actor: &&Actor| actor.states.iter().any(|given| given.as_str() == state);
        self.actors.iter().find(gives).map(|actor| format!("{}:{state}", actor.name))
    }

    /// Returns the NATS servers of the `[fleet]` table, or else those of the first actor that is a bridge to
    /// the fleet.
    pub fn servers(&self) -> Option<ServerUrls> {
        match &self.fleet {
            Some(fleet) => Some(fleet.nats.clone()),
            None => self.actors.iter().find_map(|actor| actor.plan.fleet_servers.clone()),
        }
    }

    /// For a `source` that receives data back from the fleet, returns the actor that sent the data out.
    pub(crate) fn sender_to(&self, source: &str) -> Option<&Actor> {
        trace_data_origins::sender(self.actor(source)?, &self.actors)
    }

    /// Whether any source receives from the network.
    pub fn is_live(&self) -> bool {
        self.actors.iter().any(|actor| actor.is_live)
    }

    /// Whether each run that `source` opens gets a directory on disk.
    pub(crate) fn keeps_runs_of(&self, source: &str) -> bool {
        self.actors.iter().any(|actor| actor.plan.uses_store && actor.sources[0] == source)
    }

    /// Whether an actor's data continues, run after run, until the graph is stopped.
    pub(crate) fn is_endless(&self, actor: &Actor) -> bool {
        actor.sources.iter().filter_map(|source| self.actor(source)).any(|source| source.plan.is_endless)
    }

    /// Returns the other sources of every actor that `source` feeds.
    pub(crate) fn sources_merged_with(&self, source: &str) -> Vec<String> {
        let fed = self.actors.iter().filter(|actor| actor.sources.iter().any(|name| name == source));
        let others = fed.flat_map(|actor| &actor.sources).filter(|name| *name != source);
        std::collections::BTreeSet::from_iter(others).into_iter().cloned().collect()
    }

    /// Returns the highest of the recorders' limits on free disk space. `None` if there is no recorder.
    pub(crate) fn disk_limits(&self) -> Option<DiskLimits> {
        self.actors.iter().filter_map(|actor| actor.plan.recorder).reduce(|a, b| DiskLimits {
            warn_free_bytes: a.warn_free_bytes.max(b.warn_free_bytes),
            stop_free_bytes: a.stop_free_bytes.max(b.stop_free_bytes),
        })
    }

    /// Whether any actor keeps files in the runs' directories.
    pub fn keeps_runs(&self) -> bool {
        self.actors.iter().any(|actor| actor.plan.uses_store)
    }
}

/// Refuses a null, which would otherwise stand for a key's default. TOML has none, so it was `inf` or `nan`.
fn check_finite(table: &ConfigTable, path: &[&str]) -> Result<(), ConfigError> {
    for (key, value) in table.iter().filter(|(_, value)| setting_edit::has_null(value)) {
        let path = [path, &[key]].concat();
        match value {
            Value::Object(inner) => check_finite(inner, &path)?,
            _ => return Err(ConfigError::new(&path, "a number must be finite")),
        }
    }
    Ok(())
}

/// Converts a `json!({ ... })` to a table. Null values are dropped, so that `None` may stand for a key that
/// is not set.
pub fn config_table(value: Value) -> ConfigTable {
    let Value::Object(mut table) = value else { return ConfigTable::new() };
    table.retain(|_, value| !value.is_null());
    table
}
