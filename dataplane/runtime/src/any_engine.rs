//! Type erasure: puts any engine, source or sink behind one trait object, with a pool for its output.

use std::any::Any;
use std::os::fd::RawFd;

use crate::engine_failure::catch_panic;
use crate::ring::{DEPTH, HELD_DOWNSTREAM, SOURCE_DEPTH};
use crate::source::AnyOutlet;
use crate::{AnyBatch, Control, Engine, Outlet, Overload, Poll, Pool, Result, Sink, Source};

/// An engine, a source or a sink with its type erased, so that the runtime can host any of them alike.
pub struct AnyEngine(pub(crate) Box<dyn DynEngine>);

impl AnyEngine {
    /// Wraps an engine.
    pub fn engine<E: Engine>(engine: E) -> Self {
        Self(Box::new(EngineAdapter { engine, pool: Pool::new(DEPTH + HELD_DOWNSTREAM) }))
    }

    /// Wraps a source.
    pub fn source<S: Source>(source: S) -> Self {
        let depth = if source.overload() == Overload::Wait { DEPTH } else { SOURCE_DEPTH };
        Self(Box::new(SourceAdapter { source, pool: Pool::new(depth + HELD_DOWNSTREAM) }))
    }

    /// Wraps a sink.
    pub fn sink<S: Sink>(sink: S) -> Self {
        Self(Box::new(SinkAdapter { sink, pool: Pool::new(1) }))
    }

    /// Passes a batch to an engine that is not in a graph. A panic is returned as an error.
    pub fn process(&mut self, input: &AnyBatch) -> Result<AnyBatch> {
        catch_panic(|| self.0.process(input))
    }

    /// Passes a control message to an engine that is not in a graph. A panic is returned as an error.
    pub fn control(&mut self, control: Control) -> Result<Option<AnyBatch>> {
        catch_panic(|| self.0.control(control))
    }
}

/// The methods of [`Engine`] and [`Source`], without their batch types. Each adapter overrides the methods
/// that apply to what it wraps.
pub(crate) trait DynEngine: Any + Send {
    fn process(&mut self, _input: &AnyBatch) -> Result<AnyBatch> {
        Err("a source takes no input".into())
    }

    fn control(&mut self, _control: Control) -> Result<Option<AnyBatch>> {
        Ok(None)
    }

    fn defers_work(&self) -> bool {
        false
    }

    fn continue_work(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn idle(&mut self) -> Result {
        Ok(())
    }

    fn finish(&mut self) -> Result {
        Ok(())
    }

    fn discard_held(&mut self) {}

    fn take_over(&mut self, _old: &mut dyn Any) -> bool {
        false
    }

    fn poll(&mut self, _station: AnyOutlet<'_>, _stopping: bool) -> Result<Poll> {
        Err("an engine needs an input".into())
    }

    fn overload(&self) -> Overload {
        Overload::Wait
    }

    fn descriptors(&self, _watch: &mut dyn FnMut(RawFd)) {}
}

struct EngineAdapter<E: Engine> {
    engine: E,
    pool: Pool<E::Output>,
}

impl<E: Engine> DynEngine for EngineAdapter<E> {
    fn process(&mut self, input: &AnyBatch) -> Result<AnyBatch> {
        let mut output = self.pool.draft();
        output.extent_mut().clone_from(input.extent());
        match input.downcast() {
            Some(input) => self.engine.process(input, &mut output)?,
            None => self.engine.process_prepared(input, &mut output)?,
        }
        Ok(output.share().0)
    }

    fn control(&mut self, control: Control) -> Result<Option<AnyBatch>> {
        let mut output = self.pool.draft();
        self.engine.control(control, &mut output)?;
        Ok((!output.extent_mut().time_ns.is_empty()).then(|| output.share().0))
    }

    fn defers_work(&self) -> bool {
        E::DEFERS_WORK
    }

    fn continue_work(&mut self) -> Result<bool> {
        self.engine.continue_work()
    }

    fn idle(&mut self) -> Result {
        self.engine.idle()
    }

    fn finish(&mut self) -> Result {
        self.engine.finish()
    }

    fn discard_held(&mut self) {
        self.engine.discard_held();
    }

    fn take_over(&mut self, old: &mut dyn Any) -> bool {
        old.downcast_mut::<Self>().is_some_and(|old| self.engine.take_over(&mut old.engine))
    }
}

struct SinkAdapter<S> {
    sink: S,
    pool: Pool<()>,
}

impl<S: Sink> DynEngine for SinkAdapter<S> {
    fn process(&mut self, input: &AnyBatch) -> Result<AnyBatch> {
        self.sink.process(input).map(|()| self.pool.draft().share().0)
    }

    fn control(&mut self, control: Control) -> Result<Option<AnyBatch>> {
        self.sink.control(control).map(|()| None)
    }

    fn idle(&mut self) -> Result {
        self.sink.idle()
    }

    fn finish(&mut self) -> Result {
        self.sink.finish()
    }
}

struct SourceAdapter<S: Source> {
    source: S,
    pool: Pool<S::Output>,
}

impl<S: Source> DynEngine for SourceAdapter<S> {
    fn poll(&mut self, station: AnyOutlet<'_>, stopping: bool) -> Result<Poll> {
        self.source.poll(&mut Outlet { pool: &mut self.pool, station }, stopping)
    }

    fn overload(&self) -> Overload {
        self.source.overload()
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.source.descriptors(watch);
    }
}
