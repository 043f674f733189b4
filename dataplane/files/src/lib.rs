//! Reads and writes EVIO files, saved link streams and packet captures. Private to `readout`.

pub mod output;

mod evio_encoder;
mod io_uring_appender;
mod reader;

pub use evio_encoder::{Format, Writer};
pub use io_uring_appender::FileAppender;
pub use reader::{ReadItem, Reader};

#[cfg(test)]
mod tests;
