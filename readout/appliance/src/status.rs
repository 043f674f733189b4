//! The status of a running graph at one moment.
//!
//! `ctl status`, the HTTP routes, `/metrics`, `readout top` and systemd's status line each show a part of one
//! [`Status`], which the session takes on its own thread. Only the check for [hung threads](hung_threads)
//! does without it, since that check must answer even when the session's thread does not.

mod health;
mod json;
mod text;

use std::collections::BTreeMap;
use std::time::Duration;

use readout_runtime::{Counts, Stopwatch};
use serde::{Deserialize, Serialize};

pub use self::health::hung_threads;
use crate::alarms::Alarms;
use crate::totals::Totals;

/// Everything that a running graph shows of itself.
///
/// Its serialised form is private to the control socket. [`Status::to_json`] gives the documented JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    /// The time since the session was opened.
    pub uptime: Duration,
    /// How many times the graph has been changed.
    pub revision: u64,
    /// The actor that the graph's start is waiting for. `None` once the graph has started.
    pub opening: Option<String>,
    /// Whether the graph has been asked to stop.
    pub is_stopping: bool,
    /// The runs that some actor has not yet finished.
    pub open_runs: Vec<RunStatus>,
    /// The progress of a run that is to stop at a number of events.
    pub event_limit: Option<EventLimitStatus>,
    /// The actors of the current graph, in the graph's order.
    pub actors: Vec<ActorStatus>,
    /// The names of the threads whose heartbeats have stopped.
    pub stalled_threads: Vec<String>,
    /// The counters of each actor, including removed actors, as time series need them: a counter of failures
    /// or of missed data is present, at 0, before its first increment.
    pub counts: BTreeMap<String, Counts>,
    /// The same reading of the counters, as the summary gives it.
    pub totals: Totals,
    /// The warnings and alarms that nobody has marked as seen.
    pub alarms: Alarms,
}

/// One open run.
#[derive(Serialize, Deserialize)]
pub struct RunStatus {
    /// The run's number in the run store. `None` if the run is not kept.
    pub number: Option<u64>,
    /// The run number that CODA's Prestart gave, if there was a Prestart.
    pub coda_number: Option<u32>,
    /// The name of the source that opened the run.
    pub source: String,
    /// How long the run has been open.
    pub open_for: Duration,
}

/// How near a run is to the number of events at which it stops.
#[derive(Serialize, Deserialize)]
pub struct EventLimitStatus {
    /// The number of events at which the run stops.
    pub events: u64,
    /// The number of events in the run so far.
    pub reached: u64,
}

/// One actor of the running graph.
#[derive(Default, Serialize, Deserialize)]
pub struct ActorStatus {
    /// The actor's name in the graph.
    pub name: String,
    /// The name of the actor's engine.
    pub engine: String,
    /// The name of each replica's thread.
    pub threads: Vec<String>,
    /// How many of the actor's replicas are down.
    pub down: usize,
    /// The arcs into the actor.
    pub arcs: Vec<ArcStatus>,
    /// The histogram of the actor's latency: the number of frames in each bucket of a [`Stopwatch`].
    pub latency: [u64; Stopwatch::BUCKETS],
    /// The sum of the latencies of all the frames in the histogram.
    pub latency_sum: Duration,
}

/// One arc into an actor.
#[derive(Serialize, Deserialize)]
pub struct ArcStatus {
    /// Where the arc starts, as `ACTOR` or `ACTOR:STATE`.
    pub from: String,
    /// The number of batches that are waiting on the arc.
    pub waiting: u64,
    /// The most batches that can wait on the arc.
    pub capacity: u64,
    /// The frames, hits or events taken off the arc since the graph last changed.
    pub items: u64,
}
