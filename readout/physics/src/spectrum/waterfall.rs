//! Reduces the power spectrum of the hit or event rate to frequency bands, and keeps their history for the
//! page's waterfall plot.

use std::collections::VecDeque;

use readout_kernels::spectrum::fft_peak_search::PowerSpectrum;

/// The most frequency bands in which the page shows the power spectrum. The bands have equal widths on a
/// logarithmic scale.
const BANDS: f64 = 400.0;
const WATERFALL_ROWS: usize = 120;

/// Returns the index in `spectrum.powers` at which each band starts, followed by the end of the last band.
pub fn band_edges(spectrum: &PowerSpectrum) -> Vec<usize> {
    let count = spectrum.powers.len() as f64;
    let mut edges: Vec<_> = (0..=BANDS as u32)
        .map(|band| (3.0 * (count / 3.0).powf(f64::from(band) / BANDS)).round() as usize)
        .collect();
    edges.dedup();
    if spectrum.powers.is_empty() { Vec::new() } else { edges }
}

/// Returns the highest power in each band.
pub fn band_powers(spectrum: &PowerSpectrum) -> Vec<f32> {
    band_edges(spectrum)
        .windows(2)
        .map(|edges| spectrum.powers[edges[0]..edges[1]].iter().copied().fold(0.0, f32::max))
        .collect()
}

/// The latest power spectra, newest first. Each has its time in seconds, and the power of each frequency band
/// in decibels.
#[derive(Default)]
pub struct Waterfall {
    pub rows: VecDeque<(f64, Vec<u8>)>,
}

impl Waterfall {
    pub fn push(&mut self, time_ns: i64, spectrum: &PowerSpectrum) {
        self.rows.push_front((
            time_ns as f64 * 1e-9,
            band_powers(spectrum).iter().map(|power| (10.0 * power.log10()).round() as u8).collect(),
        ));
        self.rows.truncate(WATERFALL_ROWS);
    }
}
