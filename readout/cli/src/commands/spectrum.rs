//! `readout spectrum`: measures or searches for spectral lines in the rate of all hits.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_appliance::config::{Config, config_table};
use readout_appliance::exit_codes::Exit;
use readout_appliance::session::{ReplayOptions, Session, SummaryFile, stop_on_signals};
use readout_appliance::supplied_components::Components;
use serde_json::json;

use crate::flags::{SourceFlags, fault_as_flag_error};

#[derive(Args)]
pub struct Spectrum {
    /// The frequencies to measure, in Hz. Without this flag, the command searches for spectral lines
    #[arg(long, value_delimiter = ',', value_name = "HZ,...", allow_negative_numbers = true)]
    lines: Vec<f64>,
    /// The width of a time bin in a search for spectral lines: a power of two. The highest frequency that can
    /// be found has a period of two bins [default: 16384]
    #[arg(long, value_name = "NS", conflicts_with = "lines")]
    bin_ns: Option<u32>,
    /// Write the totals as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    source: SourceFlags,
}

impl Spectrum {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let Self { lines, bin_ns, summary, source } = self;
        let mut actors = source.actors()?;
        let spectrum = config_table(json!({
            "engine": "spectrum", "inputs": ["decoder"],
            "lines": lines, "groups": "all", "survey": lines.is_empty(), "bin_ns": bin_ns, "per_run": false,
        }));
        actors.insert("spectrum".to_owned(), spectrum.into());
        let config = Config::new(&config_table(json!({ "actors": actors })), components)
            .map_err(fault_as_flag_error)?;
        let summary = SummaryFile::new(summary, &config)?;
        let mut session = Session::open(config, &stop_on_signals(false)?, ReplayOptions::default())?;
        let monitors = session.monitors();
        monitors.keep_finished();
        session.await_start()?;
        let exit = session.finish(|_| {}).report(&summary, true)?;
        let text = monitors
            .find("spectrum")
            .filter(|_| exit != Exit::Failed)
            .and_then(|monitor| monitor.lock().table())
            .unwrap_or_default();
        // Drop the first and last columns, which are the channel group and its number of hits. They are the
        // same in every row.
        for row in text.lines().filter_map(|row| row.split_once(',')?.1.rsplit_once(',')) {
            writeln!(readout_console::stdout::Stdout, "{}", row.0)?;
        }
        Ok(exit)
    }
}
