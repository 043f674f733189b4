//! Radio imaging: reads visibilities from UVFITS files and Measurement Sets, and makes dirty images of them.
//! VTP data never passes through this crate. Private to `readout`.

pub mod engines;

pub mod fourier_transform;

mod fits;
mod png_writer;
mod uvfits;
