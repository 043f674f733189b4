//! Finds the recorded runs that several appliances made side by side, each of its share of one stream.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use readout_api::run_parts::{FramesHad, RunPart, group_into_crate_runs};

use super::recorded_run::{RecordedRun, run_directory_of};

/// The run of the crates that a recorded run is a part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CrateRun {
    index: usize,
    /// The run number in Prestart, if any of the appliances had it.
    pub number: Option<u32>,
}

/// Among the recorded runs that `paths` are or lie in, finds those that divide a run of the crates with
/// another appliance's. The keys are their canonical directories.
pub fn shared_recordings<'a>(paths: impl Iterator<Item = &'a Path>) -> BTreeMap<PathBuf, CrateRun> {
    let directory =
        |path: &Path| if path.is_dir() { path.canonicalize().ok() } else { run_directory_of(path) };
    let with_part = |directory: PathBuf| Some((part_in(&directory)?, directory));
    let mut found = Vec::from_iter(paths.filter_map(directory).filter_map(with_part));
    found.sort_by_key(|(part, directory)| {
        (part.frames.arrived_us.as_ref().map(|times| times.start), directory.clone())
    });
    found.dedup_by(|a, b| a.1 == b.1);
    let (parts, directories): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    let is_open =
        Vec::from_iter(directories.iter().map(|it| RecordedRun::read(it).is_some_and(|run| run.is_open)));
    let mut shared = BTreeMap::new();
    for (index, run) in group_into_crate_runs(&parts).into_iter().enumerate() {
        let interleave = |(later, &at): (usize, &usize)| {
            // An open run has gone on past the last frame that its manifest gives.
            run[..later]
                .iter()
                .any(|&other| is_open[other] || parts[other].frames.span.end > parts[at].frames.span.start)
        };
        if run.iter().enumerate().any(interleave) {
            let number = run.iter().find_map(|&at| parts[at].coda_run);
            shared.extend(run.iter().map(|&at| (directories[at].clone(), CrateRun { index, number })));
        }
    }
    shared
}

/// Returns `None` unless the run in `directory` has a share of a stream, and some frames.
fn part_in(directory: &Path) -> Option<RunPart> {
    let run = RecordedRun::read(directory)?;
    let share = run.framing.share.filter(|share| !share.is_whole())?;
    let first = run.first_frame?;
    let last = run.last_frame.unwrap_or(first);
    let frames = FramesHad {
        span: first.frame..last.frame + 1,
        arrived_us: first
            .utc
            .zip(last.utc)
            .map(|(first, last)| first.as_microsecond()..last.as_microsecond()),
        ..FramesHad::default()
    };
    Some(RunPart::new(run.coda_run, share, &directory.parent()?.to_string_lossy(), frames))
}
