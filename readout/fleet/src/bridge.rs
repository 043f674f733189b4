//! The bridges: the engines that connect a local graph to the fleet. Each has its own thread for NATS.

mod archive_replay;
mod event_ids;
mod flag_events_near_gaps;
mod nats_thread;
mod packet_builder;
mod packet_reader;
mod receive_counters;
mod received_packet_channel;
mod reorder_packets;
mod runs_and_lost_packets;
mod sink;
mod source;

use std::path::Path;
use std::sync::Arc;

use readout_api::{EngineKind, SettingError, is_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::automaton::{Automaton, CompiledAutomaton};
use crate::nats::Queue;

/// Describes the four bridge engines for the registry of engines.
pub fn bridges() -> [EngineKind; 4] {
    [
        EngineKind::of::<sink::SinkSettings>(),
        EngineKind::of::<source::SourceSettings>(),
        EngineKind::of::<archive_replay::ArchiveSettings>(),
        EngineKind::of::<archive_replay::ReplaySettings>(),
    ]
}

/// The `automaton` setting: the path of a file, or a table.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the path of an automaton's file, or its table")]
enum AutomatonSetting {
    Path(String),
    Table(Table),
}

impl AutomatonSetting {
    /// Loads and compiles the automaton. If this setting is a file's path, it is replaced by the file's
    /// content, so that the run's manifest holds the automaton itself.
    fn resolve(
        &mut self,
        application: Option<&String>,
        engines: &[EngineKind],
    ) -> Result<Arc<CompiledAutomaton>, SettingError> {
        let (loaded, prefix) = match &*self {
            Self::Path(path) => (Automaton::load(Path::new(path)), format!("{path}: ")),
            Self::Table(table) => {
                (Automaton::from_table(Path::new(""), table).map_err(|why| why.to_string()), String::new())
            }
        };
        let (mut automaton, modules) = loaded.map_err(|why| SettingError::new("automaton", why))?;
        if let Some(application) = application {
            check_name("application", application)?;
            automaton.application.clone_from(application);
        }
        let compiled = CompiledAutomaton::new(automaton, modules, engines);
        let compiled = compiled.map_err(|why| SettingError::new("automaton", format!("{prefix}{why}")))?;
        if let serde_json::Value::Object(table) = serde_json::json!(compiled.automaton) {
            *self = Self::Table(table);
        }
        Ok(Arc::new(compiled))
    }
}

fn check_name(key: &str, name: &str) -> Result<(), SettingError> {
    SettingError::unless(is_name(name), key, "must be up to 64 letters, digits, `-` and `_`")
}

/// Every queue that an automaton's packets pass through.
fn queues(CompiledAutomaton { automaton, needs, contents, .. }: &CompiledAutomaton) -> Vec<Queue> {
    contents.keys().flat_map(|state| Queue::after(state, automaton, needs)).collect()
}

fn default_true() -> bool {
    true
}
