//! `replay`: a recorded run through a graph again.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use readout_engines::store::{Entry, Role};
use readout_engines::{Kind, Level};
use serde_json::{Value, json};

use crate::config::{self, Actor, Config, Table, table};
use crate::runs::{Manifest, describe, read_journal, recorded_files};
use crate::{Exit, Wrong, log, session};

#[derive(Args)]
pub struct Replay {
    /// The run's directory, such as runs/run-000042
    run: PathBuf,
    /// Use this graph in place of the run's own. Its source is replaced by the recording
    #[arg(long, value_name = "CONFIG")]
    config: Option<PathBuf>,
    /// Change one setting, as in beam.min_hits=5
    #[arg(long, value_name = "ACTOR.KEY=VALUE")]
    set: Vec<String>,
    /// Use everything that was recorded: also the frames that a branch shed, and the slices that came late
    #[arg(long)]
    all: bool,
    /// Where the replay's own run directory goes [default: RUN/replays]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Write the totals as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
}

impl Replay {
    pub fn run(self, engines: &[Kind]) -> Result<Exit> {
        let (manifest, journal) = (Manifest::read(&self.run)?, read_journal(&self.run)?);
        let config = match &self.config {
            Some(path) => config::load(path, engines)?,
            None => Config::new(&manifest.settings, engines)
                .map_err(|fault| anyhow!("the run's own settings: {fault}"))?,
        };
        let sources = config.actors.iter().filter(|actor| actor.inputs.is_empty());
        let source =
            sources.min_by_key(|actor| actor.name != manifest.source).ok_or_else(|| anyhow!("no source"))?;

        let mut actors = Table::from_iter([(source.name.clone(), self.source(&manifest)?)]);
        let mut all = config.to_table()["actors"].take();
        for actor in config
            .actors
            .iter()
            .filter(|actor| !actor.inputs.is_empty() && config.source_of(actor).name == source.name)
        {
            let mut settings = offline(all[&actor.name].take());
            let spans: Vec<_> = journal.iter().filter_map(|entry| shed_by(actor, entry)).collect();
            if actor.kind.name == "recorder" {
                let stopped = journal.iter().any(|entry| matches!(entry, Entry::RecordingStopped { .. }));
                if stopped || !spans.is_empty() {
                    log::say(
                        Level::Warning,
                        "the recording is incomplete, so the replay has less than was seen live",
                    );
                }
                continue;
            }
            if !spans.is_empty() && !self.all {
                let skip = format!("skip-{}", actors.len());
                actors.insert(
                    skip.clone(),
                    json!({ "engine": "skip-frames", "inputs": [source.name], "spans_ns": spans }),
                );
                settings["inputs"] = json!([skip]);
            }
            actors.insert(actor.name.clone(), settings);
        }
        self.set.iter().try_for_each(|change| set(&mut actors, change))?;

        let directory = self.into.clone().unwrap_or_else(|| self.run.join("replays"));
        let graph = table(
            json!({ "runs": { "directory": directory.to_str(), "notes": manifest.notes }, "actors": actors }),
        );
        let config = Config::new(&graph, engines).map_err(|fault| Wrong(fault.to_string()))?;
        let is_intact = self.check(&manifest)?;
        let exit = session::run(&config, self.summary.as_deref(), Some(&self.run), true)?;
        Ok(if exit == Exit::Done && !is_intact { Exit::Damaged } else { exit })
    }

    /// Says whether the raw files are still as they were recorded.
    fn check(&self, manifest: &Manifest) -> Result<bool> {
        let mut is_intact = true;
        for file in manifest.files.iter().filter(|file| file.role == Role::Raw) {
            if describe(&self.run, &file.name, file.role, file.items)? != *file {
                let path = self.run.join(&file.name);
                log::say(
                    Level::Warning,
                    format_args!("{} has changed since it was recorded", path.display()),
                );
                is_intact = false;
            }
        }
        Ok(is_intact)
    }

    /// The source that reads the recording, with the frame length and links that the run had.
    fn source(&self, manifest: &Manifest) -> Result<Value> {
        let raw = recorded_files(&self.run, Role::Raw)?;
        ensure!(!raw.is_empty(), "{} has no raw data", self.run.display());
        for file in manifest.files.iter().filter(|file| file.role == Role::Raw) {
            ensure!(raw.contains(&self.run.join(&file.name)), "{} lacks {}", self.run.display(), file.name);
        }
        let late = if self.all { recorded_files(&self.run, Role::Late)? } else { Vec::new() };
        let live = manifest.settings.get("actors").map_or(&Value::Null, |actors| &actors[&manifest.source]);
        let links = live["links"].as_array().map_or(live["links"].clone(), |named| named.len().into());
        let (raw, late) = (serde_json::to_value(raw)?, serde_json::to_value(late)?);
        Ok(table(json!({ "engine": "run-source", "raw": raw, "late": late, "links": links, "frame_ns": live["frame_ns"] })).into())
    }
}

fn shed_by(actor: &Actor, entry: &Entry) -> Option<[i64; 2]> {
    match entry {
        Entry::Shed { branch, from_ns, to_ns, .. } if *branch == actor.name => Some([*from_ns, *to_ns]),
        _ => None,
    }
}

/// An actor's settings with nothing that belongs to the live host. A table that had a path of its own
/// goes into the replay's directory, so that the live one is not overwritten.
fn offline(settings: Value) -> Value {
    let mut settings = table(settings);
    settings.remove("core");
    if let Some(Value::String(path)) = settings.remove("path") {
        let format = if path.to_lowercase().ends_with(".parquet") { "parquet" } else { "csv" };
        settings.entry("format").or_insert(format.into());
    }
    settings.into()
}

fn set(actors: &mut Table, change: &str) -> Result<(), Wrong> {
    let parts =
        change.split_once('=').and_then(|(name, value)| Some((name.trim().split_once('.')?, value.trim())));
    let ((actor, key), value) =
        parts.ok_or_else(|| Wrong(format!("--set {change}: expected ACTOR.KEY=VALUE")))?;
    let names = actors.keys().cloned().collect::<Vec<_>>().join(", ");
    let settings =
        actors.get_mut(actor).ok_or_else(|| Wrong(format!("--set {change}: the actors are {names}")))?;
    // A bare word is a string, so that a shell needs no quotes within quotes.
    let parsed = toml::from_str::<Value>(&format!("value = {value}"));
    settings[key] = parsed.map_or_else(|_| value.into(), |mut table| table["value"].take());
    Ok(())
}
