//! The way out of a station: to every branch, or to one replica at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crossbeam_queue::ArrayQueue;

use crate::numbering::Numberer;
use crate::ring::{Message, RingMeter, Sender};
use crate::run::Ledger;
use crate::{AnyBatch, Batch, CanSplit, Counters, Draft, Extent, Missed, Pool, Report, Run};

/// The batches that an arc holds before its source counts as crowded.
const CROWD: u64 = 8;

/// Takes samples of what an actor gives. Until one is asked for, it costs the actor one load for each batch.
pub struct Tap {
    viewers: AtomicUsize,
    samples: ArrayQueue<AnyBatch>,
}

impl Default for Tap {
    fn default() -> Self {
        Self { viewers: AtomicUsize::new(0), samples: ArrayQueue::new(64) }
    }
}

impl Tap {
    /// Samples until the result is dropped. Those who sample at once share the samples out.
    pub fn open(&self) -> Samples<'_> {
        if self.viewers.fetch_add(1, Ordering::Relaxed) == 0 {
            while self.samples.pop().is_some() {}
        }
        Samples(self)
    }
}

/// An open tap. Batches that come while the samples are not taken are passed over.
pub struct Samples<'a>(&'a Tap);

impl Samples<'_> {
    /// The oldest sample.
    pub fn take(&self) -> Option<AnyBatch> {
        self.0.samples.pop()
    }
}

impl Drop for Samples<'_> {
    fn drop(&mut self) {
        if self.0.viewers.fetch_sub(1, Ordering::Relaxed) == 1 {
            while self.take().is_some() {}
        }
    }
}

/// Deals batches to replicas in turn, passing over those that are down.
pub(crate) struct Dealer {
    can_split: Option<CanSplit>,
    down: Vec<Arc<AtomicBool>>,
    current: usize,
    previous: Option<AnyBatch>,
}

impl Dealer {
    pub fn new(can_split: Option<CanSplit>, down: Vec<Arc<AtomicBool>>) -> Self {
        Self { can_split, down, current: 0, previous: None }
    }

    fn deal(&mut self, batch: AnyBatch, senders: &mut [Sender]) {
        let is_up = |replica: &usize| !self.down[*replica].load(Ordering::Relaxed);
        let may_cut = |previous| self.can_split.as_ref().is_none_or(|can_split| can_split(&previous, &batch));
        let mut others = (1..senders.len()).map(|step| (self.current + step) % senders.len());
        if (self.previous.replace(batch.clone()).is_some_and(may_cut) || !is_up(&self.current))
            && let Some(next) = others.find(is_up)
        {
            senders[self.current].send(Message::Turn(next));
            self.current = next;
        }
        senders[self.current].send(Message::Data(batch));
    }
}

/// All the arcs out of one station.
#[derive(Default)]
pub(crate) struct Fan {
    pub senders: Vec<Sender>,
    pub dealer: Option<Dealer>,
    pub tap: Option<Arc<Tap>>,
    pub numberer: Option<Numberer>,
}

impl Fan {
    #[inline]
    pub fn data(&mut self, batch: AnyBatch) {
        self.number(&batch);
        if let Some(tap) = &self.tap
            && tap.viewers.load(Ordering::Relaxed) > 0
            && batch.count(None) > 0
        {
            let _ = tap.samples.push(batch.clone());
        }
        match &mut self.dealer {
            Some(dealer) => dealer.deal(batch, &mut self.senders),
            None => Self::broadcast(&mut self.senders, batch, Sender::send_data),
        }
    }

    /// Gives ids to a batch's new items. A second call does nothing.
    #[inline]
    pub fn number(&self, batch: &AnyBatch) {
        if let Some(numberer) = &self.numberer {
            numberer.number(batch);
        }
    }

    pub fn control(&mut self, message: Message) {
        match (&message, &self.numberer) {
            (Message::RunStart(run, _), Some(numberer)) => numberer.start_run(run.id),
            (Message::Switch | Message::Close, _) => self.numberer = None,
            _ => {}
        }
        self.dealer.iter_mut().for_each(|dealer| dealer.previous = None);
        Self::broadcast(&mut self.senders, message, Sender::send);
    }

