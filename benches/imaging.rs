//! The benchmarks of radio imaging.

mod full_fft_baseline;
mod incremental_fft_speed;
mod whole_images;

pub use self::incremental_fft_speed::{incremental_fft, incremental_w};
pub use self::whole_images::{ducc0, size, wsclean};

/// The width and height of the image in pixels, unless a benchmark varies the size.
const SIZE: usize = 512;
const MILLION: usize = 1_000_000;
