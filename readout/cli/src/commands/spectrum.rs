//! `readout spectrum`: measures or searches for spectral lines in the rate of all hits.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_appliance::config::{Config, config_table};
use readout_appliance::exit_codes::Exit;
use readout_appliance::session::{ReplayOptions, Session, SummaryFile, stop_on_signals};
use readout_appliance::supplied_components::Components;
use readout_console::log;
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
        print_results(&text)?;
        Ok(exit)
    }
}

/// Prints the lines of the engine's table, and says in words what the rows without a line mean.
fn print_results(table: &str) -> Result<()> {
    for row in table.lines() {
        let cells = Vec::from_iter(row.split(','));
        let &[group, hz, power, depth, phase, net_power, _hits, floor, limit, limit_depth, verdict] =
            &cells[..]
        else {
            continue;
        };
        if group != "search" {
            let cells = [hz, power, depth, phase, net_power, floor, limit, limit_depth, verdict];
            writeln!(readout_console::stdout::Stdout, "{}", cells.join(","))?;
        }
        match (group, verdict) {
            ("search", "no-line") => {
                log::info!("no lines: the limit is a depth of {:.2}%", 100.0 * limit_depth.parse::<f64>()?);
            }
            ("search", "too-few-hits") => log::warn!("too few hits to tell whether there are lines"),
            (_, "too-few-hits") => log::warn!("too few hits to tell whether there is a line at {hz} Hz"),
            _ => {}
        }
    }
    Ok(())
}
