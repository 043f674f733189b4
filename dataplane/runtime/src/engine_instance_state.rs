//! One running copy of an engine, with the state that moves with it when the graph changes.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::engine_call::DetachedResult;
use crate::heartbeat::Heartbeat;
use crate::station_reporter::OpenRun;
use crate::{AnyEngine, Counters, Missed, RunId};

/// The pause before a failed engine is first restarted. It doubles with each further failure.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest pause before a restart. If an engine runs this long without failing, the pause goes back to
/// `FIRST_PAUSE`.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A blocked engine call that was left to finish on its thread, while the engine's station moved to a new
/// thread and continued without the engine.
pub(crate) struct DetachedCall {
    /// Receives the engine when the call returns.
    pub result: Receiver<DetachedResult>,
    /// The run that the engine was in when the call was left behind.
    pub run: Option<RunId>,
    /// The data of `run` that the engine has missed since the call was left behind.
    pub missed: Option<Missed>,
    /// The blocked thread is reported as stalled for as long as its heartbeat is held here.
    pub _heartbeat: Arc<Heartbeat>,
}

/// One running engine or source, with all the state that passes to the next version of the graph.
pub(crate) struct Instance {
    /// The engine. It is `None` while a call has taken it, and from a failure until the restart.
    pub engine: Option<AnyEngine>,
    pub counters: Counters,
    /// The run that the engine is in.
    pub run: Option<OpenRun>,
    /// When to restart the engine, if it is down and is to be restarted.
    pub restart_at: Option<Instant>,
    pub detached: Option<DetachedCall>,
    /// For a source, the end time of the last batch that it has sent in its run.
    pub reached_ns: i64,
    restart_pause: Duration,
    failed_at: Option<Instant>,
}

impl Instance {
    pub fn new(engine: Option<AnyEngine>, counters: Counters) -> Self {
        Self {
            engine,
            counters,
            run: None,
            restart_at: None,
            detached: None,
            reached_ns: 0,
            restart_pause: FIRST_PAUSE,
            failed_at: None,
        }
    }

    /// Schedules the restart of a failed engine. With live data the restart follows a pause. With a file it
    /// happens at once, so that no more of the file is missed.
    pub fn schedule_restart(&mut self, is_live: bool) {
        let now = Instant::now();
        let failed_recently =
            self.failed_at.replace(now).is_some_and(|last| now - last < self.restart_pause + LONGEST_PAUSE);
        self.restart_pause =
            if failed_recently { LONGEST_PAUSE.min(2 * self.restart_pause) } else { FIRST_PAUSE };
        self.restart_at = Some(if is_live { now + self.restart_pause } else { now });
    }

    /// Lets this engine take over the state of `old`, and returns whether it did. If so, the old engine is
    /// dropped.
    pub fn take_over(&mut self, old: &mut Self) -> bool {
        let (Some(new_engine), Some(old_engine)) = (&mut self.engine, &mut old.engine) else { return false };
        let has_taken_over = new_engine.0.take_over(&mut *old_engine.0);
        if has_taken_over {
            self.run = old.run.take();
            old.engine = None;
        }
        has_taken_over
    }
}
