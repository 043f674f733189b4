//! The files that a command writes at paths of the user's choosing: refusing those that would destroy
//! something, and replacing earlier results once the job has ended well.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_api::FinishedOutput;
use readout_console::log;
use readout_files::output::{self, FileKind, Replacement};
use serde_json::Value;

use crate::config::{Actor, Config, ConfigError};
use crate::exit::UsageError;

/// Refuses a graph whose own outputs would destroy something.
pub fn check_graph(config: &Config) -> Result<(), ConfigError> {
    let writers: Vec<_> = writers(config).collect();
    let outputs: Vec<_> = writers.iter().map(|&(_, output)| output).collect();
    check(&outputs, &inputs(config))
        .map_err(|refused| writers[refused.index].0.config_error("path", refused.why))
}

/// Refuses a directory for runs that lies in a recorded run.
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

/// Whatever the graph might read: any text in an actor's settings can name a file.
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

/// A small output that is written at the end. A wrong path comes to light now, and not after the beam has
/// gone.
pub struct ResultFile {
    path: PathBuf,
    /// The reader of a named pipe would take its closing for the end.
    _held_open: Option<Replacement>,
}

impl ResultFile {
    /// Checks each of `paths` that is given: against the others, and against the graph if there is one.
    pub fn prepare<const N: usize>(
        paths: [(Option<&Path>, FileKind); N],
        config: Option<&Config>,
    ) -> Result<[Option<Self>; N]> {
        let own = paths.iter().filter_map(|&(path, kind)| Some((path?, kind)));
        let outputs: Vec<_> =
            config.into_iter().flat_map(writers).map(|(_, output)| output).chain(own).collect();
        check(&outputs, &config.map(inputs).unwrap_or_default())
            .map_err(|refused| UsageError(refused.why))?;
        let mut reports = [const { None }; N];
        for (report, (path, _)) in reports.iter_mut().zip(paths) {
            *report = path.map(Self::open).transpose()?;
        }
        Ok(reports)
    }

    fn open(path: &Path) -> Result<Self> {
        let trial = Replacement::open(path).with_context(|| cannot_write(path))?;
        Ok(Self { path: path.to_owned(), _held_open: Some(trial).filter(|trial| trial.path().is_none()) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it would take the place of an earlier one.
    pub fn replaces(&self) -> bool {
        !output::is_stream(&self.path) && self.path.metadata().is_ok_and(|file| file.len() > 0)
    }

    pub fn write(&self, content: impl AsRef<[u8]>) -> Result<()> {
        output::write_atomically(&self.path, content.as_ref()).with_context(|| cannot_write(&self.path))
    }

    /// Writes it as an unfinished result, and leaves the earlier one.
    pub fn write_beside(&self, content: impl AsRef<[u8]>) -> Result<()> {
        let path = output::free_path(&self.path, output::PARTIAL);
        output::write_atomically(&path, content.as_ref()).with_context(|| cannot_write(&path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// How a job ended, as far as its outputs are concerned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// It went part of the way, and what it has is worth keeping.
    Partial,
    /// It failed, and can be run again.
    Failed,
    /// No data came.
    Empty,
}

/// Puts a job's outputs in place of the earlier results, or else leaves those. Says whether that worked.
pub fn settle(outputs: Vec<FinishedOutput>, ending: Ending, has_failed: bool) -> bool {
    let mut is_fine = true;
    for FinishedOutput { file, is_whole } in outputs {
        let (Some(earlier), Some(written)) = (file.earlier().map(Path::to_owned), file.path()) else {
            // With nothing to replace, it has been written in place.
            if ending != Ending::Empty || !has_failed {
                file.keep();
            }
            continue;
        };
        let earlier = earlier.display();
        match ending {
            Ending::Whole if is_whole => {
                if let Err(error) = file.commit() {
                    log::error!("cannot replace {earlier}: {error}");
                    is_fine = false;
                }
            }
            Ending::Whole | Ending::Partial => {
                let text =
                    format!("{earlier} is left as it was; the unfinished result is in {}", written.display());
                log::warn!("{text}");
                file.keep();
            }
            Ending::Failed | Ending::Empty => {
                log::warn!("{earlier} is left as it was")
            }
        }
    }
    is_fine
}
