//! The conditions of a run, such as the beam's energy: as stored, and as an operator types them.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use readout_api::is_name;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::typed_numbers::parse_decimal;
use crate::exit_codes::UsageError;

/// The longest text that is accepted as notes or as a position.
const MAX_TEXT_BYTES: usize = 1 << 16;
const MAX_NAMED_CONDITIONS: usize = 64;
const MAX_VALUE_BYTES: usize = 1024;

/// The names that a filter of runs knows besides those of named conditions, which therefore cannot have them.
pub const BUILT_IN_NAMES: [&str; 8] =
    ["run", "coda_run", "state", "quality", "on_close", "beam_gev", "position", "notes"];

/// The conditions of one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunConditions {
    /// The beam's energy.
    pub beam_gev: Option<f64>,
    /// The position of the movable table that carries the detector.
    pub position: Option<String>,
    /// Any other conditions, by name. A value is a number, a boolean or a string.
    #[serde(default, rename = "conditions")]
    pub named: BTreeMap<String, Value>,
}

impl RunConditions {
    /// Returns the named conditions as they are typed: `current_na=50; target=LH2`.
    pub fn named_as_text(&self) -> String {
        let pairs = self.named.iter().map(|(name, value)| format!("{name}={}", value_as_text(value)));
        Vec::from_iter(pairs).join("; ")
    }
}

/// Returns a string with no quotes, or any other value as JSON.
pub fn value_as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Conditions as an operator gives them: on the command line, on the page or as JSON.
#[derive(Args, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConditionOptions {
    /// The beam's energy, which `readout linearity` reads
    #[arg(long, value_name = "E")]
    #[serde(deserialize_with = "number_or_text")]
    beam_gev: Option<String>,
    /// The position of the movable table that carries the detector
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    position: Option<String>,
    /// Any other condition, such as target=LH2. Repeat the flag for each
    #[arg(long = "condition", value_name = "NAME=VALUE")]
    #[serde(deserialize_with = "pairs")]
    conditions: Vec<String>,
}

/// Reads a JSON number, or a string that someone has typed, as text.
pub fn number_or_text<'de, D: Deserializer<'de>>(json: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(json)? {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        Value::Number(number) => Ok(number.as_f64().map(|number| number.to_string())),
        other => Err(D::Error::custom(format!("{other} is not a number"))),
    }
}

/// Reads an object of conditions, or their typed form, as texts of the form `NAME=VALUE`.
fn pairs<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<String>, D::Error> {
    let pair = |(name, value): (String, Value)| {
        let text = if value.is_null() { String::new() } else { value_as_text(&value) };
        if !is_name(&name) || value.is_array() || value.is_object() || text.contains(SEPARATORS) {
            return Err(D::Error::custom(format!("the condition `{name}`: {NAME_RULE}, and {VALUE_RULE}")));
        }
        Ok(format!("{name}={text}"))
    };
    match Value::deserialize(json)? {
        Value::Null => Ok(Vec::new()),
        Value::String(text) => Ok(vec![text]),
        Value::Object(table) => table.into_iter().map(pair).collect(),
        list => Vec::deserialize(list).map_err(|_| D::Error::custom("`conditions` must be an object")),
    }
}

/// What separates one typed condition from the next.
const SEPARATORS: [char; 2] = [';', '\n'];
const NAME_RULE: &str = "a name is up to 64 letters, digits, `-` and `_`";
const VALUE_RULE: &str = "a value is one line of up to 1024 bytes, with no `=` or `;`";

