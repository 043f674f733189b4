//! Secrets for users' engines. A graph gives only the location of each secret, so its value is in no
//! manifest, page or packet.

mod masking;
mod refuse_secret_named_settings;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Mutex;

use readout_runtime::{Result, lock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::masking::MASK;
pub use self::masking::{hide, hide_in_failure, hide_in_panics, register_secret};
pub use self::refuse_secret_named_settings::refuse_in_settings;
use crate::SettingError;

/// The greatest length of a secret.
pub const MAX_BYTES: usize = 32 << 10;
/// The prefix of the environment variables that pass secrets to a user's program. The secret's name follows
/// the prefix.
pub const PREFIX: &str = "READOUT_SECRET_";

/// The environment variables that hold the appliance's own credentials, or the paths to them.
const CREDENTIAL_VARIABLES: [&str; 9] = [
    "READOUT_TOKEN",
    "EJFAT_URI",
    "NATS_USER",
    "NATS_PASSWORD",
    "NATS_TOKEN",
    "NATS_CREDS",
    "NATS_NKEY",
    "NATS_CERT",
    "NATS_KEY",
];

/// The environment variables that any actor's `secrets` setting has named as the location of a secret.
static NAMED_VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The location of each secret, such as `{ db = { env = "DB_PASSWORD" } }` or `{ db = { file = "db.txt" } }`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Secrets(BTreeMap<String, SecretLocation>);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "a secret is `{ env = \"VARIABLE\" }` or `{ file = \"PATH\" }`, and never its value")]
#[schemars(inline)]
enum SecretLocation {
    Variable { env: String },
    File { file: String },
}

impl Secrets {
    /// Whether the table names no secret.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Validates the secrets' names, and notes their environment variables so that no program started later
    /// inherits them. It does not read any secret's value.
    pub fn declare(&self) -> std::result::Result<(), SettingError> {
        let why = "a name is letters, digits and `_`";
        SettingError::unless(self.0.keys().all(|name| is_variable_name(name)), "secrets", why)?;
        for location in self.0.values() {
            if let SecretLocation::Variable { env } = location {
                SettingError::unless(is_variable_name(env), "secrets", "`env` takes the name of a variable")?;
                lock(&NAMED_VARIABLES).insert(env.clone());
            }
        }
        Ok(())
    }

    /// Reads every secret. From then on, their values are masked in the log.
    pub fn read(&self) -> Result<BTreeMap<String, Secret>> {
        let read = |(name, location): (&String, &SecretLocation)| {
            let value = location.read().map_err(|why| format!("cannot read the secret `{name}`: {why}"))?;
            register_secret(&value);
            Ok((name.clone(), Secret(value)))
        };
        self.0.iter().map(read).collect()
    }
}

/// Whether `name` is made only of letters, digits and `_`, and is not empty.
pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl SecretLocation {
    fn read(&self) -> std::result::Result<String, String> {
        let (Self::Variable { env: place } | Self::File { file: place }) = self;
        let text = match self {
            Self::Variable { env } => std::env::var_os(env)
                .ok_or_else(|| format!("the appliance's environment has no {env}"))?
                .into_string()
                .map_err(|_| format!("{env} is not UTF-8"))?,
            Self::File { file } => File::open(file)
                .and_then(|file| io::read_to_string(file.take(MAX_BYTES as u64 + 1)))
                .map_err(|error| format!("{file}: {error}"))?,
        };
        if text.trim().is_empty() || text.len() > MAX_BYTES || text.contains('\0') {
            return Err(format!("{place} must hold some text, of up to {} KiB", MAX_BYTES >> 10));
        }
        Ok(text.trim_end_matches(['\r', '\n']).to_owned())
    }
}

/// The value of one of an actor's `secrets`. Debug formatting prints `[secret]` in place of the value.
#[derive(Clone, Default)]
pub struct Secret(String);

impl Secret {
    /// Returns the secret's value.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(MASK)
    }
}

/// Returns the variables of the appliance's environment that a user's program must not inherit.
pub fn withheld_variables() -> Vec<OsString> {
    let named = lock(&NAMED_VARIABLES);
    let is_withheld = |(name, value): &(OsString, OsString)| {
        let name = &*name.to_string_lossy();
        CREDENTIAL_VARIABLES.contains(&name)
            || named.contains(name)
            || name.starts_with(PREFIX)
            || (name == "NATS_URL" && value.to_string_lossy().contains('@'))
    };
    std::env::vars_os().filter(is_withheld).map(|(name, _)| name).collect()
}
