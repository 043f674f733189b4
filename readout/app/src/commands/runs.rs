//! `runs`: a list of the recorded runs.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indicatif::HumanBytes;
use readout_engines::Level;
use readout_engines::store::Store;

use crate::runs::{Manifest, State};
use crate::{Exit, log};

#[derive(Args)]
pub struct Runs {
    /// Where the runs are kept
    #[arg(default_value = "runs")]
    directory: PathBuf,
    /// Write each run's whole manifest, one to a line
    #[arg(long)]
    json: bool,
}

impl Runs {
    pub fn run(self) -> Result<Exit> {
        let (mut out, mut exit) = (std::io::stdout().lock(), Exit::Done);
        let runs = Store::new(self.directory.clone()).list();
        let runs = runs.with_context(|| format!("cannot list the runs in {}", self.directory.display()))?;
        let row = |[run, coda, started, state, frames, missing, events, size, notes]: [&str; 9]| {
            let row = format!(
                "{run:>6} {coda:>8}  {started:20}  {state:11} {frames:>11} {missing:>8} {events:>11} {size:>11}  {notes}"
            );
            row.trim_end().to_owned()
        };
        if !self.json {
            writeln!(
                out,
                "{}",
                row(["RUN", "CODA RUN", "STARTED", "STATE", "FRAMES", "MISSING", "EVENTS", "SIZE", "NOTES"])
            )?;
        }
        for (_, path) in runs {
            let manifest = match Manifest::read(&path) {
                Ok(manifest) => manifest,
                Err(error) => {
                    log::say(Level::Warning, format_args!("{error:#}"));
                    exit = Exit::Damaged;
                    continue;
                }
            };
            let count = |group: &str, name: &str| {
                manifest.totals.as_ref().and_then(|totals| totals[group][name].as_u64())
            };
            let text = |count: Option<u64>| count.map_or("-".to_owned(), |count| count.to_string());
            let missing = count("frames", "expected")
                .zip(count("frames", "complete"))
                .map(|(all, whole)| all.saturating_sub(whole));
            let state = match manifest.state {
                State::Open => "open",
                State::Interrupted => "interrupted",
                State::Closed if count("recorded", "missed_frames") > Some(0) => "incomplete",
                State::Closed => "closed",
            };
            let size = std::fs::read_dir(&path)?
                .flatten()
                .flat_map(|entry| entry.metadata())
                .map(|file| file.len())
                .sum();
            let line = match self.json {
                true => serde_json::to_string(&manifest)?,
                false => row([
                    &manifest.run.to_string(),
                    &text(manifest.coda_run.map(u64::from)),
                    &log::inert(manifest.started.as_deref().unwrap_or("-")),
                    state,
                    &text(
                        count("frames", "expected")
                            .or((manifest.state == State::Interrupted).then(|| manifest.raw_frames())),
                    ),
                    &text(missing),
                    &text(count("events", "found")),
                    &HumanBytes(size).to_string(),
                    &log::inert(&manifest.notes),
                ]),
            };
            writeln!(out, "{line}")?;
        }
        Ok(exit)
    }
}