    #[inline]
    fn broadcast<M: Clone>(senders: &mut [Sender], message: M, send: impl Fn(&mut Sender, M)) {
        if let Some((last, others)) = senders.split_last_mut() {
            others.iter_mut().for_each(|sender| send(sender, message.clone()));
            send(last, message);
        }
    }

    /// Whether the station may go on: no arc that waits has a backlog, and all earlier items have their ids.
    #[inline]
    pub fn make_room(&mut self) -> bool {
        let is_ready = self.numberer.as_mut().is_none_or(Numberer::is_ready);
        self.senders.iter_mut().fold(is_ready, |room, sender| room & (sender.flush() || sender.sheds))
    }

    /// Whether [`make_room`](Self::make_room) may be waiting for another station.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.has_backlog() || self.numberer.as_ref().is_some_and(Numberer::is_waiting)
    }

    /// The arc that a batch would take, if that is all that would become of it.
    #[inline]
    pub fn only_arc(&self) -> Option<&Sender> {
        let is_tapped = self.tap.as_ref().is_some_and(|tap| tap.viewers.load(Ordering::Relaxed) > 0);
        if let ([sender], None, false) = (&self.senders[..], &self.dealer, is_tapped) {
            Some(sender)
        } else {
            None
        }
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.senders.iter().any(Sender::has_backlog)
    }
}

/// The parts of a source's station that its logic works on.
pub(crate) struct Spout<'a> {
    pub fan: &'a mut Fan,
    pub ledger: &'a mut Ledger,
    pub counters: &'a Counters,
    /// The source's own arcs, and those further on that may shed.
    pub watched: &'a [Arc<RingMeter>],
    /// The end of what has been sent of the run.
    pub reached_ns: &'a mut i64,
}

impl Spout<'_> {
    pub fn end_run(&mut self) {
        self.ledger.run.iter().for_each(|run| self.ledger.report(|_| crate::Report::Ended(run.id)));
        self.ledger.leave(self.counters);
        self.fan.control(Message::RunEnd);
        *self.reached_ns = 0;
    }
}

/// A source's way into the graph.
pub struct Outlet<'a, T> {
    pub(crate) pool: &'a mut Pool<T>,
    pub(crate) spout: Spout<'a>,
}

impl<T: Batch + Default> Outlet<'_, T> {
    /// An empty batch to fill.
    #[inline]
    pub fn draft(&mut self) -> Draft<T> {
        self.pool.draft()
    }

    /// Shares a batch with every branch.
    #[inline]
    pub fn send(&mut self, batch: Draft<T>) {
        self.forward(batch.share().0);
    }

    /// The same, for a batch that was made elsewhere.
    #[inline]
    pub fn forward(&mut self, batch: AnyBatch) {
        *self.spout.reached_ns = batch.extent().time_ns.end;
        self.spout.ledger.stopwatch.lap(batch.extent());
        self.spout.fan.data(batch);
    }

    /// Reports a stretch of the open run that did not reach the source. `extent` is that of a blank batch.
    pub fn report_missing(&mut self, extent: Extent) {
        let ledger = &*self.spout.ledger;
        if let Some(run) = &ledger.run {
            let missed = Missed { input: None, bypassed: false, items: extent.dropped_hits, extent };
            ledger.report(|actor| Report::Missed(actor, run.id, missed));
        }
    }

    /// Begins a run. Batches belong within runs.
    pub fn start_run(&mut self, run: Run) {
        self.spout.fan.control(Message::RunStart(self.spout.ledger.open(run), false));
    }

    /// Ends the run. The source's counters must be up to date.
    pub fn end_run(&mut self) {
        self.spout.end_run();
    }

    /// Whether some branch is behind, so that fuller batches would serve better than prompter ones.
    pub fn is_congested(&self) -> bool {
        self.spout.watched.iter().any(|meter| meter.waiting() > CROWD)
    }
}
