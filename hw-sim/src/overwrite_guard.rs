//! Keeps the emulator's output files from destroying other data. They replace earlier files only after
//! everything has been sent, and never replace a real crate's data.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_files::output::{self, FileKind, Replacement, has_early_key, is_stream, starts_with};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::Options;
use crate::options::Target;

/// The extended attribute that marks a data file as the emulator's, because the content alone looks like a
/// real crate's. The value is the file's length and modification time, from [`stamp`].
const EMULATED_ATTRIBUTE: &str = "user.hw-sim";

const TRUTH: FileKind = FileKind { name: "a truth file", recognises: |head| has_early_key(head, "runs") };
const PARTICLES: FileKind =
    FileKind { name: "a table of particles", recognises: |head| starts_with(head, "run,kind,") };

/// Every output path in `options`, with the kind of file that is written there.
fn outputs(options: &mut Options) -> Vec<(&mut PathBuf, FileKind)> {
    let data = options.to.iter_mut().filter_map(|target| match target {
        Target::File(path) => Some((path, FileKind::DATA)),
        Target::Network(_) => None,
    });
    let truths = [
        (&mut options.truth, TRUTH),
        (&mut options.truth_hits, FileKind::TABLE),
        (&mut options.desy.truth_events, PARTICLES),
    ];
    data.chain(truths.into_iter().filter_map(|(path, kind)| Some((path.as_mut()?, kind)))).collect()
}

/// Refuses an output that would overwrite an input, a file of another kind, or data that was not emulated.
pub fn check(options: &mut Options) -> Result<(), String> {
    let inputs = options.replay.clone();
    let data = data_paths(options);
    let outputs = outputs(options);
    let outputs: Vec<_> = outputs.iter().map(|(path, kind)| (path.as_path(), *kind)).collect();
    let inputs: Vec<&Path> = inputs.iter().map(PathBuf::as_path).collect();
    output::check(&outputs, &inputs).map_err(|refused| refused.why)?;
    let holds_data = |path: &&PathBuf| path.metadata().is_ok_and(|file| file.len() > 0);
    match data.iter().filter(holds_data).find(|path| !is_marked(path)) {
        Some(path) => Err(format!(
            "{} exists and may be a crate's data, so it is not replaced; choose another name, or remove it",
            path.display()
        )),
        None => Ok(()),
    }
}

/// The paths of the regular files among the `--to` targets.
pub fn data_paths(options: &Options) -> Vec<PathBuf> {
    let paths = options.to.iter().filter_map(|target| match target {
        Target::File(path) if !is_stream(path) => Some(path.clone()),
        Target::File(_) | Target::Network(_) => None,
    });
    paths.collect()
}

/// A file's length and modification time, which change if anything else writes to it.
fn stamp(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    Some(format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()))
}

fn is_marked(path: &Path) -> bool {
    let mut mark = [0; 64];
    let length = getxattr(path, EMULATED_ATTRIBUTE, &mut mark).ok();
    length.zip(stamp(path)).is_some_and(|(length, stamp)| mark[..length] == *stamp.as_bytes())
}

/// Marks a finished file as emulated. On a file system without extended attributes the file stays unmarked,
/// and so is never replaced.
pub fn mark_as_emulated(path: &Path) {
    if let Some(stamp) = stamp(path) {
        let _ = setxattr(path, EMULATED_ATTRIBUTE, stamp.as_bytes(), XattrFlags::empty());
    }
}

/// Opens each output file. Replaces its path in `options` with the path that is actually written, which may
/// be a temporary one.
pub fn open(options: &mut Options) -> Result<Vec<Replacement>> {
    let open = |(path, _): (&mut PathBuf, FileKind)| {
        let file = Replacement::open(path).with_context(|| format!("cannot write {}", path.display()))?;
        if let Some(written) = file.path() {
            written.clone_into(path);
        }
        Ok(file)
    };
    outputs(options).into_iter().filter(|(path, _)| !is_stream(path)).map(open).collect()
}
