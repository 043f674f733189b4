//! Searches the mean of several spectra for a line that is too faint to be found in one.

use super::SEPARATION_STEPS;
use super::peaks::{MIN_CYCLES, Peak, around, interpolate, is_highest, nearby_median};
use super::search::Search;
use super::windowed_rate::Window;
use crate::spectrum::significance::limit_of_mean;

/// The mean starts again after this many spectra.
const MAX_SPECTRA: u32 = 8;

#[derive(Default)]
pub struct AveragedSearch {
    /// The mean power at each frequency, as a multiple of the floor.
    means: Vec<f32>,
    spectra: u32,
}

impl AveragedSearch {
    /// Adds a spectrum that does not overlap the earlier ones, without the peaks that its search has taken.
    /// Returns the strongest peak of the mean, if it passes the limit. The mean then starts again, because
    /// its other peaks may be sidebands of that one.
    pub fn add(&mut self, search: &Search, window: &Window, probability: f64) -> Option<Peak> {
        if !search.is_complete {
            return None;
        }
        let trace = &search.trace;
        let mut added =
            Vec::from_iter(trace.powers.iter().zip(&trace.floors).map(|(power, floor)| power / floor));
        self.spectra = self.spectra % MAX_SPECTRA + 1;
        self.means.resize(added.len(), 0.0);
        for &position in &search.taken {
            let indices = around(position.round() as usize, window.elements(SEPARATION_STEPS), added.len());
            added[indices.clone()].fill(1.0);
            self.means[indices].fill(1.0);
        }
        for (mean, added) in self.means.iter_mut().zip(added) {
            *mean += (added - *mean) / self.spectra as f32;
        }
        if self.spectra == 1 {
            return None;
        }

        // The limit allows for the error of the floor in the same proportion as that of one spectrum does.
        let limit =
            limit_of_mean(probability, self.spectra) * f64::from(trace.limit_over_floor) / -probability.ln();
        let means = &self.means;
        let is_line = |&index: &usize| {
            f64::from(means[index]) > limit
                && is_highest(means, index, window)
                && f64::from(means[index]) > limit * nearby_median(means, index, window)
        };
        let indices = window.elements(MIN_CYCLES)..means.len() - 1;
        let index = indices.filter(is_line).max_by(|&a, &b| means[a].total_cmp(&means[b]))?;
        let (position, height) = interpolate(means, index);
        let floor = f64::from(trace.floors[index]);
        self.spectra = 0;
        // The mean includes the floor.
        let height = (height - 1.0) * floor;
        Some(Peak { position, height, floor, limit_over_floor: limit - 1.0, is_above_limit: true })
    }
}
