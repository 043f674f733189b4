//! The traits that engines and sinks implement, and the control messages that they receive.

use crate::{AnyBatch, Batch, Draft, Result, Run, Shared};

/// A message that an engine receives between two batches, and so at a known place in the data.
#[derive(Clone, Copy, Debug)]
pub enum Control {
    /// A run begins. Times start again with each run.
    RunStart(Run),
    /// The engine receives no more of the current run.
    RunEnd,
    /// The following batches go to another replica, so the engine must now output any data that it has held
    /// back.
    NextReplica,
}

/// Turns each input batch into an output batch. An engine deals with no threads or queues.
pub trait Engine: Send + Sized + 'static {
    /// The type of the input batches.
    type Input: Batch;
    /// The type of the output batches, or `()` for no output.
    type Output: Batch + Default;
    /// Whether a call may leave work for [`Self::continue_work`].
    const DEFERS_WORK: bool = false;

    /// Fills `output` from `input`. Where data was dropped upstream, `input` has no items, and its
    /// [`Extent`](crate::Extent) counts what was dropped.
    fn process(&mut self, input: &Shared<Self::Input>, output: &mut Draft<Self::Output>) -> Result;

    /// Like [`Self::process`], for a batch that has come through the actor's
    /// [preparer](crate::Actor::preparer). `input` is the preparer's output.
    fn process_prepared(&mut self, _input: &AnyBatch, _output: &mut Draft<Self::Output>) -> Result {
        Err("its input is of the wrong type".into())
    }

    /// Handles a control message. If the engine gives `output` a time range that is not empty, `output` is
    /// sent downstream ahead of the message.
    fn control(&mut self, _control: Control, _output: &mut Draft<Self::Output>) -> Result {
        Ok(())
    }

    /// Continues the work that the last call has left, and returns whether all of it is done. This is how an
    /// engine on a hot thread waits for a thread of its own without blocking. Until it returns true, the
    /// engine gets no other call, its run stays open, and a finished engine is not dropped. The one exception
    /// is that [`Self::finish`] follows a last [`Control::RunEnd`] at once.
    fn continue_work(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Called whenever the engine's thread has no work, and at least 20 times a second while it stays idle.
    fn idle(&mut self) -> Result {
        Ok(())
    }

    /// Called once, after the last message.
    fn finish(&mut self) -> Result {
        Ok(())
    }

    /// Discards the data that the engine has held back from earlier batches. A replay calls this in place of
    /// each batch that the original run missed while the engine was down, because that run lost the held data
    /// too.
    fn discard_held(&mut self) {}

    /// Takes over the unfinished work of `old`, which this engine replaces after a change of settings.
    /// Returns whether it has done so. If it returns false, the runtime ends the run of `old` and finishes
    /// it.
    fn take_over(&mut self, _old: &mut Self) -> bool {
        false
    }
}

/// An [`Engine`] that takes batches of any type, and has no output.
pub trait Sink: Send + 'static {
    /// Consumes a batch. Where data was dropped upstream, `input` has no items, and its
    /// [`Extent`](crate::Extent) counts what was dropped.
    fn process(&mut self, input: &AnyBatch) -> Result;
    /// Handles a control message.
    fn control(&mut self, control: Control) -> Result;
    /// Called whenever the thread has no work.
    fn idle(&mut self) -> Result;
    /// Called once, after the last message.
    fn finish(&mut self) -> Result;
}
