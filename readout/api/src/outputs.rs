//! The files that a graph writes outside its runs' directories, and what becomes of them when it ends.

use std::sync::{Arc, Mutex};

use readout_files::output::Replacement;
use readout_runtime::lock;

/// An output that an engine has finished with.
pub struct FinishedOutput {
    /// The file.
    pub file: Replacement,
    /// Whether the engine wrote all that it was given.
    pub is_whole: bool,
}

/// Only the graph's owner knows whether the whole job went well, so it is the one to replace earlier results.
/// Clones share the list.
#[derive(Clone, Default)]
pub struct FinishedOutputs(Arc<Mutex<Vec<FinishedOutput>>>);

impl FinishedOutputs {
    pub fn add(&self, file: Replacement, is_whole: bool) {
        lock(&self.0).push(FinishedOutput { file, is_whole });
    }

    /// Those that have been finished so far.
    pub fn take(&self) -> Vec<FinishedOutput> {
        std::mem::take(&mut lock(&self.0))
    }
}
