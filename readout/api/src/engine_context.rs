//! The context that an engine is opened with: its name, counters, log and run directories.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use readout_console::log::Level;
use readout_console::rate_limit::RateLimiter;
use readout_data::State;
use readout_runtime::{Counter, CounterName, Counters, RunId, Stop, Thread};
use readout_store::Store;

use crate::event_id_ranges::EventIds;
use crate::notice_queue::NoticeKind;
use crate::{AfterResults, Fault, FinishedOutputs, Monitors, Notices, RunRequests, Upstream};

/// The facts and shared services that an engine receives when it is opened.
#[derive(Clone)]
pub struct Context {
    /// The actor's name.
    pub name: Arc<str>,
    /// The engine's counters.
    pub counters: Counters,
    /// The queue through which the engine logs.
    pub notices: Notices,
    /// The run directories.
    pub store: Arc<Store>,
    /// Whether the graph records its runs in run directories. If so, the failure of an output such as a table
    /// must not stop the run.
    pub keeps_runs: bool,
    /// The name of the source actor whose runs reach this engine.
    pub source: Arc<str>,
    /// For a source, the other sources whose data some actor takes together with its own.
    pub merged_sources: Vec<String>,
    /// Whether each run of this engine's source gets a run directory.
    pub is_run_kept: bool,
    /// Whether the engine's input continues, run after run, until the graph is stopped.
    pub is_service: bool,
    /// The list to which the engine adds its [output file](crate::Plan::output) when it has finished writing.
    pub outputs: FinishedOutputs,
    /// For a source, the work that is to be done once the graph has stored its results.
    pub after_results: AfterResults,
    /// Whether the engine's input comes from a live source.
    pub is_live: bool,
    /// The states, such as `beam`, that the engine's events can be in. Empty if neither this actor nor any
    /// before it sets states.
    pub states: Vec<State>,
    /// What is known about the engine's input.
    pub upstream: Upstream,
    /// The registry to which the engine can add a monitor for the page.
    pub monitors: Monitors,
    /// How long a call to a user's engine may take.
    pub deadline: Duration,
    /// For a live source, the operator's requests to start and stop runs.
    pub run_requests: RunRequests,
    /// For a source, the threads that receive or read its input. One that is [`Thread::Pinned`] is the
    /// source's own. If there are none, the source does all that work itself.
    pub input_threads: Vec<Thread>,
    /// Set when the graph is asked to stop. An engine that waits for something outside the graph checks it.
    pub stop: Stop,
    /// For a source of events from the fleet, which ranges of event ids the source must use.
    pub event_ids: EventIds,
}

impl Context {
    /// Returns the context of an engine that is in no graph, and has no run directories.
    pub fn detached(name: &str) -> Self {
        Self {
            name: name.into(),
            counters: Counters::default(),
            notices: Notices::default(),
            store: Arc::new(Store::new(PathBuf::new())),
            keeps_runs: false,
            source: "".into(),
            merged_sources: Vec::new(),
            is_run_kept: false,
            is_service: false,
            outputs: FinishedOutputs::default(),
            after_results: AfterResults::default(),
            is_live: false,
            states: Vec::new(),
            upstream: Upstream::default(),
            monitors: Monitors::default(),
            deadline: Duration::ZERO,
            run_requests: RunRequests::default(),
            input_threads: Vec::new(),
            stop: Stop::default(),
            event_ids: EventIds::default(),
        }
    }

    /// Returns the engine's counter for a declaration in [`crate::counters`]. This locks and allocates.
    pub fn counter(&self, name: CounterName<'_>) -> Counter {
        self.counters.counter(name)
    }

    /// Returns the number that a run has in the `run` column of tables. This may wait for the disk.
    pub fn run_number(&self, run: RunId) -> u64 {
        self.store.number(&self.source, run, self.is_run_kept)
    }

    /// Queues a notice for the log or a run's journal, without blocking or allocating. If the notice reports
    /// a fault, `count` is how many times that kind of fault has happened so far.
    pub fn queue_notice(&self, kind: NoticeKind, count: u64) {
        self.notices.push(Arc::clone(&self.name), kind, count);
    }

    /// Logs a message in the actor's name. Making `text` allocates, so this is not for a hot path.
    pub fn log(&self, level: Level, text: String) {
        self.queue_notice(NoticeKind::Text(level, text), 1);
    }

    /// Returns a fault that the engine can set and clear. Its alarm has the id `KIND:ACTOR`.
    pub fn fault(&self, kind: &str) -> Fault {
        self.notices.add_fault(&self.name, kind)
    }

    /// Adds `amount` to a counter of faults. Also queues a notice of this `kind` for the first three faults,
    /// and after that each time the count doubles.
    pub fn count_fault(&self, counter: &Counter, amount: u64, kind: NoticeKind) {
        let before = counter.get();
        let after = counter.get() + amount;
        counter.add(amount);
        if RateLimiter::admits_count(before, after) {
            self.queue_notice(kind, if before == 0 { 1 } else { after });
        }
    }
}
