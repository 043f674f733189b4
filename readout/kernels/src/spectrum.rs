//! Spectral lines in the hit rate: measuring those of known frequency, and searching for others.

pub mod binned_frames;
pub mod fft_peak_search;
pub mod fourier_sums;
pub mod line_tracker;

mod bank_sums;
mod phasors;
