//! Radio imaging: UVFITS in, a dirty image out. Nothing on the path of a VTP's data uses it. Private to
//! `readout`.

pub mod engines;
pub mod fits;
pub mod transform;
pub mod uvfits;

mod png;
