//! A histogram as the page sees it.

use std::borrow::Cow;

use readout_api::Monitor;
use readout_data::{Address, Event, Hit};
use readout_kernels::fit::{Peak, Shape};
use serde_json::{Value, json};

use super::spectra::{Spectra, Spectrum};

/// The bins of the small picture of each spectrum.
const OUTLINE_BINS: usize = 32;
/// No more of an event's hits are shown.
const MAX_HITS: usize = 1024;

pub struct Display {
    pub spectra: Spectra,
    shape: Option<Shape>,
    /// The spectra when someone last cleared them.
    cleared: Option<Spectra>,
    /// The newest event, and its hits.
    latest: Option<(Value, Vec<Hit>)>,
}

impl Display {
    pub fn new(spectra: Spectra, shape: Option<Shape>) -> Self {
        Self { spectra, shape, cleared: None, latest: None }
    }

    pub fn reset(&mut self) {
        self.spectra.reset();
        (self.cleared, self.latest) = (None, None);
    }

    /// Whether an event is to take the place of the one that is shown.
    pub fn wants(&self, event: &Event<'_>) -> bool {
        const FRESH_NS: i64 = 100_000_000;
        self.latest
            .as_ref()
            .is_none_or(|(shown, _)| shown["start_ns"].as_i64() < Some(event.start_ns - FRESH_NS))
    }

    pub fn keep(&mut self, event: &Event<'_>, hits: &[Hit]) {
        let Event { start_ns, end_ns, charge, energy_gev, x, y, .. } = *event;
        let about = json!({
            "start_ns": start_ns, "end_ns": end_ns, "hits": event.hits, "charge": charge,
            "energy_gev": energy_gev, "x": x, "y": y, "state": event.state(),
        });
        self.latest = Some((about, hits.iter().take(MAX_HITS).copied().collect()));
    }

    fn shown(&self) -> Cow<'_, Spectra> {
        self.cleared
            .as_ref()
            .map_or(Cow::Borrowed(&self.spectra), |earlier| Cow::Owned(self.spectra.since(earlier)))
    }

    fn detail(&self, spectrum: &Spectrum) -> Value {
        let bins = spectrum.bins();
        let counts = &spectrum.counts;
        let fit = self.shape.and_then(|shape| Peak::fit(bins, shape)).map(|peak| {
            let Peak { centre, width, first_bin, expected, chi2 } = &peak;
            json!({
                "centre": [centre.value, centre.error], "width": [width.value, width.error],
                "first_bin": first_bin, "expected": expected, "chi2": chi2, "ndf": peak.ndf(),
            })
        });
        json!({
            "low": spectrum.axis.min, "width": bins.width, "counts": bins.counts,
            "below": counts[0], "above": counts[counts.len() - 1], "fit": fit,
        })
    }
}

/// A few bins that end not far above 99% of the counts.
fn outline(counts: &[u64]) -> Vec<u64> {
    let most = counts.iter().sum::<u64>() * 99;
    let mut so_far = 0;
    let used = counts.iter().take_while(|&&count| {
        so_far += 100 * count;
        so_far <= most
    });
    let width = (used.count() + 1).div_ceil(OUTLINE_BINS).next_power_of_two();
    counts.chunks(width).take(OUTLINE_BINS).map(|some| some.iter().sum()).collect()
}

impl Monitor for Display {
    /// `part` is `sum` or a channel.
    fn to_json(&self, part: Option<&str>) -> Value {
        let spectra = self.shown();
        let summary = |(name, spectrum): (String, Spectrum)| {
            let entries = spectrum.counts.iter().sum::<u64>();
            let outline = outline(spectrum.bins().counts);
            (name, json!({ "entries": entries, "saturated": spectrum.saturated, "outline": outline }))
        };
        let event = self.latest.as_ref().map(|(about, hits)| {
            let hit = |hit: &Hit| json!({ "address": Address::from(hit).to_string(), "charge": hit.charge, "time_ns": hit.time_ns });
            json!({ "about": about, "hits": Value::from_iter(hits.iter().map(hit)) })
        });
        json!({
            "seconds": spectra.live_ns as f64 * 1e-9,
            "spectra": Value::from_iter(spectra.all().map(summary)),
            "detail": spectra.all().find(|(name, _)| Some(&**name) == part).map(|(_, spectrum)| self.detail(&spectrum)),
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
