//! Arcs: bounded single-producer, single-consumer rings between stations.

use std::collections::VecDeque;
use std::sync::Arc;

use rtrb::{Consumer, Producer, PushError, RingBuffer};

use crate::batch::AnyBatch;
use crate::run::Ledger;
use crate::wait::Bell;
use crate::{Batch, Control, Draft, Pool, RunId};

/// The batches that an arc holds, unless it is off a live source.
pub(crate) const DEPTH: usize = 32;
/// The batches that an arc off a live source holds: it rides out a branch's stalls.
pub(crate) const LIVE_DEPTH: usize = 256;
/// The batches that a source's arc holds before it counts as crowded.
const CROWD: usize = 8;
/// The batches that may be held beyond an arc: in the arcs further on, and by engines that look back.
pub(crate) const HELD_DOWNSTREAM: usize = 4 * DEPTH;

#[derive(Clone)]
pub(crate) enum Message {
    Data(AnyBatch),
    Control(Control),
    /// The last message on an arc.
    Close,
}

pub(crate) type Receiver = Consumer<Message>;

pub(crate) struct Sender {
    ring: Producer<Message>,
    /// What did not fit. Nothing may overtake it.
    backlog: VecDeque<Message>,
    /// The receiver's thread, if it is another, and how many messages must wait for it to be woken.
    bell: Option<(Arc<Bell>, usize)>,
    sheds: bool,
}

pub(crate) fn arc(depth: usize, sheds: bool, bell: Option<(Arc<Bell>, usize)>) -> (Sender, Receiver) {
    let (ring, receiver) = RingBuffer::new(depth);
    (Sender { ring, backlog: VecDeque::with_capacity(16), bell, sheds }, receiver)
}

impl Sender {
    fn waiting(&self) -> usize {
        self.ring.buffer().capacity() - self.ring.slots() + self.backlog.len()
    }

    #[inline]
    fn send(&mut self, message: Message) {
        let pushed =
            if self.backlog.is_empty() { self.ring.push(message) } else { Err(PushError::Full(message)) };
        match (pushed, self.backlog.back_mut()) {
            (Ok(()), _) => self.ring_bell(),
            (Err(PushError::Full(Message::Data(batch))), last) if self.sheds => match last {
                Some(Message::Control(Control::Shed(extent))) => extent.absorb(batch.extent()),
                _ => self.backlog.push_back(Message::Control(Control::Shed(batch.extent().clone()))),
            },
            (Err(PushError::Full(message)), _) => self.backlog.push_back(message),
        }
    }

    /// Moves what it can of the backlog into the ring, and says whether that was all of it.
    #[inline]
    fn flush(&mut self) -> bool {
        while let Some(message) = self.backlog.pop_front() {
            if let Err(PushError::Full(message)) = self.ring.push(message) {
                self.backlog.push_front(message);
                return false;
            }
            self.ring_bell();
        }
        true
    }

    fn ring_bell(&self) {
        if let Some((bell, threshold)) = &self.bell
            && (*threshold == 1 || self.waiting() >= *threshold)
        {
            bell.ring();
        }
    }
}

/// All the arcs out of one station, and its account of what it has sent along them.
pub(crate) struct Fan {
    pub senders: Vec<Sender>,
    pub ledger: Ledger,
}

impl Fan {
    pub fn control(&mut self, control: Control) {
        self.ledger.note(&control);
        self.send(Message::Control(control));
    }
    #[inline]
    pub fn send(&mut self, message: Message) {
        if let Some((last, others)) = self.senders.split_last_mut() {
            others.iter_mut().for_each(|sender| sender.send(message.clone()));
            last.send(message);
        }
    }

    /// Whether the station may go on: no arc that waits has a backlog.
    #[inline]
    pub fn make_room(&mut self) -> bool {
        let mut room = true;
        for sender in &mut self.senders {
            room &= sender.flush() || sender.sheds;
        }
        room
    }

    pub fn has_backlog(&self) -> bool {
        self.senders.iter().any(|sender| !sender.backlog.is_empty())
    }
}

/// A source's way into the graph.
pub struct Outlet<'a, T> {
    pub(crate) pool: &'a mut Pool<T>,
    pub(crate) fan: &'a mut Fan,
}

impl<T: Batch + Default> Outlet<'_, T> {
    /// An empty batch to fill.
    pub fn draft(&mut self) -> Draft<T> {
        self.pool.draft()
    }

    /// Shares a batch with every branch.
    pub fn send(&mut self, batch: Draft<T>) {
        self.fan.send(Message::Data(batch.share().0));
    }

    /// Begins a run, to which the senders may have given a `number`. Batches belong within runs.
    pub fn start_run(&mut self, id: RunId, number: Option<u32>) {
        self.fan.control(Control::RunStart(self.fan.ledger.open(id, number)));
    }

    /// Ends the run. The source's counters must be up to date.
    pub fn end_run(&mut self) {
        self.fan.control(Control::RunEnd);
    }

    /// Whether some branch is behind, so that fuller batches would serve better than prompter ones.
    pub fn is_crowded(&self) -> bool {
        self.fan.senders.iter().any(|sender| sender.waiting() > CROWD)
    }
}
