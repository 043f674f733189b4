//! The record of each run: its manifest, who writes it, and what happens to it after a crash.

mod bookkeeper;
mod books;
mod completeness;
mod listing;
mod manifest;
mod recovery;

pub use bookkeeper::Bookkeeper;
pub use completeness::Completeness;
pub use listing::RunListing;
pub use manifest::{Manifest, RunConditions, RunState, read_journal, scan_file};
