//! Distributes an actor's input among its replicas, and collects their output in the original order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::ring::{Message, Receiver, Sender};
use crate::{AnyBatch, Thread};

/// A replica on the distributor's own thread gets a batch only if each of the others has this many more
/// messages waiting. That thread must also supply the others, so it takes only the work that they leave.
const LOCAL_REPLICA_LOAD: u64 = 6;

/// Given two consecutive batches, returns whether they can go to different replicas without changing the
/// actor's output.
pub type CanSplit = Arc<dyn Fn(&AnyBatch, &AnyBatch) -> bool + Send + Sync>;

/// Sends each batch to the replica that has the fewest waiting, among those that are not down.
pub(crate) struct Distributor {
    can_split: Option<CanSplit>,
    /// Whether replicas with equal loads take turns. Replicas on hot threads do not: the first is chosen, so
    /// that under a light load it stays awake and the others sleep.
    rotates: bool,
    /// Whether each replica is down.
    down: Vec<Arc<AtomicBool>>,
    /// The index of the replica that is being sent batches at present.
    current: usize,
    /// The last batch that was sent, unless a control message has followed it.
    previous: Option<AnyBatch>,
}

impl Distributor {
    pub fn new(can_split: Option<CanSplit>, threads: &[Thread], down: Vec<Arc<AtomicBool>>) -> Self {
        let rotates = !threads.iter().all(Thread::is_critical);
        Self { can_split, rotates, down, current: 0, previous: None }
    }

    /// Sends a batch to one replica. `senders` has the ring to each replica.
    pub fn send(&mut self, batch: AnyBatch, senders: &mut [Sender]) {
        let is_up = |replica: &usize| !self.down[*replica].load(Ordering::Relaxed);
        let is_split_point = match (self.previous.replace(batch.clone()), &self.can_split) {
            (Some(previous), Some(can_split)) => can_split(&previous, &batch),
            (Some(_), None) => true,
            (None, _) => false,
        };
        let first = if self.rotates { self.current + 1 } else { 0 };
        let replicas = (first..first + senders.len()).map(|replica| replica % senders.len());
        let load = |&replica: &usize| {
            let sender = &senders[replica];
            sender.meter.waiting() + if sender.is_local() { LOCAL_REPLICA_LOAD } else { 0 }
        };
        if (is_split_point || !is_up(&self.current))
            && let Some(next) = replicas.filter(is_up).min_by_key(load)
            && next != self.current
        {
            senders[self.current].send(Message::NextReplica(next));
            self.current = next;
        }
        senders[self.current].send(Message::Data(batch));
    }

    /// Forgets the last batch that was sent, so that the next batch also goes to the current replica.
    pub fn forget_previous(&mut self) {
        self.previous = None;
    }
}

/// Reads the replicas' output in the order in which their input was distributed.
pub(crate) struct Collector {
    replicas: Vec<Receiver>,
    /// The index of the replica whose output is being read at present.
    current: usize,
    /// Every replica forwards its own copy of a control message. This counts the copies that have been read
    /// so far. The current replica's copy is read first.
    control_copies: usize,
}

impl Collector {
    pub fn new(replicas: Vec<Receiver>) -> Self {
        Self { replicas, current: 0, control_copies: 0 }
    }

    /// Returns the next message, if it has arrived. Every replica forwards each control message, which is
    /// returned only once, when the last replica's copy has arrived.
    pub fn next(&mut self) -> Option<Message> {
        let count = self.replicas.len();
        loop {
            match self.replicas[(self.current + self.control_copies) % count].pop()? {
                Message::NextReplica(next) => self.current = next,
                data @ Message::Data(_) => return Some(data),
                control => {
                    self.control_copies = (self.control_copies + 1) % count;
                    if self.control_copies == 0 {
                        return Some(control);
                    }
                }
            }
        }
    }
}
