//! Corrects the notes, the conditions or the quality mark of a closed run. The manifest keeps the old values.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use readout_files::output::write_atomically;
use readout_store::MANIFEST;
use serde::Deserialize;
use serde_json::{Value, json};

use super::conditions::{ConditionOptions, check_length};
use super::manifest::{Manifest, Quality, RunState};
use super::manifest_file::lock_closed_manifest;
use super::on_close_queue::QueuedRun;

/// The keys of a manifest that an operator may correct.
const KEYS: [&str; 5] = ["notes", "quality", "beam_gev", "position", "conditions"];

/// A quality mark as an operator gives it.
#[derive(Clone, Copy, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum QualityOption {
    Good,
    Suspect,
    Bad,
    None,
}

/// What to correct in a closed run. Whatever is not given stays as it is.
#[derive(Args, Default, Deserialize)]
pub struct AmendOptions {
    /// The run's quality mark
    #[arg(long, value_name = "MARK", ignore_case = true)]
    quality: Option<QualityOption>,
    /// The run's notes
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    notes: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    conditions: ConditionOptions,
}

impl AmendOptions {
    /// The keys that the JSON form of the options may have.
    pub const KEYS: [&str; 5] = KEYS;

    pub(crate) fn of_notes(notes: String) -> Self {
        Self { notes: Some(notes), ..Self::default() }
    }

    /// Corrects the manifest in a closed run's directory, and returns a message for the operator.
    pub fn apply(&self, directory: &Path) -> Result<String> {
        check_length("the notes", self.notes.as_deref().unwrap_or_default())?;
        let _lock = lock_closed_manifest(directory)
            .with_context(|| format!("there is no run in {}", directory.display()))?;
        let mut manifest = Manifest::read(directory)?;
        let run = manifest.run;
        ensure!(
            manifest.state != RunState::Open,
            "run {run} is still open, and only a closed run is amended"
        );
        let before = json!(manifest);
        manifest.conditions = self.conditions.applied_to(manifest.conditions)?;
        manifest.notes = self.notes.clone().unwrap_or(manifest.notes);
        manifest.quality = self.quality.map_or(manifest.quality, |quality| match quality {
            QualityOption::Good => Some(Quality::Good),
            QualityOption::Suspect => Some(Quality::Suspect),
            QualityOption::Bad => Some(Quality::Bad),
            QualityOption::None => None,
        });
        let after = json!(manifest);
        let changed = Vec::from_iter(KEYS.into_iter().filter(|key| before[key] != after[key]));
        if changed.is_empty() {
            return Ok(format!("run {run} is unchanged"));
        }
        for key in &changed {
            manifest.keep_old_value(key, before[key].clone());
        }
        let write = || {
            // The command is queued first, so that no crash leaves an amended run marked as done.
            QueuedRun::of(&directory.canonicalize()?).queue_again()?;
            replace_keys(directory, &json!(manifest), changed.iter().copied().chain(["amendments"]))
        };
        write()
            .with_context(|| format!("run {run} is NOT amended: cannot write in {}", directory.display()))?;
        Ok(format!("run {run} is amended: {}", changed.join(", ")))
    }
}

/// Replaces some keys of the manifest on disk, in one step. Keys that this program does not know are kept.
fn replace_keys<'a>(directory: &Path, new: &Value, keys: impl Iterator<Item = &'a str>) -> io::Result<()> {
    let path = directory.join(MANIFEST);
    let mut stored: Value = serde_json::from_slice(&fs::read(&path)?)?;
    for key in keys {
        stored[key] = new[key].clone();
    }
    write_atomically(&path, format!("{stored:#}\n").as_bytes())?;
    File::open(directory)?.sync_all()
}
