//! What a station does when it hosts an engine: turns messages into calls, and handles failures, restarts and
//! missed data.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::{Context, Step};
use crate::batch_pool::AnyPool;
use crate::counter_names::RESTARTS;
use crate::engine_call::{Call, DetachedResult, Rejoin, Restart, Task};
use crate::engine_failure::{catch_panic, drop_catching_panic};
use crate::engine_instance_state::DetachedCall;
use crate::heartbeat::Heartbeat;
use crate::ring::Message;
use crate::station_reporter::Reporter;
use crate::{
    Actor, AnyBatch, Blocked, BlocksOn, Control, DataType, Error, Missed, OnFailure, Opener, Report, Result,
    Run,
};

/// The state of a station that hosts an engine, or one replica of it.
pub(crate) struct EngineRole {
    open: Opener,
    on_failure: OnFailure,
    pub deadline: Option<Duration>,
    blocks_on: BlocksOn,
    /// Whether any of the engine's data comes from a live source.
    is_live: bool,
    input: DataType,
    /// The pool for the empty batches that are output in place of missed data.
    blanks: Option<AnyPool>,
    /// In a replay, the spans in which the engine was down in the original run.
    outages_to_replay: Vec<Missed>,
    /// Whether the engine is down. The graph's owner reads this flag, and so does the station that
    /// distributes batches to replicas.
    pub is_down: Arc<AtomicBool>,
    /// Whether the actor's input is going to this replica at present. Only that replica has state to hand
    /// over when the graph changes.
    is_current_replica: bool,
    /// The span of data that the engine has missed since it went down. It is kept here until it is reported.
    outage: Option<Missed>,
    /// The span of the batch that the engine is processing, if the watchdog is timing the call. The span
    /// counts as missed if the station stops waiting for the call.
    span_in_call: Option<Missed>,
    /// The control message to forward when the call in progress returns.
    pending_control: Option<Message>,
    /// Whether the engine has work left from its last call. The station then takes no input, and holds
    /// `pending_control` back.
    pub has_deferred_work: bool,
}

impl EngineRole {
    pub fn new(actor: &Actor, replica: usize, is_live: bool) -> Self {
        let outages = actor.misses_to_replay.iter().filter(|missed| missed.input.is_none());
        Self {
            open: Arc::clone(&actor.open),
            on_failure: actor.on_failure,
            deadline: actor.deadline,
            blocks_on: actor.blocks_on,
            is_live,
            input: actor.ports[0],
            blanks: actor.output.map(|data| data.pool(0)),
            outages_to_replay: outages.cloned().collect(),
            is_down: Arc::default(),
            is_current_replica: replica == 0,
            outage: None,
            span_in_call: None,
            pending_control: None,
            has_deferred_work: false,
        }
    }

    /// Whether [`process_directly`](Self::process_directly) may be used. It may if the watchdog does not time
    /// the engine, no downtime of the engine is being replayed, and this replica is already getting the
    /// input.
    #[inline]
    pub fn allows_direct_calls(&self) -> bool {
        !self.is_watched() && self.outages_to_replay.is_empty() && self.is_current_replica
    }

    /// Whether the watchdog times the engine's calls.
    #[inline]
    fn is_watched(&self) -> bool {
        self.deadline.is_some() || self.blocks_on != BlocksOn::Nothing
    }

    /// Whether `task` may wait indefinitely for something outside the process.
    #[inline]
    pub fn may_block(&self, task: &Task) -> bool {
        match self.blocks_on {
            BlocksOn::Nothing => matches!(task, Task::Restart(_)),
            BlocksOn::Pipe => true,
            BlocksOn::Server => !matches!(self.pending_control, Some(Message::Close)),
        }
    }

    /// Whether the station may continue without its engine and miss data, if a call to the engine blocks.
    pub fn may_detach(&self, context: &Context) -> bool {
        if context.version.stop.is_requested() { self.blocks_on != BlocksOn::Server } else { self.is_live }
    }

