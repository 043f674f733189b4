//! The store of runs on disk: a numbered directory for each run, and the journal in it.
//!
//! Everything here touches the disk, so hot threads must not call it.

mod alarm_entry;
mod file_entry;
mod journal_entry;
mod open_run_directory;
mod run_store;

pub use readout_files::output::JOURNAL;

pub use self::alarm_entry::{AlarmChange, AlarmEntry, AlarmLevel};
pub use self::file_entry::{FileEntry, Role, checksum_file, length_and_crc32, split_recorder_name};
pub use self::journal_entry::{Entry, FrameTime, JOURNAL_VERSION};
pub use self::open_run_directory::{RunDirectory, read_entries};
pub use self::run_store::Store;

/// The manifest's name within a run's directory.
pub const MANIFEST: &str = "manifest.json";
