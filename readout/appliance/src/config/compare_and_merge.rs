//! Compares the tables of two graphs, and merges the changes that were made to one graph in two places.

use serde_json::Value;

use super::ConfigTable;

/// The depth of an actor's settings: `actors`, the actor's name, and the key.
const SETTING_DEPTH: usize = 3;

/// Whether two values mean the same. `1500` equals `1500.0`, since a browser does not tell them apart.
pub(super) fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same(a, b)))
        }
        _ => a == b,
    }
}

fn is_same_or_absent(a: Option<&Value>, b: Option<&Value>) -> bool {
    a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| is_same(a, b))
}

/// Returns the keys of `first`, and then the other keys of `second`.
fn all_keys<'a>(first: &'a ConfigTable, second: &'a ConfigTable) -> impl Iterator<Item = &'a String> {
    first.keys().chain(second.keys().filter(|key| !first.contains_key(*key)))
}

/// Names the settings and the actors in which two graphs differ, as in `actors.beam.min_hits`. It gives no
/// values, which could be secret.
pub fn differences(a: &ConfigTable, b: &ConfigTable) -> Vec<String> {
    let mut found = Vec::new();
    add_differences(a, b, &[], &mut found);
    found
}

fn add_differences(a: &ConfigTable, b: &ConfigTable, path: &[&str], found: &mut Vec<String>) {
    for key in all_keys(a, b).filter(|key| !is_same_or_absent(a.get(*key), b.get(*key))) {
        let path = [path, &[key]].concat();
        match (a.get(key), b.get(key)) {
            (Some(Value::Object(a)), Some(Value::Object(b))) if path.len() < SETTING_DEPTH => {
                add_differences(a, b, &path, found);
            }
            _ => found.push(path.join(".")),
        }
    }
}

/// A graph that has the changes of two others.
pub struct Merged {
    /// The graph. Where the two conflict, it has the value of `ours`.
    pub graph: ConfigTable,
    /// The settings and actors that the two have changed in different ways.
    pub conflicts: Vec<String>,
}

/// Makes in `theirs` the changes that lead from `base` to `ours`. Each setting is taken whole from one side.
pub fn merge(base: &ConfigTable, ours: &ConfigTable, theirs: &ConfigTable) -> Merged {
    let mut conflicts = Vec::new();
    Merged { graph: merge_tables([base, ours, theirs], &[], &mut conflicts), conflicts }
}

fn merge_tables(tables: [&ConfigTable; 3], path: &[&str], conflicts: &mut Vec<String>) -> ConfigTable {
    let merge_key = |key: &String| {
        let path = [path, &[key]].concat();
        let value = match tables.map(|table| table.get(key)) {
            [base, ours, theirs] if is_same_or_absent(base, ours) || is_same_or_absent(ours, theirs) => {
                theirs.cloned()
            }
            [Some(Value::Object(base)), Some(Value::Object(ours)), Some(Value::Object(theirs))]
                if path.len() < SETTING_DEPTH =>
            {
                Some(merge_tables([base, ours, theirs], &path, conflicts).into())
            }
            [base, ours, theirs] => {
                conflicts.extend((!is_same_or_absent(base, theirs)).then(|| path.join(".")));
                ours.cloned()
            }
        };
        Some((key.clone(), value?))
    };
    all_keys(tables[2], tables[1]).filter_map(merge_key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn actors(text: &str) -> ConfigTable {
        toml::from_str(&format!("[actors]\n{text}")).unwrap()
    }

    #[test]
    fn changes_to_different_settings_merge_and_others_conflict() {
        let base = actors("a = { x = 1, y = 1.0 }\nb.x = 1\nc.x = 1");
        let ours = actors("a = { x = 2, y = 1 }\nb.x = 2\nd.x = 1");
        assert_eq!(differences(&base, &ours), ["actors.a.x", "actors.b.x", "actors.c", "actors.d"]);

        let merged = merge(&base, &ours, &actors("a = { x = 1, y = 5.5 }\nb.x = 2\nc.x = 1\ne.x = 1"));
        assert_eq!(merged.graph, actors("a = { x = 2, y = 5.5 }\nb.x = 2\ne.x = 1\nd.x = 1"));
        assert!(merged.conflicts.is_empty());

        let merged = merge(&base, &ours, &actors("a = { x = 3, y = 1.0 }\nc.x = 2"));
        assert_eq!(merged.conflicts, ["actors.a.x", "actors.c", "actors.b"]);
    }
}
