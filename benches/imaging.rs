//! The benchmarks of radio imaging.

mod full_fft;
mod incremental_fft;
mod whole_image;

pub use self::incremental_fft::incremental_fft;
pub use self::whole_image::{ducc0, size};

/// The width and height of the image in pixels, unless a benchmark varies the size.
const SIZE: usize = 512;
const MILLION: usize = 1_000_000;
