//! The manifest and the journal of each run: their contents, how they are written and corrected, how a run is
//! closed after a crash, and what is done with a run once it has closed.

mod amend;
mod assess_losses;
mod checksum_and_count;
mod clean_up;
mod completeness_types;
mod conditions;
mod crash_recovery;
mod listing_row;
mod manifest;
mod manifest_file;
mod manifest_thread;
mod on_close_queue;
mod on_close_thread;
mod read_journal;
mod repair_raw_file;
mod reports_to_manifest;
mod run_filter;
mod saved_control;
mod typed_numbers;

pub use self::amend::AmendOptions;
pub use self::checksum_and_count::{FileScan, scan_file};
pub use self::completeness_types::{Completeness, Coverage};
pub use self::conditions::RunConditions;
pub(crate) use self::conditions::{ConditionOptions, check_length, number_or_text};
pub use self::listing_row::RunListing;
pub use self::manifest::{Amendment, Break, Continuation, Manifest, Quality, RunState, StopCount};
pub(crate) use self::manifest_thread::ManifestThread;
pub use self::on_close_queue::OnCloseState;
pub use self::read_journal::read_journal;
pub(crate) use self::reports_to_manifest::{NotesTarget, RunDescription};
pub use self::run_filter::RunFilter;
pub(crate) use self::saved_control::{ControlFile, SavedSeries};
pub(crate) use self::typed_numbers::parse_count;
