//! Says how a value differs from what its JSON schema allows, in the words of a graph's file.

use serde_json::{Map, Value};

use super::{SettingError, nearest};

/// The most characters of a wrong text that an error repeats.
const MAX_QUOTED_CHARS: usize = 60;

/// One part of a schema, with the whole schema, in which its references are looked up.
#[derive(Clone, Copy)]
pub struct SchemaPart<'a> {
    part: &'a Value,
    root: &'a Value,
}

impl<'a> SchemaPart<'a> {
    pub fn root(root: &'a Value) -> Self {
        Self { part: root, root }
    }

    fn at(self, part: &'a Value) -> Self {
        Self { part, ..self }
    }

    /// Returns the forms that a value may have, other than null, with their references followed.
    fn alternatives(self) -> Vec<Self> {
        let reference = self.part["$ref"].as_str().and_then(|to| self.root.pointer(to.get(1..)?));
        let part = reference.unwrap_or(self.part);
        match part["anyOf"].as_array().or(part["oneOf"].as_array()) {
            Some(options) => options.iter().flat_map(|option| self.at(option).alternatives()).collect(),
            None if part["type"] == "null" => Vec::new(),
            None => vec![self.at(part)],
        }
    }

    /// Returns the JSON type, or `None` if any is allowed.
    fn json_type(self) -> Option<&'a str> {
        let types = &self.part["type"];
        let types = types.as_array().map_or(std::slice::from_ref(types), Vec::as_slice);
        types.iter().filter_map(Value::as_str).find(|name| *name != "null")
    }

    /// Returns the schema of a table's key, or of a list's items.
    fn child(self, key: &str) -> Option<Self> {
        let [only] = self.alternatives()[..] else { return None };
        let named = &only.part["properties"][key];
        let parts = [named, &only.part["items"], &only.part["additionalProperties"]];
        parts.into_iter().find(|part| part.is_object()).map(|part| self.at(part))
    }

    /// Describes what is wrong with the value that `path` leads to within `settings`. Returns `None` if the
    /// schema shows no fault there. The error's key is the path's first, and its reason names the rest.
    pub fn explain(self, settings: &Map<String, Value>, path: &[String]) -> Option<SettingError> {
        let settings = Value::from(settings.clone());
        let mut schema = self;
        let mut value = &settings;
        let mut place = Vec::new();
        for step in path {
            let index = step.parse::<usize>().ok().filter(|_| value.is_array());
            let inner = index.map_or(value.get(step), |index| value.get(index));
            let Some((child, inner)) = schema.child(step).zip(inner) else { break };
            place.push(index.map_or(Step::Key(step), Step::Item));
            schema = child;
            value = inner;
        }
        let why = schema.mismatch(value, &mut place)?;
        let Some((Step::Key(key), within)) = place.split_first() else {
            return Some(SettingError::new("", why));
        };
        let within: Vec<_> = within.iter().map(Step::to_string).collect();
        let why = if within.is_empty() { why } else { format!("{}: {why}", within.join(", ")) };
        Some(SettingError::new(key, why))
    }

    /// Returns the first fault in `value`, and extends `place` by the way to it.
    fn mismatch<'v>(self, value: &'v Value, place: &mut Vec<Step<'v>>) -> Option<String> {
        let alternatives = self.alternatives();
        let words: Vec<_> = alternatives.iter().flat_map(|form| form.words()).collect();
        if !words.is_empty() && alternatives.iter().all(|form| !form.words().is_empty()) {
            return wrong_word(value, &words);
        }
        let fitting: Vec<_> = alternatives.iter().filter(|form| form.has_type_of(value)).collect();
        match (&fitting[..], value) {
            ([only], Value::Object(table)) => only.table_mismatch(table, place),
            ([only], Value::Array(items)) => only.list_mismatch(items, place),
            ([only], Value::Number(_)) => only.range_mismatch(value),
            // A setting that may be a table or something else has a message of its own, with an example.
            ([], _) if alternatives.len() > 1 && alternatives.iter().any(|form| form.holds_tables()) => None,
            ([], _) if !alternatives.is_empty() => {
                let expected: Vec<_> = alternatives.iter().map(|form| form.describe()).collect();
                let is_secret = matches!(place.first(), Some(Step::Key("secrets")));
                let found = if is_secret { String::new() } else { format!(", not {}", describe(value)) };
                let advice = advice(alternatives[0].json_type(), value);
                Some(format!("expected {}{found}{advice}", expected.join(" or ")))
            }
            _ => None,
        }
    }

    /// Returns the fixed words that the value must be one of, if there are any.
    fn words(self) -> Vec<&'a str> {
        let listed = self.part["enum"].as_array().into_iter().flatten();
        listed.chain(self.part.get("const")).filter_map(Value::as_str).collect()
    }

    fn has_type_of(self, value: &Value) -> bool {
        match self.json_type() {
            Some("integer") => value.is_i64() || value.is_u64(),
            Some("number") => value.is_number(),
            Some("string") => value.is_string(),
            Some("boolean") => value.is_boolean(),
            Some("array") => value.is_array(),
            Some("object") => value.is_object(),
            _ => true,
        }
    }

    fn holds_tables(self) -> bool {
        let items = self.at(&self.part["items"]).alternatives();
        items.into_iter().chain([self]).any(|form| form.json_type() == Some("object"))
    }

    fn describe(self) -> &'static str {
        match self.json_type() {
            Some("integer") => "a whole number",
            Some("number") => "a number",
            Some("string") => "a text",
            Some("boolean") => "`true` or `false`",
            Some("array") => "a list in [ ]",
            _ => "a table in { }",
        }
    }

    fn table_mismatch<'v>(self, table: &'v Map<String, Value>, place: &mut Vec<Step<'v>>) -> Option<String> {
        let known =
            || self.part["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let unknown = || table.keys().map(String::as_str).filter(|key| known().all(|other| other != *key));
        if let Some(key) = unknown().next().filter(|_| self.part["additionalProperties"] == false) {
            place.push(Step::Key(key));
            return Some(unknown_key(key, known()));
        }
        // A misspelt key is looked for before any wrong value, since a table that allows other keys would
        // take its value for one of theirs.
        let mut required = self.part["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(key) = required.find(|key| !table.contains_key(*key)) {
            let misspelt = nearest(key, unknown()).0.map(|other| format!("; is `{other}` meant for it?"));
            return Some(format!("`{key}` is missing{}", misspelt.unwrap_or_default()));
        }
        table.iter().filter(|(_, value)| !value.is_null()).find_map(|(key, value)| {
            let why = self.child(key)?.mismatch_at(Step::Key(key), value, place)?;
            let misspelt = nearest(key, known()).0.filter(|meant| meant != key);
            Some(misspelt.map_or(why, |meant| format!("unknown key; did you mean `{meant}`?")))
        })
    }

    fn list_mismatch<'v>(self, items: &'v [Value], place: &mut Vec<Step<'v>>) -> Option<String> {
        let length = self.part["minItems"].as_u64().filter(|&length| self.part["maxItems"] == length);
        if let Some(length) = length.filter(|&length| length != items.len() as u64) {
            return Some(format!("expected {length} items, not {}", items.len()));
        }
        let schema = self.child("")?;
        items.iter().enumerate().find_map(|(index, item)| schema.mismatch_at(Step::Item(index), item, place))
    }

    fn mismatch_at<'v>(self, step: Step<'v>, value: &'v Value, place: &mut Vec<Step<'v>>) -> Option<String> {
        place.push(step);
        let why = self.mismatch(value, place);
        if why.is_none() {
            place.pop();
        }
        why
    }

    /// Describes an integer that is outside the limits of the schema or of its type.
    pub fn range_mismatch(self, value: &Value) -> Option<String> {
        let integer = |value: &Value| value.as_number()?.as_i128();
        let value = integer(value)?;
        let (type_low, type_high) = match self.part["format"].as_str() {
            Some("uint32") => (None, Some(u32::MAX.into())),
            Some("int32") => (Some(i32::MIN.into()), Some(i32::MAX.into())),
            Some("int64") => (None, Some(i64::MAX.into())),
            _ => (None, None),
        };
        let low = integer(&self.part["minimum"]);
        let high = integer(&self.part["maximum"]);
        match (low.or(type_low), high.or(type_high)) {
            (Some(low), Some(_)) if value < low && high.is_none() => Some(format!("{value} is below {low}")),
            (Some(low), Some(high)) if !(low..=high).contains(&value) => {
                Some(format!("{value} is not from {low} to {high}"))
            }
            (Some(low), None) if value < low => Some(format!("{value} is below {low}")),
            (None, Some(high)) if value > high => Some(format!("{value} is above {high}")),
            _ => None,
        }
    }
}

