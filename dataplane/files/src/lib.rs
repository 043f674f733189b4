//! Reads and writes EVIO files, saved link streams, packet captures and radio data. Private to `readout`.

pub mod fits;
pub mod output;
pub mod png;
pub mod uvfits;

mod capture;
mod evio;
mod reader;
mod spool;
mod tcp;
mod writer;

pub use reader::{Found, Reader};
pub use spool::Spool;
pub use writer::{Format, Writer};

#[cfg(test)]
mod tests;
