//! The setting with which a user declares columns, such as `{ lead = "integer", share = "real" }`.

use std::collections::BTreeMap;

use readout_data::{Column, ColumnKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Columns, in the order in which they were written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Map<String, Value>", into = "Map<String, Value>")]
#[schemars(with = "BTreeMap<String, ColumnKind>", inline)]
pub struct DeclaredColumns(pub Vec<Column>);

impl DeclaredColumns {
    /// Whether no column is declared.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TryFrom<Map<String, Value>> for DeclaredColumns {
    type Error = serde_json::Error;

    fn try_from(kinds: Map<String, Value>) -> serde_json::Result<Self> {
        let column = |(name, kind): (&String, &Value)| Ok(Column::new(name, ColumnKind::deserialize(kind)?));
        kinds.iter().map(column).collect::<serde_json::Result<_>>().map(Self)
    }
}

impl From<DeclaredColumns> for Map<String, Value> {
    fn from(columns: DeclaredColumns) -> Self {
        columns.0.iter().map(|Column { name, kind }| (name.to_string(), json!(kind))).collect()
    }
}
