//! The error for an invalid graph, which names the key at fault.

use std::fmt;

use readout_api::SettingError;

use crate::exit_codes::UsageError;

/// Why a graph is invalid, and at which key.
#[derive(Debug)]
pub struct ConfigError {
    /// The keys that lead to the invalid value, outermost first, such as `actors`, `beam`, `min_hits`.
    pub path: Vec<String>,
    /// What is wrong with the value.
    pub why: String,
}

impl ConfigError {
    /// Creates an error at `path`. Empty keys are left out of the path.
    pub(crate) fn new(path: &[&str], why: impl ToString) -> Self {
        Self {
            path: path.iter().filter(|key| !key.is_empty()).map(|&key| key.to_owned()).collect(),
            why: why.to_string(),
        }
    }

    /// Returns a function that turns a [`SettingError`] into a `ConfigError`, by putting `path` before the
    /// setting's key.
    pub(super) fn within(path: &[&str]) -> impl FnOnce(SettingError) -> Self {
        move |SettingError { key, why }| Self::new(&[path, &[&key]].concat(), why)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`: {}", self.path.join("."), self.why)
    }
}

impl std::error::Error for ConfigError {}

impl From<ConfigError> for UsageError {
    fn from(error: ConfigError) -> Self {
        Self(error.to_string())
    }
}
