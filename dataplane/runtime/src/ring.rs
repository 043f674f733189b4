//! Arcs: bounded single-producer, single-consumer rings between stations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rtrb::{Consumer, Producer, PushError, RingBuffer};

use crate::pool::AnyPool;
use crate::run::{Ledger, OpenRun};
use crate::wait::Bell;
use crate::{AnyBatch, DataType, Input, Missed};

/// The batches that an arc holds, unless it may shed.
pub(crate) const DEPTH: usize = 32;
/// The batches that an arc holds if it may shed: it rides out a branch's stalls.
pub(crate) const LIVE_DEPTH: usize = 256;
/// The batches that may be held beyond an arc: in the arcs further on, and by engines that look back.
pub(crate) const HELD_DOWNSTREAM: usize = 4 * DEPTH;

/// Only data is ever shed.
#[derive(Clone)]
pub(crate) enum Message {
    Data(AnyBatch),
    /// Stands for the batches that did not fit. It becomes a blank batch as it is received.
    Gap(Box<Missed>),
    /// A run begins or, if the flag is set, is under way as this arc begins.
    RunStart(OpenRun, bool),
    RunEnd,
    /// What follows goes through this replica.
    Turn(usize),
    /// The last message on an arc whose stream goes on in the next version of the graph.
    Switch,
    /// The last message of a stream.
    Close,
}

/// A count with one writer, on a cache line of its own.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Gauge(AtomicU64);

impl Gauge {
    #[inline]
    fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Ordering::Relaxed);
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What has passed along an arc since the graph last changed.
#[derive(Debug, Default)]
pub struct RingMeter {
    sent: Gauge,
    taken: Gauge,
    items: Gauge,
    capacity: u64,
}

impl RingMeter {
    /// The messages that are waiting.
    pub fn waiting(&self) -> u64 {
        self.sent.get().saturating_sub(self.taken.get())
    }

    /// The most that can wait.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The items that have been received.
    pub fn items(&self) -> u64 {
        self.items.get()
    }
}

/// Where an arc leads, and how.
pub(crate) struct Course {
    pub input: Input,
    pub data: DataType,
    pub depth: usize,
    pub sheds: bool,
    /// The receiver's thread, if it is another, and how many messages must wait for it to be woken.
    pub bell: Option<(Arc<Bell>, u64)>,
    /// The receiver's.
    pub ledger: Ledger,
}

pub(crate) fn arc(course: Course) -> (Sender, Receiver) {
    let Course { input, data, depth, sheds, bell, ledger } = course;
    let (producer, consumer) = RingBuffer::new(depth);
    let meter = Arc::new(RingMeter { capacity: depth as u64, ..RingMeter::default() });
    let backlog = VecDeque::with_capacity(16);
    let state = input.state.clone();
    (
        Sender { ring: producer, backlog, bell, sheds, state, meter: Arc::clone(&meter) },
        Receiver { ring: consumer, input, data, blanks: data.pool(0), ledger, meter },
    )
}

pub(crate) struct Sender {
    ring: Producer<Message>,
    /// What did not fit. Nothing may overtake it.
    backlog: VecDeque<Message>,
    bell: Option<(Arc<Bell>, u64)>,
    pub sheds: bool,
    state: Option<Arc<str>>,
    pub meter: Arc<RingMeter>,
}

impl Sender {
    /// As [`send`](Self::send), but with no message to take apart again if there is room.
    #[inline]
    pub fn send_data(&mut self, batch: AnyBatch) {
        if self.has_backlog() || self.ring.is_full() {
            return self.hold(Message::Data(batch));
        }
        let _ = self.ring.push(Message::Data(batch));
        self.note_sent(false);
    }

    #[inline]
    fn note_sent(&self, is_urgent: bool) {
        self.meter.sent.add(1);
        if let Some((bell, threshold)) = &self.bell
            && (*threshold == 1 || is_urgent || self.meter.waiting() >= *threshold)
        {
            bell.ring();
        }
    }

    #[inline]
    pub fn send(&mut self, message: Message) {
        let refused = if self.backlog.is_empty() { self.push(message) } else { Some(message) };
        if let Some(message) = refused {
            self.hold(message);
        }
    }

    /// Returns the message if there is no room for it.
    #[inline]
    fn push(&mut self, message: Message) -> Option<Message> {
        let is_urgent = !matches!(message, Message::Data(_) | Message::Turn(_));
        if let Err(PushError::Full(message)) = self.ring.push(message) {
            return Some(message);
        }
        self.note_sent(is_urgent);
        None
    }

    #[cold]
    fn hold(&mut self, message: Message) {
        match (message, self.backlog.back_mut()) {
            (Message::Data(batch), last) if self.sheds => {
                let missed = Missed::of(&batch, self.state.as_deref());
                match last {
                    Some(Message::Gap(gap)) => gap.absorb(&missed),
                    _ => self.backlog.push_back(Message::Gap(Box::new(missed))),
                }
            }
            (message, _) => self.backlog.push_back(message),
        }
    }

    /// Moves what it can of the backlog into the ring, and says whether that was all of it.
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

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }
}

pub(crate) struct Receiver {
    ring: Consumer<Message>,
    pub input: Input,
    data: DataType,
    blanks: AnyPool,
    /// A junction reads ahead, so an arc may be in a later run than its station.
    ledger: Ledger,
    pub meter: Arc<RingMeter>,
}

impl Receiver {
    /// Whether the next message is a batch.
    #[inline]
    pub fn has_data(&self) -> bool {
        matches!(self.ring.peek(), Ok(Message::Data(_)))
    }

    /// The next message, which must be a batch.
    #[inline]
    pub fn pop_data(&mut self) -> Option<AnyBatch> {
        let Ok(Message::Data(batch)) = self.ring.pop() else { return None };
        self.meter.taken.add(1);
        self.meter(&batch);
        Some(batch)
    }

    /// Counts a batch as having come along the arc.
    #[inline]
    pub fn meter(&self, batch: &AnyBatch) {
        self.meter.items.add(batch.count(self.input.state.as_deref()));
    }

    /// Whether this is `sender`'s arc, and nothing is on its way.
    pub fn is_empty_end_of(&self, sender: &Sender) -> bool {
        Arc::ptr_eq(&self.meter, &sender.meter) && self.ring.is_empty()
    }

    /// The next message, which is never a gap.
    #[inline]
    pub fn pop(&mut self) -> Option<Message> {
        let message = self.ring.pop().ok()?;
        self.meter.taken.add(1);
        if let Message::Data(batch) = &message {
            self.meter(batch);
            return Some(message);
        }
        Some(self.note(message))
    }

    #[cold]
    fn note(&mut self, message: Message) -> Message {
        match message {
            Message::Gap(gap) => {
                let mut blank = self.blanks.draft();
                blank.extent_mut().clone_from(&gap.extent);
                self.ledger.miss(Missed { input: Some(self.input.to_string()), ..*gap }, self.data);
                return Message::Data(blank.share());
            }
            Message::RunStart(ref run, _) => self.ledger.run = Some(run.clone()),
            Message::RunEnd | Message::Switch | Message::Close => self.ledger.run = None,
            Message::Data(_) | Message::Turn(_) => {}
        }
        message
    }
}
