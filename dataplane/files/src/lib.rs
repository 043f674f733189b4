//! Reads and writes EVIO files, saved link streams and packet captures. Private to `readout`.

pub mod output;

mod evio_encoder;
mod io_uring_appender;
mod reader;
mod record_walk;
mod unfinished_recording;

pub use evio_encoder::{Destination, Format, Writer};
pub use io_uring_appender::{FileAppender, WholeRecords};
pub use reader::{ReadItem, Reader};
pub use record_walk::{RecordWalk, StretchKind};

#[cfg(test)]
mod tests;
