//! Reads and writes EVIO files, saved link streams and packet captures. Private to `readout`.

pub mod output;

mod capture;
mod evio;
mod file_appender;
mod reader;
mod tcp;
mod writer;

pub use file_appender::FileAppender;
pub use reader::{ReadItem, Reader};
pub use writer::{Format, Writer};

#[cfg(test)]
mod tests;
