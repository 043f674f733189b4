//! The benchmarks of radio imaging.

mod full_fft_baseline;
mod imager_speed_and_memory;
mod incremental_fft_speed;

pub use self::imager_speed_and_memory::{ducc0, size};
pub use self::incremental_fft_speed::incremental_fft;

/// The width and height of the image in pixels, unless a benchmark varies the size.
const SIZE: usize = 512;
const MILLION: usize = 1_000_000;
