//! Reads a run's journal a line at a time: a page of its entries, and the settings that each actor has had.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::Result;
use readout_appliance::config::{ConfigTable, hide_secrets};
use readout_appliance::runs::Manifest;
use readout_store::JOURNAL;
use serde::Deserialize;
use serde_json::{Value, json};

use super::run_files::{MAX_JOURNAL_BYTES, RunFiles};

const PAGE_ENTRIES: u64 = 200;
/// The longest entry. A change of the graph holds the whole graph, with its channel maps.
const MAX_LINE_BYTES: u64 = 8 << 20;
/// A value in an entry, or in a change of the graph, is cut to this many characters.
const MAX_SHOWN_CHARS: usize = 1000;
/// The most keys of one entry, and the most differences of one change, that are listed.
const MAX_SHOWN_KEYS: usize = 50;
const MAX_KINDS: usize = 64;
/// The most actors whose settings are followed, and the most versions of each.
const MAX_ACTORS: usize = 1024;
const MAX_VERSIONS: usize = 256;
/// Settings that take more than this as JSON, such as a channel map's, are kept only as the engine's name.
const MAX_SETTINGS_BYTES: usize = 64 << 10;

/// What a pass through the journal could not read.
#[derive(Default)]
pub struct Unread {
    damaged_lines: u64,
    is_too_long: bool,
}

impl Unread {
    pub fn sentences(&self) -> Vec<String> {
        let Self { damaged_lines, is_too_long } = *self;
        let damaged = format!("Lines of the journal that are damaged or unfinished: {damaged_lines}.");
        let too_long = format!("Only the first {} MiB of the journal are read.", MAX_JOURNAL_BYTES >> 20);
        (damaged_lines > 0).then_some(damaged).into_iter().chain(is_too_long.then_some(too_long)).collect()
    }
}

/// Calls `visit` with the kind and the text of each entry.
pub fn for_each_entry(run: &RunFiles, mut visit: impl FnMut(&str, &[u8])) -> Result<Unread> {
    #[derive(Deserialize)]
    struct Kind<'a> {
        entry: &'a str,
    }

    let file = run.file(JOURNAL)?;
    let mut unread = Unread { is_too_long: file.metadata()?.len() > MAX_JOURNAL_BYTES, damaged_lines: 0 };
    let mut reader = BufReader::new(file.take(MAX_JOURNAL_BYTES));
    let mut line = Vec::new();
    while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        match serde_json::from_slice(&line) {
            Ok(Kind { entry }) if readout_api::is_name(entry) => visit(entry, &line),
            _ => unread.damaged_lines += 1,
        }
        line.clear();
    }
    Ok(unread)
}

/// The keys of a `change` entry that say what has changed.
#[derive(Deserialize)]
struct Change {
    settings: ConfigTable,
    #[serde(default)]
    renewed: Vec<String>,
}

/// The settings that each actor has had during a run, in order.
#[derive(Default)]
pub struct ActorHistory(BTreeMap<String, Vec<Value>>);

impl ActorHistory {
    /// Reads what it can. The manifest or the journal may be missing.
    pub fn read(run: &RunFiles, manifest: Option<&Manifest>) -> Self {
        let mut history = Self::default();
        if let Some(manifest) = manifest {
            history.add(&manifest.settings, &[]);
        }
        // The Journal tab reports a journal that cannot be read.
        let _ = for_each_entry(run, |kind, line| {
            if kind == "change"
                && let Ok(Change { settings, renewed }) = serde_json::from_slice(line)
            {
                history.add(&settings, &renewed);
            }
        });
        history
    }

    fn add(&mut self, graph: &ConfigTable, renewed: &[String]) {
        for (actor, settings) in graph.get("actors").and_then(Value::as_object).into_iter().flatten() {
            if self.0.len() == MAX_ACTORS && !self.0.contains_key(actor) {
                continue;
            }
            let is_small = settings.to_string().len() <= MAX_SETTINGS_BYTES;
            let settings = if is_small { settings.clone() } else { json!({ "engine": settings["engine"] }) };
            let versions = self.0.entry(actor.clone()).or_default();
            let is_new = versions.last() != Some(&settings) || renewed.contains(actor);
            if is_new && versions.len() < MAX_VERSIONS {
                versions.push(settings);
            }
        }
    }

