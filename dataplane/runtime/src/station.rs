//! The station, which feeds one engine from its rings, sends the output on, and handles the engine's
//! failures.

mod engine_role;
mod source_role;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

pub(crate) use self::engine_role::EngineRole;
pub(crate) use self::source_role::SourceRole;
use crate::core_claims::Claimant;
use crate::counter_names::FAILURES;
use crate::engine_call::{Call, DetachedResult};
use crate::engine_instance_state::Instance;
use crate::heartbeat::Heartbeat;
use crate::input_junction::Junction;
use crate::reconfigure::{GraphVersion, HandoffSlot};
use crate::ring::Message;
use crate::station_inputs::Inputs;
use crate::station_outputs::Outputs;
use crate::station_reporter::Reporter;
use crate::{AnyBatch, Counters, Error, OnFailure, Report, Result};

/// A station that keeps raw data has a backlog when more than this many messages are waiting for it. That is
/// several times the number at which its thread is woken.
const BACKLOG_MESSAGES: u64 = 64;

/// The outcome of one call to [`Station::step`].
pub(crate) enum Step {
    /// The station had no input, or no room for output.
    Idle,
    /// The station did some work.
    Busy,
    /// The worker must run this call, and then [resume](Station::resume) the station.
    Call(Call),
    /// The station has sent its last message, and can be dropped.
    Done,
}

/// The job of a station.
pub(crate) enum Role {
    Source(SourceRole),
    Engine(Box<EngineRole>),
    /// The station has no engine, and only forwards messages to an actor's replicas, or from them.
    Relay,
}

/// The state that one actor hands over when the graph changes: its engine instance, and the junction that
/// merges its inputs.
#[derive(Default)]
pub(crate) struct Handoff {
    pub instance: HandoffSlot<Instance>,
    pub junction: HandoffSlot<Box<Junction>>,
}

/// The parts of a station that every role uses.
pub(crate) struct Context {
    pub outputs: Outputs,
    pub reporter: Reporter,
    pub instance: Instance,
    /// Where this station leaves its state for the station that replaces it when the graph changes.
    pub handoff: Arc<Handoff>,
    /// Whether the station has sent its last message.
    pub is_closed: bool,
    /// This field is last so that it is dropped after every reference to a run. That makes the version's
    /// [`Report::Drained`] come after the run's [`Report::Closed`].
    pub version: Arc<GraphVersion>,
}

/// The unit of work that a worker thread schedules. It hosts a source or one replica of an engine, or it
/// relays messages to or from an actor's replicas.
pub(crate) struct Station {
    /// Where the station reads its messages. `None` for a source.
    pub inputs: Option<Inputs>,
    pub role: Role,
    /// After a change of the graph, where the old station will leave its junction, with the input that it has
    /// queued. This station cannot start until it has taken that junction.
    pub awaited_junction: Option<Arc<Handoff>>,
    /// After a change of the graph, where the old station will leave the engine instance. This station cannot
    /// start until it has taken that instance.
    pub awaited_instance: Option<Arc<Handoff>>,
    /// Present if the station receives or records live raw data, and so comes first on its core.
    pub claimant: Option<Claimant>,
    pub context: Context,
}

impl Station {
    /// Handles one message or polls the source once, if there is room for the output.
    #[inline]
    pub fn step(&mut self) -> Step {
        if self.is_awaiting_handoff() && !self.take_handoffs() {
            return Step::Idle;
        }
        let Self { inputs, role, context, claimant, .. } = self;
        if let (Some(claimant), Some(inputs)) = (&mut *claimant, &*inputs) {
            claimant.update(inputs.waiting() > BACKLOG_MESSAGES);
        }
        if !context.outputs.make_room() {
            return Step::Idle;
        }
        if context.is_closed {
            return if context.outputs.has_backlog() { Step::Idle } else { Step::Done };
        }
        match role {
            Role::Source(source) => return source.step(context, claimant.as_mut()),
            Role::Engine(engine) if engine.has_deferred_work => return engine.continue_work(context),
            Role::Engine(engine) if context.instance.engine.is_none() => {
                if let Some(call) = engine.rejoin_call(context).or_else(|| engine.restart_call(context)) {
                    return Step::Call(call);
                }
            }
            Role::Engine(_) | Role::Relay => {}
        }
        let junction_handoff = &context.handoff.junction;
        let Some(message) = inputs.as_mut().and_then(|inputs| inputs.next(junction_handoff)) else {
            return Step::Idle;
        };
        if let Message::Switch = message
            && let Some(Inputs::Junction(_, junction)) = inputs.take()
        {
            junction_handoff.complete(junction_handoff.is_requested().then_some(junction));
        }
        match (role, message) {
            (Role::Engine(engine), message) => return engine.handle(message, context),
            (_, Message::Data(batch)) => context.outputs.send_data(batch),
            (_, message) => {
                context.is_closed = matches!(message, Message::Switch | Message::Close);
                context.outputs.send_control(message);
            }
        }
        Step::Busy
    }

