//! `decode` and `cluster`: graphs made from flags.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_api::framing::LinkList;
use readout_appliance::components::Components;
use readout_appliance::config::{Config, Fault, Table, table};
use readout_appliance::exit::{Exit, UsageError};
use readout_appliance::outputs;
use readout_appliance::session::{Replaying, Session, Summary, stop_on_signals};
use serde_json::json;

use crate::fleet::Job;

/// Where hits come from.
#[derive(Args)]
pub(super) struct Source {
    /// Runs' directories or files (EVIO 4 or 6, saved link streams, pcap, pcapng), in any order; or
    /// tcp://ADDR:PORT, udp://ADDR:PORT, xdp://INTERFACE:PORT, xdp+tcp://INTERFACE:PORT, where a port may be
    /// a range such as 7001-7004. Live sources stop when every link has sent End or closed, or on a signal
    #[arg(required = true, value_name = "SOURCE")]
    pub sources: Vec<String>,
    /// The links in each frame: how many, 1-64; or each as ROC-MASK[@FRAME_OFFSET], such as 1-1,2-1@-1090
    /// [default: every link that sends]
    #[arg(long, value_name = "LINKS", help_heading = "Source")]
    links: Option<LinkList>,
    /// The length of a frame [default: 65536]
    #[arg(long, value_name = "NS", help_heading = "Source")]
    frame_ns: Option<u32>,
    /// number takes a frame's number times its length for its time, whatever its timestamp says
    /// [default: timestamp]
    #[arg(long, value_parser = ["timestamp", "number"], value_name = "WHAT", help_heading = "Source")]
    time_from: Option<String>,
    /// The byte order of hit words, for when there are too few to show it
    #[arg(long, value_parser = ["big", "little"], value_name = "ORDER", help_heading = "Source")]
    hit_order: Option<String>,
    /// Crates that hold DCRBs, whatever their module ids say
    #[arg(long, value_delimiter = ',', value_name = "ROC,...", help_heading = "Source")]
    dcrb_rocs: Vec<u16>,
    /// Crates that hold FADC250s, whatever their module ids say
    #[arg(long, value_delimiter = ',', value_name = "ROC,...", help_heading = "Source")]
    fadc_rocs: Vec<u16>,
    /// Read tcp:// and udp:// with plain system calls
    #[arg(long, help_heading = "Source")]
    no_io_uring: bool,
}

#[derive(Args)]
struct Common {
    /// Write a .csv or .parquet file, and not CSV to standard output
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
    source: Source,
}

#[derive(Args)]
pub struct Decode {
    /// Write drift chamber hits instead: frame,roc,port,slot,channel,time_ns
    #[arg(long)]
    dcrb: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Cluster {
    /// window: at least N hits within T of the first. density: chains of hits that each have N within T
    /// [default: window]
    #[arg(long, value_parser = ["window", "density"])]
    mode: Option<String>,
    /// The fewest hits in a window, or near a core hit [default: 4]
    #[arg(long, value_name = "N")]
    min_hits: Option<u32>,
    /// The length of a window, or how far "near" reaches each way [default: 16]
    #[arg(long, value_name = "T")]
    window_ns: Option<u32>,
    /// Cut and flag a cluster that outgrows this [default: 1000000]
    #[arg(long, value_name = "NS")]
    max_span_ns: Option<u32>,
    /// Also write every hit to a .csv or .parquet file. Both tables then have an `event` column to join on
    #[arg(long, value_name = "FILE")]
    hits: Option<String>,
    /// Have the workers of the fleet on these servers do the clustering. The result is the same
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Decode {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let engine = if self.dcrb { "dcrb-table" } else { "hit-table" };
        let hits =
            self.common.rows().map(|path| json!({ "engine": engine, "inputs": ["decoder"], "path": path }));
        self.common.run(self.common.plan(table(json!({ "hits": hits })), components)?)
    }
}

impl Cluster {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let Self { mode, min_hits, window_ns, max_span_ns, hits, nats, common } = &self;
        let events = common.rows().map(|path| {
            let event_numbers = hits.is_some() || path.to_lowercase().ends_with(".parquet");
            json!({ "engine": "event-table", "inputs": ["acwec"], "path": path, "event_numbers": event_numbers })
        });
        let mut actors = table(json!({
            "acwec": table(json!({
                "engine": "acwec", "inputs": ["decoder"],
                "mode": mode, "min_hits": min_hits, "window_ns": window_ns, "max_span_ns": max_span_ns,
            })),
            "events": events,
            "hits": hits.as_ref().map(|path| json!({ "engine": "event-hit-table", "inputs": ["acwec"], "path": path })),
        }));
        let local = common.plan(actors.clone(), components)?;
        let Some(url) = nats else { return common.run(local) };
        let job = Job::new(url, "cluster")?;
        job.outsource(&mut actors, "acwec", ["hits", "events"], if hits.is_some() { "all" } else { "none" });
        common.run(common.plan(actors, components)?)
    }
}

