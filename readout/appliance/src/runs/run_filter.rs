//! Selects runs by their conditions, quality and state, for `readout runs --where` and the page's Runs tab.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use readout_api::{is_name, nearest};
use serde_json::{Value, json};

use super::conditions::{BUILT_IN_NAMES, value_as_text};
use super::listing_row::RunListing;
use super::typed_numbers::parse_decimal;
use crate::exit_codes::UsageError;

/// The comparisons. Each comes before any that its sign begins with.
const SIGNS: [&str; 8] = ["!=", "<=", ">=", "==", "=", "<", ">", "~"];
/// The built-in names whose values are numbers.
const NUMERIC_NAMES: [&str; 3] = ["run", "coda_run", "beam_gev"];
/// The built-in names that have only certain values.
const CHOICES: [(&str, &[&str]); 3] = [
    ("quality", &["good", "suspect", "bad", "none"]),
    ("state", &["open", "closed", "incomplete", "interrupted"]),
    ("on_close", &["pending", "failed", "done", "none"]),
];

/// Comparisons that a run must all pass, such as `target=LH2 and beam_gev>=2`. Case is ignored.
pub struct RunFilter {
    terms: Vec<Term>,
    /// The names of the conditions of every run that has been tested, in lower case.
    seen_names: BTreeSet<String>,
}

struct Term {
    name: String,
    sign: &'static str,
    value: String,
}

impl RunFilter {
    /// Reads a filter, whose comparisons are joined by `and` or `;`. An empty filter passes every run.
    pub fn parse(text: &str) -> Result<Self, UsageError> {
        let text = text.to_lowercase();
        let terms = text.split(';').flat_map(split_at_and).map(str::trim).filter(|term| !term.is_empty());
        let parse = |term| Term::parse(term).map_err(|why| UsageError(format!("the filter `{term}`: {why}")));
        Ok(Self { terms: terms.map(parse).collect::<Result<_, _>>()?, seen_names: BTreeSet::new() })
    }

    /// Whether the filter has no comparison.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether a run passes every comparison.
    pub fn passes(&mut self, run: &RunListing) -> bool {
        let named = &run.conditions.named;
        self.seen_names.extend(named.keys().map(|name| name.to_lowercase()));
        let built_in = json!(run);
        self.terms.iter().all(|term| {
            let value = match BUILT_IN_NAMES.contains(&term.name.as_str()) {
                true => built_in.get(&term.name),
                false => {
                    named.iter().find(|(name, _)| name.eq_ignore_ascii_case(&term.name)).map(|pair| pair.1)
                }
            };
            term.passes(value.unwrap_or(&Value::Null))
        })
    }

    /// Fails if the filter has a name that none of the tested runs has, since that is probably misspelt.
    pub fn check_names(&self) -> Result<(), UsageError> {
        let known = || self.seen_names.iter().map(String::as_str).chain(BUILT_IN_NAMES);
        match self.terms.iter().find(|term| known().all(|name| name != term.name)) {
            Some(Term { name, .. }) => {
                Err(UsageError(format!("no run has a condition `{name}`{}", nearest(name, known()))))
            }
            None => Ok(()),
        }
    }
}

/// Splits `text` at each `and` that a comparison follows. Any other `and` is part of a value.
fn split_at_and(text: &str) -> Vec<&str> {
    const AND: &str = " and ";
    let mut terms = Vec::new();
    let mut start = 0;
    for (at, _) in text.match_indices(AND) {
        if split_at_sign(&text[at + AND.len()..]).is_some() {
            terms.push(&text[start..at]);
            start = at + AND.len();
        }
    }
    terms.push(&text[start..]);
    terms
}

/// Returns the name and the sign with which `text` begins, and the rest.
fn split_at_sign(text: &str) -> Option<(&str, &'static str, &str)> {
    let (name, rest) = text.split_at(text.find(['!', '<', '>', '=', '~'])?);
    let sign = SIGNS.into_iter().find(|sign| rest.starts_with(sign))?;
    is_name(name.trim()).then(|| (name.trim(), sign, rest[sign.len()..].trim()))
}

impl Term {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, sign, value) =
            split_at_sign(text).ok_or("expected a name, one of = != < <= > >= ~, and a value")?;
        if value.contains(['=', '<', '>', '~']) {
            return Err("put `and` between comparisons".to_owned());
        }
        let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        let mut value = unquoted.unwrap_or(value);
        if sign.starts_with(['<', '>']) || (NUMERIC_NAMES.contains(&name) && !value.is_empty()) {
            parse_decimal(value)?;
        }
        if let Some((_, choices)) = CHOICES.iter().find(|(known, _)| *known == name && !value.is_empty()) {
            if !choices.contains(&value) {
                return Err(format!("`{name}` is one of {}", choices.join(", ")));
            }
            if value == "none" {
                value = "";
            }
        }
        Ok(Self { name: name.to_owned(), sign, value: value.to_owned() })
    }

    /// Compares as numbers if both sides are numbers, and otherwise as text. A missing value is empty text.
    fn passes(&self, value: &Value) -> bool {
        let text = if value.is_null() { String::new() } else { value_as_text(value).to_lowercase() };
        // Text with a comma, such as the position `2,2`, is not taken for a number.
        let number = text.parse::<f64>().ok().zip(parse_decimal(&self.value).ok());
        let order = number.and_then(|(own, wanted)| own.partial_cmp(&wanted));
        let is_equal = order.map_or(text == self.value, Ordering::is_eq);
        match self.sign {
            "!=" => !is_equal,
            "<" => order.is_some_and(Ordering::is_lt),
            "<=" => order.is_some_and(Ordering::is_le),
            ">" => order.is_some_and(Ordering::is_gt),
            ">=" => order.is_some_and(Ordering::is_ge),
            "~" => text.contains(&self.value),
            _ => is_equal,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::manifest::{Manifest, Quality};
    use super::*;

    fn listing() -> RunListing {
        let mut manifest = Manifest::new(7);
        manifest.conditions.beam_gev = Some(2.5);
        manifest.conditions.named =
            [("Target".to_owned(), json!("LH2")), ("hv".to_owned(), json!(900))].into();
        manifest.quality = Some(Quality::Good);
        manifest.notes = "Beam on and off".to_owned();
        RunListing::new(manifest, std::path::Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    #[test]
    fn numbers_are_compared_as_numbers_and_text_in_any_case() {
        let passes = |text| RunFilter::parse(text).unwrap().passes(&listing());
        for text in [
            "",
            "target = lh2 AND beam_gev=2.50",
            "hv<1000; hv>=9e2",
            "quality!=bad and position=",
            "notes~on and off and run==7",
            "target='LH2' and on_close=none",
        ] {
            assert!(passes(text), "{text}");
        }
        for text in ["target=LH", "hv>900", "quality=none", "coda_run<5", "target>1", "run=7 and hv=90"] {
            assert!(!passes(text), "{text}");
        }
    }

    #[test]
    fn a_filter_that_could_be_misread_is_refused() {
        for text in ["LH2", "a=1 b=2", "a=1, b=2", "a=1 or b=2", "hv>1,000", "beam_gev=2 5", "quality=god"] {
            assert!(RunFilter::parse(text).is_err(), "{text}");
        }
        let mut filter = RunFilter::parse("traget!=LH2").unwrap();
        filter.passes(&listing());
        assert!(filter.check_names().unwrap_err().0.ends_with("did you mean `target`?"));
    }
}
