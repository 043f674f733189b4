//! The manifest and the journal of each run: their contents, how they are written, and how a run is closed
//! after a crash.

mod assess_losses;
mod checksum_and_count;
mod completeness_types;
mod crash_recovery;
mod listing_row;
mod manifest;
mod manifest_file;
mod manifest_thread;
mod read_journal;
mod repair_raw_file;
mod reports_to_manifest;

pub use self::checksum_and_count::{FileScan, scan_file};
pub use self::completeness_types::{Completeness, Coverage};
pub use self::listing_row::RunListing;
pub use self::manifest::{Manifest, RunConditions, RunState};
pub(crate) use self::manifest_thread::ManifestThread;
pub use self::read_journal::read_journal;