impl Source {
    /// The actors `source` and `decoder`.
    pub fn actors(&self) -> Result<Table, UsageError> {
        let Self { dcrb_rocs, fadc_rocs, .. } = self;
        let decoder = json!({ "engine": "fadc-decoder", "inputs": ["source"], "dcrb_rocs": dcrb_rocs, "fadc_rocs": fadc_rocs });
        Ok(table(json!({ "source": self.source()?, "decoder": decoder })))
    }

    fn source(&self) -> Result<Table, UsageError> {
        let Self { sources, links, frame_ns, time_from, hit_order, .. } = self;
        let mut source = table(match sources.iter().filter(|source| source.contains("://")).count() {
            0 => json!({ "engine": "file-source", "files": sources }),
            live if live == sources.len() => json!({
                "engine": "vtp-source", "listen": sources, "io_uring": !self.no_io_uring, "stop_at_end": true,
            }),
            _ => return Err(UsageError("the sources must be all files or all live".to_owned())),
        });
        let framing =
            json!({ "links": links, "frame_ns": frame_ns, "time_from": time_from, "hit_order": hit_order });
        source.extend(table(framing));
        Ok(source)
    }
}

impl Common {
    /// Where the rows go, if anywhere.
    fn rows(&self) -> Option<&str> {
        (!self.count).then(|| self.output.as_deref().unwrap_or("-"))
    }

    /// The source and the decoder with `actors` after them.
    fn plan(&self, actors: Table, components: &Components) -> Result<Config, UsageError> {
        let Self { record, notes, .. } = self;
        let mut all = self.source.actors()?;
        if record.is_some() {
            all.shift_insert(1, "recorder".to_owned(), json!({ "engine": "recorder", "inputs": ["source"] }));
        }
        all.extend(actors);
        let graph =
            table(json!({ "runs": table(json!({ "directory": record, "notes": notes })), "actors": all }));
        let config = Config::new(&graph, components).map_err(flag_fault)?;
        outputs::check_graph(&config).and(outputs::check_store(&config)).map(|()| config).map_err(flag_fault)
    }

    fn run(&self, config: Config) -> Result<Exit> {
        let summary = Summary::new(self.summary.clone(), &config)?;
        Session::start(config, &stop_on_signals(false)?, Replaying::default())?
            .finish(|_| {})
            .report(&summary, true)
    }
}

/// A fault in a graph that was made from flags, as the flag's.
pub(super) fn flag_fault(fault: Fault) -> UsageError {
    let flag = match fault.path.last().map_or("", String::as_str) {
        "listen" | "files" => "the source".to_owned(),
        "path" => "the output file".to_owned(),
        "directory" => "--record".to_owned(),
        key => format!("--{}", key.replace('_', "-")),
    };
    UsageError(format!("{flag}: {}", fault.why))
}
