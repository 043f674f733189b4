//! Spectral lines in the hit rate: measuring those of known frequency, and searching for others.

pub mod binned_frames;
pub mod fourier_sums;
pub mod line_tracker;
pub mod noise_floor;
pub mod significance;
pub mod survey;

mod bank_sums;
mod phasors;
