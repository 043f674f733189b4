//! The manifest and the journal of each run: their contents, how they are written, and how a run is closed
//! after a crash.

mod completeness;
mod file_scan;
mod journal;
mod listing;
mod losses;
mod manifest;
mod manifest_file;
mod manifest_thread;
mod manifest_writer;
mod recovery;

pub use self::completeness::{Completeness, Coverage};
pub use self::file_scan::{FileScan, scan_file};
pub use self::journal::read_journal;
pub use self::listing::RunListing;
pub use self::manifest::{Manifest, RunConditions, RunState};
pub(crate) use self::manifest_thread::ManifestThread;
