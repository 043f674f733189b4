//! The station: it feeds an engine, passes on what comes out, and catches what goes wrong.

use std::os::fd::RawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::arc::{DEPTH, Fan, HELD_DOWNSTREAM, LIVE_DEPTH, Message, Outlet, Receiver, arc};
use crate::run::Ledger;
use crate::wait::Bell;
use crate::{Batch, Engine, Error, Overload, Poll, Pool, Report, Result, Source, Stop};

/// An engine or a source with its types hidden.
trait Tenant: Send {
    /// One turn: with a message for an engine, without one for a source.
    fn turn(&mut self, message: Option<Message>, fan: &mut Fan, stopping: bool) -> Result<Poll>;

    fn idle(&mut self) -> Result {
        Ok(())
    }

    fn descriptors(&self, _watch: &mut dyn FnMut(RawFd)) {}
}

struct Stage<E: Engine>(E, Pool<E::Output>);

impl<E: Engine> Tenant for Stage<E> {
    fn turn(&mut self, message: Option<Message>, fan: &mut Fan, _stopping: bool) -> Result<Poll> {
        let Self(engine, pool) = self;
        let mut output = pool.draft();
        match message {
            Some(Message::Data(input)) => {
                let input = input.downcast::<E::Input>().ok_or("its input is of the wrong type")?;
                output.extent_mut().clone_from(input.extent());
                engine.process(&input, &mut output)?;
                // Even an empty batch goes on, since it moves the watermark.
                fan.send(Message::Data(output.share().0));
            }
            Some(Message::Control(control)) => {
                engine.control(&control, &mut output)?;
                if !output.is_empty() {
                    fan.send(Message::Data(output.share().0));
                }
                fan.control(control);
            }
            Some(Message::Close) | None => return engine.finish().map(|()| Poll::Done),
        }
        Ok(Poll::Busy)
    }

    fn idle(&mut self) -> Result {
        self.0.idle()
    }
}

struct Spring<S: Source>(S, Pool<S::Output>);

impl<S: Source> Tenant for Spring<S> {
    fn turn(&mut self, _message: Option<Message>, fan: &mut Fan, stopping: bool) -> Result<Poll> {
        self.0.poll(&mut Outlet { pool: &mut self.1, fan }, stopping)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.0.descriptors(watch);
    }
}

/// An engine or a source, ready to be put in a [`Graph`](crate::Graph).
pub struct Station {
    tenant: Box<dyn Tenant>,
    overload: Overload,
}

fn depth(overload: Overload) -> usize {
    if overload == Overload::Wait { DEPTH } else { LIVE_DEPTH }
}

impl Station {
    /// Hosts an engine.
    pub fn engine<E: Engine>(engine: E) -> Self {
        Self { tenant: Box::new(Stage(engine, Pool::new(DEPTH + HELD_DOWNSTREAM))), overload: Overload::Wait }
    }

    /// Hosts a source.
    pub fn source<S: Source>(source: S) -> Self {
        let overload = source.overload();
        Self { tenant: Box::new(Spring(source, Pool::new(depth(overload) + HELD_DOWNSTREAM))), overload }
    }

    pub(crate) fn host(self, input: Option<Receiver>, ledger: Ledger) -> Hosted {
        Hosted { station: self, input, fan: Fan { senders: Vec::new(), ledger }, closed: false }
    }
}

/// A station with its arcs.
pub(crate) struct Hosted {
    station: Station,
    input: Option<Receiver>,
    fan: Fan,
    /// The tenant is done or has failed, and its arcs are closed.
    closed: bool,
}

impl Hosted {
    /// Adds one of `branches` arcs out of this station.
    pub fn connect(&mut self, branches: usize, bell: Option<(Arc<Bell>, usize)>) -> Receiver {
        let overload = self.station.overload;
        let sheds = overload == Overload::Shed || (overload == Overload::ShedIfShared && branches > 1);
        let (sender, receiver) = arc(depth(overload), sheds, bell);
        self.fan.senders.push(sender);
        receiver
    }

    /// Takes one turn, if there is work and room for its result.
    #[inline]
    pub fn step(&mut self, stop: &Stop) -> Poll {
        if !self.fan.make_room() {
            return Poll::Idle;
        }
        let message = match self.input.as_mut().map(Receiver::pop) {
            Some(Ok(message)) => Some(message),
            Some(Err(_)) => return Poll::Idle,
            None if !self.closed => None,
            None => return if self.fan.has_backlog() { Poll::Idle } else { Poll::Done },
        };
        if matches!(message, Some(Message::Close)) {
            self.input = None;
        }
        // A failed engine's input is still emptied, so that the stations before it can finish.
        if self.closed {
            return Poll::Busy;
        }
        self.guard(stop, |tenant, fan| tenant.turn(message, fan, stop.is_requested()))
    }

    pub fn idle(&mut self, stop: &Stop) {
        if !self.closed {
            self.guard(stop, |tenant, _| tenant.idle().map(|()| Poll::Idle));
        }
    }

    /// Whether the station is waiting for room rather than for work.
    pub fn is_blocked(&self) -> bool {
        self.fan.has_backlog()
    }

    pub fn descriptors(&mut self, watch: &mut dyn FnMut(RawFd)) {
        if !self.closed && self.fan.make_room() {
            self.station.tenant.descriptors(watch);
        }
    }

    pub fn fail(&mut self, error: Error, stop: &Stop) {
        self.fan.ledger.report(Report::Failed(Arc::clone(&self.fan.ledger.actor), error));
        stop.request();
        self.close();
    }

    /// The stations further on see the run end as usual, and so keep what they have.
    fn close(&mut self) {
        self.closed = true;
        if self.fan.ledger.run.is_some() {
            self.fan.control(crate::Control::RunEnd);
        }
        self.fan.send(Message::Close);
    }

    #[inline]
    fn guard(&mut self, stop: &Stop, work: impl FnOnce(&mut dyn Tenant, &mut Fan) -> Result<Poll>) -> Poll {
        let work = AssertUnwindSafe(|| work(&mut *self.station.tenant, &mut self.fan));
        let outcome = catch_unwind(work).unwrap_or_else(|panic| {
            let message =
                panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(|s| &**s));
            Err(format!("panicked: {}", message.unwrap_or("no message")).into())
        });
        match outcome {
            Ok(poll @ (Poll::Busy | Poll::Idle)) => return poll,
            Ok(Poll::Done) => self.close(),
            Err(error) => self.fail(error, stop),
        }
        Poll::Busy
    }
}