    /// Returns each actor's name and its last settings.
    pub fn actors(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().filter_map(|(actor, versions)| Some((actor.as_str(), versions.last()?)))
    }

    /// Returns each of the settings that an actor has had.
    pub fn versions(&self, actor: &str) -> &[Value] {
        self.0.get(actor).map_or(&[], Vec::as_slice)
    }

    /// Returns the settings that an actor may have had while it wrote the file numbered `part` of its
    /// `part_count`. An actor can start a new file for other reasons than new settings, so this is not always
    /// known. `part_count` includes a last part that was never saved.
    pub fn settings_of_part(&self, actor: &str, part: usize, part_count: usize) -> &[Value] {
        let versions = self.versions(actor);
        let is_known = part == 1 || part_count == versions.len();
        versions.get(part - 1..part).filter(|_| is_known).unwrap_or(versions)
    }
}

/// Returns a value as text of a limited length.
fn shown(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match text.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Appends a line for each setting that differs. `path` names the values within the graph.
fn list_differences(path: &str, old: &Value, new: &Value, lines: &mut Vec<String>) {
    let name = shown(&path.trim_start_matches('.').trim_start_matches("actors.").into());
    match (old, new) {
        _ if old == new || lines.len() >= MAX_SHOWN_KEYS => {}
        (Value::Object(old_table), Value::Object(new_table)) => {
            for key in old_table.keys().chain(new_table.keys().filter(|key| !old_table.contains_key(*key))) {
                list_differences(&format!("{path}.{key}"), &old[key], &new[key], lines);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                list_differences(&format!("{path}[{index}]"), old, new, lines);
            }
        }
        (Value::Null, _) => lines.push(format!("{name} was added: {}", shown(new))),
        (_, Value::Null) => lines.push(format!("{name} was removed")),
        _ => lines.push(format!("{name}: {} → {}", shown(old), shown(new))),
    }
}

/// Returns an entry for the page, with each value as text. A change of the graph gives its differences from
/// the `earlier` graph, in place of the whole graph.
fn entry_json(line: &[u8], earlier: Option<&ConfigTable>) -> Value {
    let mut entry: ConfigTable = serde_json::from_slice(line).unwrap_or_default();
    if let Some(Value::Object(graph)) = entry.shift_remove("settings") {
        let mut lines = Vec::new();
        if let Some(earlier) = earlier {
            list_differences("", &hide_secrets(earlier).into(), &hide_secrets(&graph).into(), &mut lines);
        }
        entry.insert("text".to_owned(), lines.join("\n").into());
    }
    let mut entry = Value::from(entry);
    // A URL must lose its credentials before it is cut or quoted.
    readout_console::redact_credentials::remove_credentials(&mut entry);
    let is_empty = |value: &Value| value.is_null() || *value == json!([]) || *value == "";
    let values = entry.as_object().into_iter().flatten().filter(|(_, value)| !is_empty(value));
    values.take(MAX_SHOWN_KEYS).map(|(key, value)| (shown(&key.as_str().into()), shown(value))).collect()
}

/// Returns a page of the entries of one kind, or of all, from the one numbered `from` on. Also counts the
/// entries of each kind.
pub fn page(run: &RunFiles, wanted: Option<&str>, from: u64) -> Result<Value> {
    let mut graph = run.manifest().ok().map(|manifest| manifest.settings);
    let mut kinds = BTreeMap::<String, u64>::new();
    let mut count = 0;
    let mut entries = Vec::new();
    let unread = for_each_entry(run, |kind, line| {
        if let Some(count) = kinds.get_mut(kind) {
            *count += 1;
        } else if kinds.len() < MAX_KINDS {
            kinds.insert(kind.to_owned(), 1);
        }
        if wanted.is_none_or(|wanted| wanted == kind) {
            if (from..from.saturating_add(PAGE_ENTRIES)).contains(&count) {
                entries.push(entry_json(line, graph.as_ref()));
            }
            count += 1;
        }
        if kind == "change" {
            graph = serde_json::from_slice(line).ok().map(|change: Change| change.settings);
        }
    })?;
    Ok(json!({
        "entries": entries, "count": count, "page_entries": PAGE_ENTRIES, "kinds": kinds,
        "unread": unread.sentences(),
    }))
}
