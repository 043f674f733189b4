//! How a running graph compares with the one that is stored, for the status.

use serde::{Deserialize, Serialize};

use crate::config::{self, ConfigTable};

/// What is stored for a running graph at one moment.
pub(crate) struct StoredGraph {
    /// The status, without its differences.
    pub(super) status: GraphFileStatus,
    pub(super) graph: Option<ConfigTable>,
    /// The running graph when it was last loaded or saved.
    pub(super) last_stored: ConfigTable,
}

/// How the running graph compares with its file.
#[derive(Clone, Serialize, Deserialize)]
pub struct GraphFileStatus {
    /// The graph's file.
    pub path: String,
    /// The saved copy that is in force in place of the file, if one is.
    pub saved_copy: Option<String>,
    /// The file that a restart reads, if the graph has been reloaded from another.
    pub start_path: Option<String>,
    /// The settings and actors in which the running graph differs from the one that is stored.
    pub differences: Vec<String>,
    /// Those of the differences that come from live changes, and not from edits of the file.
    pub unsaved: Vec<String>,
    /// Why the stored graph cannot be read, if it cannot.
    pub error: Option<String>,
}

impl GraphFileStatus {
    /// Describes in sentences how the running graph is not simply that of its file.
    pub fn remarks(&self) -> Vec<String> {
        let Self { path, saved_copy, start_path, differences, unsaved, error } = self;
        let edited: Vec<_> = differences.iter().filter(|key| !unsaved.contains(key)).cloned().collect();
        let stored = saved_copy.as_ref().unwrap_or(path);
        let differs = |keys: &[String], cause| {
            (!keys.is_empty())
                .then(|| format!("differs from its file, {stored}, by {cause}: {}", keys.join(", ")))
        };
        let remarks = [
            differs(unsaved, "live changes that a restart would undo"),
            differs(&edited, "edits of the file that await a reload"),
            error.as_ref().map(|error| format!("cannot be compared with its file: {error}")),
            saved_copy
                .as_ref()
                .map(|copy| format!("is saved in {copy}, which is used until {path} is edited")),
            start_path.as_ref().map(|start| format!("was read from {path}, but a restart reads {start}")),
        ];
        remarks.into_iter().flatten().collect()
    }
}

impl StoredGraph {
    pub fn compare_with(&self, running: &ConfigTable) -> GraphFileStatus {
        let mut unsaved = config::differences(&self.last_stored, running);
        let differences =
            self.graph.as_ref().map_or(unsaved.clone(), |graph| config::differences(graph, running));
        unsaved.retain(|key| differences.contains(key));
        GraphFileStatus { differences, unsaved, ..self.status.clone() }
    }
}
