//! Detects a password or token that was written directly into an engine's settings.

use serde_json::{Map, Value};

use crate::SettingError;

/// A setting whose name ends in one of these words is assumed to hold a secret.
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

/// Returns an error if the settings of a user's engine hold a non-empty string under a key such as `password`
/// or `token`.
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

/// Returns the first key, at any depth, that is named like a secret and holds some text.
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
    fn only_text_under_a_key_named_like_a_secret_is_refused() {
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
