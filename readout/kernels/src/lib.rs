//! Time ordering and ACWEC, as functions over slices. No threads, no I/O. Private to `readout`.

pub mod acwec;
pub mod fit;
pub mod merge_sort;
pub mod spectrum;

mod order;
mod simd;
mod timeline;

pub use simd::{Float, Isa, VectorLoop};
