//! The bounded single-producer, single-consumer rings that carry messages between stations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::batch_pool::AnyPool;
use crate::station_reporter::{MissedCounters, OpenRun, Reporter};
use crate::std_or_loom::{Consumer, Producer, PushError, RingBuffer};
use crate::wakeup::Waker;
use crate::{AnyBatch, DataType, Input, Missed};

/// The capacity of a ring, in messages, unless one of those below applies. It is small under loom, because
/// the pools are sized from it and loom tracks every batch in a pool.
pub(crate) const DEPTH: usize = if cfg!(loom) { 4 } else { 32 };
/// The capacity of a ring that may drop batches when full, or that carries a live source's output. It is
/// enough to outlast a brief stall of the receiving actor.
pub(crate) const LIVE_DEPTH: usize = 256;
/// The capacity of a ring from a live source that may drop batches when full. After a stall the source
/// empties the kernel's buffer into such rings before anything else runs, so they hold as much as that
/// buffer.
pub(crate) const SOURCE_DEPTH: usize = 1024;
/// How many spare batches an actor's pool has, beyond those that fit in its own output ring. They allow for
/// batches in rings further downstream, and in engines that keep earlier batches.
pub(crate) const HELD_DOWNSTREAM: usize = 4 * DEPTH;

/// What travels through a ring. Only `Data` is ever dropped when the ring is full.
#[derive(Clone)]
pub(crate) enum Message {
    Data(AnyBatch),
    /// Stands in for the batches that were dropped because the ring was full. The receiver turns it into an
    /// empty batch that covers the same time.
    Gap(Box<Missed>),
    /// A run begins. If `under_way` is true, the run began before this ring was created.
    RunStart {
        run: OpenRun,
        under_way: bool,
    },
    RunEnd,
    /// The following batches go through the replica with this index.
    NextReplica(usize),
    /// The last message in this ring when the graph changes. The data continues in the next version's ring.
    Switch,
    /// The last message in this ring when the data has ended for good.
    Close,
}

/// A count that only one thread writes, so that adding needs no locked instruction. It has a cache line to
/// itself.
#[derive(Debug, Default)]
#[repr(align(64))]
struct SingleWriterCount(AtomicU64);

impl SingleWriterCount {
    #[inline]
    fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Ordering::Relaxed);
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Counts what has passed through a ring since the graph last changed.
#[derive(Debug, Default)]
pub struct RingMeter {
    sent: SingleWriterCount,
    received: SingleWriterCount,
    items: SingleWriterCount,
    capacity: u64,
}

impl RingMeter {
    /// The number of messages that are waiting in the ring.
    pub fn waiting(&self) -> u64 {
        self.sent.get().saturating_sub(self.received.get())
    }

    /// The most messages that the ring can hold.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The number of items that have been received from the ring.
    pub fn items(&self) -> u64 {
        self.items.get()
    }
}

/// How a sender wakes its receiver's thread.
pub(crate) struct WakePolicy {
    pub waker: Arc<Waker>,
    /// How many messages must be waiting before sending a batch wakes the thread. Every control message
    /// except `NextReplica` wakes it at once.
    pub threshold: u64,
}

/// The settings of a new ring.
pub(crate) struct RingConfig {
    pub input: Input,
    pub data: DataType,
    pub depth: usize,
    /// Whether batches that do not fit are dropped, rather than kept until there is room.
    pub sheds: bool,
    /// How to wake the receiver's thread. `None` if the sender and the receiver are on the same thread.
    pub wake: Option<WakePolicy>,
    /// Reports the batches that the ring has dropped, in the name of the receiving actor.
    pub reporter: Reporter,
}

/// Creates a ring, and returns its two ends.
pub(crate) fn ring(config: RingConfig) -> (Sender, Receiver) {
    let RingConfig { input, data, depth, sheds, wake, reporter } = config;
    let (producer, consumer) = RingBuffer::new(depth);
    let meter = Arc::new(RingMeter { capacity: depth as u64, ..RingMeter::default() });
    let backlog = VecDeque::with_capacity(16);
    let state = input.state.clone();
    let missed = MissedCounters::new(&reporter, data);
    (
        Sender { ring: producer, backlog, wake, sheds, state, missed, meter: Arc::clone(&meter) },
        Receiver { ring: consumer, input, data, blanks: data.pool(0), reporter, meter },
    )
}

/// The sending end of a ring. It never blocks.
pub(crate) struct Sender {
    ring: Producer<Message>,
    /// The messages that did not fit in the ring. Later messages queue behind them, to keep the order.
    backlog: VecDeque<Message>,
    wake: Option<WakePolicy>,
    pub sheds: bool,
    /// The routing state that the receiver selects, if any. When a batch is dropped, only its items in this
    /// state count as missed.
    state: Option<Arc<str>>,
    missed: MissedCounters,
    pub meter: Arc<RingMeter>,
}

