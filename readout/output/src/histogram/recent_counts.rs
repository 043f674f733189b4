//! What each spectrum has gained in the last seconds and minutes, from which the page computes its rates.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::charge_spectra::{Spectra, Spectrum};

/// Each window is from one to two of its periods long, in live time. The long ones serve low rates.
const PERIODS_S: [u64; 4] = [3, 15, 75, 375];
/// A snapshot leaves out edges so that it has about this many counts at most.
const MAX_SNAPSHOT_COUNTS: usize = 1 << 19;

/// One spectrum's counts, summed from the top.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CountsAbove {
    /// All of the entries.
    pub entries: u64,
    /// The entries at or above the axis's lower edge, and each later edge that is a whole step from it.
    pub at_edges: Vec<u64>,
}

impl CountsAbove {
    fn new(spectrum: &Spectrum, bins_per_step: usize) -> Self {
        let entries = spectrum.counts.iter().sum();
        let up_to_overflow = &spectrum.counts[..spectrum.counts.len() - 1];
        let at_edges = up_to_overflow.iter().scan(entries, |remaining, count| {
            *remaining -= count;
            Some(*remaining)
        });
        Self { entries, at_edges: at_edges.step_by(bins_per_step).collect() }
    }
}

/// The counts of all spectra at the start of a window.
pub struct Snapshot {
    pub live_ns: u64,
    pub bins_per_step: usize,
    counts: BTreeMap<String, CountsAbove>,
}

impl Snapshot {
    fn new(spectra: &Spectra) -> Self {
        let bins_per_step = spectra.total_bins().div_ceil(MAX_SNAPSHOT_COUNTS).max(1);
        let counts = spectra.all().map(|(name, spectrum)| (name, CountsAbove::new(&spectrum, bins_per_step)));
        Self { live_ns: spectra.live_ns(), bins_per_step, counts: counts.collect() }
    }

    /// The number of entries that the spectrum `name` had.
    pub fn entries(&self, name: &str) -> u64 {
        self.counts.get(name).map_or(0, |counts| counts.entries)
    }

    /// Returns what the spectrum `name`, which is now `spectrum`, has gained at or above each edge.
    pub fn gained_above_edges(&self, name: &str, spectrum: &Spectrum) -> Vec<u64> {
        let mut gained = CountsAbove::new(spectrum, self.bins_per_step).at_edges;
        let earlier = self.counts.get(name).into_iter().flat_map(|counts| &counts.at_edges);
        gained.iter_mut().zip(earlier).for_each(|(count, before)| *count -= before);
        gained
    }
}

struct Window {
    period_ns: u64,
    start: Arc<Snapshot>,
    /// Replaces `start` once it is a period old.
    next_start: Arc<Snapshot>,
}

/// Windows of several lengths, which all end now.
pub struct RecentCounts([Window; PERIODS_S.len()]);

impl RecentCounts {
    /// Starts every window at the present counts.
    pub fn new(spectra: &Spectra) -> Self {
        let now = Arc::new(Snapshot::new(spectra));
        Self(PERIODS_S.map(|seconds| Window {
            period_ns: seconds * 1_000_000_000,
            start: Arc::clone(&now),
            next_start: Arc::clone(&now),
        }))
    }

    /// Shortens each window that has grown to two periods.
    pub fn advance(&mut self, spectra: &Spectra) {
        let mut now = None;
        for window in &mut self.0 {
            if spectra.live_ns() - window.next_start.live_ns >= window.period_ns {
                let now = now.get_or_insert_with(|| Arc::new(Snapshot::new(spectra)));
                window.start = std::mem::replace(&mut window.next_start, Arc::clone(now));
            }
        }
    }

    /// Returns the start of each window, the shortest first. Windows that start together are listed once.
    pub fn starts(&self) -> Vec<&Snapshot> {
        let mut starts = Vec::from_iter(self.0.iter().map(|window| &*window.start));
        starts.dedup_by_key(|start| start.live_ns);
        starts
    }
}

#[cfg(test)]
mod tests {
    use readout_data::channel_map::ChannelMap;
    use readout_runtime::Extent;

    use super::*;
    use crate::histogram::axis::Axis;

    const SECOND_NS: u64 = 1_000_000_000;

    #[test]
    fn each_window_has_only_what_came_within_it() {
        let mut spectra = Spectra::new(Axis { bins: 2, min: 100.0, max: 300.0 }, Vec::new());
        let mut recent = RecentCounts::new(&spectra);
        for second in 0..1000 {
            let charges: &[u64] = if second < 900 { &[150] } else { &[50, 250, 250, 900] };
            charges.iter().for_each(|&charge| spectra.add_event(charge, &[], &ChannelMap::default()));
            let time_ns = 0..SECOND_NS as i64;
            spectra.add_live_time(&Extent { time_ns, frames: 1, ..Extent::default() }, SECOND_NS);
            recent.advance(&spectra);
        }
        let (name, sum) = spectra.all().next().unwrap();
        let windows = recent.starts().into_iter().map(|start| {
            ((spectra.live_ns() - start.live_ns) / SECOND_NS, start.gained_above_edges(&name, &sum))
        });
        let expected = [
            (4, vec![12, 12, 4]),
            (25, vec![75, 75, 25]),
            (100, vec![300, 300, 100]),
            (625, vec![825, 300, 100]),
        ];
        assert_eq!(Vec::from_iter(windows), expected);
    }
}
