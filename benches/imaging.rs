//! The benchmarks of radio imaging.

mod ducc0_comparison_and_memory;
mod full_fft_baseline;
mod incremental_fft_speed;

pub use self::ducc0_comparison_and_memory::{ducc0, size};
pub use self::incremental_fft_speed::incremental_fft;

/// The width and height of the image in pixels, unless a benchmark varies the size.
const SIZE: usize = 512;
const MILLION: usize = 1_000_000;
