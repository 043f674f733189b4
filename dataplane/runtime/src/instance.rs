//! An engine in a station, and the calls that are made to it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::heartbeat::Heartbeat;
use crate::run::OpenRun;
use crate::{AnyBatch, AnyEngine, Control, Counters, Missed, Opener, Result, Run, RunId};

/// The pause before a restart doubles from the first of these to the second. An engine that has then run
/// for the second is forgiven.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The failure of an engine whose call is blocked. It is running again once the call returns.
#[derive(Debug)]
pub struct Blocked;

impl std::fmt::Display for Blocked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("its output is not being read")
    }
}

impl std::error::Error for Blocked {}

/// The logic of a call that has returned, unless it has failed or retired.
pub(crate) type Returned = Result<Option<AnyEngine>>;

/// A call that was left to finish on its old thread, while its station went on.
pub(crate) struct DetachedCall {
    pub returned: Receiver<Returned>,
    /// The run that its logic has been told of.
    pub run: Option<RunId>,
    /// What it has missed of that run since.
    pub missed: Option<Missed>,
    /// The old thread counts as stalled for as long as this is held.
    pub _pulse: Arc<Heartbeat>,
}

/// An engine or a source, with all that goes with it from one station to the next.
pub(crate) struct Instance {
    /// It is away during a call, and gone while the engine is down.
    pub logic: Option<AnyEngine>,
    pub counters: Counters,
    /// The run that the logic has been told of.
    pub run: Option<OpenRun>,
    /// When an engine that is down is to be made again, if ever.
    pub restart_at: Option<Instant>,
    pub detached: Option<DetachedCall>,
    /// For a source, the end of what it has sent of its run.
    pub reached_ns: i64,
    pause: Duration,
    failed_at: Option<Instant>,
}

impl Instance {
    pub fn new(logic: Option<AnyEngine>, counters: Counters) -> Self {
        Self {
            logic,
            counters,
            run: None,
            restart_at: None,
            detached: None,
            reached_ns: 0,
            pause: FIRST_PAUSE,
            failed_at: None,
        }
    }

    /// Sets the time of the restart. Data that keeps need not be missed for the sake of a pause.
    pub fn schedule_restart(&mut self, is_live: bool) {
        let now = Instant::now();
        let is_recent =
            self.failed_at.replace(now).is_some_and(|last| now - last < self.pause + LONGEST_PAUSE);
        self.pause = if is_recent { LONGEST_PAUSE.min(2 * self.pause) } else { FIRST_PAUSE };
        self.restart_at = Some(if is_live { now + self.pause } else { now });
    }

    /// Says whether it has taken over from `old`, which then has no logic left.
    pub fn take_over(&mut self, old: &mut Self) -> bool {
        let both = self.logic.as_mut().zip(old.logic.as_mut());
        let has_succeeded = both.is_some_and(|(new, old)| new.0.take_over(&mut *old.0));
        if has_succeeded {
            (self.run, old.logic) = (old.run.take(), None);
        }
        has_succeeded
    }
}

pub(crate) enum Task {
    Process(AnyBatch),
    Control(Control),
    Idle,
    /// Ends the run if the flag says that there is one, and finishes.
    Retire(bool),
    Restart(Box<(Opener, Counters, Option<Run>)>),
    Rejoin(Box<Rejoin>),
}

/// What logic is told, in this order, when it is back from a detached call.
pub(crate) struct Rejoin {
    /// Stands for what it has missed of the run that it knows.
    pub blank: Option<AnyBatch>,
    pub ends_run: bool,
    pub starts: Option<Run>,
}

/// A task and the logic to do it. It borrows nothing, so a station can be taken from a thread that hangs in
/// it.
pub(crate) struct Call {
    pub logic: Option<AnyEngine>,
    pub task: Task,
}

impl Call {
    /// Returns the output, if there is any. Logic that has failed or retired is dropped.
    #[inline]
    pub fn run(&mut self) -> Result<Option<AnyBatch>> {
        let result = guard(|| self.perform());
        if result.is_err() || matches!(self.task, Task::Retire(_)) {
            let dropped = dismiss(&mut self.logic);
            return result.and_then(|output| dropped.map(|()| output));
        }
        result
    }

    #[inline]
    fn perform(&mut self) -> Result<Option<AnyBatch>> {
        match (&self.task, &mut self.logic) {
            (Task::Process(input), Some(logic)) => logic.0.process(input).map(Some),
            (Task::Control(control), Some(logic)) => logic.0.control(*control),
            (Task::Idle, Some(logic)) => logic.0.idle().map(|()| None),
            (Task::Retire(is_in_run), Some(logic)) => {
                let output = if *is_in_run { logic.0.control(Control::RunEnd)? } else { None };
                logic.0.finish().map(|()| output)
            }
            (Task::Restart(restart), logic) => {
                let (open, counters, run) = &**restart;
                let logic = logic.insert(open(counters)?);
                run.map_or(Ok(None), |run| logic.0.control(Control::RunStart(run)))
            }
            (Task::Rejoin(rejoin), Some(logic)) => {
                if let Some(blank) = &rejoin.blank {
                    logic.0.process(blank)?;
                }
                if rejoin.ends_run {
                    logic.0.control(Control::RunEnd)?;
                }
                rejoin.starts.map_or(Ok(None), |run| logic.0.control(Control::RunStart(run)))
            }
            (_, None) => Ok(None),
        }
    }
}

/// Drops logic, which may panic at that too.
pub(crate) fn dismiss(logic: &mut Option<AnyEngine>) -> Result {
    guard(|| {
        *logic = None;
        Ok(())
    })
}

/// Turns a panic into an error.
#[inline]
pub(crate) fn guard<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(|s| &**s));
        Err(format!("panicked: {}", message.unwrap_or("no message")).into())
    })
}
