//! Plots the report: latency against percentile, with one panel for each receive path.

use hdrhistogram::Histogram;
use readout_plot::{Figure, Panel, Series};

use super::Report;
use crate::latency::{BARE_FROM_SENT, FROM_DUE, FROM_SENT, JITTER, Latencies};
use crate::receive_path_choice::ReceivePath;

impl Report<'_> {
    /// The figure for `--plot`.
    pub fn plot(&self, latencies: &Latencies) -> Figure {
        let panel = |&(path, _): &(ReceivePath, String)| {
            let spans = [FROM_DUE, FROM_SENT, BARE_FROM_SENT].map(|span| (Some(path), span));
            let series = spans.into_iter().chain([(None, JITTER)]).map(|(path, span)| Series {
                label: span.label.to_owned(),
                line: curve(&latencies.times(path, span)),
                ..Series::default()
            });
            Panel {
                title: format!("{path} ({}), {} hits a frame", self.network_name(), latencies.load.hits),
                x_label: "percentile",
                y_label: "latency (µs)",
                is_log_x: false,
                is_log_y: true,
                x_tick: Some(percentile),
                series: series.collect(),
            }
        };
        Figure::new(self.paths.iter().map(panel).collect())
    }
}

/// Returns the points of one curve of latency against percentile. x counts the percentile's nines (3 is
/// 99.9%), and ends at the slowest frame. y is the latency in µs. Latencies under 1 µs are left out.
fn curve(times: &Histogram<u64>) -> Vec<(f64, f64)> {
    let last = (times.len() as f64).log10();
    let point = |nines: f64| (nines, times.value_at_quantile(1.0 - 10f64.powf(-nines)) as f64 / 1e3);
    let points = (1..200).map(|step| point(last * f64::from(step) / 200.0));
    points.chain([(last, times.max() as f64 / 1e3)]).filter(|(_, us)| *us >= 1.0).collect()
}

/// Labels a tick of the x axis: 3 nines is "99.9%". A tick between whole numbers gets no label.
fn percentile(nines: f64) -> String {
    match nines.fract() {
        0.0 => format!("{:.*}%", (nines as usize).saturating_sub(2), 100.0 - 10f64.powf(2.0 - nines)),
        _ => String::new(),
    }
}
