//! The record of each run: its manifest, who writes it, and what happens to it after a crash.

mod bookkeeper;
mod books;
mod manifest;
mod recovery;

pub use bookkeeper::Bookkeeper;
pub use manifest::{Manifest, State, describe, read_journal, recorded_files, survey};
