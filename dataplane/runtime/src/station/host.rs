//! The role of a station that hosts an engine, or one replica of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::{Fittings, Turn};
use crate::counter_names::RESTARTS;
use crate::heartbeat::Heartbeat;
use crate::instance::{Blocked, Call, DetachedCall, Rejoin, Returned, Task, dismiss, guard};
use crate::pool::AnyPool;
use crate::ring::Message;
use crate::run::Ledger;
use crate::{
    Actor, AnyBatch, BlocksOn, Control, DataType, Error, Missed, OnFailure, Opener, Report, Result, Run, lock,
};

pub(crate) struct Host {
    open: Opener,
    on_failure: OnFailure,
    pub deadline: Option<Duration>,
    blocks_on: BlocksOn,
    is_live: bool,
    input: DataType,
    blanks: Option<AnyPool>,
    /// In a replay, when the engine is to be treated as down.
    misses_to_replay: Vec<Missed>,
    /// For the dealer, and for whoever asks.
    pub is_down: Arc<AtomicBool>,
    /// Whether this is the replica that the stream is going through. It alone has anything to bequeath.
    has_turn: bool,
    /// What the engine has missed since it went down, as far as that has not been reported.
    outage: Option<Missed>,
    /// The batch of the watched call in progress, for the account if that never returns.
    at_stake: Option<Missed>,
    /// The control message to pass on after the call in progress.
    pending: Option<Message>,
}

impl Host {
    pub fn new(actor: &Actor, replica: usize, is_live: bool) -> Self {
        Self {
            open: Arc::clone(&actor.open),
            on_failure: actor.on_failure,
            deadline: actor.deadline,
            blocks_on: actor.blocks_on,
            is_live,
            input: actor.ports[0],
            blanks: actor.output.map(|data| data.pool(0)),
            misses_to_replay: actor
                .misses_to_replay
                .iter()
                .filter(|missed| missed.input.is_none())
                .cloned()
                .collect(),
            is_down: Arc::default(),
            has_turn: replica == 0,
            outage: None,
            at_stake: None,
            pending: None,
        }
    }

    /// Whether it needs no watching, follows no script, and has had the stream.
    #[inline]
    pub fn is_plain(&self) -> bool {
        !self.is_watched() && self.misses_to_replay.is_empty() && self.has_turn
    }

    #[inline]
    fn is_watched(&self) -> bool {
        self.deadline.is_some() || self.blocks_on != BlocksOn::Nothing
    }

    #[inline]
    pub fn may_block(&self, task: &Task) -> bool {
        match self.blocks_on {
            BlocksOn::Nothing => matches!(task, Task::Restart(_)),
            BlocksOn::Pipe => true,
            BlocksOn::Server => !matches!(self.pending, Some(Message::Close)),
        }
    }

    pub fn may_detach(&self, fittings: &Fittings) -> bool {
        match fittings.generation.stop.is_requested() {
            true => self.blocks_on != BlocksOn::Server,
            false => self.is_live,
        }
    }

    /// Calls a plain engine where it stands. Returns its output, unless it has failed.
    #[inline]
    pub fn process(&mut self, batch: AnyBatch, fittings: &mut Fittings) -> Option<AnyBatch> {
        let logic = fittings.instance.logic.as_mut()?;
        let output =
            guard(|| logic.0.process(&batch)).map_err(|error| self.collapse(error, batch, fittings)).ok()?;
        fittings.ledger.stopwatch.lap(output.extent());
        Some(output)
    }

    #[cold]
    fn collapse(&mut self, error: Error, batch: AnyBatch, fittings: &mut Fittings) {
        let _ = dismiss(&mut fittings.instance.logic);
        self.conclude(Err(error), &Task::Process(batch), fittings);
    }

    #[inline]
    pub fn take(&mut self, message: Message, fittings: &mut Fittings) -> Turn {
        let Message::Data(batch) = message else { return self.control(message, fittings) };
        self.has_turn = true;
        if (fittings.instance.logic.is_none() || !self.misses_to_replay.is_empty())
            && self.skip_batch(&batch, fittings)
        {
            return Turn::Busy;
        }
        if self.is_watched() {
            self.at_stake = Some(Missed::of(&batch, None));
        }
        Turn::Call(Call { logic: fittings.instance.logic.take(), task: Task::Process(batch) })
    }