    /// Passes a batch to the engine without building a [`Call`]. Returns the output, or `None` on a failure.
    #[inline]
    pub fn process_directly(&mut self, batch: AnyBatch, context: &mut Context) -> Option<AnyBatch> {
        let engine = context.instance.engine.as_mut()?;
        match catch_panic(|| engine.0.process(&batch)) {
            Ok(output) => {
                context.reporter.stopwatch.measure(output.extent());
                Some(output)
            }
            Err(error) => {
                self.handle_direct_failure(error, batch, context);
                None
            }
        }
    }

    #[cold]
    fn handle_direct_failure(&mut self, error: Error, batch: AnyBatch, context: &mut Context) {
        let _ = drop_catching_panic(context.instance.engine.take());
        self.handle_result(Err(error), &Task::Process(batch), context);
    }

    /// Handles one input message. Returns a call if the engine must see the message.
    #[inline]
    pub fn handle(&mut self, message: Message, context: &mut Context) -> Step {
        let Message::Data(batch) = message else { return self.handle_control(message, context) };
        self.is_current_replica = true;
        let may_be_down = context.instance.engine.is_none() || !self.outages_to_replay.is_empty();
        if may_be_down && self.skip_if_down(&batch, context) {
            return Step::Busy;
        }
        if self.is_watched() {
            self.span_in_call = Some(Missed::of(&batch, None));
        }
        Step::Call(Call { engine: context.instance.engine.take(), task: Task::Process(batch) })
    }

    #[cold]
    fn handle_control(&mut self, message: Message, context: &mut Context) -> Step {
        self.report_outage(&context.reporter);
        let task = match &message {
            Message::RunStart { run, under_way } => {
                context.reporter.run = Some(Arc::clone(run));
                // An engine that was kept from the previous graph version may be in the run already.
                let is_new_to_engine = context.instance.run.replace(Arc::clone(run)).is_none();
                let run = Run { under_way: *under_way && self.is_current_replica, ..***run };
                is_new_to_engine.then_some(Task::Control(Control::RunStart(run)))
            }
            Message::RunEnd => context.instance.run.take().map(|_| Task::Control(Control::RunEnd)),
            Message::NextReplica(_) => {
                self.is_current_replica = false;
                Some(Task::Control(Control::NextReplica))
            }
            Message::Switch if self.offer_to_successor(context) => None,
            _ => Some(Task::Finish { is_in_run: context.instance.run.take().is_some() }),
        };
        self.pending_control = Some(message);
        if let Some(task) = task
            && context.instance.engine.is_some()
        {
            return Step::Call(Call { engine: context.instance.engine.take(), task });
        }
        self.forward_pending_control(context);
        Step::Busy
    }

    fn has_successor(&self, context: &Context) -> bool {
        self.is_current_replica && context.handoff.instance.is_requested()
    }

    /// Returns whether the next version of the graph continues the engine's work, either with this same
    /// engine or with a new one that has now taken over its state. If not, the engine must be finished.
    fn offer_to_successor(&self, context: &mut Context) -> bool {
        if !self.has_successor(context) {
            return false;
        }
        let Context { handoff, instance, .. } = context;
        handoff.instance.with_replacement(|replacement| replacement.take_over(instance)).unwrap_or(true)
    }

    fn forward_pending_control(&mut self, context: &mut Context) {
        match self.pending_control.take_if(|_| !self.has_deferred_work) {
            Some(last @ (Message::Switch | Message::Close)) => {
                context.close(last, self.has_successor(context));
            }
            Some(Message::RunEnd) => {
                context.reporter.leave_run(&context.instance.counters);
                context.outputs.send_control(Message::RunEnd);
            }
            Some(message) => context.outputs.send_control(message),
            None => {}
        }
    }

    /// Returns the call that restarts the engine, if a restart is due.
    #[cold]
    pub fn restart_call(&self, context: &mut Context) -> Option<Call> {
        let instance = &mut context.instance;
        instance.restart_at.take_if(|due| *due <= Instant::now())?;
        let run = instance.run.as_ref().map(|run| Run { under_way: true, ..***run });
        let restart = Restart { open: Arc::clone(&self.open), counters: instance.counters.clone(), run };
        Some(Call { engine: None, task: Task::Restart(Box::new(restart)) })
    }

