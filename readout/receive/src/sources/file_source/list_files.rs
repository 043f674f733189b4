//! Expands the user's paths into a list of files, and checks recorded runs against their manifests.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use readout_api::frame_building_settings::Framing;
use readout_api::{Context, counters};
use readout_console::log::Level;
use readout_runtime::Result;
use readout_store::Role;

use crate::files::{RecordedRun, recorded_files, triggered_files};

/// Lists the files that are `given`, with each run's directory replaced by its files. No file is listed
/// twice. `is_framing_changed` says whether the source's settings differ from those of a recorded run. A
/// run's checksums are verified only if `reads_all`.
pub fn list_files<'a>(
    given: impl Iterator<Item = &'a Path>,
    is_framing_changed: impl Fn(&Framing) -> bool,
    reads_all: bool,
    context: &Context,
) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    let mut seen = BTreeSet::new();
    for named in given {
        let cannot_read = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", named.display());
        let files = if named.is_dir() {
            files_of_run(named, &is_framing_changed, reads_all, context)
        } else {
            Ok(vec![named.to_owned()])
        };
        for path in files.map_err(|error| cannot_read(&error))? {
            let file = path.metadata().map_err(|error| cannot_read(&error))?;
            if seen.insert((file.dev(), file.ino())) {
                paths.push(path);
            } else {
                context.log(Level::Warning, format!("{} is named twice, and is read once", path.display()));
            }
        }
    }
    Ok(paths)
}

/// Lists a recorded run's files, and warns of any that are missing or have changed. The files of slices that
/// fitted no frame ("unbuilt") are listed only if the frame-building settings have changed, since the same
/// settings would set those slices aside again.
fn files_of_run(
    directory: &Path,
    is_framing_changed: impl Fn(&Framing) -> bool,
    reads_all: bool,
    context: &Context,
) -> Result<Vec<PathBuf>> {
    let recorded = RecordedRun::read(directory);
    let is_rebuilt = recorded.as_ref().is_some_and(|recorded| is_framing_changed(&recorded.framing));
    let mut paths = Vec::new();
    for role in [Role::Raw, Role::Late].into_iter().chain(is_rebuilt.then_some(Role::Unbuilt)) {
        paths.extend(recorded_files(directory, role)?);
    }
    let has_raw_files = !paths.is_empty();
    if !has_raw_files {
        let mut triggered = triggered_files(directory)?;
        if triggered.len() > 1 {
            let actors = Vec::from_iter(triggered.into_keys()).join(" and ");
            return Err(
                format!("it has the triggered hits of {actors}; name the files of one of them").into()
            );
        }
        paths = triggered.pop_first().unwrap_or_default().1;
    }
    if paths.is_empty() {
        return Err("it is a directory, and not that of a run with raw data; name its files".into());
    }
    for file in recorded.iter().flat_map(|recorded| &recorded.files) {
        let path = directory.join(&file.name);
        let (counter, amount, why) = match file.role {
            Role::Raw | Role::Late if !path.exists() => (counters::DAMAGE_UNREADABLE_FILE, 1, "is missing"),
            Role::Triggered if !has_raw_files && !path.exists() => {
                (counters::DAMAGE_UNREADABLE_FILE, 1, "is missing")
            }
            _ if paths.contains(&path) && !file.is_unchanged(directory, reads_all)? => {
                (counters::DAMAGE_CHANGED_FILE, 1, "has changed since it was recorded")
            }
            Role::Unbuilt if !is_rebuilt => (
                counters::SLICES_UNBUILT,
                file.items,
                "holds slices that fitted no frame; it is read if `links`, `frame_ns` or \
                 `time_from` is changed",
            ),
            _ => continue,
        };
        context.counter(counter).add(amount);
        context.log(Level::Warning, format!("{} {why}", path.display()));
    }
    if recorded.is_some_and(|recorded| recorded.is_incomplete) && !is_rebuilt {
        let text = format!("{} is an incomplete run; `readout verify` says why", directory.display());
        context.log(Level::Warning, text);
    }
    Ok(paths)
}
