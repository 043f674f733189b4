//! The reports that a graph sends to its owner: of runs, failures, missed data and changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Counts, Error, Missed, OnFailure, Run, RunId};

/// Something that has happened in a graph. A first field of type `Arc<str>` is the name of the actor.
#[derive(Debug)]
pub enum Report {
    /// A source has begun a run.
    Opened(Arc<str>, Run),
    /// An actor has missed part of a run.
    Missed(Arc<str>, RunId, Missed),
    /// A source has ended a run. Stations downstream may still be processing that run.
    Ended(RunId),
    /// Every actor has finished processing a run. The map has each actor's counts for that run alone.
    Closed(RunId, BTreeMap<String, Counts>),
    /// An engine has returned an error, panicked or hung. The last field says how the failure is handled.
    Failed(Arc<str>, Error, OnFailure),
    /// An engine that had failed is running again.
    Restarted(Arc<str>),
    /// A source [is waiting](crate::Poll::AwaitingChange) for the graph to change.
    AwaitingChange(Arc<str>),
    /// A source has switched to the new version of the graph. The second field has the run and the time in ns
    /// at which it switched, or is `None` if it switched between runs.
    Switched(Arc<str>, Option<(Run, i64)>),
    /// One version of the graph has finished all its work, and its last station has been dropped.
    Drained,
}