impl ConditionOptions {
    /// Returns `conditions` with these options' values in place of their own. An empty value removes one.
    pub fn applied_to(&self, mut conditions: RunConditions) -> Result<RunConditions, UsageError> {
        if let Some(text) = self.beam_gev.as_deref().map(str::trim) {
            conditions.beam_gev = (!text.is_empty()).then(|| parse_energy(text)).transpose()?;
        }
        if let Some(text) = self.position.as_deref().map(str::trim) {
            check_length("the position", text)?;
            conditions.position = (!text.is_empty()).then(|| text.to_owned());
        }
        let mut given = BTreeSet::new();
        let pairs = self.conditions.iter().flat_map(|text| text.split(SEPARATORS)).map(str::trim);
        for pair in pairs.filter(|pair| !pair.is_empty()) {
            let refuse = |why: &str| UsageError(format!("the condition `{pair}`: {why}"));
            let (name, value) = split_pair(pair).map_err(refuse)?;
            if !given.insert(name.to_lowercase()) {
                return Err(refuse("its name is given twice"));
            }
            conditions.named.retain(|other, _| !other.eq_ignore_ascii_case(name));
            if !value.is_empty() {
                conditions.named.insert(name.to_owned(), typed_value(value));
            }
        }
        if conditions.named.len() > MAX_NAMED_CONDITIONS {
            return Err(UsageError(format!("a run may have up to {MAX_NAMED_CONDITIONS} named conditions")));
        }
        Ok(conditions)
    }
}

fn parse_energy(text: &str) -> Result<f64, UsageError> {
    match parse_decimal(text) {
        Ok(gev) if gev > 0.0 => Ok(gev),
        Ok(_) => Err(UsageError("the beam's energy must be above 0".to_owned())),
        Err(why) => Err(UsageError(format!("the beam's energy: {why}"))),
    }
}

fn split_pair(pair: &str) -> Result<(&str, &str), &'static str> {
    let (name, value) = pair.split_once('=').ok_or("expected NAME=VALUE, such as target=LH2")?;
    let name = name.trim();
    let value = value.trim();
    if !is_name(name) {
        Err(NAME_RULE)
    } else if BUILT_IN_NAMES.contains(&name.to_lowercase().as_str()) {
        Err("every run has a field of that name; set that, or choose another name")
    } else if value.contains('=') {
        Err("put `;` between conditions")
    } else if value.len() > MAX_VALUE_BYTES || value.contains(char::is_control) {
        Err(VALUE_RULE)
    } else {
        Ok((name, value))
    }
}

/// Makes a number or a boolean of `text` only if that prints as the same text. So `007` and `1.10` stay
/// strings.
fn typed_value(text: &str) -> Value {
    let is_same = |value: &Value| (value.is_number() || value.is_boolean()) && value_as_text(value) == text;
    serde_json::from_str(text).ok().filter(is_same).unwrap_or_else(|| text.into())
}

/// Refuses notes, or a position, of more than 64 KiB.
pub fn check_length(what: &str, text: &str) -> Result<(), UsageError> {
    if text.len() > MAX_TEXT_BYTES { Err(UsageError(format!("{what} may be up to 64 KiB"))) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(options: Value) -> Result<RunConditions, String> {
        let options = ConditionOptions::deserialize(options).map_err(|error| error.to_string())?;
        options.applied_to(RunConditions::default()).map_err(|error| error.0)
    }

    #[test]
    fn typed_conditions_keep_their_text_and_can_be_typed_again() {
        let typed =
            read(json!({ "conditions": " target = LH2;hv=1200\nfirmware=1.10; magnet=true; " })).unwrap();
        let expected = json!({ "firmware": "1.10", "hv": 1200, "magnet": true, "target": "LH2" });
        assert_eq!(json!(typed.named), expected);
        assert_eq!(read(json!({ "conditions": expected })).unwrap(), typed);
        assert_eq!(read(json!({ "conditions": typed.named_as_text() })).unwrap(), typed);
    }

    #[test]
    fn conditions_that_could_be_misread_are_refused() {
        for text in ["a=1, b=2", "a=1 b=2", "target", "a=1; A=2", "Beam_GeV=3", "two words=1", "=1"] {
            assert!(read(json!({ "conditions": text })).is_err(), "{text}");
        }
        for object in [json!({ "a": "1;b=2" }), json!({ "a=1;b": 2 }), json!({ "a": [1] })] {
            assert!(read(json!({ "conditions": object })).is_err(), "{object}");
        }
    }
}
