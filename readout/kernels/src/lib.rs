//! Time ordering and ACWEC, as functions over slices. No threads, no I/O. Private to `readout`.

pub mod acwec;
pub mod fit;
pub mod lines;
pub mod merge;
pub mod survey;

mod order;
mod simd;
mod timeline;

pub use simd::{Float, Isa, Loop};
