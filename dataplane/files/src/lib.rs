//! Reads and writes EVIO files, saved link streams and packet captures. Private to `readout`.

pub mod output;

mod evio_writer;
mod file_appender;
mod reader;

pub use evio_writer::{Format, Writer};
pub use file_appender::FileAppender;
pub use reader::{ReadItem, Reader};

#[cfg(test)]
mod tests;
