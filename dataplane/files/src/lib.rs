//! Reads and writes EVIO files, saved link streams and packet captures. Private to `readout`.

pub mod output;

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
