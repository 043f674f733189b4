//! The results of `readout bench`, and their machine-readable forms: JSON and an HdrHistogram log.

mod plot;
mod text_table;

use std::time::SystemTime;

use anyhow::Result;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde_json::{Value, json};

use crate::latency::{Interval, JITTER, Latencies, SPANS, Span};
use crate::max_rate::Rate;
use crate::network_choice::Network;
use crate::receive_path_choice::ReceivePath;
use crate::trial_setup::Setup;
use crate::{FRAME, host_info};

/// The version of the JSON's layout.
const VERSION: u32 = 1;

const QUANTILES: [(&str, f64); 6] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99_9", 0.999), ("p99_99", 0.9999), ("max", 1.0)];

/// Everything that one `readout bench` measured.
pub struct Report<'a> {
    /// The network and cores that were used.
    pub setup: &'a Setup<'a>,
    /// The length of each trial.
    pub seconds: f64,
    /// The receive paths that were measured, each with a description of its listening sockets.
    pub paths: Vec<(ReceivePath, String)>,
    /// The receive paths that could not be opened, each with the reason.
    pub skipped: Vec<(ReceivePath, String)>,
    /// The latencies, unless only rates were measured.
    pub latencies: Option<Latencies>,
    /// The highest loss-free rate of each of `paths`. It is empty if rates were not measured.
    pub rates: Vec<Rate>,
}

impl Report<'_> {
    fn network_name(&self) -> &'static str {
        match self.setup.network {
            Network::Veth(_) => "veth",
            Network::Loopback => "loopback",
            Network::Remote { .. } => "remote",
        }
    }

    /// Every figure, for `--json`.
    pub fn json(&self) -> Value {
        let Setup { cores, sender_core, mtu, spins, network, .. } = self.setup;
        let path = |(index, (path, opened)): (usize, &(ReceivePath, String))| {
            let latency = self.latencies.as_ref().map(|all| {
                let spans = SPANS.map(|span| (span.key, quantiles(&all.times(Some(*path), span))));
                json!({
                    "spans_ns": Value::from_iter(spans),
                    "above_bare_ns": all.above_bare(*path),
                    "clock_error_ns": all.clock_error(*path).as_nanos() as u64,
                    "shortfalls": Vec::from_iter(all.rounds_of(*path).filter_map(|round| round.shortfall)),
                })
            });
            (path.to_string(), json!({ "opened": opened, "latency": latency, "rate": self.rates.get(index) }))
        };
        json!({
            "version": VERSION,
            "readout": env!("CARGO_PKG_VERSION"),
            "cpu": host_info::processor(),
            "kernel": host_info::kernel(),
            "network": self.network_name(),
            "mtu": mtu,
            "cores": cores,
            "sender_core": (!matches!(network, Network::Remote { .. })).then_some(sender_core),
            "waiting": if *spins { "spin" } else { "adaptive" },
            "seconds": self.seconds,
            "workload": self.latencies.as_ref().map(|all| all.load.workload),
            "jitter_ns": self.latencies.as_ref().map(|all| quantiles(&all.times(None, JITTER))),
            "paths": Value::from_iter(self.paths.iter().enumerate().map(path)),
            "skipped": Value::from_iter(self.skipped.iter().map(|(path, why)| (path.to_string(), &**why))),
        })
    }

    /// Every latency histogram as an HdrHistogram interval log, for `--hdr-log`.
    pub fn hdr_log(&self, latencies: &Latencies) -> Result<Vec<u8>> {
        let length = FRAME * latencies.load.timed().len() as u32;
        let start = latencies.intervals.first().map_or(SystemTime::now(), |first| first.end) - length;
        let mut text = Vec::new();
        let mut serializer = V2DeflateSerializer::new();
        let mut log = IntervalLogWriterBuilder::new()
            .add_comment("readout bench: values are in ns, and each interval's maximum is in ms")
            .with_start_time(start)
            .with_base_time(start)
            .with_max_value_divisor(1e6)
            .begin_log_with(&mut text, &mut serializer)?;
        for Interval { path, span: Span { key, .. }, end, times } in &latencies.intervals {
            let tag = path.map_or(format!("host.{key}"), |path| format!("{path}.{key}"));
            let since = end.duration_since(start + length).unwrap_or_default();
            log.write_histogram(times, since, length, Tag::new(&tag))?;
        }
        Ok(text)
    }
}

fn quantiles(times: &Histogram<u64>) -> Value {
    let values = QUANTILES.map(|(name, quantile)| (name, times.value_at_quantile(quantile)));
    [("frames", times.len())].into_iter().chain(values).collect()
}
