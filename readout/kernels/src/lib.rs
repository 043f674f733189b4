//! Time ordering and ACWEC, as functions over slices. No threads, no I/O. Private to `readout`.

pub mod acwec;

mod order;
mod simd;
mod timeline;

pub use simd::Isa;
