//! Counts of whole numbers, and the fit of their main peak.

use super::{Bins, Peak, Shape};

/// How often each whole number has been seen.
#[derive(Clone, Default)]
pub struct IntegerHistogram(Vec<u64>);

impl IntegerHistogram {
    /// Values beyond this, which is 512 saturated channels, are counted there.
    const MAX: usize = 1 << 22;

    /// A spectrum that begins with this many counts in one bin has been cut off.
    const EDGE_COUNTS: u64 = 10;

    /// Counts the nearest whole number.
    pub fn add(&mut self, value: f64) {
        let index = (value.round() as usize).min(Self::MAX);
        self.0.resize(self.0.len().max(index + 1), 0);
        self.0[index] += 1;
    }

    /// How many values have been added.
    pub fn entries(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Fits the main peak, in bins of about a quarter of its width. Also returns those bins' centres and
    /// counts.
    pub fn fit(&self, shape: Shape) -> Option<(Peak, Vec<(f64, u64)>)> {
        let (_, half) = Bins { low: -0.5, width: 1.0, counts: &self.0 }.shortest_half()?;
        let width = (half / 6.0).ceil();
        // The empty bins below a threshold say nothing of the peak, and would push it up.
        let least = self.0.iter().position(|&count| count > 0)?;
        let is_cut = self.0[least..].iter().take(width as usize).sum::<u64>() >= Self::EDGE_COUNTS;
        let first = if is_cut { least } else { 0 };
        let mut counts: Vec<u64> =
            self.0[first..].chunks(width as usize).map(|some| some.iter().sum()).collect();
        counts.extend([0; 32]);
        let bins = Bins { low: first as f64 - 0.5, width, counts: &counts };
        let peak = Peak::fit(bins, shape)?;
        let core =
            (peak.first_bin..).take(peak.expected.len()).map(|bin| (bins.centre(bin), counts[bin])).collect();
        Some((peak, core))
    }
}