    /// If the engine's blocked call has now returned, returns a call that tells the engine what it has
    /// missed.
    #[cold]
    pub fn rejoin_call(&mut self, context: &mut Context) -> Option<Call> {
        let result = context.instance.detached.as_ref()?.result.try_recv().ok()?;
        let DetachedCall { run: old_run, missed, .. } = context.instance.detached.take()?;
        let run = context.instance.run.as_ref().map(|run| Run { under_way: true, ..***run });
        let has_run_changed = old_run != run.map(|run| run.id);
        let blank = missed.map(|missed| {
            let mut blank = self.input.pool(0).draft();
            blank.extent_mut().clone_from(&missed.extent);
            blank.share()
        });
        let ends_run = has_run_changed && old_run.is_some();
        let starts_run = run.filter(|_| has_run_changed);
        let task = Task::Rejoin(Box::new(Rejoin { blank, ends_run, starts_run }));
        match result {
            Ok(engine) => Some(Call { engine: Some(engine?), task }),
            Err(error) => {
                self.handle_result(Err(error), &task, context);
                None
            }
        }
    }

    /// Returns the call to [`Engine::idle`](crate::Engine::idle), unless the engine is down.
    pub fn idle_call(context: &mut Context) -> Option<Call> {
        Some(Call { engine: Some(context.instance.engine.take()?), task: Task::Idle })
    }

    /// Takes the engine back after a call, and handles the call's result.
    #[inline]
    pub fn resume(&mut self, call: Call, result: Result<Option<AnyBatch>>, context: &mut Context) {
        self.has_deferred_work = call.may_have_deferred_work();
        context.instance.engine = call.engine;
        self.span_in_call = None;
        match (result, call.task) {
            // Even an empty batch is sent, because its end time tells the actors downstream how far the data
            // has got.
            (Ok(Some(output)), Task::Process(_)) => {
                context.reporter.stopwatch.measure(output.extent());
                context.outputs.send_data(output);
            }
            (result, task) => self.handle_result(result, &task, context),
        }
        if self.has_deferred_work {
            self.continue_work(context);
        }
    }

    /// Lets the engine continue its deferred work. Once that is done, forwards any pending control message.
    pub fn continue_work(&mut self, context: &mut Context) -> Step {
        let engine = &mut context.instance.engine;
        let mut result = catch_panic(|| engine.as_mut().map_or(Ok(true), |engine| engine.0.continue_work()));
        if matches!(result, Ok(false)) {
            return Step::Idle;
        }
        self.has_deferred_work = false;
        if result.is_err() || matches!(self.pending_control, Some(Message::Switch | Message::Close)) {
            result = result.and(drop_catching_panic(engine.take()).map(|()| true));
        }
        self.handle_result(result.map(|_| None), &Task::Idle, context);
        Step::Busy
    }

    /// Handles the result of any call except one that has processed a batch successfully. Then forwards any
    /// pending control message.
    fn handle_result(&mut self, result: Result<Option<AnyBatch>>, task: &Task, context: &mut Context) {
        match (result, task) {
            (Ok(_), Task::Restart(_) | Task::Rejoin(_)) => {
                self.report_outage(&context.reporter);
                self.update_down_flag(context);
                context.reporter.count(RESTARTS, 1);
                context.reporter.report(Report::Restarted);
            }
            (Ok(Some(output)), _) => context.outputs.send_data(output),
            (Ok(None), _) => {}
            (Err(error), task) => {
                let action = match (self.on_failure, task) {
                    // With data from a file, a restart has no pause. So give up on an engine that cannot
                    // open, or it would be retried in an endless loop.
                    (OnFailure::Restart, Task::Restart(_)) if !self.is_live => OnFailure::Shed,
                    (action, _) => action,
                };
                if action == OnFailure::Restart {
                    context.instance.schedule_restart(self.is_live);
                }
                self.update_down_flag(context);
                context.fail(error, action);
                if let Task::Process(batch) = task {
                    self.skip_if_down(batch, context);
                }
            }
        }
        self.forward_pending_control(context);
    }

