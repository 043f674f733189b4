//! The engines that join a local graph to the fleet. Each talks to NATS on a thread of its own.

mod archive;
mod event_ids;
mod ferry;
mod near_gap;
mod packer;
mod sequencer;
mod sink;
mod source;
mod unloader;

use std::path::Path;
use std::sync::Arc;

use readout_api::{EngineKind, SettingError, is_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Table;
use crate::automaton::{Automaton, Course};
use crate::nats::Queue;

/// Every bridge.
pub fn bridges() -> [EngineKind; 4] {
    [
        EngineKind::of::<sink::SinkSettings>(),
        EngineKind::of::<source::SourceSettings>(),
        EngineKind::of::<archive::ArchiveSettings>(),
        EngineKind::of::<archive::ReplaySettings>(),
    ]
}

/// The `automaton` setting.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected the path of an automaton's file, or its table")]
enum Itinerary {
    Path(String),
    Table(Table),
}

impl Itinerary {
    /// Reads and checks it, and leaves its content in place of its path, for the run's manifest.
    fn resolve(
        &mut self,
        application: Option<&String>,
        engines: &[EngineKind],
    ) -> Result<Arc<Course>, SettingError> {
        let (loaded, place) = match &*self {
            Self::Path(path) => (Automaton::load(Path::new(path)), format!("{path}: ")),
            Self::Table(table) => {
                (Automaton::at(Path::new(""), table).map_err(|why| why.to_string()), String::new())
            }
        };
        let (mut automaton, modules) = loaded.map_err(|why| SettingError::new("automaton", why))?;
        if let Some(application) = application {
            check_name("application", application)?;
            automaton.application.clone_from(application);
        }
        let course = Course::new(automaton, modules, engines);
        let course = course.map_err(|why| SettingError::new("automaton", format!("{place}{why}")))?;
        if let serde_json::Value::Object(table) = serde_json::json!(course.automaton) {
            *self = Self::Table(table);
        }
        Ok(Arc::new(course))
    }
}

fn check_name(key: &str, name: &str) -> Result<(), SettingError> {
    SettingError::unless(is_name(name), key, "must be up to 64 letters, digits, `-` and `_`")
}

/// Every queue that a course's packets pass through.
fn queues(Course { automaton, needs, contents, .. }: &Course) -> Vec<Queue> {
    contents.keys().flat_map(|state| Queue::after(state, automaton, needs)).collect()
}

fn yes() -> bool {
    true
}