    #[cold]
    fn control(&mut self, message: Message, fittings: &mut Fittings) -> Turn {
        let Fittings { ledger, instance, handoff, .. } = fittings;
        self.report_outage(ledger);
        let task = match &message {
            Message::RunStart(run, under_way) => {
                ledger.run = Some(Arc::clone(run));
                let is_news = instance.run.replace(Arc::clone(run)).is_none();
                let run = Run { under_way: *under_way && self.has_turn, ..***run };
                is_news.then_some(Task::Control(Control::RunStart(run)))
            }
            Message::RunEnd => instance.run.take().map(|_| Task::Control(Control::RunEnd)),
            Message::Turn(_) => {
                self.has_turn = false;
                Some(Task::Control(Control::NextReplica))
            }
            Message::Switch
                if self.has_turn
                    && handoff.instance.is_wanted()
                    && lock(&handoff.instance.value).as_mut().is_none_or(|heir| heir.take_over(instance)) =>
            {
                None
            }
            _ => Some(Task::Retire(instance.run.take().is_some())),
        };
        self.pending = Some(message);
        match task {
            Some(task) if instance.logic.is_some() => {
                return Turn::Call(Call { logic: instance.logic.take(), task });
            }
            _ => self.pass_on(fittings),
        }
        Turn::Busy
    }

    fn pass_on(&mut self, fittings: &mut Fittings) {
        match self.pending.take() {
            Some(last @ (Message::Switch | Message::Close)) => {
                fittings.close(last, self.has_turn && fittings.handoff.instance.is_wanted());
            }
            Some(Message::RunEnd) => {
                fittings.ledger.leave(&fittings.instance.counters);
                fittings.fan.control(Message::RunEnd);
            }
            Some(message) => fittings.fan.control(message),
            None => {}
        }
    }

    /// The call that restarts the engine, if that is due.
    #[cold]
    pub fn restart(&self, fittings: &mut Fittings) -> Option<Call> {
        let instance = &mut fittings.instance;
        instance.restart_at.take_if(|due| *due <= Instant::now())?;
        let run = instance.run.as_ref().map(|run| Run { under_way: true, ..***run });
        let task = Task::Restart(Box::new((Arc::clone(&self.open), instance.counters.clone(), run)));
        Some(Call { logic: None, task })
    }

    /// The call that brings an engine up to date, if its detached call has returned.
    #[cold]
    pub fn rejoin(&mut self, fittings: &mut Fittings) -> Option<Call> {
        let returned = fittings.instance.detached.as_ref()?.returned.try_recv().ok()?;
        let DetachedCall { run: known, missed, .. } = fittings.instance.detached.take()?;
        let run = fittings.instance.run.as_ref().map(|run| Run { under_way: true, ..***run });
        let has_changed = known != run.map(|run| run.id);
        let blank = missed.map(|missed| {
            let mut blank = self.input.pool(0).draft();
            blank.extent_mut().clone_from(&missed.extent);
            blank.share()
        });
        let ends_run = has_changed && known.is_some();
        let task = Task::Rejoin(Box::new(Rejoin { blank, ends_run, starts: run.filter(|_| has_changed) }));
        match returned {
            Ok(logic) => Some(Call { logic: Some(logic?), task }),
            Err(error) => {
                self.conclude(Err(error), &task, fittings);
                None
            }
        }
    }

    pub fn idle(&self, fittings: &mut Fittings) -> Option<Call> {
        Some(Call { logic: Some(fittings.instance.logic.take()?), task: Task::Idle })
    }

    #[inline]
    pub fn resume(&mut self, call: Call, result: Result<Option<AnyBatch>>, fittings: &mut Fittings) {
        (fittings.instance.logic, self.at_stake) = (call.logic, None);
        match (result, call.task) {
            // Even an empty batch goes on, since it moves the watermark.
            (Ok(Some(output)), Task::Process(_)) => {
                fittings.ledger.stopwatch.lap(output.extent());
                fittings.fan.data(output);
            }
            (result, task) => self.conclude(result, &task, fittings),
        }
    }

