//! Runs a source's [`LinkReader`]s, each on a receive thread of its own or on the source's thread, and
//! collects what they read.

use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use readout_data::Frames;
use readout_runtime::{Feeder, FeederThread, Outlet, Poll, Result, Stop, Thread};
use rtrb::{Consumer, Producer, PushError, RingBuffer};

use super::link_reader::{LinkReader, Reading, Received};

/// The capacity of the ring from a receive thread. A slice takes two items, so that is 134 ms of one link.
/// While the ring is full, data waits in the kernel's buffer.
const RING_ITEMS: usize = 4096;
/// With more items than this in a ring, the source comes before other work on its core.
const URGENT_ITEMS: usize = RING_ITEMS / 8;
/// The most items that one poll takes from one receive thread.
const ITEMS_PER_POLL: usize = 32;

/// What a receive thread sends to the source.
enum Message {
    Item(Received),
    /// The thread's last message, with the error that ended it, if any.
    End(io::Result<()>),
}

/// When a receive thread last found the kernel's queues empty. By then it had sent everything that had
/// arrived.
struct EmptyTime {
    epoch: Instant,
    ns_since_epoch: AtomicU64,
}

impl EmptyTime {
    fn set(&self, time: Instant) {
        self.ns_since_epoch.store((time - self.epoch).as_nanos() as u64, Ordering::Release);
    }

    fn get(&self) -> Instant {
        self.epoch + Duration::from_nanos(self.ns_since_epoch.load(Ordering::Acquire))
    }
}

/// The work of one receive thread.
struct ReceiveThread {
    reader: LinkReader,
    ring: Producer<Message>,
    /// The messages of the last poll that did not fit in the ring.
    overflow: VecDeque<Message>,
    empty_at: Arc<EmptyTime>,
    stop: Stop,
    has_ended: bool,
}

impl ReceiveThread {
    /// Moves as much of the overflow as fits into the ring.
    fn flush(&mut self) -> Poll {
        let count = self.overflow.len().min(self.ring.slots());
        for message in self.overflow.drain(..count) {
            // The push cannot fail, because the ring has `count` free slots.
            let _ = self.ring.push(message);
        }
        if count == 0 { Poll::Idle } else { Poll::Busy }
    }
}

impl Feeder for ReceiveThread {
    fn poll(&mut self) -> Poll {
        if !self.overflow.is_empty() {
            return self.flush();
        }
        if self.has_ended {
            return Poll::Done;
        }
        let Self { reader, ring, overflow, .. } = self;
        let mut send = |message| {
            if !overflow.is_empty() {
                overflow.push_back(message);
            } else if let Err(PushError::Full(message)) = ring.push(message) {
                overflow.push_back(message);
            }
        };
        let now = Instant::now();
        match reader.poll(now, self.stop.is_requested(), |item| send(Message::Item(item))) {
            Ok(Reading::Data { is_urgent: true }) => Poll::Behind,
            Ok(Reading::Data { is_urgent: false }) => Poll::Busy,
            Ok(Reading::Nothing) => {
                if self.overflow.is_empty() {
                    self.empty_at.set(now);
                }
                Poll::Idle
            }
            ended => {
                send(Message::End(ended.map(drop)));
                self.has_ended = true;
                Poll::Busy
            }
        }
    }

    fn is_blocked(&self) -> bool {
        !self.overflow.is_empty()
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.reader.descriptors(watch);
    }
}

/// The source's end of a receive thread.
struct Remote {
    ring: Consumer<Message>,
    empty_at: Arc<EmptyTime>,
    has_ended: bool,
    _thread: FeederThread,
}

/// All the readers of one source.
pub struct Readers {
    /// The reader on the source's own thread, until it ends.
    local: Option<LinkReader>,
    unstarted: Vec<(Thread, LinkReader)>,
    remote: Vec<Remote>,
    stop: Stop,
    /// Everything that had arrived by this time has been passed on.
    pub empty_at: Instant,
}

