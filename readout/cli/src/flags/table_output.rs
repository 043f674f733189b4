//! The output flags of `decode` and `cluster`, and the graph that those two commands run.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_appliance::config::{Config, ConfigTable, config_table};
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::output_files;
use readout_appliance::session::{ReplayOptions, Session, SummaryFile, stop_on_signals};
use readout_appliance::supplied_components::Components;
use serde_json::json;

use super::fault_as_flag_error;
use super::input_source::SourceFlags;

/// The flags that `decode` and `cluster` share.
#[derive(Args)]
pub struct TableFlags {
    /// Write the rows to this .csv or .parquet file, instead of as CSV to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<String>,
    /// Do all the work but write no rows
    #[arg(long)]
    count: bool,
    /// Write the totals as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Also record the raw frames, as a run under DIR
    #[arg(long, value_name = "DIR")]
    record: Option<String>,
    /// Notes for the recorded run's manifest
    #[arg(long, value_name = "TEXT", requires = "record")]
    notes: Option<String>,
    #[command(flatten)]
    source: SourceFlags,
}

impl TableFlags {
    /// The path to which the table is written, where `-` is standard output. It is `None` with `--count`.
    pub fn table_path(&self) -> Option<&str> {
        (!self.count).then(|| self.output.as_deref().unwrap_or("-"))
    }

    /// Builds and checks a graph of the source, the recorder if there is one, the decoder, and then `actors`.
    pub fn build_graph(&self, actors: ConfigTable, components: &Components) -> Result<Config, UsageError> {
        let Self { record, notes, .. } = self;
        let mut all = self.source.actors()?;
        if record.is_some() {
            all.shift_insert(1, "recorder".to_owned(), json!({ "engine": "recorder", "inputs": ["source"] }));
        }
        all.extend(actors);
        let graph = config_table(
            json!({ "runs": config_table(json!({ "directory": record, "notes": notes })), "actors": all }),
        );
        let config = Config::new(&graph, components).map_err(fault_as_flag_error)?;
        output_files::check_graph(&config)
            .and(output_files::check_store(&config))
            .map(|()| config)
            .map_err(fault_as_flag_error)
    }

    pub fn run(&self, config: Config) -> Result<Exit> {
        let summary = SummaryFile::new(self.summary.clone(), &config)?;
        Session::start(config, &stop_on_signals(false)?, ReplayOptions::default())?
            .finish(|_| {})
            .report(&summary, true)
    }
}