    fn conclude(&mut self, result: Result<Option<AnyBatch>>, task: &Task, fittings: &mut Fittings) {
        match (result, task) {
            (Ok(_), Task::Restart(_) | Task::Rejoin(_)) => {
                self.report_outage(&fittings.ledger);
                self.tell_health(fittings);
                fittings.ledger.count(RESTARTS, 1);
                fittings.ledger.report(Report::Restarted);
            }
            (Ok(output), _) => output.into_iter().for_each(|output| fittings.fan.data(output)),
            (Err(error), task) => {
                let then = match (self.on_failure, task) {
                    // With no pause between tries, an engine that cannot be made would be tried for ever.
                    (OnFailure::Restart, Task::Restart(_)) if !self.is_live => OnFailure::Shed,
                    (then, _) => then,
                };
                if then == OnFailure::Restart {
                    fittings.instance.schedule_restart(self.is_live);
                }
                self.tell_health(fittings);
                fittings.fail(error, then);
                if let Task::Process(batch) = task {
                    self.skip_batch(batch, fittings);
                }
            }
        }
        self.pass_on(fittings);
    }

    /// A thread cannot be ended, so an engine that has hung is not restarted: each try could cost another.
    pub fn abandon_call(&mut self, fittings: &mut Fittings) {
        let then = if self.on_failure == OnFailure::Restart { OnFailure::Shed } else { self.on_failure };
        let error = format!("has hung: a call has taken more than {:?}", self.deadline.unwrap_or_default());
        self.tell_health(fittings);
        fittings.fail(error.into(), then);
        if let Some(missed) = self.at_stake.take() {
            self.miss(missed, fittings);
        }
        self.pass_on(fittings);
    }

    pub fn detach_call(
        &mut self,
        returned: Receiver<Returned>,
        heartbeat: Arc<Heartbeat>,
        fittings: &mut Fittings,
    ) {
        let run = fittings.instance.run.as_ref().map(|run| run.id);
        // An engine that is being restarted is down already, and that has been told.
        if !self.is_down.swap(true, Ordering::Relaxed) {
            let is_last = matches!(self.pending, Some(Message::Close));
            let error = if is_last { format!("{Blocked}, and is unfinished").into() } else { Blocked.into() };
            fittings.fail(error, OnFailure::Shed);
        }
        // The engine has the batch of this call, so that is no part of the blank that it will be given.
        if let Some(missed) = self.at_stake.take() {
            self.miss(missed, fittings);
        }
        fittings.instance.detached = Some(DetachedCall { returned, run, missed: None, _pulse: heartbeat });
        self.pass_on(fittings);
    }

    pub fn tell_health(&self, fittings: &Fittings) {
        self.is_down.store(fittings.instance.logic.is_none(), Ordering::Relaxed);
    }

    /// Deals with a batch that the engine is not to see, and says whether this is one.
    #[cold]
    fn skip_batch(&mut self, batch: &AnyBatch, fittings: &mut Fittings) -> bool {
        let bypassed = match Missed::find(&self.misses_to_replay, batch.extent().time_ns.start) {
            Some(missed) => missed.bypassed,
            None if fittings.instance.logic.is_none() => self.on_failure == OnFailure::Bypass,
            None => return false,
        };
        fittings.instance.logic.iter_mut().for_each(|logic| logic.0.discard_held());
        self.miss(Missed { bypassed, ..Missed::of(batch, None) }, fittings);
        if bypassed {
            fittings.fan.data(batch.clone());
        }
        true
    }

    fn miss(&mut self, missed: Missed, fittings: &mut Fittings) {
        if let (Some(blanks), false) = (&mut self.blanks, missed.bypassed) {
            let mut blank = blanks.draft();
            blank.extent_mut().clone_from(&missed.extent);
            fittings.fan.data(blank.share());
        }
        let run = fittings.instance.run.as_ref().map(|run| run.id);
        if let Some(detached) = fittings.instance.detached.as_mut().filter(|detached| detached.run == run) {
            match &mut detached.missed {
                Some(earlier) => earlier.absorb(&missed),
                None => detached.missed = Some(missed.clone()),
            }
        }
        fittings.ledger.count(Ledger::name_of_missed(missed.bypassed, self.input), missed.items);
        let follows = |outage: &&mut Missed| {
            (outage.bypassed, outage.extent.time_ns.end) == (missed.bypassed, missed.extent.time_ns.start)
        };
        if let Some(outage) = self.outage.as_mut().filter(follows) {
            return outage.absorb(&missed);
        }
        self.report_outage(&fittings.ledger);
        self.outage = Some(missed);
    }

    fn report_outage(&mut self, ledger: &Ledger) {
        if let (Some(outage), Some(run)) = (self.outage.take(), &ledger.run) {
            ledger.report(|actor| Report::Missed(actor, run.id, outage));
        }
    }
}
