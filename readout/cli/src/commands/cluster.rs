//! `readout cluster`: turns its flags into a graph that finds events with ACWEC, and runs that graph.

use anyhow::Result;
use clap::Args;
use readout_appliance::config::config_table;
use readout_appliance::exit_codes::Exit;
use readout_appliance::supplied_components::Components;
use serde_json::json;

use crate::flags::TableFlags;
use crate::fleet::Job;

#[derive(Args)]
pub struct Cluster {
    /// How hits form an event, with N from --min-hits and T from --window-ns. window: at least N hits within
    /// T of the first. density: a chain of core hits, which each have N hits within T [default: window]
    #[arg(long, value_parser = ["window", "density"])]
    mode: Option<String>,
    /// The fewest hits in a window or, in density mode, within T of a core hit [default: 4]
    #[arg(long, value_name = "N")]
    min_hits: Option<u32>,
    /// The length of a window or, in density mode, how far a hit's neighbourhood reaches each way [default:
    /// 16]
    #[arg(long, value_name = "T")]
    window_ns: Option<u32>,
    /// Split any cluster that lasts longer than this, and flag its pieces [default: 1000000]
    #[arg(long, value_name = "NS")]
    max_span_ns: Option<u32>,
    /// Also write every hit to a .csv or .parquet file. The hit and event tables then both have an `event`
    /// column to join on
    #[arg(long, value_name = "FILE")]
    hits: Option<String>,
    /// Do the clustering on the workers of the fleet at these NATS servers. The result is the same
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    #[command(flatten)]
    common: TableFlags,
}

impl Cluster {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let Self { mode, min_hits, window_ns, max_span_ns, hits, nats, common } = &self;
        let events = common.table_path().map(|path| {
            let event_numbers = hits.is_some() || path.to_lowercase().ends_with(".parquet");
            json!({
                "engine": "event-table", "inputs": ["acwec"], "path": path, "event_numbers": event_numbers,
            })
        });
        let hit_table = |path| json!({ "engine": "event-hit-table", "inputs": ["acwec"], "path": path });
        let mut actors = config_table(json!({
            "acwec": config_table(json!({
                "engine": "acwec", "inputs": ["decoder"],
                "mode": mode, "min_hits": min_hits, "window_ns": window_ns, "max_span_ns": max_span_ns,
            })),
            "events": events,
            "hits": hits.as_ref().map(hit_table),
        }));
        let local = common.build_graph(actors.clone(), components)?;
        let Some(url) = nats else { return common.run(local) };
        let job = Job::new(url, "cluster")?;
        job.move_to_fleet(
            &mut actors,
            "acwec",
            ["hits", "events"],
            if hits.is_some() { "all" } else { "none" },
        );
        common.run(common.build_graph(actors, components)?)
    }
}
