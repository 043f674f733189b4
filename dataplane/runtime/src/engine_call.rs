//! One call to an engine, packaged so that a worker thread can make the call without borrowing the station
//! that hosts the engine.

use crate::engine_failure::{catch_panic, drop_catching_panic};
use crate::{AnyBatch, AnyEngine, Control, Counters, Opener, Result, Run};

/// The result of a blocked call that was left to finish on its own thread. It gives the engine back, or
/// `None` if the call was the engine's last and dropped it.
pub(crate) type DetachedResult = Result<Option<AnyEngine>>;

/// What a call asks an engine to do.
pub(crate) enum Task {
    Process(AnyBatch),
    Control(Control),
    Idle,
    /// Ends the engine's run, if it is in one, then finishes the engine and drops it.
    Finish {
        is_in_run: bool,
    },
    Restart(Box<Restart>),
    Rejoin(Box<Rejoin>),
}

/// The task of opening a new engine in place of one that has failed.
pub(crate) struct Restart {
    pub open: Opener,
    pub counters: Counters,
    /// The run in progress, which the new engine joins.
    pub run: Option<Run>,
}

/// The task of telling an engine what happened while it was blocked in a call and the graph went on without
/// it. The fields are applied in order.
pub(crate) struct Rejoin {
    /// An empty batch that spans the data that the engine has missed in the run during which it blocked.
    pub blank: Option<AnyBatch>,
    /// Whether the run during which the engine blocked has ended since.
    pub ends_run: bool,
    /// A run that has started while the engine was blocked, and is still in progress.
    pub starts_run: Option<Run>,
}

/// A task, and the engine that is to do it. A call borrows nothing from the station that hosts the engine, so
/// the watchdog can move that station to another thread if the call hangs.
pub(crate) struct Call {
    pub engine: Option<AnyEngine>,
    pub task: Task,
}

impl Call {
    /// Does the task, and returns its output, if any. Drops the engine if it has failed, or if it has
    /// finished and defers no work.
    #[inline]
    pub fn run(&mut self) -> Result<Option<AnyBatch>> {
        let result = catch_panic(|| self.dispatch());
        if result.is_err() || (matches!(self.task, Task::Finish { .. }) && !self.may_have_deferred_work()) {
            let dropped = drop_catching_panic(self.engine.take());
            return result.and_then(|output| dropped.map(|()| output));
        }
        result
    }

    /// Whether the call may have left work for [`Engine::continue_work`](crate::Engine::continue_work).
    #[inline]
    pub fn may_have_deferred_work(&self) -> bool {
        self.engine.as_ref().is_some_and(|engine| engine.0.defers_work())
    }

    #[inline]
    fn dispatch(&mut self) -> Result<Option<AnyBatch>> {
        match (&self.task, &mut self.engine) {
            (Task::Process(input), Some(engine)) => engine.0.process(input).map(Some),
            (Task::Control(control), Some(engine)) => engine.0.control(*control),
            (Task::Idle, Some(engine)) => engine.0.idle().map(|()| None),
            (Task::Finish { is_in_run }, Some(engine)) => {
                let output = if *is_in_run { engine.0.control(Control::RunEnd)? } else { None };
                engine.0.finish().map(|()| output)
            }
            (Task::Restart(restart), engine) => {
                let engine = engine.insert((restart.open)(&restart.counters)?);
                restart.run.map_or(Ok(None), |run| engine.0.control(Control::RunStart(run)))
            }
            (Task::Rejoin(rejoin), Some(engine)) => {
                if let Some(blank) = &rejoin.blank {
                    engine.0.process(blank)?;
                }
                if rejoin.ends_run {
                    engine.0.control(Control::RunEnd)?;
                }
                rejoin.starts_run.map_or(Ok(None), |run| engine.0.control(Control::RunStart(run)))
            }
            (_, None) => Ok(None),
        }
    }
}
