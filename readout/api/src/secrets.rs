//! Secrets for users' engines. A graph says only where each is, so no manifest, page or packet has its value.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, Once};

use readout_console::log::Level;
use readout_runtime::{Result, lock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::SettingError;

/// A secret is at most this long.
pub const MAX_BYTES: usize = 32 << 10;
/// With a secret's name, the variable in which a program gets it.
pub const PREFIX: &str = "READOUT_SECRET_";
/// What takes a secret's place in the log.
const MASK: &str = "[secret]";
/// A shorter line of a secret that has several, such as a brace, tells nothing.
const MIN_LINE_BYTES: usize = 4;

/// The variables that hold the appliance's own credentials, or lead to them.
const OWN_VARIABLES: [&str; 8] = [
    "READOUT_TOKEN",
    "NATS_USER",
    "NATS_PASSWORD",
    "NATS_TOKEN",
    "NATS_CREDS",
    "NATS_NKEY",
    "NATS_CERT",
    "NATS_KEY",
];
/// A setting whose name ends in one of these words holds a secret.
const SECRET_NAMES: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "api_key",
    "access_key",
    "secret_key",
    "private_key",
];

/// The texts to keep out of the log. They are shared, since one engine may print the secret of another.
static HIDDEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
/// The variables that any `secrets` table has named.
static NAMED_VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Where each secret is, such as `{ db = { env = "DB_PASSWORD" } }` or `{ db = { file = "db.txt" } }`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Secrets(BTreeMap<String, Source>);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "a secret is `{ env = \"VARIABLE\" }` or `{ file = \"PATH\" }`, and never its value")]
#[schemars(inline)]
enum Source {
    Variable { env: String },
    File { file: String },
}

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks the names, and keeps the variables from every program that starts later. It reads no secret.
    pub fn declare(&self) -> std::result::Result<(), SettingError> {
        let why = "a name is letters, digits and `_`";
        SettingError::unless(self.0.keys().all(|name| is_variable_name(name)), "secrets", why)?;
        for source in self.0.values() {
            if let Source::Variable { env } = source {
                SettingError::unless(is_variable_name(env), "secrets", "`env` takes the name of a variable")?;
                lock(&NAMED_VARIABLES).insert(env.clone());
            }
        }
        Ok(())
    }

    /// Reads each one. From then on its value is kept out of the log.
    pub fn read(&self) -> Result<BTreeMap<String, Secret>> {
        let read = |(name, source): (&String, &Source)| {
            let value = source.read().map_err(|why| format!("cannot read the secret `{name}`: {why}"))?;
            hide_from_now(&value);
            Ok((name.clone(), Secret(value)))
        };
        self.0.iter().map(read).collect()
    }
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Source {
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

/// One of an actor's `secrets`. It prints as `[secret]`.
#[derive(Clone, Default)]
pub struct Secret(String);

impl Secret {
    /// Its value.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(MASK)
    }
}

/// The log is searched line by line, so each line of the value is hidden, also as it reads between quotes.
fn hide_from_now(value: &str) {
    let lines = value.split(['\r', '\n']).map(str::trim);
    for line in lines.filter(|&line| line.len() >= MIN_LINE_BYTES || line == value.trim()) {
        let escaped = line.replace('\\', "\\\\").replace('\t', "\\t");
        lock(&HIDDEN).extend([escaped.replace('"', "\\\""), escaped.replace('\'', "\\'")]);
        lock(&HIDDEN).extend([escaped, line.to_owned()]);
    }
}

/// The first `limit` bytes of `text`, with a mask in the place of each secret that starts among them.
pub fn hide(text: &str, limit: usize) -> String {
    let mut places = Vec::new();
    for secret in lock(&HIDDEN).iter() {
        places.extend(text.match_indices(secret).map(|(start, _)| start..start + secret.len()));
    }
    places.sort_unstable_by_key(|place| place.start);
    let limit = text.floor_char_boundary(limit);
    let mut shown = String::new();
    let mut done = 0;
    for place in places.into_iter().filter(|place| place.start < limit) {
        if place.start >= done {
            shown += &text[done..place.start];
            shown += MASK;
        }
        done = done.max(place.end);
    }
    shown + &text[done.min(limit)..limit]
}

