//! One call to an engine, packaged so that a worker can make it without borrowing the station.

use crate::failure::{catch_panic, drop_catching_panic};
use crate::{AnyBatch, AnyEngine, Control, Counters, Opener, Result, Run};

/// What a detached call returns: the engine, or `None` if the call finished the engine.
pub(crate) type DetachedResult = Result<Option<AnyEngine>>;

/// What a call does.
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

/// Opens a new engine in place of one that has failed.
pub(crate) struct Restart {
    pub open: Opener,
    pub counters: Counters,
    /// The run in progress, which the new engine joins.
    pub run: Option<Run>,
}

/// Brings an engine up to date after its detached call has returned. The fields are applied in order.
pub(crate) struct Rejoin {
    /// A blank batch that covers what the engine has missed of the run that it was in.
    pub blank: Option<AnyBatch>,
    /// Whether the run that the engine was in has ended.
    pub ends_run: bool,
    /// The run that has started since the call was detached, if it is still in progress.
    pub starts_run: Option<Run>,
}

/// A task, and the engine that is to do it. A call borrows nothing from its station, so the watchdog can move
/// the station to another thread if the call hangs.
pub(crate) struct Call {
    pub engine: Option<AnyEngine>,
    pub task: Task,
}

impl Call {
    /// Does the task, and returns its output, if any. Drops the engine if it has failed or finished.
    #[inline]
    pub fn run(&mut self) -> Result<Option<AnyBatch>> {
        let result = catch_panic(|| self.dispatch());
        if result.is_err() || matches!(self.task, Task::Finish { .. }) {
            let dropped = drop_catching_panic(self.engine.take());
            return result.and_then(|output| dropped.map(|()| output));
        }
        result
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