impl Sender {
    /// Sends a batch. This is faster than [`send`](Self::send), because it checks for room first, and so
    /// never has to take the batch back out of a message that a full ring has rejected.
    #[inline]
    pub fn send_data(&mut self, batch: AnyBatch) {
        if self.has_backlog() || self.ring.is_full() {
            return self.add_to_backlog(Message::Data(batch));
        }
        let _ = self.ring.push(Message::Data(batch));
        self.count_and_wake(false);
    }

    /// Counts a message that has just entered the ring, and wakes the receiver's thread if that is due.
    #[inline]
    fn count_and_wake(&self, is_urgent: bool) {
        self.meter.sent.add(1);
        if let Some(WakePolicy { waker, threshold }) = &self.wake
            && (*threshold == 1 || is_urgent || self.meter.waiting() >= *threshold)
        {
            waker.wake();
        }
    }

    /// Puts a message in the ring or, if it does not fit, in the backlog.
    #[inline]
    pub fn send(&mut self, message: Message) {
        let rejected = if self.backlog.is_empty() { self.push(message) } else { Some(message) };
        if let Some(message) = rejected {
            self.add_to_backlog(message);
        }
    }

    /// Puts a message in the ring, or returns it if the ring is full.
    #[inline]
    fn push(&mut self, message: Message) -> Option<Message> {
        let is_urgent = !matches!(message, Message::Data(_) | Message::NextReplica(_));
        if let Err(PushError::Full(message)) = self.ring.push(message) {
            return Some(message);
        }
        self.count_and_wake(is_urgent);
        None
    }

    /// Keeps a message until the ring has room. If the ring may drop data, a batch is dropped instead, and a
    /// `Gap` message records the loss.
    #[cold]
    fn add_to_backlog(&mut self, message: Message) {
        match (message, self.backlog.back_mut()) {
            (Message::Data(batch), last) if self.sheds => {
                let missed = Missed::of(&batch, self.state.as_deref());
                self.missed.add(&missed);
                match last {
                    Some(Message::Gap(gap)) => gap.extend(&missed),
                    _ => self.backlog.push_back(Message::Gap(Box::new(missed))),
                }
            }
            (message, _) => self.backlog.push_back(message),
        }
    }

    /// Moves as much of the backlog as fits into the ring, and returns whether the backlog is now empty.
    #[inline]
    pub fn flush(&mut self) -> bool {
        while let Some(message) = self.backlog.pop_front() {
            if let Some(message) = self.push(message) {
                self.backlog.push_front(message);
                return false;
            }
        }
        true
    }

    /// Whether the receiver is on the sender's thread.
    pub fn is_local(&self) -> bool {
        self.wake.is_none()
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }
}

/// The receiving end of a ring. It never blocks.
pub(crate) struct Receiver {
    ring: Consumer<Message>,
    pub input: Input,
    data: DataType,
    /// The pool for the empty batches that stand in for dropped data.
    blanks: AnyPool,
    /// Reports dropped data. It is separate from the station's reporter because merged inputs are read ahead,
    /// so a ring may already be in a later run than its station.
    reporter: Reporter,
    pub meter: Arc<RingMeter>,
}

impl Receiver {
    /// Whether the next message is a batch.
    #[inline]
    pub fn has_data(&self) -> bool {
        matches!(self.ring.peek(), Ok(Message::Data(_)))
    }

    /// Takes the next message, which [`has_data`](Self::has_data) must have shown to be a batch.
    #[inline]
    pub fn pop_data(&mut self) -> Option<AnyBatch> {
        let Ok(Message::Data(batch)) = self.ring.pop() else { return None };
        self.meter.received.add(1);
        self.count_items(&batch);
        Some(batch)
    }

    /// Counts a batch's items as received from this ring.
    #[inline]
    pub fn count_items(&self, batch: &AnyBatch) {
        self.meter.items.add(batch.count(self.input.state.as_deref()));
    }

    /// Whether `sender` is the other end of this ring, and the ring is empty.
    pub fn is_empty_end_of(&self, sender: &Sender) -> bool {
        Arc::ptr_eq(&self.meter, &sender.meter) && self.ring.is_empty()
    }

    /// Takes the next message. A `Gap` of dropped data is returned as an empty batch that covers its time.
    #[inline]
    pub fn pop(&mut self) -> Option<Message> {
        let message = self.ring.pop().ok()?;
        self.meter.received.add(1);
        if let Message::Data(batch) = &message {
            self.count_items(batch);
            return Some(message);
        }
        Some(self.handle_control(message))
    }

    /// Tracks which run the ring is in. A `Gap` of dropped data is reported, and replaced with an empty
    /// batch.
    #[cold]
    fn handle_control(&mut self, message: Message) -> Message {
        match message {
            Message::Gap(gap) => {
                let mut blank = self.blanks.draft();
                blank.extent_mut().clone_from(&gap.extent);
                let missed = Missed { input: Some(self.input.to_string()), ..*gap };
                self.reporter.report_shed(missed, self.data);
                return Message::Data(blank.share());
            }
            Message::RunStart { ref run, .. } => self.reporter.run = Some(run.clone()),
            Message::RunEnd | Message::Switch | Message::Close => self.reporter.run = None,
            Message::Data(_) | Message::NextReplica(_) => {}
        }
        message
    }
}
