//! What a histogram engine shows on the page: its spectra, their recent counts, a fit, and a recent event.

use std::borrow::Cow;
use std::time::Instant;

use readout_api::Monitor;
use readout_data::{Address, Column, Event, Hit};
use readout_kernels::fit::Shape;
use readout_runtime::Extent;
use serde_json::{Value, json};

use super::charge_spectra::{Spectra, Spectrum};
use super::fit_json::fit_json;
use super::recent_counts::{RecentCounts, Snapshot};

/// The number of bins in the thumbnail of each spectrum.
const OUTLINE_BINS: usize = 32;
/// The most hits of one event that are shown.
const MAX_HITS: usize = 1024;

pub struct HistogramMonitor {
    pub spectra: Spectra,
    shape: Option<Shape>,
    /// A copy of the spectra from when a user last cleared them. The page shows the counts since then.
    cleared: Option<Spectra>,
    /// The event that the page shows, as JSON, and its hits.
    latest: Option<(Value, Vec<Hit>)>,
    recent: RecentCounts,
    /// When the last frame came.
    filled_at: Option<Instant>,
}

impl HistogramMonitor {
    pub fn new(spectra: Spectra, shape: Option<Shape>) -> Self {
        let recent = RecentCounts::new(&spectra);
        Self { spectra, shape, cleared: None, latest: None, recent, filled_at: None }
    }

    pub fn reset(&mut self) {
        self.spectra.reset();
        self.cleared = None;
        self.latest = None;
        self.recent = RecentCounts::new(&self.spectra);
    }

    /// Completes the counting of a batch whose items have been added to `spectra`.
    pub fn finish_batch(&mut self, extent: &Extent, frame_ns: u64) {
        self.spectra.count_pending();
        self.spectra.add_live_time(extent, frame_ns);
        self.recent.advance(&self.spectra);
        if extent.frames > 0 {
            self.filled_at = Some(Instant::now());
        }
    }

    /// Whether `event` should replace the event that is shown: that is, whether it starts over 100 ms later.
    pub fn should_show(&self, event: &Event<'_>) -> bool {
        const REFRESH_NS: i64 = 100_000_000;
        self.latest
            .as_ref()
            .is_none_or(|(shown, _)| shown["start_ns"].as_i64() < Some(event.start_ns - REFRESH_NS))
    }

    /// `columns` are the event's added columns, which say which trigger lines kept it.
    pub fn set_latest_event(&mut self, event: &Event<'_>, columns: &[Column], hits: &[Hit]) {
        let lines = columns.iter().filter_map(|column| {
            column.line().filter(|_| event.integer(&column.name).is_some_and(|kept| kept != 0))
        });
        let Event { start_ns, end_ns, charge, energy_gev, x, y, .. } = *event;
        let about = json!({
            "start_ns": start_ns, "end_ns": end_ns, "hits": event.hits, "charge": charge,
            "energy_gev": energy_gev, "x": x, "y": y, "state": event.state(),
            "lines": Value::from_iter(lines),
        });
        self.latest = Some((about, hits.iter().take(MAX_HITS).copied().collect()));
    }

    /// Returns the spectra that the page shows: the counts since they were last cleared.
    fn shown(&self) -> Cow<'_, Spectra> {
        self.cleared
            .as_ref()
            .map_or(Cow::Borrowed(&self.spectra), |earlier| Cow::Owned(self.spectra.since(earlier)))
    }

    /// Returns the spectrum `name` of `spectra`. It is empty if it has had no entry.
    fn find(spectra: &Spectra, name: &str) -> Spectrum {
        let found = spectra.all().find(|(other, _)| other == name);
        found.map_or_else(|| Spectrum::new(spectra.axis), |(_, spectrum)| spectrum)
    }

    /// Returns every bin of the spectrum `name` in `shown`, its fit, and its recent counts above each edge.
    fn detail(&self, shown: &Spectra, name: &str) -> Value {
        let spectrum = Self::find(shown, name);
        let bins = spectrum.bins();
        let below = spectrum.counts[0];
        let above = spectrum.counts[spectrum.counts.len() - 1];
        let of_run = Self::find(&self.spectra, name);
        let recent = self.recent.starts().into_iter().map(|start| {
            json!({
                "seconds": self.seconds_since(start),
                "step": bins.width * start.bins_per_step as f64,
                "above_edges": start.gained_above_edges(name, &of_run),
            })
        });
        json!({
            "low": spectrum.axis.min, "width": bins.width, "counts": bins.counts,
            "below": below, "above": above, "fit": fit_json(bins, [below, above], self.shape),
            "recent": Value::from_iter(recent),
        })
    }

    fn seconds_since(&self, start: &Snapshot) -> f64 {
        (self.spectra.live_ns() - start.live_ns) as f64 * 1e-9
    }
}

/// Returns the bins of a spectrum's thumbnail. Adjacent bins are merged just enough for the thumbnail to
/// cover the lowest 99% of the counts.
fn outline(counts: &[u64]) -> Vec<u64> {
    let most = counts.iter().sum::<u64>() * 99;
    let mut so_far = 0;
    let used = counts.iter().take_while(|&&count| {
        so_far += 100 * count;
        so_far <= most
    });
    let width = (used.count() + 1).div_ceil(OUTLINE_BINS).next_power_of_two();
    counts.chunks(width).take(OUTLINE_BINS).map(|merged| merged.iter().sum()).collect()
}

impl Monitor for HistogramMonitor {
    /// `part` names the spectrum to give in full: `sum`, or a channel as `ROC-SLOT-CHANNEL`.
    fn to_json(&self, part: Option<&str>) -> Value {
        let spectra = self.shown();
        let starts = self.recent.starts();
        let summary = |((name, shown), (_, of_run)): ((String, Spectrum), (String, Spectrum))| {
            let [entries, run_entries] = [&shown, &of_run].map(|one| one.counts.iter().sum::<u64>());
            let recent = Value::from_iter(starts.iter().map(|start| run_entries - start.entries(&name)));
            let outline = outline(shown.bins().counts);
            let saturated = shown.saturated;
            (
                name,
                json!({ "entries": entries, "recent": recent, "saturated": saturated, "outline": outline }),
            )
        };
        let event = self.latest.as_ref().map(|(about, hits)| {
            let hit = |hit: &Hit| {
                let address = Address::from(hit).to_string();
                json!({ "address": address, "charge": hit.charge, "time_ns": hit.time_ns })
            };
            json!({ "about": about, "hits": Value::from_iter(hits.iter().map(hit)) })
        });
        json!({
            "recent_seconds": Value::from_iter(starts.iter().map(|start| self.seconds_since(start))),
            "idle_seconds": self.filled_at.map(|time| time.elapsed().as_secs_f64()),
            "spectra": Value::from_iter(spectra.all().zip(self.spectra.all()).map(summary)),
            "detail": part.map(|name| self.detail(&spectra, name)),
            "event": event,
        })
    }

    fn table_of_run(&self) -> Option<String> {
        Some(self.spectra.to_csv())
    }

    fn table(&self) -> Option<String> {
        Some(self.shown().to_csv())
    }

    fn clear(&mut self) {
        self.cleared = Some(self.spectra.clone());
        self.recent = RecentCounts::new(&self.spectra);
    }
}
