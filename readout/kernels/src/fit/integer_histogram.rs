//! A histogram with one bin for each whole number, and the fit of its main peak.

use super::{Bins, Peak, Shape};

/// The number of times that each whole number has been added. It grows to fit the largest.
#[derive(Clone, Default)]
pub struct IntegerHistogram(Vec<u64>);

impl IntegerHistogram {
    /// The highest bin, in which any larger value is also counted. It equals the summed charge of 512
    /// saturated channels.
    const MAX: usize = 1 << 22;

    /// A histogram with at least this many counts in its first occupied bin is taken to be cut off by a
    /// threshold.
    const EDGE_COUNTS: u64 = 10;

    /// Adds `value`, rounded to the nearest whole number.
    pub fn add(&mut self, value: f64) {
        let index = (value.round() as usize).min(Self::MAX);
        self.0.resize(self.0.len().max(index + 1), 0);
        self.0[index] += 1;
    }

    /// How many values have been added.
    pub fn entries(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Fits the main peak, in bins of about a quarter of its width. Also returns the centre and count of each
    /// bin that was fitted.
    pub fn fit(&self, shape: Shape) -> Option<(Peak, Vec<(f64, u64)>)> {
        let (_, half) = Bins { low: -0.5, width: 1.0, counts: &self.0 }.shortest_half()?;
        let width = (half / 6.0).ceil();
        // If a threshold cut off the low values, leave out the empty bins below it. Fitting them would bias
        // the peak upwards.
        let lowest = self.0.iter().position(|&count| count > 0)?;
        let is_cut = self.0[lowest..].iter().take(width as usize).sum::<u64>() >= Self::EDGE_COUNTS;
        let first = if is_cut { lowest } else { 0 };
        let mut counts: Vec<u64> =
            self.0[first..].chunks(width as usize).map(|group| group.iter().sum()).collect();
        counts.extend([0; 32]);
        let bins = Bins { low: first as f64 - 0.5, width, counts: &counts };
        let peak = Peak::fit(bins, shape)?;
        let core =
            (peak.first_bin..).take(peak.expected.len()).map(|bin| (bins.centre(bin), counts[bin])).collect();
        Some((peak, core))
    }
}
