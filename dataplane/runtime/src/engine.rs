//! What the author of an actor implements.

use std::os::fd::RawFd;

use crate::{AnyBatch, Batch, Draft, Outlet, Run, Shared};

/// Why an engine could not go on.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of an engine's work.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// What an engine is told between batches, and so at a known place in the data.
#[derive(Clone, Copy, Debug)]
pub enum Control {
    /// A run begins. Time starts again.
    RunStart(Run),
    /// The engine gets no more of the run.
    RunEnd,
    /// Another replica gets what comes next, so whatever is held must go out now.
    NextReplica,
}

/// Logic that turns one batch into another. It sees no thread and no queue.
pub trait Engine: Send + Sized + 'static {
    /// What it takes.
    type Input: Batch;
    /// What it gives; `()` for nothing.
    type Output: Batch + Default;

    /// Fills `output` from `input`. Where data was dropped, `input` is blank and its extent says how much.
    fn process(&mut self, input: &Shared<Self::Input>, output: &mut Draft<Self::Output>) -> Result;

    /// Reacts to a control message. `output` goes ahead of it, if the engine gives it a stretch of time.
    fn control(&mut self, _control: Control, _output: &mut Draft<Self::Output>) -> Result {
        Ok(())
    }

    /// Called whenever the thread has run out of work, and so at least 20 times a second.
    fn idle(&mut self) -> Result {
        Ok(())
    }

    /// Called once, after the last message.
    fn finish(&mut self) -> Result {
        Ok(())
    }

    /// Called in a replay in place of each batch that came while the engine was down. It is to drop whatever
    /// it holds, since that was lost in the run.
    fn discard_held(&mut self) {}

    /// Takes over whatever an engine with other settings has left unfinished. If this says that it has not,
    /// that engine is finished in the usual way.
    fn take_over(&mut self, _old: &mut Self) -> bool {
        false
    }
}

/// An [`Engine`] that takes batches of any type, and gives nothing.
#[allow(missing_docs, reason = "each is as for an engine")]
pub trait Sink: Send + 'static {
    fn process(&mut self, input: &AnyBatch) -> Result;
    fn control(&mut self, control: Control) -> Result;
    fn idle(&mut self) -> Result;
    fn finish(&mut self) -> Result;
}

/// What a source's turn came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Poll {
    /// It did some work, and there may be more.
    Busy,
    /// There was nothing to do.
    Idle,
    /// It has reached a place where the graph is to change, and waits for that.
    AwaitingChange,
    /// There will never be more.
    Done,
}

/// What a source does when a branch cannot take a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overload {
    /// Waits. For data that keeps, such as a file's.
    Wait,
    /// Lets that branch miss the batch, and tells it so.
    Shed,
    /// Waits if there is only one branch, since the sender can be slowed and no other branch suffers.
    ShedIfShared,
}

/// Logic that brings batches into the graph.
pub trait Source: Send + 'static {
    /// What it gives.
    type Output: Batch + Default;

    /// Does a bounded amount of work without waiting. Once `stopping` is set it should send what it holds
    /// and soon be [`Poll::Done`].
    fn poll(&mut self, outlet: &mut Outlet<'_, Self::Output>, stopping: bool) -> Result<Poll>;

    /// See [`Overload`].
    fn overload(&self) -> Overload {
        Overload::Wait
    }

    /// Names the descriptors that become readable when there is work, so that the thread may sleep.
    fn descriptors(&self, _watch: &mut dyn FnMut(RawFd)) {}
}
