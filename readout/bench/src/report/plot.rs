//! The report, as a picture: latency against percentile, in a panel for each path.

use hdrhistogram::Histogram;
use readout_plot::{Figure, Panel, Series};

use super::Report;
use crate::Path;
use crate::latency::{BARE_FROM_SENT, FROM_DUE, FROM_SENT, JITTER, Latencies};

impl Report<'_> {
    pub fn plot(&self, latencies: &Latencies) -> Figure {
        let panel = |&(path, _): &(Path, String)| {
            let spans = [FROM_DUE, FROM_SENT, BARE_FROM_SENT].map(|span| (Some(path), span));
            let series = spans.into_iter().chain([(None, JITTER)]).map(|(path, span)| Series {
                label: span.1.to_owned(),
                line: curve(&latencies.times(path, span)),
                ..Series::default()
            });
            Panel {
                title: format!("{path} ({}), {} hits a frame", self.network(), latencies.load.hits),
                x: "percentile",
                y: "latency (µs)",
                is_log: true,
                x_tick: Some(percentile),
                series: series.collect(),
            }
        };
        Figure(self.paths.iter().map(panel).collect())
    }
}

/// Microseconds against the nines in the percentile, up to the slowest frame. What is under 1 µs is left out.
fn curve(times: &Histogram<u64>) -> Vec<(f64, f64)> {
    let last = (times.len() as f64).log10();
    let point = |nines: f64| (nines, times.value_at_quantile(1.0 - 10f64.powf(-nines)) as f64 / 1e3);
    let points = (1..200).map(|step| point(last * f64::from(step) / 200.0));
    points.chain([(last, times.max() as f64 / 1e3)]).filter(|(_, us)| *us >= 1.0).collect()
}

/// 3 nines is 99.9%.
fn percentile(nines: f64) -> String {
    match nines.fract() {
        0.0 => format!("{:.*}%", (nines as usize).saturating_sub(2), 100.0 - 10f64.powf(2.0 - nines)),
        _ => String::new(),
    }
}
