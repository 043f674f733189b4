//! Engines and sources with their types hidden.

use std::any::Any;
use std::os::fd::RawFd;

use crate::fan::Spout;
use crate::instance::guard;
use crate::ring::{DEPTH, HELD_DOWNSTREAM, LIVE_DEPTH};
use crate::{AnyBatch, Control, Engine, Outlet, Overload, Poll, Pool, Result, Sink, Source};

/// An engine or a source, ready for a station.
pub struct AnyEngine(pub(crate) Box<dyn Erased>);

impl AnyEngine {
    /// Wraps an engine.
    pub fn engine<E: Engine>(engine: E) -> Self {
        Self(Box::new(Stage(engine, Pool::new(DEPTH + HELD_DOWNSTREAM))))
    }

    /// Wraps a source.
    pub fn source<S: Source>(source: S) -> Self {
        let depth = if source.overload() == Overload::Wait { DEPTH } else { LIVE_DEPTH };
        Self(Box::new(SourceStation(source, Pool::new(depth + HELD_DOWNSTREAM))))
    }

    /// Wraps a sink.
    pub fn sink<S: Sink>(sink: S) -> Self {
        Self(Box::new(Drain(sink, Pool::new(1))))
    }

    /// Calls an engine that is in no graph. A panic comes back as an error.
    pub fn process(&mut self, input: &AnyBatch) -> Result<AnyBatch> {
        guard(|| self.0.process(input))
    }

    /// Likewise.
    pub fn control(&mut self, control: Control) -> Result<Option<AnyBatch>> {
        guard(|| self.0.control(control))
    }
}

/// The methods of [`Engine`] and of [`Source`]. Each implements its own.
pub(crate) trait Erased: Any + Send {
    fn process(&mut self, _input: &AnyBatch) -> Result<AnyBatch> {
        Err("a source takes no input".into())
    }

    fn control(&mut self, _control: Control) -> Result<Option<AnyBatch>> {
        Ok(None)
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

    fn poll(&mut self, _spout: Spout<'_>, _stopping: bool) -> Result<Poll> {
        Err("an engine needs an input".into())
    }

    fn overload(&self) -> Overload {
        Overload::Wait
    }

    fn descriptors(&self, _watch: &mut dyn FnMut(RawFd)) {}
}

struct Stage<E: Engine>(E, Pool<E::Output>);

impl<E: Engine> Erased for Stage<E> {
    fn process(&mut self, input: &AnyBatch) -> Result<AnyBatch> {
        let mut output = self.1.draft();
        output.extent_mut().clone_from(input.extent());
        self.0.process(input.downcast().ok_or("its input is of the wrong type")?, &mut output)?;
        Ok(output.share().0)
    }

    fn control(&mut self, control: Control) -> Result<Option<AnyBatch>> {
        let mut output = self.1.draft();
        self.0.control(control, &mut output)?;
        Ok((!output.extent_mut().time_ns.is_empty()).then(|| output.share().0))
    }

    fn idle(&mut self) -> Result {
        self.0.idle()
    }

    fn finish(&mut self) -> Result {
        self.0.finish()
    }

    fn discard_held(&mut self) {
        self.0.discard_held();
    }

    fn take_over(&mut self, old: &mut dyn Any) -> bool {
        old.downcast_mut::<Self>().is_some_and(|old| self.0.take_over(&mut old.0))
    }
}

struct Drain<S>(S, Pool<()>);

impl<S: Sink> Erased for Drain<S> {
    fn process(&mut self, input: &AnyBatch) -> Result<AnyBatch> {
        self.0.process(input).map(|()| self.1.draft().share().0)
    }

    fn control(&mut self, control: Control) -> Result<Option<AnyBatch>> {
        self.0.control(control).map(|()| None)
    }

    fn idle(&mut self) -> Result {
        self.0.idle()
    }

    fn finish(&mut self) -> Result {
        self.0.finish()
    }
}

struct SourceStation<S: Source>(S, Pool<S::Output>);

impl<S: Source> Erased for SourceStation<S> {
    fn poll(&mut self, spout: Spout<'_>, stopping: bool) -> Result<Poll> {
        self.0.poll(&mut Outlet { pool: &mut self.1, spout }, stopping)
    }

    fn overload(&self) -> Overload {
        self.0.overload()
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.0.descriptors(watch);
    }
}
