//! What a histogram engine shows on the page: its spectra, a fit to one of them, and a recent event.

use std::borrow::Cow;

use readout_api::Monitor;
use readout_data::{Address, Event, Hit};
use readout_kernels::fit::{Peak, Shape};
use serde_json::{Value, json};

use super::charge_spectra::{Spectra, Spectrum};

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
}

impl HistogramMonitor {
    pub fn new(spectra: Spectra, shape: Option<Shape>) -> Self {
        Self { spectra, shape, cleared: None, latest: None }
    }

    pub fn reset(&mut self) {
        self.spectra.reset();
        self.cleared = None;
        self.latest = None;
    }

    /// Whether `event` should replace the event that is shown: that is, whether it starts over 100 ms later.
    pub fn should_show(&self, event: &Event<'_>) -> bool {
        const REFRESH_NS: i64 = 100_000_000;
        self.latest
            .as_ref()
            .is_none_or(|(shown, _)| shown["start_ns"].as_i64() < Some(event.start_ns - REFRESH_NS))
    }

    pub fn set_latest_event(&mut self, event: &Event<'_>, hits: &[Hit]) {
        let Event { start_ns, end_ns, charge, energy_gev, x, y, .. } = *event;
        let about = json!({
            "start_ns": start_ns, "end_ns": end_ns, "hits": event.hits, "charge": charge,
            "energy_gev": energy_gev, "x": x, "y": y, "state": event.state(),
        });
        self.latest = Some((about, hits.iter().take(MAX_HITS).copied().collect()));
    }

    /// Returns the spectra that the page shows: the counts since they were last cleared.
    fn shown(&self) -> Cow<'_, Spectra> {
        self.cleared
            .as_ref()
            .map_or(Cow::Borrowed(&self.spectra), |earlier| Cow::Owned(self.spectra.since(earlier)))
    }

    /// Returns every bin of a spectrum as JSON, with the fitted peak if a fit is configured.
    fn detail(&self, spectrum: &Spectrum) -> Value {
        let bins = spectrum.bins();
        let counts = &spectrum.counts;
        let fit = self.shape.and_then(|shape| Peak::fit_above_threshold(bins, shape)).as_ref().map(fit_json);
        json!({
            "low": spectrum.axis.min, "width": bins.width, "counts": bins.counts,
            "below": counts[0], "above": counts[counts.len() - 1], "fit": fit,
        })
    }
}

/// Describes a fitted peak for the page.
pub fn fit_json(peak: &Peak) -> Value {
    let Peak { centre, width, first_bin, expected, chi2 } = peak;
    json!({
        "centre": [centre.value, centre.error], "width": [width.value, width.error],
        "first_bin": first_bin, "expected": expected, "chi2": chi2, "ndf": peak.ndf(),
    })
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
        let summary = |(name, spectrum): (String, Spectrum)| {
            let entries = spectrum.counts.iter().sum::<u64>();
            let outline = outline(spectrum.bins().counts);
            (name, json!({ "entries": entries, "saturated": spectrum.saturated, "outline": outline }))
        };
        let event = self.latest.as_ref().map(|(about, hits)| {
            let hit = |hit: &Hit| {
                let address = Address::from(hit).to_string();
                json!({ "address": address, "charge": hit.charge, "time_ns": hit.time_ns })
            };
            json!({ "about": about, "hits": Value::from_iter(hits.iter().map(hit)) })
        });
        let selected = spectra.all().find(|(name, _)| Some(&**name) == part);
        json!({
            "seconds": spectra.live_ns as f64 * 1e-9,
            "spectra": Value::from_iter(spectra.all().map(summary)),
            "detail": selected.map(|(_, spectrum)| self.detail(&spectrum)),
            "event": event,
        })
    }

    fn table(&self) -> Option<String> {
        Some(self.shown().to_csv())
    }

    fn clear(&mut self) {
        self.cleared = Some(self.spectra.clone());
    }
}