    /// Takes the engine back after a call, and handles the call's result.
    #[inline]
    pub fn resume(&mut self, call: Call, result: Result<Option<AnyBatch>>) {
        if let Role::Engine(engine) = &mut self.role {
            engine.resume(call, result, &mut self.context);
        }
    }

    /// Gives up on a call that has passed its deadline, and continues without the engine.
    pub fn abandon_call(&mut self) {
        if let Role::Engine(engine) = &mut self.role {
            engine.abandon_call(&mut self.context);
        }
    }

    /// Whether `call` may wait indefinitely for something outside the process.
    #[inline]
    pub fn may_block(&self, call: &Call) -> bool {
        matches!(&self.role, Role::Engine(engine) if engine.may_block(&call.task))
    }

    /// Whether the station may continue without its engine and miss data, if a call to the engine blocks.
    pub fn may_detach(&self) -> bool {
        matches!(&self.role, Role::Engine(engine) if engine.may_detach(&self.context))
    }

    /// Continues without the engine, whose call is blocked, until the engine comes back through `result`.
    /// `heartbeat` belongs to the blocked thread.
    pub fn detach_call(&mut self, result: Receiver<DetachedResult>, heartbeat: Arc<Heartbeat>) {
        if let Role::Engine(engine) = &mut self.role {
            engine.detach_call(result, heartbeat, &mut self.context);
        }
    }

    /// Returns the call to the engine's `idle` method, which the thread makes when it has no work.
    pub fn idle_call(&mut self) -> Option<Call> {
        match &self.role {
            Role::Engine(engine) if !engine.has_deferred_work => EngineRole::idle_call(&mut self.context),
            _ => None,
        }
    }

    #[inline]
    pub fn deadline(&self) -> Option<Duration> {
        if let Role::Engine(engine) = &self.role { engine.deadline } else { None }
    }

    #[inline]
    fn is_awaiting_handoff(&self) -> bool {
        self.awaited_junction.is_some() || self.awaited_instance.is_some()
    }

    /// Takes whatever the station of the previous graph version has handed over so far. Returns whether this
    /// station now has all that it needs to start.
    #[cold]
    fn take_handoffs(&mut self) -> bool {
        if let Some(old) = self.awaited_junction.as_ref().and_then(|handoff| handoff.junction.take()) {
            if let Some(Inputs::Junction(_, new)) = &mut self.inputs {
                new.take_over(*old);
            }
            self.awaited_junction = None;
        }
        if let Some(instance) = self.awaited_instance.as_ref().and_then(|handoff| handoff.instance.take()) {
            self.context.instance = instance;
            self.awaited_instance = None;
            match &self.role {
                Role::Source(_) => SourceRole::continue_run(&mut self.context),
                Role::Engine(engine) => engine.update_down_flag(&self.context),
                Role::Relay => {}
            }
        }
        !self.is_awaiting_handoff()
    }

    /// Whether the station is waiting for something that will not wake its thread, such as room in a ring.
    pub fn is_blocked(&self) -> bool {
        let is_awaiting_change = matches!(&self.role, Role::Source(source) if source.is_awaiting_change);
        let has_deferred_work = matches!(&self.role, Role::Engine(engine) if engine.has_deferred_work);
        self.context.outputs.is_blocked()
            || self.is_awaiting_handoff()
            || is_awaiting_change
            || has_deferred_work
    }

    /// Calls `watch` with each file descriptor of the station's source, unless there is no room for output.
    pub fn descriptors(&mut self, watch: &mut dyn FnMut(RawFd)) {
        if self.context.outputs.make_room()
            && let Some(engine) = &self.context.instance.engine
        {
            engine.0.descriptors(watch);
        }
    }
}

impl Context {
    /// Counts and reports a failure, and requests a stop if `action` is to stop.
    pub fn fail(&self, error: Error, action: OnFailure) {
        self.reporter.count(FAILURES, 1);
        self.reporter.report(|actor| Report::Failed(actor, error, action));
        if action == OnFailure::Stop {
            self.version.stop.request();
        }
    }

    /// Sends the station's last message. Then hands the engine instance to the next version of the graph if
    /// `has_successor` is set, and otherwise drops the instance.
    fn close(&mut self, message: Message, has_successor: bool) {
        self.reporter.leave_run(&self.instance.counters);
        self.outputs.send_control(message);
        self.is_closed = true;
        let instance = std::mem::replace(&mut self.instance, Instance::new(None, Counters::default()));
        if has_successor {
            self.handoff.instance.complete(Some(instance));
        }
    }
}
