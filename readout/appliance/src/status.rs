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
use crate::alarms::Alarm;
use crate::disk_space::DiskStatus;
use crate::graph_file::GraphFileStatus;
use crate::link_states::LinkStatus;
use crate::live_time::LiveTime;
use crate::quantities::Reading;
use crate::totals::Totals;

/// Everything that a running graph shows of itself.
///
/// Its serialised form is private to the control socket. [`Status::to_json`] gives the documented JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    /// The time since the session was opened.
    pub uptime: Duration,
    /// Identifies the running version of the graph.
    pub revision: u64,
    /// How the running graph compares with its file, if it came from one.
    pub graph_file: Option<GraphFileStatus>,
    /// The actor that is still opening, and so delays the graph's start. `None` once the graph has started.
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
    /// For each hot thread, by name, the total time for which it has had work.
    pub busy_times: BTreeMap<String, Duration>,
    /// The counters of each actor, including removed actors, for `/metrics`. Counters of failures and of
    /// missed data are listed even while they are 0, so that Prometheus can see their first rise.
    pub counts: BTreeMap<String, Counts>,
    /// The counters as the summary gives them: in the graph's order, and with the hits that never came back
    /// from the fleet counted as dropped.
    pub totals: Totals,
    /// The alarms, the most urgent first.
    pub alarms: Vec<Alarm>,
    /// The recent rate and the total of each quantity that a shift watches.
    pub readings: Vec<Reading>,
    /// The share of the time for which no data is lacking.
    pub live_time: LiveTime,
    /// Every source's links, the worst first.
    pub links: Vec<LinkStatus>,
    /// The disk that holds the runs, if the graph is live.
    pub disk: Option<DiskStatus>,
    /// A run that should be open, but has had no frame.
    pub awaited_run: Option<AwaitedRun>,
}

impl Status {
    /// Returns the alarms that are active or unseen, the most urgent first.
    pub fn current_alarms(&self) -> impl Iterator<Item = &Alarm> {
        self.alarms.iter().filter(|alarm| alarm.is_current())
    }
}

/// One open run.
#[derive(Serialize, Deserialize)]
pub struct RunStatus {
    /// The run's number in the run store. `None` if the run has no directory on disk.
    pub number: Option<u64>,
    /// The run number that CODA's Prestart gave, if there was a Prestart.
    pub coda_number: Option<u32>,
    /// The name of the source that opened the run.
    pub source: String,
    /// How long the run has been open.
    pub open_for: Duration,
    /// Whether the source has ended the run, so that only later actors are still working on it.
    pub has_ended: bool,
}

/// A run that opens with the next frame.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AwaitedRun {
    /// The uptime since which it has been awaited.
    pub since: Duration,
    /// Whether it continues a run that was open before a restart. If not, an operator has started it.
    pub follows_restart: bool,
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
    /// The names of a live source's receive threads, apart from its own thread.
    pub receive_threads: Vec<String>,
    /// How many of the actor's replicas are down.
    pub down: usize,
    /// The arcs into the actor.
    pub arcs: Vec<ArcStatus>,
    /// The histogram of the actor's latency: the number of frames in each bucket of a [`Stopwatch`].
    pub latency: [u64; Stopwatch::BUCKETS],
    /// The sum of the latencies of all the frames in the histogram.
    pub latency_sum: Duration,
}

impl ActorStatus {
    /// The names of the replicas' threads, and then of any receive threads.
    pub fn all_threads(&self) -> Vec<&str> {
        self.threads.iter().chain(&self.receive_threads).map(String::as_str).collect()
    }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A graph that is stopping, with a run open and with one of an actor's two replicas down.
    fn degraded_status() -> Status {
        let run = RunStatus {
            number: Some(7),
            coda_number: Some(1),
            source: "vtp".to_owned(),
            open_for: Duration::from_millis(2500),
            has_ended: false,
        };
        let actor = ActorStatus {
            name: "beam".to_owned(),
            engine: "acwec".to_owned(),
            threads: vec!["hot-1".to_owned(), "hot-2".to_owned()],
            receive_threads: Vec::new(),
            down: 1,
            arcs: vec![ArcStatus { from: "hits".to_owned(), waiting: 3, capacity: 32, items: 900 }],
            ..ActorStatus::default()
        };
        Status {
            is_stopping: true,
            open_runs: vec![run],
            event_limit: Some(EventLimitStatus { events: 100, reached: 40 }),
            actors: vec![actor],
            ..Status::default()
        }
    }

    #[test]
    fn the_json_has_the_documented_keys() {
        let json = degraded_status().to_json();
        assert_eq!(json["open_runs"], json!([{ "run": 7, "coda_run": 1, "source": "vtp", "seconds": 2 }]));
        assert_eq!(json.get("opening"), Some(&json!(null)));
        assert_eq!(json["goal"], json!({ "events": 100, "reached": 40 }));
        let inputs = json!([{ "from": "hits", "waiting": 3, "capacity": 32, "items": 900 }]);
        let beam = json!({
            "engine": "acwec", "threads": ["hot-1", "hot-2"], "receive_threads": [],
            "down": 1, "inputs": inputs,
        });
        assert_eq!(json["graph"], json!({ "beam": beam }));
    }

    #[test]
    fn the_text_shows_a_replica_that_is_down() {
        let status = degraded_status();
        let text = status.to_text();
        assert!(text.starts_with("run      7 (CODA run 1) of vtp, open for 2 s\n"), "{text}");
        let last_row: Vec<_> = text.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(last_row.join(" "), "beam acwec 1 DOWN hot-1 hot-2 hits (3 of 32)");
        assert_eq!(status.readiness(), (false, vec!["the graph is stopping".to_owned()]));
    }
}
