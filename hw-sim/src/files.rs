//! The files that the emulator writes. They replace earlier ones only once all has been sent.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_files::output::{self, FileKind, Replacement, has_early_key, is_stream, starts_with};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::Options;
use crate::options::Target;

/// Emulated data looks like a crate's, so this attribute tells them apart. It holds the file's [`stamp`].
const MARK: &str = "user.hw-sim";

const TRUTH: FileKind = FileKind { name: "a truth file", recognises: |head| has_early_key(head, "runs") };
const PARTICLES: FileKind =
    FileKind { name: "a table of particles", recognises: |head| starts_with(head, "run,kind,") };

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

/// Refuses an output that would destroy something.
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

/// The regular files that the data goes to.
pub fn data_paths(options: &Options) -> Vec<PathBuf> {
    let paths = options.to.iter().filter_map(|target| match target {
        Target::File(path) if !is_stream(path) => Some(path.clone()),
        Target::File(_) | Target::Network(_) => None,
    });
    paths.collect()
}

/// What changes if anything else is written to a file.
fn stamp(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    Some(format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()))
}

fn is_marked(path: &Path) -> bool {
    let mut mark = [0; 64];
    let length = getxattr(path, MARK, &mut mark).ok();
    length.zip(stamp(path)).is_some_and(|(length, stamp)| mark[..length] == *stamp.as_bytes())
}

/// Marks a finished file as emulated. On a file system that cannot, it is just never replaced.
pub fn mark(path: &Path) {
    let _ = stamp(path).map(|stamp| setxattr(path, MARK, stamp.as_bytes(), XattrFlags::empty()));
}

/// Opens each file, and has `options` name the one that is really to be written.
pub fn open(options: &mut Options) -> Result<Vec<Replacement>> {
    let open = |(path, _): (&mut PathBuf, FileKind)| {
        let file = Replacement::open(path).with_context(|| format!("cannot write {}", path.display()))?;
        file.path().into_iter().for_each(|written| written.clone_into(path));
        Ok(file)
    };
    outputs(options).into_iter().filter(|(path, _)| !is_stream(path)).map(open).collect()
}
