//! Reduces the power spectrum of the hit or event rate to frequency bands, and keeps their history for the
//! page's waterfall plot.

use std::collections::VecDeque;

use readout_kernels::spectrum::survey::{PowerSpectrum, Trace};

/// The most frequency bands in which the page shows the power spectrum. The bands have equal widths on a
/// logarithmic scale.
const BANDS: f64 = 400.0;
const WATERFALL_ROWS: usize = 120;

/// Returns the index at which each band of a trace starts, followed by the end of the last band.
pub fn band_edges(trace: &Trace) -> Vec<usize> {
    let count = trace.powers.len() as f64;
    let mut edges: Vec<_> = (0..=BANDS as u32)
        .map(|band| (3.0 * (count / 3.0).powf(f64::from(band) / BANDS)).round() as usize)
        .collect();
    edges.dedup();
    if trace.powers.is_empty() { Vec::new() } else { edges }
}

/// Returns the highest `value` in each band. It is called with each index of the trace.
pub fn band_maxima(trace: &Trace, value: impl Fn(usize) -> f32) -> Vec<f32> {
    band_edges(trace).windows(2).map(|edges| (edges[0]..edges[1]).map(&value).fold(0.0, f32::max)).collect()
}

/// The latest power spectra, newest first. Each has its time in seconds, and the power of each frequency band
/// in decibels above the floor.
#[derive(Default)]
pub struct Waterfall {
    pub rows: VecDeque<(f64, Vec<u8>)>,
}

impl Waterfall {
    pub fn push(&mut self, time_ns: i64, spectrum: &PowerSpectrum) {
        let over_floor = |index: usize| {
            let traces = spectrum.hot.iter().chain([&spectrum.ordinary]);
            traces.map(|trace| trace.powers[index] / trace.floors[index]).fold(0.0, f32::max)
        };
        let bands = band_maxima(&spectrum.ordinary, over_floor);
        if !bands.is_empty() {
            let decibels = bands.iter().map(|power| (10.0 * power.log10()).round() as u8).collect();
            self.rows.push_front((time_ns as f64 * 1e-9, decibels));
        }
        self.rows.truncate(WATERFALL_ROWS);
    }
}
