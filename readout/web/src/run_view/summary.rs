//! Describes a run for its view: its manifest, its files, and the results that it should have but has not.

use anyhow::Result;
use readout_api::counters;
use readout_appliance::config::hide_secrets;
use readout_appliance::runs::{Manifest, RunListing, RunState};
use serde_json::{Value, json};

use super::file_list::{self, FileKind, ListedFile};
use super::journal::ActorHistory;
use super::run_files::RunFiles;

/// Returns the time that a run's frames cover on the crate's clock, if the run has totals.
fn data_seconds(manifest: &Manifest) -> Option<f64> {
    let frames = manifest.count(counters::FRAMES_EXPECTED)?;
    let frame_ns = manifest.source_framing().frame_ns?;
    Some(frames as f64 * f64::from(frame_ns) * 1e-9)
}

/// Lists the actors that write results and have no file. Histograms and spectral lines are saved only when
/// the run closes or their settings change, so a run that `is_unfinished` also lacks their last parts.
fn unsaved(history: &ActorHistory, files: &[ListedFile], is_unfinished: bool) -> Vec<Value> {
    let describe = |(actor, settings): (&str, &Value)| {
        let kind = FileKind::written_by(settings);
        let parts = files.iter().filter(|file| file.actor.as_deref() == Some(actor)).count();
        let is_unsaved = match kind {
            FileKind::Other => false,
            FileKind::Histogram | FileKind::Lines if is_unfinished => parts < history.versions(actor).len(),
            _ => parts == 0,
        };
        is_unsaved
            .then(|| json!({ "actor": actor, "kind": kind, "path": settings["path"], "saved_parts": parts }))
    };
    history.actors().filter_map(describe).collect()
}

/// A run whose manifest cannot be read still has its files listed, so that they can be viewed.
pub fn read(run: &RunFiles) -> Result<Value> {
    let manifest = run.manifest();
    let history = ActorHistory::read(run, manifest.as_ref().ok());
    let entries = manifest.as_ref().map_or(&[][..], |manifest| &manifest.files);
    let files = file_list::list(run, entries, &history)?;
    let is_unfinished = manifest.as_ref().is_ok_and(|manifest| manifest.state != RunState::Closed);
    let mut summary = json!({
        "directory": run.path.to_string_lossy(),
        "unsaved": unsaved(&history, &files, is_unfinished),
        "files": files,
        "replays": Value::from_iter(run.replays().into_iter().map(|(number, _)| number)),
    });
    match manifest {
        Ok(mut manifest) => {
            manifest.settings = hide_secrets(&manifest.settings);
            summary["data_seconds"] = data_seconds(&manifest).into();
            let tables = manifest.completeness.iter().flat_map(|completeness| &completeness.tables);
            summary["table_completeness"] =
                tables.map(|(actor, coverage)| (actor, coverage.to_string())).collect();
            summary["manifest"] = json!(manifest);
            summary["listing"] = json!(RunListing::new(manifest, &run.path)?);
        }
        Err(error) => summary["manifest_error"] = format!("{error:#}").into(),
    }
    Ok(summary)
}
