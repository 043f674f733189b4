//! The station: it feeds an engine, passes on what comes out, and catches what goes wrong.

use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::arc::{DEPTH, Fan, LIVE_DEPTH, Message, Outlet, Receiver};
use crate::{Batch, Engine, Error, Overload, Poll, Result, Source};

/// An engine or a source with its types hidden.
trait Tenant: Send {
    fn fan(&mut self) -> &mut Fan;

    /// One turn: with a message for an engine, without one for a source.
    fn turn(&mut self, message: Option<Message>, stopping: bool) -> Result<Poll>;

    fn idle(&mut self) -> Result {
        Ok(())
    }

    fn descriptors(&self, _watch: &mut dyn FnMut(RawFd)) {}
}

struct Stage<E: Engine>(E, Outlet<E::Output>);

impl<E: Engine> Tenant for Stage<E> {
    fn fan(&mut self) -> &mut Fan {
        &mut self.1.fan
    }

    fn turn(&mut self, message: Option<Message>, _stopping: bool) -> Result<Poll> {
        let Self(engine, outlet) = self;
        let mut output = outlet.draft();
        match message {
            Some(Message::Data(input)) => {
                let input = input.downcast::<E::Input>().ok_or("its input is of the wrong type")?;
                output.extent_mut().clone_from(input.extent());
                engine.process(&input, &mut output)?;
                // Even an empty batch goes on, since it moves the watermark.
                outlet.send(output);
            }
            Some(Message::Control(control)) => {
                engine.control(&control, &mut output)?;
                if !output.is_empty() {
                    outlet.send(output);
                }
                outlet.control(control);
            }
            Some(Message::Close) | None => return engine.finish().map(|()| Poll::Done),
        }
        Ok(Poll::Busy)
    }

    fn idle(&mut self) -> Result {
        self.0.idle()
    }
}

struct Spring<S: Source>(S, Outlet<S::Output>);

impl<S: Source> Tenant for Spring<S> {
    fn fan(&mut self) -> &mut Fan {
        &mut self.1.fan
    }

    fn turn(&mut self, _message: Option<Message>, stopping: bool) -> Result<Poll> {
        self.0.poll(&mut self.1, stopping)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.0.descriptors(watch);
    }
}

/// An engine or a source, ready to be put in a [`Graph`](crate::Graph).
pub struct Station {
    tenant: Box<dyn Tenant>,
    pub(crate) overload: Overload,
    pub(crate) input: Option<Receiver>,
    /// The tenant is done or has failed, and its arcs are closed.
    closed: bool,
    failure: Option<Error>,
}

impl Station {
    /// Hosts an engine.
    pub fn engine<E: Engine>(engine: E) -> Self {
        Self::new(Box::new(Stage(engine, Outlet::new(DEPTH))), Overload::Wait)
    }

    /// Hosts a source.
    pub fn source<S: Source>(source: S) -> Self {
        let overload = source.overload();
        Self::new(Box::new(Spring(source, Outlet::new(Self::depth(overload)))), overload)
    }

    fn new(tenant: Box<dyn Tenant>, overload: Overload) -> Self {
        Self { tenant, overload, input: None, closed: false, failure: None }
    }

    pub(crate) fn depth(overload: Overload) -> usize {
        if overload == Overload::Wait { DEPTH } else { LIVE_DEPTH }
    }

    pub(crate) fn fan(&mut self) -> &mut Fan {
        self.tenant.fan()
    }

    /// Takes one turn, if there is work and room for its result.
    #[inline]
    pub(crate) fn step(&mut self, stopping: bool) -> Poll {
        if !self.fan().make_room() {
            return Poll::Idle;
        }
        let message = match self.input.as_mut().map(Receiver::pop) {
            Some(Ok(message)) => Some(message),
            Some(Err(_)) => return Poll::Idle,
            None if !self.closed => None,
            None => return if self.fan().has_backlog() { Poll::Idle } else { Poll::Done },
        };
        if matches!(message, Some(Message::Close)) {
            self.input = None;
        }
        // A failed engine's input is still emptied, so that the stations before it can finish.
        if self.closed { Poll::Busy } else { self.guard(|tenant| tenant.turn(message, stopping)) }
    }

    pub(crate) fn idle(&mut self) {
        if !self.closed {
            self.guard(|tenant| tenant.idle().map(|()| Poll::Idle));
        }
    }

    /// Whether the station is waiting for room rather than for work.
    pub(crate) fn is_blocked(&mut self) -> bool {
        self.fan().has_backlog()
    }

    pub(crate) fn descriptors(&mut self, watch: &mut dyn FnMut(RawFd)) {
        if !self.closed && self.fan().make_room() {
            self.tenant.descriptors(watch);
        }
    }

    pub(crate) fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    #[inline]
    fn guard(&mut self, work: impl FnOnce(&mut dyn Tenant) -> Result<Poll>) -> Poll {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut *self.tenant))).unwrap_or_else(|panic| {
            let message =
                panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(|s| &**s));
            Err(format!("panicked: {}", message.unwrap_or("no message")).into())
        });
        match outcome {
            Ok(poll @ (Poll::Busy | Poll::Idle)) => return poll,
            Ok(Poll::Done) => {}
            Err(error) => self.failure = Some(error),
        }
        self.closed = true;
        self.fan().send(Message::Close);
        Poll::Busy
    }
}
