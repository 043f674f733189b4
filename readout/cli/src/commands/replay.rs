//! `readout replay`: processes a recorded run again, with the graph that took it or with another graph.

mod user_engine_checks;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use readout_api::frame_building_settings::{Framing, LinkList};
use readout_appliance::config;
use readout_appliance::config::{Actor, Config, ConfigTable, Edit, config_table};
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::runs::{Manifest, read_journal};
use readout_appliance::session::{ReplayOptions, Session, SummaryFile, stop_on_signals};
use readout_appliance::supplied_components::Components;
use readout_console::log;
use readout_console::log::Level;
use readout_files::output::enclosing_run;
use readout_receive::recorded_files;
use readout_runtime::{Extent, Missed};
use readout_store::{Entry, Role, checksum_file};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::live_graph_to_offline::{file_source, frame_corrections, unpinned_settings};

#[derive(Args)]
pub struct Replay {
    /// The run's directory, such as runs/run-000042
    run: PathBuf,
    /// Use this graph in place of the run's own. Its source is replaced by the recording
    #[arg(long, value_name = "CONFIG")]
    config: Option<PathBuf>,
    /// Change one setting for the whole run, as in beam.min_hits=5. Changing the source's links, frame_ns or
    /// time_from builds the frames again from every slice that was recorded
    #[arg(long, value_name = "ACTOR.KEY=VALUE")]
    set: Vec<Edit>,
    /// Use everything that was recorded, including the data that an actor missed during the run and the
    /// slices that came late
    #[arg(long)]
    all: bool,
    /// Let the run's own graph start programs and read secrets. Anyone who could write to the run's directory
    /// could have chosen those, so give this only for a run that you trust
    #[arg(long)]
    run_programs: bool,
    /// Where the replay's own run directory goes [default: RUN/replays]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Write the totals as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
}

/// The subdirectory of a run that holds its replays.
const REPLAYS: &str = "replays";

/// The settings of a source that decide which frame a slice is in.
const FRAMING_KEYS: [&str; 3] = ["links", "frame_ns", "time_from"];

/// One version of a run's graph. Each live change during the run made a new version.
struct Version {
    /// The time on the crate's clock at which this version took effect.
    from_ns: u64,
    config: Config,
    /// The actors whose engines were restarted by the change, whether or not their settings differ.
    renewed: Vec<String>,
}

impl Replay {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let into = self.into.as_deref().filter(|directory| !directory.ends_with(REPLAYS));
        if let Some(run) = into.and_then(enclosing_run) {
            let why = format!("{} is a recorded run; name another directory for --into", run.display());
            return Err(UsageError(why).into());
        }
        let manifest = Manifest::read(&self.run)?;
        let journal = read_journal(&self.run)?;
        let live = self.versions(&manifest, &journal, components)?;
        let missed_spans_by_actor = missed_spans_by_actor(&journal);
        let has_gaps = |actor: &Actor| actor.is_recorder() && missed_spans_by_actor.contains_key(&actor.name);
        if journal.iter().any(|entry| matches!(entry, Entry::RecordingStopped { .. }))
            || live.iter().flat_map(|version| &version.config.actors).any(has_gaps)
        {
            log::warn!("the recording is incomplete, so the replay has less than was seen live");
        }
        let framing = self.new_framing(&live, &manifest)?;
        let is_rebuilt = framing.is_some();
        let uses_everything = self.all || is_rebuilt;
        let mut versions = self.offline_versions(live, framing, &manifest, components)?;
        let has_same_engines =
            user_engine_checks::are_unchanged(&journal, versions.iter().map(|version| &version.config));
        let first = versions.pop_front().ok_or_else(|| anyhow!("the run has no graph"))?;
        let summary = SummaryFile::new(self.summary.clone(), &first.config)?;
        // When the frames are built again, `file-source` reads the raw files and checks them against the
        // manifest itself.
        let is_intact = is_rebuilt || self.check_raw_files(&manifest)?;

