//! Turns one recorded run into the graphs that replay it, and runs them.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;
use readout_api::frame_building_settings::{Framing, LinkList};
use readout_appliance::config;
use readout_appliance::config::{Actor, Config, ConfigTable, Edit, config_table};
use readout_appliance::exit_codes::UsageError;
use readout_appliance::runs::{Manifest, read_journal};
use readout_appliance::session::{ReplayOptions, Session, SessionResult, stop_on_signals};
use readout_appliance::supplied_components::Components;
use readout_console::log;
use readout_console::log::Level;
use readout_data::{FRAMES, HITS};
use readout_files::output::enclosing_run;
use readout_receive::recorded_files;
use readout_runtime::{Extent, Missed};
use readout_store::{Entry, Role};
use serde::Deserialize;
use serde_json::{Value, json};

use super::recording::Recording;
use super::user_engine_checks;
use crate::flags::SelectionFlags;
use crate::live_graph_to_offline::{file_source, frame_corrections, unpinned_settings};

#[derive(Args)]
pub struct ReplayFlags {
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
    /// Replay the hits that this event-recorder kept, even if the run has raw files too
    #[arg(long, value_name = "ACTOR")]
    triggered: Option<String>,
    #[command(flatten)]
    selection: SelectionFlags,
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

/// One run, and the flags to replay it with.
pub struct OneRun<'a> {
    pub run: &'a Path,
    pub flags: &'a ReplayFlags,
}

/// A replay that is ready to start.
pub struct Prepared {
    versions: VecDeque<Version>,
    options: ReplayOptions,
    uses_everything: bool,
    /// Whether the recorded files and the users' engines are what they were during the run.
    pub is_unchanged: bool,
}

impl Prepared {
    /// Each version of the graph, in order. There is at least one.
    pub fn graphs(&self) -> impl Iterator<Item = &Config> {
        self.versions.iter().map(|version| &version.config)
    }

