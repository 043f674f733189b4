//! The record of each run: its manifest, who writes it, and what happens to it after a crash.

mod bookkeeper;
mod books;
mod completeness;
mod listing;
mod manifest;
mod recovery;

pub use bookkeeper::Bookkeeper;
pub use completeness::Completeness;
pub use listing::Listing;
pub use manifest::{Conditions, Manifest, State, read_journal, survey};
