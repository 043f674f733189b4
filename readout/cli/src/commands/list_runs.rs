//! `readout runs`: lists the recorded runs in a directory.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indicatif::HumanBytes;
use readout_appliance::exit_codes::Exit;
use readout_appliance::runs::{Manifest, RunFilter, RunListing};
use readout_console::stdout::Stdout;
use readout_console::{log, strip_control_characters, text_table};
use readout_store::Store;
use serde::Serialize;

const HEADINGS: [&str; 13] = [
    ">RUN",
    ">CODA RUN",
    "STARTED",
    "STATE",
    ">FRAMES",
    ">MISSING",
    ">LIVE TIME",
    ">EVENTS",
    "COUNTED",
    ">SIZE",
    "QUALITY",
    "ON CLOSE",
    "NOTES",
];

#[derive(Args)]
pub struct Runs {
    /// Where the runs are kept
    #[arg(default_value = "runs")]
    directory: PathBuf,
    /// Write each run's whole manifest as JSON, one run to a line
    #[arg(long)]
    json: bool,
    /// List only the runs that pass, as in target=LH2, 'beam_gev>=2 and quality!=bad' or notes~cosmic. The
    /// flag may be repeated
    #[arg(long = "where", value_name = "FILTER")]
    filters: Vec<String>,
}

impl Runs {
    pub fn run(self) -> Result<Exit> {
        let mut filter = RunFilter::parse(&self.filters.join(";"))?;
        let mut exit = Exit::Done;
        let runs = Store::new(self.directory.clone()).list();
        let runs = runs.with_context(|| format!("cannot list the runs in {}", self.directory.display()))?;
        let mut rows = vec![HEADINGS.map(str::to_owned)];
        let mut manifests = Vec::new();
        for (_, path) in runs {
            let read = |manifest: Manifest| {
                let json = self.json.then(|| serde_json::to_string(&manifest)).transpose()?;
                Ok((RunListing::new(manifest, &path)?, json))
            };
            match Manifest::read(&path).and_then(read) {
                Ok((listing, json)) if filter.passes(&listing) => {
                    manifests.extend(json);
                    rows.push(row(listing));
                }
                Ok(_) => {}
                // The run has been removed since it was listed.
                Err(_) if !path.exists() => {}
                Err(error) => {
                    log::warn!("{error:#}");
                    exit = Exit::Damaged;
                }
            }
        }
        filter.check_names()?;
        if self.json {
            manifests.iter().try_for_each(|manifest| writeln!(Stdout, "{manifest}"))?;
        } else {
            writeln!(Stdout, "{}", text_table::columns(&rows))?;
        }
        Ok(exit)
    }
}

/// Formats a number or a word, or gives `-` for `None`.
fn cell(value: impl Serialize) -> String {
    match serde_json::json!(value) {
        serde_json::Value::Null => "-".to_owned(),
        serde_json::Value::String(text) => strip_control_characters::one_line(&text).to_string(),
        other => other.to_string(),
    }
}

fn row(run: RunListing) -> [String; HEADINGS.len()] {
    let to_the_second = |started: jiff::Timestamp| format!("{started:.0}");
    let remarks = [
        run.conditions.beam_gev.map(|gev| format!("{gev} GeV")),
        run.conditions.position.as_ref().map(|place| format!("at {place}")),
        Some(run.conditions.named_as_text()),
        run.stop_count.map(|count| format!("stop at {}", count.events)),
        run.continues.map(|earlier| format!("continues {}", earlier.run)),
        Some(run.notes),
        (!run.lacks.is_empty()).then(|| format!("[{}]", run.lacks.join("; "))),
        run.on_close_failure.map(|why| format!("[on_close: {why}]")),
    ];
    [
        cell(run.run),
        cell(run.coda_run),
        cell(run.started.and_then(|started| started.parse().ok()).map(to_the_second)),
        cell(run.state),
        cell(run.frames),
        cell(run.missing),
        cell(run.live_time),
        cell(run.events),
        cell(run.counted),
        HumanBytes(run.bytes).to_string(),
        cell(run.quality),
        cell(run.on_close),
        cell(Vec::from_iter(remarks.into_iter().flatten().filter(|text| !text.is_empty())).join("  ")),
    ]
}
