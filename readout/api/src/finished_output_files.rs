//! The list of finished files that a graph has written outside its run directories.

use std::sync::{Arc, Mutex};

use readout_files::output::Replacement;
use readout_runtime::lock;

/// An output file that an engine has finished writing.
pub struct FinishedOutput {
    /// The new file, which has not yet replaced any earlier file at its path.
    pub file: Replacement,
    /// Whether the engine wrote all of its input to the file.
    pub is_whole: bool,
}

/// The output files that engines have finished writing. Clones share the list.
///
/// Only the code that runs the graph knows whether the whole job succeeded, so that code decides whether
/// these files replace earlier results.
#[derive(Clone, Default)]
pub struct FinishedOutputs(Arc<Mutex<Vec<FinishedOutput>>>);

impl FinishedOutputs {
    /// Adds a finished file. `is_whole` says whether the engine wrote all that it was given.
    pub fn add(&self, file: Replacement, is_whole: bool) {
        lock(&self.0).push(FinishedOutput { file, is_whole });
    }

    /// Removes and returns the files that have been added so far.
    pub fn take(&self) -> Vec<FinishedOutput> {
        std::mem::take(&mut lock(&self.0))
    }
}