        let replaying = ReplayOptions {
            run_directory: Some(self.run),
            misses: if uses_everything { BTreeMap::new() } else { missed_spans_by_actor },
        };
        let stop = stop_on_signals(false)?;
        let mut outcome = Session::start(first.config, &stop, replaying)?.finish(|session| {
            let Some(next) =
                versions.pop_front_if(|_| session.is_awaiting_change && !session.graph.is_changing())
            else {
                return;
            };
            if let (Err(error), false) = (session.change(next.config, next.renewed), stop.is_requested()) {
                session.log(
                    Level::Error,
                    &format!("cannot follow the change at {} ns: {error:#}", next.from_ns),
                );
                stop.request();
            }
        });
        outcome.is_replay = !uses_everything;
        let exit = outcome.report(&summary, true)?;
        Ok(if exit == Exit::Done && !(is_intact && has_same_engines) { Exit::Damaged } else { exit })
    }

    /// Returns each version of the run's own graph, or only the graph of `--config` if that was given.
    fn versions(
        &self,
        manifest: &Manifest,
        journal: &[Entry],
        components: &Components,
    ) -> Result<Vec<Version>> {
        if let Some(path) = &self.config {
            return Ok(vec![Version {
                from_ns: 0,
                config: config::load(path, components)?,
                renewed: Vec::new(),
            }]);
        }
        let changes = journal.iter().filter_map(|entry| match entry {
            Entry::Change { time_ns, renewed, settings, .. } => Some((*time_ns, settings, renewed.clone())),
            _ => None,
        });
        let version = |(from_ns, settings, renewed)| {
            let config = Config::recorded(settings, components)
                .map_err(|fault| anyhow!("the run's own settings: {fault}"))?;
            if !self.run_programs {
                user_engine_checks::refuse_untrusted(&config)?;
            }
            Ok(Version { from_ns, config, renewed })
        };
        [(0, &manifest.settings, Vec::new())].into_iter().chain(changes).map(version).collect()
    }

    /// Returns the source's new `links`, `frame_ns` and `time_from`, if `--set` or `--config` changes any of
    /// them from the recorded values. The frames must then be built again.
    fn new_framing(&self, live: &[Version], manifest: &Manifest) -> Result<Option<ConfigTable>> {
        let source = source_of(&live[0].config, manifest)?;
        let framing = |settings: &Value| {
            let mut framing =
                config_table(Value::from_iter(FRAMING_KEYS.map(|key| (key, settings[key].clone()))));
            framing.retain(|key, value| key != "time_from" || value != "timestamp");
            framing
        };
        let Framing { links, frame_ns, time_from, .. } = manifest.source_framing();
        let recorded = framing(&json!({ "links": links, "frame_ns": frame_ns, "time_from": time_from }));
        let mut settings = recorded.clone();
        settings.extend(frame_corrections(source));
        let mut graph = config_table(json!({ "actors": { &source.name: settings } }));
        self.set
            .iter()
            .filter(|edit| is_framing_edit(edit, source))
            .try_for_each(|edit| edit.apply(&mut graph))?;
        let settings = &graph["actors"][&source.name];
        Ok((framing(settings) != recorded).then(|| config_table(settings.clone())))
    }

    /// Turns each version of the graph into one that reads the recording, and applies the `--set` edits.
    fn offline_versions(
        &self,
        mut live: Vec<Version>,
        framing: Option<ConfigTable>,
        manifest: &Manifest,
        components: &Components,
    ) -> Result<VecDeque<Version>> {
        if framing.is_some() && live.len() > 1 {
            log::warn!("the frames are built again, so the run's live changes are not followed");
            live.truncate(1);
        }
        let source = source_of(&live[0].config, manifest)?;
        let is_replayed =
            |actor: &&Actor| actor.sources == source.sources && !actor.is_recorder() && !actor.plan.exports;
        let mixed = live[0].config.actors.iter().filter(|actor| actor.sources.len() > 1);
        for actor in mixed.filter(|actor| actor.sources.contains(&source.name)) {
            log::warn!("`{}` is left out: it needs another source too", actor.name);
        }
        let recording = match framing {
            Some(mut source) => {
                // If `time_from` were left unset, `file-source` would take it from the run's manifest.
                source.entry("time_from").or_insert("timestamp".into());
                source.extend(file_source(&self.run)?);
                source.into()
            }
            None => self.run_source(manifest, live[1..].iter().map(|version| version.from_ns).collect())?,
        };
        let directory = self.into.clone().unwrap_or_else(|| self.run.join(REPLAYS));
        let is_known = |edit: &&Edit| live.iter().any(|version| version.config.actor(&edit.actor).is_some());

        let version = |Version { from_ns, config, renewed }: &Version| {
            let replayed = config.actors.iter().filter(is_replayed);
            let mut actors: ConfigTable =
                replayed.map(|actor| (actor.name.clone(), replay_settings(actor))).collect();
            actors[&source.name] = recording.clone();
            let runs = json!({ "directory": directory.to_str(), "notes": manifest.notes });
            let mut graph = config_table(json!({ "runs": runs, "actors": actors }));
            // Skip a `--set` edit if its actor exists only in other versions of the graph. If its actor
            // exists in no version, apply the edit anyway, so that it fails with an error.
            let edits = self.set.iter().filter(|edit| config.actor(&edit.actor).is_some() || !is_known(edit));
            edits
                .filter(|edit| !is_framing_edit(edit, source))
                .try_for_each(|edit| edit.apply(&mut graph))?;
            let config = Config::new(&graph, components).map_err(UsageError::from)?;
            Ok(Version { from_ns: *from_ns, config, renewed: renewed.clone() })
        };
        live.iter().map(version).collect()
    }

    /// Returns whether the raw files still match the manifest, and warns of each that does not.
    fn check_raw_files(&self, manifest: &Manifest) -> Result<bool> {
        let mut is_intact = true;
        for file in manifest.files.iter().filter(|file| file.role == Role::Raw) {
            if checksum_file(&self.run, &file.name, file.role, file.items)? != *file {
                let path = self.run.join(&file.name);
                log::warn!("{} has changed since it was recorded", path.display());
                is_intact = false;
            }
        }
        Ok(is_intact)
    }

    /// The settings of a `run-source` that reads the recording, with the frame length and links that the run
    /// had. At each of the times `changes_ns`, the source pauses until the next version of the graph is
    /// applied.
    fn run_source(&self, manifest: &Manifest, changes_ns: Vec<u64>) -> Result<Value> {
        let raw = recorded_files(&self.run, Role::Raw)?;
        ensure!(!raw.is_empty(), "{} has no raw data", self.run.display());
        for file in manifest.files.iter().filter(|file| file.role == Role::Raw) {
            ensure!(raw.contains(&self.run.join(&file.name)), "{} lacks {}", self.run.display(), file.name);
        }
        let late = if self.all { recorded_files(&self.run, Role::Late)? } else { Vec::new() };
        let live = manifest.source_framing();
        let sending = sending_links(manifest).filter(|count| (1..=64).contains(count));
        let links = live.links.or(sending.map(LinkList::Count));
        let source = json!({
            "engine": "run-source", "raw": serde_json::to_value(raw)?, "late": serde_json::to_value(late)?,
            "run": manifest.run, "changes_ns": changes_ns,
            "links": links, "frame_ns": live.frame_ns, "time_from": live.time_from,
            "share": live.share,
        });
        Ok(config_table(source).into())
    }
}

