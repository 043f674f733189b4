//! The files that the emulator writes. They replace earlier ones only once all has been sent.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_files::output::{self, Kind, Replacement, has_early_key, is_stream, starts_with};

use crate::Options;
use crate::options::Target;

const TRUTH: Kind = Kind { name: "a truth file", recognises: |head| has_early_key(head, "runs") };
const PARTICLES: Kind =
    Kind { name: "a table of particles", recognises: |head| starts_with(head, "run,kind,") };

fn outputs(options: &mut Options) -> Vec<(&mut PathBuf, Kind)> {
    let data = options.to.iter_mut().filter_map(|target| match target {
        Target::File(path) => Some((path, Kind::DATA)),
        Target::Network(_) => None,
    });
    let truths = [
        (&mut options.truth, TRUTH),
        (&mut options.truth_hits, Kind::TABLE),
        (&mut options.desy.truth_events, PARTICLES),
    ];
    data.chain(truths.into_iter().filter_map(|(path, kind)| Some((path.as_mut()?, kind)))).collect()
}

/// Refuses an output that would destroy something.
pub fn check(options: &mut Options) -> Result<(), String> {
    let inputs = options.replay.clone();
    let outputs = outputs(options);
    let outputs: Vec<_> = outputs.iter().map(|(path, kind)| (path.as_path(), *kind)).collect();
    let inputs: Vec<&Path> = inputs.iter().map(PathBuf::as_path).collect();
    output::check(&outputs, &inputs).map_err(|refused| refused.why)
}

/// Opens each file, and has `options` name the one that is really to be written.
pub fn open(options: &mut Options) -> Result<Vec<Replacement>> {
    let open = |(path, _): (&mut PathBuf, Kind)| {
        let file = Replacement::open(path).with_context(|| format!("cannot write {}", path.display()))?;
        file.path().into_iter().for_each(|written| written.clone_into(path));
        Ok(file)
    };
    outputs(options).into_iter().filter(|(path, _)| !is_stream(path)).map(open).collect()
}
