//! The report, for a person: each path's latencies, and then a line for each path.

use super::{QUANTILES, Report};
use crate::latency::{BARE_FROM_SENT, FROM_SENT, JITTER, Latencies, SPANS, Span};
use crate::rate::Rate;
use crate::{Path, Rig, Site, host};

impl Report<'_> {
    pub fn table(&self) -> String {
        let Rig { cores, sender_core, mtu, site, .. } = self.rig;
        let sender = match site {
            Site::Apart { sender, .. } => format!("at {sender}"),
            _ => format!("on core {sender_core}, over {}: no card or cable is measured", self.network()),
        };
        let mut lines = vec![
            format!("{}, Linux {}. Trials of {} s at MTU {mtu}.", host::cpu(), host::kernel(), self.seconds),
            format!("Source, decoder and finder are on cores {cores:?}. The sender is {sender}."),
        ];
        if let Some(all) = &self.latencies {
            let frames = all.times(None, JITTER).len();
            lines.push(format!("Latency is in µs, for {frames} frames of {} hits.", all.load.hits));
            for (path, opened) in &self.paths {
                lines.extend([String::new(), format!("{path}: {opened}"), spans(all, *path)]);
                lines.extend(caveats(all, *path));
            }
        }
        let row = |(index, &(path, _)): (usize, &(Path, String))| {
            let [median, above] = self.latencies.as_ref().map_or(blank(), |all| latency_cells(all, path));
            let [gbit, hits, limit] = self.rates.get(index).map_or(blank(), rate_cells);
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

fn us(ns: f64) -> String {
    format!("{:.*}", usize::from(ns < 1e6), ns / 1e3)
}

fn blank<const N: usize>() -> [String; N] {
    [(); N].map(|()| "-".to_owned())
}

fn spans(all: &Latencies, path: Path) -> String {
    let row = |(path, span): (Option<Path>, Span)| {
        let times = all.times(path, span);
        let [a, b, c, d, e, f] = QUANTILES.map(|(_, quantile)| us(times.value_at_quantile(quantile) as f64));
        [format!("  {}", span.1), a, b, c, d, e, f]
    };
    let rows = SPANS.map(|span| (Some(path), span)).into_iter().chain([(None, JITTER)]).map(row);
    table(["", ">   P50", ">   P90", ">   P99", "> P99.9", ">P99.99", ">   MAX"], rows)
}

fn caveats(all: &Latencies, path: Path) -> impl Iterator<Item = String> {
    let error = all.clock_error(path).as_nanos() as f64;
    let missed = all.times(None, JITTER).len() - all.times(Some(path), BARE_FROM_SENT).len();
    let notes = [
        (error > 0.0).then(|| format!("  Times across the two hosts may be off by {} µs.", us(error))),
        (missed > 0).then(|| format!("  The bare loop lost {missed} frames, which are left out.")),
    ];
    let rounds = all.rounds_of(path).zip(1..);
    let rounds = rounds.map(|(round, number)| Some(format!("  In round {number}, {}.", round.shortfall?)));
    notes.into_iter().chain(rounds).flatten()
}

fn latency_cells(all: &Latencies, path: Path) -> [String; 2] {
    let above = all.above_bare(path);
    let times = all.times(Some(path), FROM_SENT);
    let last = above.len() - 1;
    let middle = above[last / 2].midpoint(above[last.div_ceil(2)]);
    let [middle, least, most] = [middle, above[0], above[last]].map(|ns| us(ns as f64));
    [us(times.value_at_quantile(0.5) as f64), format!("{middle} ({least} to {most})")]
}

fn rate_cells(Rate { highest, limit, .. }: &Rate) -> [String; 3] {
    let [gbit, hits] = highest.map_or([(); 2].map(|()| "none".to_owned()), |highest| {
        [format!("{:.2}", highest.bits_per_second / 1e9), format!("{:.1}", highest.hits_per_second / 1e6)]
    });
    [gbit, hits, limit.map_or("not tried: raise --ceiling".to_owned(), |limit| limit.to_string())]
}