/// `text` with its secrets hidden, if it has any.
fn hide_if_any(text: &str) -> Option<String> {
    Some(hide(text, text.len())).filter(|shown| shown != text)
}

/// Calls a Rust engine, and hides the secrets in its error or its panic, which go to the log and the journal.
#[inline]
pub fn hide_in_failure<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| hide_if_any(&error.to_string()).map_or(error, Into::into)),
        Err(panic) => match panic.downcast_ref::<String>().and_then(|text| hide_if_any(text)) {
            Some(shown) => panic::resume_unwind(Box::new(shown)),
            None => panic::resume_unwind(panic),
        },
    }
}

/// Keeps a panic whose message has a secret from being printed as it is.
pub fn hide_in_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match hide_if_any(&panic.to_string()) {
            Some(shown) => readout_console::log::relay(Level::Error, &shown),
            None => usual(panic),
        }));
    });
}

/// The variables of the appliance's environment that a program must not inherit.
pub fn withheld_variables() -> Vec<OsString> {
    let named = lock(&NAMED_VARIABLES);
    let is_withheld = |(name, value): &(OsString, OsString)| {
        let name = &*name.to_string_lossy();
        OWN_VARIABLES.contains(&name)
            || named.contains(name)
            || name.starts_with(PREFIX)
            || (name == "NATS_URL" && value.to_string_lossy().contains('@'))
    };
    std::env::vars_os().filter(is_withheld).map(|(name, _)| name).collect()
}

/// Refuses the settings of a user's engine if they plainly hold a secret.
pub fn refuse_in_settings(settings: &Map<String, Value>) -> std::result::Result<(), SettingError> {
    for (key, value) in settings {
        if let Some(name) = find_secret(key, value) {
            let why = format!(
                "`{name}` holds a password or the like, and anyone who can read a run can read its settings. \
                 Give it as `secrets.NAME = {{ env = \"VARIABLE\" }}` or `{{ file = \"PATH\" }}`, and have \
                 the engine ask for the secret NAME"
            );
            return Err(SettingError::new(key, why));
        }
    }
    Ok(())
}

/// The innermost key that holds a secret.
fn find_secret<'a>(key: &'a str, value: &'a Value) -> Option<&'a str> {
    match value {
        Value::String(text) => (!text.is_empty() && is_secret_name(key)).then_some(key),
        Value::Array(items) => items.iter().find_map(|item| find_secret(key, item)),
        Value::Object(table) => table.iter().find_map(|(key, item)| find_secret(key, item)),
        _ => None,
    }
}

fn is_secret_name(key: &str) -> bool {
    let key = key.to_lowercase();
    let mut stems = SECRET_NAMES.iter().filter_map(|name| key.strip_suffix(name));
    stems.any(|stem| stem.is_empty() || stem.ends_with(['_', '-']))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_hidden_when_it_is_quoted_cut_short_or_on_several_lines() {
        hide_from_now("k9\"x\\7q");
        hide_from_now("{\n  first-line-of-it\n  second-line-of-it\n}");
        for (text, limit, shown) in [
            ("a k9\"x\\7q b k9\"x\\7q", 99, "a [secret] b [secret]"),
            (r#"{"key": "k9\"x\\7q"}"#, 99, r#"{"key": "[secret]"}"#),
            ("a k9\"x\\7q b", 5, "a [secret]"),
            ("a k9\"x\\7q b", 2, "a "),
            (r"{\n  first-line-of-it\n  second-line-of-it\n}", 99, r"{\n  [secret]\n  [secret]\n}"),
            ("éé", 3, "é"),
        ] {
            assert_eq!(hide(text, limit), shown);
        }
    }

    #[test]
    fn only_what_is_plainly_a_secret_is_refused() {
        let is_refused =
            |params| refuse_in_settings(json!({ "params": params }).as_object().unwrap()).is_err();
        for params in [
            json!({ "password": "x" }),
            json!({ "DB_TOKEN": "x" }),
            json!({ "db": { "api_key": "x" } }),
            json!({ "secret": ["x"] }),
        ] {
            assert!(is_refused(params.clone()), "{params}");
        }
        assert!(!is_refused(json!({
            "token": 3, "password": "", "token_file": "x", "key": "x", "betoken": "x",
            "secret": { "env": "X" },
        })));
    }
}