/// One step of the way into a setting.
enum Step<'a> {
    Key(&'a str),
    Item(usize),
}

impl std::fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Key(key) => write!(f, "`{key}`"),
            Self::Item(index) => write!(f, "item {}", index + 1),
        }
    }
}

/// Describes a key that is not among `known`: with the key that was meant, or else with all of them.
pub fn unknown_key<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    match nearest(key, known.iter().copied()) {
        meant if meant.0.is_some() || known.is_empty() => format!("unknown key{meant}"),
        _ => format!("unknown key; the keys are {}", known.join(", ")),
    }
}

fn wrong_word(value: &Value, words: &[&str]) -> Option<String> {
    if words.iter().any(|word| value == word) {
        return None;
    }
    let meant = nearest(value.as_str().unwrap_or(""), words.iter().copied());
    let quoted: Vec<_> = words.iter().map(|word| format!("`{word}`")).collect();
    Some(format!("expected {}, not {}{meant}", quoted.join(" or "), describe(value)))
}

fn describe(value: &Value) -> String {
    match value {
        Value::String(text) if text.is_empty() => "an empty text".to_owned(),
        // A text that is cut short could end within a URL's password, which would then not be recognised.
        Value::String(text) if text.chars().count() > MAX_QUOTED_CHARS => "a text".to_owned(),
        Value::String(text) => format!("the text {text:?}"),
        Value::Number(number) => format!("the number {number}"),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a table".to_owned(),
        Value::Bool(_) | Value::Null => format!("`{value}`"),
    }
}

/// Returns the remedy for the common ways of getting a value's type wrong.
fn advice(expected: Option<&str>, value: &Value) -> &'static str {
    let is_number = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite);
    match (expected, value) {
        (Some("integer"), Value::Number(number)) if number.as_f64().is_some_and(|n| n.fract() == 0.0) => {
            "; write it with no point or exponent"
        }
        (Some("integer"), Value::String(text)) if is_number(text) && text.parse::<i64>().is_err() => "",
        (Some("integer" | "number"), Value::String(text)) if is_number(text) => {
            "; write it with no quotes, and with a digit but no extra 0 at its start"
        }
        (Some("number"), Value::String(text)) if is_number(&text.replace(',', ".")) => {
            "; write a point for the decimals, and nothing between the thousands"
        }
        (Some("integer" | "number"), Value::String(text)) => {
            let number = text.trim_end_matches(char::is_alphabetic);
            if is_number(number.trim()) { "; write the number alone, with no unit" } else { "" }
        }
        (Some("string"), Value::Number(_) | Value::Bool(_)) => "; put it in quotes",
        _ => "",
    }
}
