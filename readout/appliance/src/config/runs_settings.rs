//! The `[runs]` table: where runs are kept, when they roll over, and what is done with them once closed.

use std::path::PathBuf;

use readout_api::SettingError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ConfigTable;

const BYTES_PER_GIB: f64 = (1 << 30) as f64;

/// The `[runs]` table.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunsSettings {
    /// The directory that holds the runs' directories.
    pub directory: PathBuf,
    /// The operator's notes, which are copied into each run's manifest.
    pub notes: String,
    /// A live run rolls over into the next once it has taken data for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_seconds: Option<f64>,
    /// A live run rolls over into the next once its files have this size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_gib: Option<f64>,
    /// A program and its arguments. It is run for each closed run, whose directory is its last argument.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub on_close: Vec<String>,
    /// The `on_close` command is killed, and has failed, once it has run for this long.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub on_close_seconds: u32,
    /// While the disk has less free space than this, the oldest runs whose command succeeded are removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_free_gib: Option<f64>,
    /// Runs whose command succeeded are removed once this many later runs have closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_runs: Option<u32>,
}

impl Default for RunsSettings {
    fn default() -> Self {
        Self {
            directory: "runs".into(),
            notes: String::new(),
            max_seconds: None,
            max_gib: None,
            on_close: Vec::new(),
            on_close_seconds: 3600,
            keep_free_gib: None,
            keep_runs: None,
        }
    }
}

impl RunsSettings {
    /// The keys that the page may change. The others choose a path, start a program or remove data.
    pub(super) const PAGE_KEYS: [&str; 3] = ["notes", "max_seconds", "max_gib"];

    pub(super) fn read(table: &ConfigTable) -> Result<Self, SettingError> {
        // TOML's `inf` and `nan` are read as null, which would otherwise mean that the key is not set.
        if let Some((key, _)) = table.iter().find(|(_, value)| value.is_null()) {
            return Err(SettingError::new(key, "a number must be finite"));
        }
        let settings: Self = SettingError::read(table, &[])?;
        for (key, value, lowest) in [
            ("max_seconds", settings.max_seconds, 0.1),
            ("max_gib", settings.max_gib, 0.0001),
            ("keep_free_gib", settings.keep_free_gib, 0.001),
        ] {
            if let Some(value) = value.filter(|value| !(lowest..=1e9).contains(value)) {
                return Err(SettingError::new(key, format!("{value} is not from {lowest} to 1000000000")));
            }
        }
        let has_program = settings.on_close.first().is_none_or(|program| !program.is_empty());
        SettingError::unless(has_program, "on_close", "must begin with the name of a program")?;
        let why = "needs `on_close`, since only runs whose command has succeeded are removed";
        let has_command = !settings.on_close.is_empty();
        SettingError::unless(has_command || settings.keep_free_gib.is_none(), "keep_free_gib", why)?;
        SettingError::unless(has_command || settings.keep_runs.is_none(), "keep_runs", why)?;
        Ok(settings)
    }

    pub(crate) fn max_bytes(&self) -> Option<u64> {
        self.max_gib.map(|gib| (gib * BYTES_PER_GIB) as u64)
    }

    pub(crate) fn keep_free_bytes(&self) -> Option<u64> {
        self.keep_free_gib.map(|gib| (gib * BYTES_PER_GIB) as u64)
    }
}
