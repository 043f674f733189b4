//! `readout decode`: turns its flags into a graph that writes a table of hits, and runs that graph.

use anyhow::Result;
use clap::Args;
use readout_appliance::config::config_table;
use readout_appliance::exit_codes::Exit;
use readout_appliance::supplied_components::Components;
use serde_json::json;

use crate::flags::TableFlags;

#[derive(Args)]
pub struct Decode {
    /// Write drift chamber hits in place of FADC250 hits: frame,roc,port,slot,channel,time_ns
    #[arg(long, conflicts_with = "channels")]
    dcrb: bool,
    #[command(flatten)]
    common: TableFlags,
}

impl Decode {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let engine = if self.dcrb { "dcrb-table" } else { "hit-table" };
        let hits = self
            .common
            .table_path()
            .map(|path| json!({ "engine": engine, "inputs": ["decoder"], "path": path }));
        self.common.run(self.common.build_graph(config_table(json!({ "hits": hits })), components)?)
    }
}
