//! How complete a run and each of its tables are, as the manifest states it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// How complete a run is, or one of its tables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// Whether nothing is missing.
    pub complete: bool,
    /// The fraction of the run's time for which the data is complete, or `None` if that cannot be known.
    pub live_time: Option<f64>,
    /// A sentence for each thing that is missing.
    pub missing: Vec<String>,
}

/// How complete a run is, as a whole and table by table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Completeness {
    /// How complete the run is as a whole, counting the losses of the raw data and of every branch of the
    /// graph.
    #[serde(flatten)]
    pub run: Coverage,
    /// How complete each table is, by the name of the table's actor.
    pub tables: BTreeMap<String, Coverage>,
}

impl Coverage {
    /// Formats the live time as a percentage. The value is rounded down, so that any loss shows as less than
    /// 100%.
    pub fn percent(&self) -> Option<String> {
        self.live_time.map(|share| format!("{:.2}%", (1e4 * share + 1e-6).floor() / 100.0))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.complete, self.percent()) {
            (true, _) => f.write_str("complete"),
            (false, Some(percent)) => write!(f, "INCOMPLETE, with a live time of {percent}"),
            (false, None) => f.write_str("INCOMPLETE, with an unknown live time"),
        }
    }
}
