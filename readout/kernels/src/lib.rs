//! The numerical kernels: time ordering, ACWEC, fits and spectral lines. They use no threads and do no I/O.
//! Private to `readout`.

pub mod acwec;
pub mod fit;
pub mod merge_sort;
pub mod spectrum;

mod simd;

pub use simd::{Float, Isa, LANES, Shift, VectorLoop};
