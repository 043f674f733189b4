//! The station: it feeds an engine, passes on what comes out, and deals with what goes wrong.

mod host;
mod source;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

pub(crate) use self::host::Host;
pub(crate) use self::source::SourceStation;
use crate::counter_names::FAILURES;
use crate::fan::Fan;
use crate::heartbeat::Heartbeat;
use crate::inlet::Inlet;
use crate::instance::{Call, Instance, Returned};
use crate::reconfigure::{Generation, Handoff};
use crate::ring::Message;
use crate::run::Ledger;
use crate::{AnyBatch, Error, OnFailure, Report, Result};

/// What a station's turn came to.
pub(crate) enum Turn {
    Idle,
    Busy,
    /// The worker is to run this, and then to [resume](Station::resume) the station.
    Call(Call),
    Done,
}

pub(crate) enum Role {
    Source(SourceStation),
    Engine(Box<Host>),
    /// Passes messages on: to replicas, or from them.
    Relay,
}

/// What every role works with.
pub(crate) struct Fittings {
    pub fan: Fan,
    pub ledger: Ledger,
    pub instance: Instance,
    pub handoff: Arc<Handoff>,
    /// Whether the last message has been sent.
    pub is_closed: bool,
    /// Last, so that it outlives every hold on a run.
    pub generation: Arc<Generation>,
}

pub(crate) struct Station {
    pub inlet: Option<Inlet>,
    pub role: Role,
    /// The wills from which it still awaits its junction and its tenant.
    pub awaited: [Option<Arc<Handoff>>; 2],
    pub fittings: Fittings,
}

impl Station {
    /// Takes one turn, if there is work and room for its result.
    #[inline]
    pub fn step(&mut self) -> Turn {
        if self.is_awaiting() && !self.inherit() {
            return Turn::Idle;
        }
        let Self { inlet, role, fittings, .. } = self;
        if !fittings.fan.make_room() {
            return Turn::Idle;
        }
        if fittings.is_closed {
            return if fittings.fan.has_backlog() { Turn::Idle } else { Turn::Done };
        }
        match role {
            Role::Source(spring) => return spring.step(fittings),
            Role::Engine(host) if fittings.instance.logic.is_none() => {
                if let Some(call) = host.rejoin(fittings).or_else(|| host.restart(fittings)) {
                    return Turn::Call(call);
                }
            }
            Role::Engine(_) | Role::Relay => {}
        }
        let Some(message) = inlet.as_mut().and_then(|inlet| inlet.next(&fittings.handoff)) else {
            return Turn::Idle;
        };
        if let Message::Switch = message
            && let Some(Inlet::Junction(_, junction)) = inlet.take()
        {
            fittings.handoff.junction.leave(fittings.handoff.junction.is_wanted().then_some(junction));
        }
        match (role, message) {
            (Role::Engine(host), message) => return host.take(message, fittings),
            (_, Message::Data(batch)) => fittings.fan.data(batch),
            (_, message) => {
                fittings.is_closed = matches!(message, Message::Switch | Message::Close);
                fittings.fan.control(message);
            }
        }
        Turn::Busy
    }

    /// Goes on after a call.
    #[inline]
    pub fn resume(&mut self, call: Call, result: Result<Option<AnyBatch>>) {
        if let Role::Engine(host) = &mut self.role {
            host.resume(call, result, &mut self.fittings);
        }
    }

    /// Goes on without a call that has passed its deadline.
    pub fn abandon_call(&mut self) {
        if let Role::Engine(host) = &mut self.role {
            host.abandon_call(&mut self.fittings);
        }
    }

    /// Whether a call may wait for ever on something outside the process.
    #[inline]
    pub fn may_block(&self, call: &Call) -> bool {
        matches!(&self.role, Role::Engine(host) if host.may_block(&call.task))
    }

    /// Whether it may miss data, rather than wait for a blocked call.
    pub fn may_detach(&self) -> bool {
        matches!(&self.role, Role::Engine(host) if host.may_detach(&self.fittings))
    }

    /// Goes on without a call that is blocked, until its logic is `returned`. `pulse` is the blocked
    /// thread's.
    pub fn detach_call(&mut self, returned: Receiver<Returned>, heartbeat: Arc<Heartbeat>) {
        if let Role::Engine(host) = &mut self.role {
            host.detach_call(returned, heartbeat, &mut self.fittings);
        }
    }

    /// The call to make when the thread has run out of work.
    pub fn idle(&mut self) -> Option<Call> {
        match &self.role {
            Role::Engine(host) => host.idle(&mut self.fittings),
            Role::Source(_) | Role::Relay => None,
        }
    }

    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        if let Role::Engine(host) = &self.role { host.deadline } else { None }
    }

    #[inline]
    fn is_awaiting(&self) -> bool {
        self.awaited.iter().any(Option::is_some)
    }

    /// Takes what has been left to it, and says whether that is everything.
    #[cold]
    fn inherit(&mut self) -> bool {
        let [junction, instance] = &mut self.awaited;
        if let Some(old) = junction.as_ref().and_then(|handoff| handoff.junction.take()) {
            if let Some(Inlet::Junction(_, new)) = &mut self.inlet {
                new.take_over(*old);
            }
            *junction = None;
        }
        if let Some(old) = instance.as_ref().and_then(|handoff| handoff.instance.take()) {
            (self.fittings.instance, *instance) = (old, None);
            match &self.role {
                Role::Source(_) => SourceStation::take_over(&mut self.fittings),
                Role::Engine(host) => host.tell_health(&self.fittings),
                Role::Relay => {}
            }
        }
        !self.is_awaiting()
    }

    /// Whether the station is waiting for something that will not wake it.
    pub fn is_blocked(&self) -> bool {
        let is_held = matches!(&self.role, Role::Source(spring) if spring.is_held);
        self.fittings.fan.is_blocked() || self.is_awaiting() || is_held
    }

    pub fn descriptors(&mut self, watch: &mut dyn FnMut(RawFd)) {
        if let (Some(logic), true) = (&self.fittings.instance.logic, self.fittings.fan.make_room()) {
            logic.0.descriptors(watch);
        }
    }
}

impl Fittings {
    /// Tells of a failure, and of what follows.
    pub fn fail(&self, error: Error, then: OnFailure) {
        self.ledger.count(FAILURES, 1);
        self.ledger.report(|actor| Report::Failed(actor, error, then));
        if then == OnFailure::Stop {
            self.generation.stop.request();
        }
    }

    /// Sends the last message, and leaves the tenant to the heir if this station `has_heir`.
    fn close(&mut self, message: Message, has_heir: bool) {
        self.ledger.leave(&self.instance.counters);
        self.fan.control(message);
        self.is_closed = true;
        let instance = std::mem::replace(&mut self.instance, Instance::new(None, Default::default()));
        if has_heir {
            self.handoff.instance.leave(Some(instance));
        }
    }
}
