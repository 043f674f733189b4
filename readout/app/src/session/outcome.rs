//! How a session went, and saying so.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use readout_engines::Level;

use crate::totals::Totals;
use crate::{Exit, log};

pub struct Outcome {
    pub totals: Totals,
    pub failed: bool,
    pub(super) pipe_closed: bool,
    /// Whether files were left unread.
    pub(super) interrupted: bool,
}

/// Where the totals go as JSON, if anywhere.
pub struct Summary {
    path: Option<PathBuf>,
    /// The reader of a named pipe would take its closing for the end.
    _held_open: Option<File>,
}

impl Summary {
    pub fn new(path: Option<PathBuf>) -> Result<Self> {
        Ok(Self { _held_open: path.as_deref().map(probe).transpose()?, path })
    }
}

/// Opens an output and leaves it as it was. A wrong path should come to light now, and not after the beam has gone.
pub fn probe(path: &Path) -> Result<File> {
    let is_new = !path.exists();
    let file = File::options().create(true).append(true).open(path);
    let file = file.and_then(|file| if is_new { std::fs::remove_file(path) } else { Ok(()) }.map(|()| file));
    file.with_context(|| format!("cannot write {}", path.display()))
}

impl Outcome {
    /// Gives the totals on standard error and in `summary`, and then [concludes](Self::conclude).
    pub fn report(&self, summary: &Summary, damage_counts: bool) -> Result<Exit> {
        if let Some(path) = &summary.path {
            std::fs::write(path, format!("{:#}\n", self.totals.to_json()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if !self.pipe_closed && (!self.failed || self.totals.sum("runs") + self.totals.sum("fleet.runs") > 0)
        {
            log::say(Level::Info, &self.totals);
        }
        Ok(self.conclude(damage_counts))
    }

    /// Warns of what is missing, and chooses the exit code. Damage counts towards it if `damage_counts`.
    pub fn conclude(&self, damage_counts: bool) -> Exit {
        let totals = &self.totals;
        let (partial, lost, dropped) =
            (totals.sum("frames.partial"), totals.sum("frames.lost"), totals.lead("hits.dropped"));
        let is_damaged = !totals.group("damage").is_empty();
        let warnings = [
            (
                partial + lost > 0,
                format!("frames are missing: {lost} never arrived, and {partial} lack a link"),
            ),
            (
                dropped > 0,
                format!("{dropped} hits were dropped because the analysis did not keep up, or had failed"),
            ),
            (
                totals.sum("runs") > 1,
                format!("there were {} runs, and time starts again in each", totals.sum("runs")),
            ),
            (self.interrupted && !self.failed, "stopped before the end of the input".to_owned()),
            (is_damaged && !self.failed, "some input was damaged and skipped".to_owned()),
        ];
        for (_, text) in warnings.iter().filter(|(applies, _)| *applies && !self.pipe_closed) {
            log::say(Level::Warning, text);
        }
        match () {
            () if self.failed => Exit::Failed,
            () if is_damaged && damage_counts && !self.pipe_closed => Exit::Damaged,
            () => Exit::Done,
        }
    }
}