/// How many links sent any slice during the run, if the manifest has the source's totals.
fn sending_links(manifest: &Manifest) -> Option<usize> {
    #[derive(Deserialize)]
    struct SourceTotals {
        links: BTreeMap<String, LinkTotals>,
    }

    #[derive(Deserialize)]
    struct LinkTotals {
        slices: Option<u64>,
    }

    let (_, totals) = manifest.actors_totals().find(|(actor, _)| **actor == manifest.source)?;
    let links = SourceTotals::deserialize(totals).ok()?.links;
    Some(links.values().filter(|link| link.slices != Some(0)).count())
}

/// The source that the recording replaces: the one that the manifest names, or else the graph's first.
fn source_of<'a>(config: &'a Config, manifest: &Manifest) -> Result<&'a Actor> {
    let sources = config.actors.iter().filter(|actor| actor.is_source());
    sources
        .min_by_key(|actor| actor.name != manifest.source)
        .ok_or_else(|| anyhow!("the graph has no source"))
}

fn is_framing_edit(edit: &Edit, source: &Actor) -> bool {
    edit.actor == source.name && FRAMING_KEYS.contains(&edit.key())
}

/// For each actor, the stretches of data that it missed during the run, in time order.
fn missed_spans_by_actor(journal: &[Entry]) -> BTreeMap<String, Vec<Missed>> {
    let mut by_actor = BTreeMap::<_, Vec<_>>::new();
    for entry in journal {
        if let Entry::Missed { actor, input, bypassed, from_ns, to_ns, frames, hits } = entry.clone() {
            let extent = Extent {
                time_ns: from_ns..to_ns,
                dropped_frames: frames,
                dropped_hits: hits,
                ..Extent::default()
            };
            by_actor.entry(actor).or_default().push(Missed { input, bypassed, extent, items: 0 });
        }
    }
    by_actor.values_mut().for_each(|spans| {
        spans.sort_by_key(|missed| (missed.extent.time_ns.start, missed.extent.time_ns.end))
    });
    by_actor
}

/// Returns an actor's settings without `core` and `path`. A table that had its own `path` then goes to the
/// replay's directory, so that the table from the live run is not overwritten.
fn replay_settings(actor: &Actor) -> Value {
    let mut settings = unpinned_settings(actor);
    if let Some(path) = actor.path() {
        let format = if path.to_lowercase().ends_with(".parquet") { "parquet" } else { "csv" };
        settings.shift_remove("path");
        settings.entry("format").or_insert(format.into());
    }
    settings.into()
}