    /// Gives up on a call that has passed its deadline. The engine is not restarted: a hung thread cannot be
    /// killed, so each attempt could leak another thread.
    pub fn abandon_call(&mut self, context: &mut Context) {
        let action = if self.on_failure == OnFailure::Restart { OnFailure::Shed } else { self.on_failure };
        let error = format!("has hung: a call has taken more than {:?}", self.deadline.unwrap_or_default());
        self.update_down_flag(context);
        context.fail(error.into(), action);
        if let Some(missed) = self.span_in_call.take() {
            self.handle_missed(missed, context);
        }
        self.forward_pending_control(context);
    }

    /// Treats the engine, whose call is blocked, as down until it comes back through `result`.
    pub fn detach_call(
        &mut self,
        result: Receiver<DetachedResult>,
        heartbeat: Arc<Heartbeat>,
        context: &mut Context,
    ) {
        let run = context.instance.run.as_ref().map(|run| run.id);
        // If the blocked call is a restart, the engine is already down and its failure has been reported.
        if !self.is_down.swap(true, Ordering::Relaxed) {
            let is_last = matches!(self.pending_control, Some(Message::Close));
            let error = if is_last { format!("{Blocked}, and is unfinished").into() } else { Blocked.into() };
            context.fail(error, OnFailure::Shed);
        }
        // The engine has already received the blocked call's batch. So count that batch as missed before
        // setting `detached`, or it would be part of the gap that the engine is told about when it returns.
        if let Some(missed) = self.span_in_call.take() {
            self.handle_missed(missed, context);
        }
        context.instance.detached = Some(DetachedCall { result, run, missed: None, _heartbeat: heartbeat });
        self.forward_pending_control(context);
    }

    pub fn update_down_flag(&self, context: &Context) {
        self.is_down.store(context.instance.engine.is_none(), Ordering::Relaxed);
    }

    /// Drops a batch, or passes it on unprocessed, if the engine is down. In a replay, does the same if the
    /// engine was down at this point of the original run. Returns whether the engine was skipped.
    #[cold]
    fn skip_if_down(&mut self, batch: &AnyBatch, context: &mut Context) -> bool {
        let bypassed = match Missed::find(&self.outages_to_replay, batch.extent().time_ns.start) {
            Some(missed) => missed.bypassed,
            None if context.instance.engine.is_none() => self.on_failure == OnFailure::Bypass,
            None => return false,
        };
        if let Some(engine) = &mut context.instance.engine {
            engine.0.discard_held();
        }
        self.handle_missed(Missed { bypassed, ..Missed::of(batch, None) }, context);
        if bypassed {
            context.outputs.send_data(batch.clone());
        }
        true
    }

    /// Counts a span that the engine has missed, and adds it to the outage that will be reported. Unless the
    /// data bypasses the engine, outputs an empty batch for that span.
    fn handle_missed(&mut self, missed: Missed, context: &mut Context) {
        if !missed.bypassed
            && let Some(blanks) = &mut self.blanks
        {
            let mut blank = blanks.draft();
            blank.extent_mut().clone_from(&missed.extent);
            context.outputs.send_data(blank.share());
        }
        let run = context.instance.run.as_ref().map(|run| run.id);
        if let Some(detached) = context.instance.detached.as_mut().filter(|detached| detached.run == run) {
            match &mut detached.missed {
                Some(earlier) => earlier.extend(&missed),
                None => detached.missed = Some(missed.clone()),
            }
        }
        context.reporter.count_missed(&missed, self.input);
        if let Some(outage) = &mut self.outage
            && outage.bypassed == missed.bypassed
            && outage.extent.time_ns.end == missed.extent.time_ns.start
        {
            return outage.extend(&missed);
        }
        self.report_outage(&context.reporter);
        self.outage = Some(missed);
    }

    fn report_outage(&mut self, reporter: &Reporter) {
        if let Some(outage) = self.outage.take()
            && let Some(run) = &reporter.run
        {
            reporter.report(|actor| Report::Missed(actor, run.id, outage));
        }
    }
}
