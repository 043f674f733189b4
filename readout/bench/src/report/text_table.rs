//! Formats the report for the terminal: a table of latencies for each receive path, and then a summary with
//! one line for each path.

use super::{QUANTILES, Report};
use crate::host_info;
use crate::latency::{BARE_FROM_SENT, FROM_SENT, JITTER, Latencies, SPANS, Span};
use crate::max_rate::Rate;
use crate::network_choice::Network;
use crate::receive_path_choice::ReceivePath;
use crate::trial_setup::Setup;

impl Report<'_> {
    /// The text that `readout bench` prints.
    pub fn table(&self) -> String {
        let Setup { cores, sender_core, mtu, network, .. } = self.setup;
        let sender = match network {
            Network::Remote { sender, .. } => format!("at {sender}"),
            _ => format!("on core {sender_core}, over {}: no card or cable is measured", self.network_name()),
        };
        let mut lines = vec![
            format!(
                "{}, Linux {}. Trials of {} s at MTU {mtu}.",
                host_info::processor(),
                host_info::kernel(),
                self.seconds
            ),
            format!("Source, decoder and finder are on cores {cores:?}. The sender is {sender}."),
        ];
        if let Some(all) = &self.latencies {
            let frames = all.times(None, JITTER).len();
            lines.push(format!("Latency is in µs, for {frames} frames of {} hits.", all.load.hits));
            for (path, opened) in &self.paths {
                lines.extend([String::new(), format!("{path}: {opened}"), span_table(all, *path)]);
                lines.extend(caveats(all, *path));
            }
        }
        let row = |(index, &(path, _)): (usize, &(ReceivePath, String))| {
            let [median, above] =
                self.latencies.as_ref().map_or(empty_cells(), |all| latency_cells(all, path));
            let [gbit, hits, limit] = self.rates.get(index).map_or(empty_cells(), rate_cells);
            [path.to_string(), median, above, gbit, hits, limit]
        };
        let head = ["PATH", ">P50 µs", ">ABOVE BARE LOOP", ">LOSS-FREE Gbit/s", ">M hits/s", "ONE STEP UP"];
        lines.push(String::new());
        lines.push(table(head, self.paths.iter().enumerate().map(row)));
        lines.extend(self.skipped.iter().map(|(path, why)| format!("{path} was not measured: {why}")));
        lines.join("\n")
    }
}

fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    readout_console::text_table::columns(&Vec::from_iter([head.map(str::to_owned)].into_iter().chain(rows)))
}

/// Formats nanoseconds as microseconds, with one decimal place below a millisecond.
fn microseconds(ns: f64) -> String {
    format!("{:.*}", usize::from(ns < 1e6), ns / 1e3)
}

fn empty_cells<const N: usize>() -> [String; N] {
    [(); N].map(|()| "-".to_owned())
}

fn span_table(all: &Latencies, path: ReceivePath) -> String {
    let row = |(path, span): (Option<ReceivePath>, Span)| {
        let times = all.times(path, span);
        let [a, b, c, d, e, f] =
            QUANTILES.map(|(_, quantile)| microseconds(times.value_at_quantile(quantile) as f64));
        [format!("  {}", span.label), a, b, c, d, e, f]
    };
    let rows = SPANS.map(|span| (Some(path), span)).into_iter().chain([(None, JITTER)]).map(row);
    table(["", ">   P50", ">   P90", ">   P99", "> P99.9", ">P99.99", ">   MAX"], rows)
}

/// Returns the notes that are printed under a receive path's latencies: the error between the clocks, frames
/// that the receive-only reference loop lost, and failed rounds.
fn caveats(all: &Latencies, path: ReceivePath) -> impl Iterator<Item = String> {
    let error = all.clock_error(path).as_nanos() as f64;
    let missed = all.times(None, JITTER).len() - all.times(Some(path), BARE_FROM_SENT).len();
    let notes = [
        (error > 0.0)
            .then(|| format!("  Times across the two hosts may be off by {} µs.", microseconds(error))),
        (missed > 0).then(|| format!("  The bare loop lost {missed} frames, which are left out.")),
    ];
    let rounds = all.rounds_of(path).zip(1..);
    let rounds = rounds.map(|(round, number)| Some(format!("  In round {number}, {}.", round.shortfall?)));
    notes.into_iter().chain(rounds).flatten()
}

fn latency_cells(all: &Latencies, path: ReceivePath) -> [String; 2] {
    let above = all.above_bare(path);
    let times = all.times(Some(path), FROM_SENT);
    let last = above.len() - 1;
    let middle = above[last / 2].midpoint(above[last.div_ceil(2)]);
    let [middle, least, most] = [middle, above[0], above[last]].map(|ns| microseconds(ns as f64));
    [microseconds(times.value_at_quantile(0.5) as f64), format!("{middle} ({least} to {most})")]
}

fn rate_cells(Rate { highest, limit, .. }: &Rate) -> [String; 3] {
    let [gbit, hits] = highest.map_or([(); 2].map(|()| "none".to_owned()), |highest| {
        [format!("{:.2}", highest.bits_per_second / 1e9), format!("{:.1}", highest.hits_per_second / 1e6)]
    });
    [gbit, hits, limit.map_or("not tried: raise --ceiling".to_owned(), |limit| limit.to_string())]
}
