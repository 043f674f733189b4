//! The floor of a power spectrum, and the peaks that stand above it.

use std::f64::consts::LN_2;
use std::ops::Range;

use super::SEPARATION_STEPS;
use super::windowed_rate::Window;

/// The width of the band whose median gives the floor, in units of the frequency resolution.
const FLOOR_STEPS: usize = 1024;
/// A median is as precise as the mean of (ln 2)² as many powers, and under a Hann window only about every
/// second power is independent.
const SAMPLES_PER_STEP: f64 = LN_2 * LN_2 / 2.0;
/// Half the width of the band that shows whether a peak is part of a broad rise, in the same units.
const NEARBY_STEPS: usize = 16;
/// Nothing is a line with fewer cycles than this in the span.
pub const MIN_CYCLES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Peak {
    /// The index in the spectrum, interpolated.
    pub position: f64,
    /// The power at `position`.
    pub height: f64,
    pub floor: f64,
    /// The limit for unknown lines, as a multiple of `floor`.
    pub limit_over_floor: f64,
    pub is_above_limit: bool,
}

pub fn median(powers: &[f32]) -> f64 {
    f64::from(*powers.to_vec().select_nth_unstable_by(powers.len() / 2, f32::total_cmp).1)
}

/// The indices within `distance` of `index`, in a spectrum of `length` elements.
pub fn around(index: usize, distance: usize, length: usize) -> Range<usize> {
    index.saturating_sub(distance).min(length)..length.min(index + distance + 1)
}

/// Returns the floor at each frequency, and the number of independent powers whose mean is as precise. Each
/// frequency is in two bands, and gets the higher of their floors, or that of random hits if both are lower.
pub fn floors(powers: &[f32], window: &Window) -> (Vec<f32>, f64) {
    let width = window.elements(FLOOR_STEPS).min(powers.len());
    let half = width / 2;
    let of_band = |band: usize| {
        let start = (band.saturating_sub(1) * half).min(powers.len() - width);
        (median(&powers[start..][..width]) / LN_2) as f32
    };
    let bands = Vec::from_iter((0..=powers.len().div_ceil(half)).map(of_band));
    let floors = bands.windows(2).flat_map(|pair| std::iter::repeat_n(pair[0].max(pair[1]).max(1.0), half));
    let samples = width as f64 / window.resolution * SAMPLES_PER_STEP * window.coverage;
    (floors.take(powers.len()).collect(), samples)
}

/// The median power in a narrow band that has `index` at its centre.
pub fn nearby_median(powers: &[f32], index: usize, window: &Window) -> f64 {
    median(&powers[around(index, window.elements(NEARBY_STEPS).min(index), powers.len())])
}

/// Whether no power is higher than that at `index`, within the distance at which lines are told apart.
pub fn is_highest(powers: &[f32], index: usize, window: &Window) -> bool {
    let is_lower = |other: &f32| *other <= powers[index];
    // The nearest powers settle it for all but the top of a wide peak.
    [1, window.elements(SEPARATION_STEPS)].into_iter().all(|distance| {
        let indices = around(index, distance, powers.len());
        powers[indices.start.max(1)..indices.end].iter().all(is_lower)
    })
}

/// Returns the position and the height of the peak at `index`. Near its top, a Hann window's peak is close to
/// a Gaussian, so it is located with a parabola through the logarithms of the three nearest powers.
pub fn interpolate(powers: &[f32], index: usize) -> (f64, f64) {
    let [before, top, after] = [index - 1, index, index + 1].map(|index| f64::from(powers[index]).ln());
    let offset = 0.5 * (before - after) / (before - 2.0 * top + after);
    // A peak that is narrower than a line's, as beside the empty element at 0 Hz, is not interpolated.
    if offset.abs() <= 0.5 && before - 2.0 * top + after > -8.0 {
        (index as f64 + offset, (top - 0.25 * (before - after) * offset).exp())
    } else {
        (index as f64, top.exp())
    }
}