impl Readers {
    /// `threads` says where each reader runs. At most one reader may have no receive thread.
    pub fn new(readers: Vec<LinkReader>, threads: &[Thread], stop: Stop) -> Self {
        let mut all =
            Self { local: None, unstarted: Vec::new(), remote: Vec::new(), stop, empty_at: Instant::now() };
        for (index, reader) in readers.into_iter().enumerate() {
            match threads.get(index) {
                Some(thread @ Thread::Receive(_)) => all.unstarted.push((thread.clone(), reader)),
                _ => all.local = Some(reader),
            }
        }
        all
    }

    /// Starts the receive threads that are not yet running.
    #[inline]
    pub fn start(&mut self, out: &Outlet<'_, Frames>) -> Result {
        while let Some((thread, reader)) = self.unstarted.pop() {
            let (producer, ring) = RingBuffer::new(RING_ITEMS);
            let empty_at = Arc::new(EmptyTime { epoch: self.empty_at, ns_since_epoch: 0.into() });
            let work = ReceiveThread {
                reader,
                ring: producer,
                overflow: VecDeque::with_capacity(RING_ITEMS),
                empty_at: Arc::clone(&empty_at),
                stop: self.stop.clone(),
                has_ended: false,
            };
            self.remote.push(Remote {
                ring,
                empty_at,
                has_ended: false,
                _thread: out.start_feeder(thread, work)?,
            });
        }
        Ok(())
    }

    /// Passes a bounded amount from each reader to `emit`. The result is [`Reading::Ended`] once all the
    /// readers have ended.
    #[inline]
    pub fn poll(&mut self, now: Instant, mut emit: impl FnMut(Received)) -> Result<Reading> {
        let mut has_received = false;
        let mut is_urgent = false;
        if let Some(reader) = &mut self.local {
            match reader.poll(now, self.stop.is_requested(), &mut emit)? {
                Reading::Data { is_urgent: is_local_urgent } => {
                    has_received = true;
                    is_urgent = is_local_urgent;
                }
                Reading::Nothing => {}
                Reading::Ended => self.local = None,
            }
        }
        let mut empty_at = now;
        for remote in self.remote.iter_mut().filter(|remote| !remote.has_ended) {
            // These are read before the ring, so that the ring has everything that was sent before them.
            empty_at = empty_at.min(remote.empty_at.get());
            let is_abandoned = remote.ring.is_abandoned();
            for _ in 0..ITEMS_PER_POLL {
                match remote.ring.pop() {
                    Ok(Message::Item(item)) => emit(item),
                    Ok(Message::End(result)) => {
                        remote.has_ended = true;
                        result?;
                        break;
                    }
                    Err(_) if is_abandoned => return Err("a receive thread has failed".into()),
                    Err(_) => break,
                }
                has_received = true;
            }
            is_urgent |= remote.ring.slots() > URGENT_ITEMS;
        }
        if has_received {
            return Ok(Reading::Data { is_urgent });
        }
        self.empty_at = empty_at;
        let have_ended = self.local.is_none() && self.remote.iter().all(|remote| remote.has_ended);
        Ok(if have_ended { Reading::Ended } else { Reading::Nothing })
    }

    /// The fill of the fullest ring from a receive thread, from 0 to 1.
    pub fn fill(&self) -> f32 {
        self.remote.iter().map(|remote| remote.ring.slots()).max().unwrap_or(0) as f32 / RING_ITEMS as f32
    }

    /// Whether any receive thread has sent something that has not been polled.
    pub fn have_waiting_items(&self) -> bool {
        self.remote.iter().any(|remote| !remote.ring.is_empty())
    }

    /// Calls `watch` with the file descriptors of the reader on the source's thread. The receive threads wake
    /// that thread themselves.
    pub fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        if let Some(reader) = &self.local {
            reader.descriptors(watch);
        }
    }
}
