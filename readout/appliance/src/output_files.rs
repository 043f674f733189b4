//! The files that a command writes at paths that the user chose. A path that would destroy data is refused,
//! and an earlier result is replaced only once the job has ended well.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_api::FinishedOutput;
use readout_console::log;
use readout_files::output::{self, FileKind, Replacement};
use serde_json::Value;

use crate::config::{Actor, Config, ConfigError};
use crate::exit_codes::UsageError;

/// Refuses a graph in which one of the output files would overwrite an input, another output or other data.
pub fn check_graph(config: &Config) -> Result<(), ConfigError> {
    let writers: Vec<_> = writers(config).collect();
    let outputs: Vec<_> = writers.iter().map(|&(_, output)| output).collect();
    check(&outputs, &inputs(config))
        .map_err(|refused| writers[refused.index].0.config_error("path", refused.why))
}

/// Refuses a `runs.directory` that is inside a recorded run.
pub fn check_store(config: &Config) -> Result<(), ConfigError> {
    match output::enclosing_run(&config.runs.directory).filter(|_| config.keeps_runs()) {
        Some(run) => {
            let why = format!("{} is a recorded run; name the directory that holds the runs", run.display());
            Err(ConfigError::new(&["runs", "directory"], why))
        }
        None => Ok(()),
    }
}

fn check(outputs: &[(&Path, FileKind)], inputs: &[PathBuf]) -> Result<(), output::Refused> {
    output::check(outputs, &Vec::from_iter(inputs.iter().map(PathBuf::as_path)))
}

fn writers(config: &Config) -> impl Iterator<Item = (&Actor, (&Path, FileKind))> {
    config
        .actors
        .iter()
        .filter_map(|actor| actor.plan.output.as_ref().map(|(path, kind)| (actor, (&**path, *kind))))
}

/// Returns every path that the graph might read. Every setting that takes arbitrary text is treated as a
/// possible file name.
fn inputs(config: &Config) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for actor in &config.actors {
        let Some(Value::Object(given)) = config.original.get("actors").map(|actors| &actors[&actor.name])
        else {
            continue;
        };
        let mut settings = given.clone();
        actor.kind.resolve_paths(&mut settings, &config.base_directory);
        let texts = actor.kind.free_form_strings(&settings).into_iter();
        let read = texts.filter(|(key, _)| *key != "path" || actor.plan.output.is_none());
        paths.extend(read.flat_map(|(_, texts)| texts).map(|(_, text)| PathBuf::from(text)));
    }
    paths
}

/// A small output file that is written in one piece when a command ends. The path is checked at the start, so
/// that a mistake shows before any beam time has been spent.
pub struct ResultFile {
    path: PathBuf,
    /// Keeps a named pipe open after the check, because closing the pipe would tell its reader that the data
    /// had ended.
    _held_open: Option<Replacement>,
}

impl ResultFile {
    /// Checks that each of the given `paths` can be written, and that it clashes neither with the others nor
    /// with the files of `config`.
    pub fn prepare<const N: usize>(
        paths: [(Option<&Path>, FileKind); N],
        config: Option<&Config>,
    ) -> Result<[Option<Self>; N]> {
        let result_files = paths.iter().filter_map(|&(path, kind)| Some((path?, kind)));
        let outputs: Vec<_> =
            config.into_iter().flat_map(writers).map(|(_, output)| output).chain(result_files).collect();
        check(&outputs, &config.map(inputs).unwrap_or_default())
            .map_err(|refused| UsageError(refused.why))?;
        let mut files = [const { None }; N];
        for (file, (path, _)) in files.iter_mut().zip(paths) {
            *file = path.map(Self::open).transpose()?;
        }
        Ok(files)
    }

    fn open(path: &Path) -> Result<Self> {
        let trial = Replacement::open(path).with_context(|| cannot_write(path))?;
        Ok(Self { path: path.to_owned(), _held_open: Some(trial).filter(|trial| trial.path().is_none()) })
    }

    /// Returns the path that the user gave.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether writing the file would replace an earlier result.
    pub fn would_replace_earlier(&self) -> bool {
        !output::is_stream(&self.path) && self.path.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// Writes the whole file in one step, replacing any earlier result.
    pub fn write(&self, content: impl AsRef<[u8]>) -> Result<()> {
        output::write_atomically(&self.path, content.as_ref()).with_context(|| cannot_write(&self.path))
    }

    /// Writes the file under a name that marks it as unfinished, and leaves the earlier result in place.
    pub fn write_beside(&self, content: impl AsRef<[u8]>) -> Result<()> {
        let path = output::free_path(&self.path, output::PARTIAL);
        output::write_atomically(&path, content.as_ref()).with_context(|| cannot_write(&path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// How a job ended. This decides whether its output files replace those of an earlier job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The job processed all its input.
    Whole,
    /// The job processed part of its input, and its result is worth keeping.
    Partial,
    /// The job failed, and can be run again.
    Failed,
    /// No data arrived.
    Empty,
}

/// Whether [`replace_earlier`] kept any earlier result file, or failed to replace one.
#[derive(Default)]
pub(crate) struct Replaced {
    /// Whether any earlier result file was deliberately kept, and not replaced by this job's output.
    pub has_left_earlier: bool,
    /// Whether any output file could not be moved to its final path.
    pub has_failed: bool,
}

/// Replaces each earlier result file with the job's new output, if the job processed all its input and that
/// output is complete. Otherwise the earlier result stays, with a warning.
pub(crate) fn replace_earlier(
    outputs: Vec<FinishedOutput>,
    ending: Ending,
    has_job_failed: bool,
) -> Replaced {
    let mut replaced = Replaced::default();
    for FinishedOutput { file, is_whole } in outputs {
        let (Some(earlier), Some(written)) = (file.earlier().map(Path::to_owned), file.path()) else {
            // There was no earlier result, so the output was written in its final place.
            if ending != Ending::Empty || !has_job_failed {
                file.keep();
            }
            continue;
        };
        let earlier = earlier.display();
        match ending {
            Ending::Whole if is_whole => {
                if let Err(error) = file.commit() {
                    log::error!("cannot replace {earlier}: {error}");
                    replaced.has_failed = true;
                }
            }
            Ending::Whole | Ending::Partial => {
                replaced.has_left_earlier = true;
                log::warn!("{earlier} is left as it was; the unfinished result is in {}", written.display());
                file.keep();
            }
            Ending::Failed | Ending::Empty => {
                replaced.has_left_earlier = true;
                log::warn!("{earlier} is left as it was");
            }
        }
    }
    replaced
}
