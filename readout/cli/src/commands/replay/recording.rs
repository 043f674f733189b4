//! Chooses which of a run's files a replay reads: the raw files, or the triggered hits of an
//! `event-recorder`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use readout_api::{nearest, recorded_triggers};
use readout_appliance::config::{Actor, Config, ConfigTable, Edit, config_table};
use readout_appliance::exit_codes::UsageError;
use readout_appliance::runs::Manifest;
use readout_console::log;
use readout_console::log::Level;
use readout_data::Column;
use readout_receive::{recorded_files, triggered_files};
use readout_store::{FileEntry, Role, split_recorder_name};
use serde_json::json;

pub struct Recording {
    /// The files of frames, in order.
    pub files: Vec<PathBuf>,
    /// The actor that wrote them, unless they are the raw files.
    pub event_recorder: Option<String>,
    said: RefCell<BTreeSet<String>>,
}

impl Recording {
    /// Chooses the files of the `asked` event recorder, or else the raw files, or else those of the run's
    /// only event recorder.
    pub fn choose(run: &Path, manifest: &Manifest, asked: Option<&str>) -> Result<Self> {
        let name = run.display();
        let raw = recorded_files(run, Role::Raw)?;
        let mut triggered = triggered_files(run)?;
        let (files, event_recorder) = match asked {
            Some(actor) => {
                let suggestion = nearest(actor, triggered.keys().map(String::as_str)).to_string();
                let missing = || UsageError(format!("{name} has no triggered hits of `{actor}`{suggestion}"));
                (triggered.remove(actor).ok_or_else(missing)?, Some(actor.to_owned()))
            }
            None if !raw.is_empty() => (raw, None),
            None if triggered.len() > 1 => {
                let actors = Vec::from_iter(triggered.into_keys()).join(" and ");
                let why = format!("{name} has the triggered hits of {actors}; choose with --triggered");
                return Err(UsageError(why).into());
            }
            None => {
                let (actor, files) =
                    triggered.pop_first().ok_or_else(|| anyhow!("{name} has no raw data"))?;
                (files, Some(actor))
            }
        };
        let recording = Self { files, event_recorder, said: RefCell::default() };
        for file in recording.listed(manifest) {
            ensure!(run.join(&file.name).exists(), "{name} lacks {}", file.name);
        }
        Ok(recording)
    }

    /// Returns the manifest's entries for the files of frames, and for any files of triggers.
    fn listed<'a>(&'a self, manifest: &'a Manifest) -> impl Iterator<Item = &'a FileEntry> {
        manifest.files.iter().filter(|file| match &self.event_recorder {
            None => file.role == Role::Raw,
            Some(actor) => {
                split_recorder_name(&file.name).is_some_and(|(prefix, _)| prefix == actor)
                    || file.name.starts_with(&format!("{}.", recorded_triggers::file_stem(actor)))
            }
        })
    }

    pub fn is_by(&self, actor: &Actor) -> bool {
        self.event_recorder.as_ref().map_or(actor.is_raw_recorder(), |name| *name == actor.name)
    }

    /// Returns whether the files still match the manifest, and warns of each that does not. Their checksums
    /// are verified only if `reads_all`.
    pub fn check(&self, run: &Path, manifest: &Manifest, reads_all: bool) -> Result<bool> {
        let mut is_intact = true;
        for file in self.listed(manifest) {
            if !file.is_unchanged(run, reads_all)? {
                log::warn!("{} has changed since it was recorded", run.join(&file.name).display());
                is_intact = false;
            }
        }
        Ok(is_intact)
    }

    /// If `actor` is the trigger whose hits were recorded, returns the setting that makes it take its
    /// triggers from the run. Triggering again on only those hits would give other events.
    pub fn trigger_settings(
        &self,
        run: &Path,
        actor: &Actor,
        graph: &Config,
        manifest: &Manifest,
        edits: &[Edit],
    ) -> Result<ConfigTable> {
        let name = &actor.name;
        let Some(recorder) = self.event_recorder.as_ref().filter(|_| actor.plan.is_trigger) else {
            return Ok(ConfigTable::new());
        };
        let files = recorded_triggers::files_of(run, recorder);
        let own = manifest.settings.get("actors").map(|actors| &actors[name]).filter(|own| own.is_object());
        let passes_events_on = |later: &Actor, port| !later.plan.is_trigger && later.passes_on(port);
        let is_recorded = match graph.actor(recorder) {
            Some(_) => graph.feeds_through(name, recorder, passes_events_on),
            None => own.is_some(),
        };
        if files.is_empty() || !is_recorded {
            log::warn!(
                "the triggers of `{name}` were not recorded, so it has only the hits that `{recorder}` kept"
            );
            return Ok(ConfigTable::new());
        }
        if edits.iter().any(|edit| edit.actor == *name && edit.key() == "lines") {
            let why = format!("`{name}` takes its triggers from the recording, so its `lines` cannot change");
            return Err(UsageError(why).into());
        }
        self.say_once(Level::Info, format!("`{name}` takes its triggers from {}", files[0].display()));
        for edit in edits.iter().filter(|edit| edit.actor == *name || graph.feeds(&edit.actor, name)) {
            let text = format!(
                "changing `{}` cannot change the recorded triggers, or add hits from outside their windows",
                edit.actor
            );
            self.say_once(Level::Warning, text);
        }
        if graph.actor(recorder).is_some_and(|recorder| recorder.upstream.column(Column::PARENT).is_some()) {
            let text = format!(
                "`{recorder}` kept only the hits of islands, so the events of `{name}` lack their other \
                 hits, and results may differ from the run's"
            );
            self.say_once(Level::Warning, text);
        }
        let recorded_ns = match own {
            Some(own) if graph.actor(recorder).is_none() => &own["readout_ns"],
            _ => &actor.plan.values["readout_ns"],
        };
        Ok(config_table(json!({ "recorded": serde_json::to_value(files)?, "recorded_ns": recorded_ns })))
    }

    /// Logs a message, unless an earlier version of the graph has given the same.
    fn say_once(&self, level: Level, text: String) {
        if self.said.borrow_mut().insert(text.clone()) {
            if level == Level::Warning { log::warn!("{text}") } else { log::info!("{text}") }
        }
    }
}