    pub fn run(self, is_one_of_many: bool) -> Result<SessionResult> {
        let Self { mut versions, options, .. } = self;
        let first = versions.pop_front().ok_or_else(|| anyhow!("the run has no graph"))?;
        let stop = stop_on_signals(false)?;
        let options = ReplayOptions { is_one_of_many, ..options };
        let mut outcome = Session::start(first.config, &stop, options)?.finish(|session| {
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
        outcome.is_replay = !self.uses_everything;
        Ok(outcome)
    }
}

impl OneRun<'_> {
    pub fn prepare(&self, components: &Components) -> Result<Prepared> {
        let Self { run, flags } = *self;
        let into = flags.into.as_deref().filter(|directory| !directory.ends_with(REPLAYS));
        if let Some(run) = into.and_then(enclosing_run) {
            let why = format!("{} is a recorded run; name another directory for --into", run.display());
            return Err(UsageError(why).into());
        }
        let manifest = Manifest::read(run)?;
        let journal = read_journal(run)?;
        let live = self.in_range(self.versions(&manifest, &journal, components)?);
        let recording = Recording::choose(run, &manifest, flags.triggered.as_deref())?;
        let missed_spans_by_actor = missed_spans_by_actor(&journal);
        let has_gaps =
            |actor: &Actor| recording.is_by(actor) && missed_spans_by_actor.contains_key(&actor.name);
        if journal.iter().any(|entry| matches!(entry, Entry::RecordingStopped { .. }))
            || live.iter().flat_map(|version| &version.config.actors).any(has_gaps)
        {
            log::warn!("the recording is incomplete, so the replay has less than was seen live");
        }
        let framing = self.new_framing(&live, &manifest)?;
        let is_rebuilt = framing.is_some();
        if is_rebuilt && recording.event_recorder.is_some() {
            return Err(UsageError("triggered hits cannot be built into other frames".to_owned()).into());
        }
        let uses_everything = flags.all || is_rebuilt;
        let versions = self.offline_versions(live, framing, &recording, &manifest, components)?;
        let has_same_engines =
            user_engine_checks::are_unchanged(&journal, versions.iter().map(|version| &version.config));
        // When the frames are built again, `file-source` reads the raw files and checks them against the
        // manifest itself.
        let is_intact = is_rebuilt || recording.check(run, &manifest, !flags.selection.has_range())?;
        let options = ReplayOptions {
            run_directory: Some(run.to_owned()),
            misses: if uses_everything { BTreeMap::new() } else { missed_spans_by_actor },
            is_one_of_many: false,
        };
        Ok(Prepared { versions, options, uses_everything, is_unchanged: is_intact && has_same_engines })
    }

    /// Leaves out the versions of the graph that were not in force between `--from` and `--to`.
    fn in_range(&self, mut versions: Vec<Version>) -> Vec<Version> {
        let SelectionFlags { from, to, .. } = self.flags.selection;
        if let Some(from) = from {
            versions.drain(..versions[1..].partition_point(|version| version.from_ns <= from));
        }
        versions
            .truncate(1 + versions[1..].partition_point(|version| to.is_none_or(|to| version.from_ns < to)));
        versions
    }

    /// Returns each version of the run's own graph, or only the graph of `--config` if that was given.
    fn versions(
        &self,
        manifest: &Manifest,
        journal: &[Entry],
        components: &Components,
    ) -> Result<Vec<Version>> {
        if let Some(path) = &self.flags.config {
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
            if !self.flags.run_programs {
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
        self.flags
            .set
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
        recording: &Recording,
        manifest: &Manifest,
        components: &Components,
    ) -> Result<VecDeque<Version>> {
        if framing.is_some() && live.len() > 1 {
            log::warn!("the frames are built again, so the run's live changes are not followed");
            live.truncate(1);
        }
        let source = source_of(&live[0].config, manifest)?;
        let is_replayed = |actor: &&Actor| {
            let records_again =
                actor.is_raw_recorder() || actor.is_event_recorder() && recording.event_recorder.is_some();
            actor.sources == source.sources && !records_again && !actor.plan.exports
        };
        let mixed = live[0].config.actors.iter().filter(|actor| actor.sources.len() > 1);
        for actor in mixed.filter(|actor| actor.sources.contains(&source.name)) {
            log::warn!("`{}` is left out: it needs another source too", actor.name);
        }
        let mut reader = match framing {
            Some(mut source) => {
                // If `time_from` were left unset, `file-source` would take it from the run's manifest.
                source.entry("time_from").or_insert("timestamp".into());
                source.extend(file_source(self.run)?);
                source
            }
            None => self.run_source(
                recording,
                manifest,
                live[1..].iter().map(|version| version.from_ns).collect(),
            )?,
        };
        reader.extend(self.flags.selection.source_settings()?);
        let directory = self.flags.into.clone().unwrap_or_else(|| self.run.join(REPLAYS));
        let is_known = |edit: &&Edit| live.iter().any(|version| version.config.actor(&edit.actor).is_some());

        let version = |Version { from_ns, config, renewed }: &Version| {
            let replayed = config.actors.iter().filter(is_replayed);
            let mut actors = ConfigTable::new();
            for actor in replayed {
                let mut settings = replay_settings(actor);
                if actor.plan.takes == [FRAMES] && actor.plan.gives == Some(HITS) {
                    settings.extend(self.flags.selection.decoder_settings());
                }
                settings.extend(recording.trigger_settings(
                    self.run,
                    actor,
                    config,
                    manifest,
                    &self.flags.set,
                )?);
                actors.insert(actor.name.clone(), settings.into());
            }
            actors[&source.name] = reader.clone().into();
            let runs = json!({ "directory": directory.to_str(), "notes": manifest.notes });
            let mut graph = config_table(json!({ "runs": runs, "actors": actors }));
            // Skip a `--set` edit if its actor exists only in other versions of the graph. If its actor
            // exists in no version, apply the edit anyway, so that it fails with an error.
            let edits =
                self.flags.set.iter().filter(|edit| config.actor(&edit.actor).is_some() || !is_known(edit));
            edits
                .filter(|edit| !is_framing_edit(edit, source))
                .try_for_each(|edit| edit.apply(&mut graph))?;
            let config = Config::new(&graph, components).map_err(UsageError::from)?;
            Ok(Version { from_ns: *from_ns, config, renewed: renewed.clone() })
        };
        live.iter().map(version).collect()
    }

    /// The settings of a `run-source` that reads the recording, with the frame length and links that the run
    /// had. At each of the times `changes_ns`, the source pauses until the next version of the graph is
    /// applied.
    fn run_source(
        &self,
        recording: &Recording,
        manifest: &Manifest,
        changes_ns: Vec<u64>,
    ) -> Result<ConfigTable> {
        let takes_late = self.flags.all && recording.event_recorder.is_none();
        let late = if takes_late { recorded_files(self.run, Role::Late)? } else { Vec::new() };
        let live = manifest.source_framing();
        let sending = sending_links(manifest).filter(|count| (1..=64).contains(count));
        let links = live.links.or(sending.map(LinkList::Count));
        let source = json!({
            "engine": "run-source", "raw": serde_json::to_value(&recording.files)?,
            "late": serde_json::to_value(late)?, "run": manifest.run, "changes_ns": changes_ns,
            "links": links, "frame_ns": live.frame_ns, "time_from": live.time_from,
            "share": live.share,
        });
        Ok(config_table(source))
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
fn replay_settings(actor: &Actor) -> ConfigTable {
    let mut settings = unpinned_settings(actor);
    if let Some(path) = actor.path() {
        let format = if path.to_lowercase().ends_with(".parquet") { "parquet" } else { "csv" };
        settings.shift_remove("path");
        settings.entry("format").or_insert(format.into());
    }
    settings
}
