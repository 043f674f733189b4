//! `readout runs`: lists the recorded runs in a directory.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indicatif::HumanBytes;
use readout_appliance::exit_codes::Exit;
use readout_appliance::runs::{Manifest, RunListing};
use readout_console::{log, strip_control_characters};
use readout_store::Store;

#[derive(Args)]
pub struct Runs {
    /// Where the runs are kept
    #[arg(default_value = "runs")]
    directory: PathBuf,
    /// Write each run's whole manifest as JSON, one run to a line
    #[arg(long)]
    json: bool,
}

impl Runs {
    pub fn run(self) -> Result<Exit> {
        let mut out = readout_console::stdout::Stdout;
        let mut exit = Exit::Done;
        let runs = Store::new(self.directory.clone()).list();
        let runs = runs.with_context(|| format!("cannot list the runs in {}", self.directory.display()))?;
        let row = |[run, coda, started, state, frames, missing, live, events, size, notes]: [&str; 10]| {
            let row = format!(
                "{run:>6} {coda:>8}  {started:20}  {state:11} {frames:>11} {missing:>8} {live:>9} \
                 {events:>11} {size:>11}  {notes}"
            );
            row.trim_end().to_owned()
        };
        if !self.json {
            writeln!(
                out,
                "{}",
                row([
                    "RUN",
                    "CODA RUN",
                    "STARTED",
                    "STATE",
                    "FRAMES",
                    "MISSING",
                    "LIVE TIME",
                    "EVENTS",
                    "SIZE",
                    "NOTES"
                ])
            )?;
        }
        for (_, path) in runs {
            let manifest = match Manifest::read(&path) {
                Ok(manifest) => manifest,
                Err(error) => {
                    log::warn!("{error:#}");
                    exit = Exit::Damaged;
                    continue;
                }
            };
            if self.json {
                writeln!(out, "{}", serde_json::to_string(&manifest)?)?;
                continue;
            }
            let listing = RunListing::new(manifest, &path)?;
            let RunListing {
                run, coda_run, state, frames, missing, events, bytes, conditions, notes, ..
            } = listing;
            let to_the_second = |started: jiff::Timestamp| format!("{started:.0}");
            let started = listing.started.and_then(|started| started.parse().ok()).map(to_the_second);
            let lacks = (!listing.lacks.is_empty()).then(|| format!("[{}]", listing.lacks.join("; ")));
            let text = |count: Option<u64>| count.map_or("-".to_owned(), |count| count.to_string());
            let remarks = [
                conditions.beam_gev.map(|gev| format!("{gev} GeV")),
                conditions.position.map(|place| format!("at {place}")),
                Some(notes).filter(|notes| !notes.is_empty()),
                lacks,
            ];
            let line = row([
                &run.to_string(),
                &text(coda_run.map(u64::from)),
                started.as_deref().unwrap_or("-"),
                state,
                &text(frames),
                &text(missing),
                listing.live_time.as_deref().unwrap_or("-"),
                &text(events),
                &HumanBytes(bytes).to_string(),
                &strip_control_characters::one_line(
                    &Vec::from_iter(remarks.into_iter().flatten()).join("  "),
                ),
            ]);
            writeln!(out, "{line}")?;
        }
        Ok(exit)
    }
}
