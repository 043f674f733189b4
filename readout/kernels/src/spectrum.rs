//! Spectral lines in the hit rate: measuring those of known frequency, and searching for others.

pub mod line_tracker;
pub mod survey;
