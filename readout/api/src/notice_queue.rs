//! The queue that carries engines' log messages and journal entries to the main thread.
//!
//! A hot thread must not format text or write, so it queues plain values, and the thread that takes them from
//! the queue formats them.

mod log_messages;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_queue::ArrayQueue;
use readout_console::log::Level;
use readout_console::rate_limit::RateLimiter;
use readout_data::{FileId, Location, StrayReason};
use readout_runtime::{RunId, lock};
use readout_store::{Entry, FrameTime};
use readout_wire::time_slice::LinkId;
use readout_wire::{ByteOrder, Damage};

use crate::engine_fault::{Fault, FaultReport, Faults};
use crate::link_alarm::Alarm;

/// A likely cause of damaged input, which the warning suggests to the user.
#[derive(Clone, Copy, Debug)]
pub enum DamageHint {
    /// The timestamps would be valid if frames had this length, in ns.
    FrameLength(u64),
    /// The hit words might be valid in this byte order.
    HitOrder(ByteOrder),
}

/// The frames that a source has had in its open run. See [`FramesHad`](crate::run_parts::FramesHad).
#[derive(Clone, Debug, Default)]
pub struct FramesSoFar {
    /// The numbers from the first frame to the last.
    pub span: Range<u64>,
    /// How many were complete, if the source has only a share of the stream.
    pub own_complete: u64,
    /// The count in the End event.
    pub sent: Option<u32>,
    /// When the first frame arrived, if it is live.
    pub first_arrived: Option<Instant>,
    /// When the last frame arrived, if it is live.
    pub last_arrived: Option<Instant>,
}

/// What a notice reports, as plain values that a hot thread can queue without formatting them.
#[derive(Clone, Debug)]
pub enum NoticeKind {
    /// A message that is already formatted.
    Text(Level, String),
    /// A [`Fault`] has begun, or its text has changed.
    Fault(Level, String),
    /// A source's progress in a run. Nothing is logged.
    FramesSoFar(RunId, FramesSoFar),
    /// These frames from a load balancer are partial. Nothing is logged.
    PartialFrames(RunId, Range<u64>),
    /// An entry for a run's journal. Nothing is logged.
    Entry(Box<Entry>, RunId),
    /// Damaged input was skipped.
    Damage(Damage, Location, Option<DamageHint>),
    /// Bytes from a sender that has sent no VTP data were ignored.
    Stranger(Location),
    /// A slice was left out of every frame, for the given reason.
    Stray(StrayReason, Location),
    /// The frame builder has raised or ended an alarm about a link. The alarm is logged, and is also entered
    /// in the run's journal.
    Alarm(Alarm, RunId),
    /// A frame's time paired with UTC, for the run's journal. Nothing is logged.
    Clock(RunId, FrameTime),
    /// A board's type was ambiguous, and it was read as an FADC250. A VTP writes module id 1 for a drift
    /// chamber board, but some software writes 1 for an FADC250, and little-endian data may not show which.
    PresumedFadc(Location),
    /// A link's hit words are valid only in this byte order, and are now read in it.
    HitOrder(LinkId, ByteOrder),
    /// A link's hit words are valid in both byte orders, but this one looks more likely than the one in use.
    AmbiguousOrder(LinkId, ByteOrder),
    /// A link's timestamps do not follow its frame numbers, so its slices are skipped.
    Untimed(LinkId),
    /// A run had a Prestart control event but no End event, so its last frames may be missing.
    MissingEnd,
    /// An event had too many islands to be paired.
    TooManyIslands,
    /// A recorder's disk has little free space. The text says how much.
    DiskNearlyFull(String),
    /// The kernel dropped packets.
    KernelDrops,
    /// Packets from AF_XDP had a broken header or checksum.
    Malformed,
    /// Datagrams for AF_XDP came through the kernel's network stack.
    Bypassed,
    /// A sender that is not in `allow` was refused.
    Refused(Option<SocketAddr>),
    /// A connection was closed because too many were open.
    Evicted(Option<SocketAddr>),
}

struct QueuedNotice {
    actor: Arc<str>,
    kind: NoticeKind,
    /// How many times this kind of fault has happened so far.
    count: u64,
}

/// A notice that has been taken from the queue and formatted.
#[derive(Clone, Debug)]
pub struct Notice {
    /// The actor that queued the notice.
    pub actor: Arc<str>,
    /// What the notice reports.
    pub kind: NoticeKind,
    /// The log level.
    pub level: Level,
    /// The message. Empty if the notice is only a journal entry.
    pub text: String,
    /// The entry to append to a run's journal, if any.
    pub entry: Option<(RunId, Entry)>,
}

/// The queue of notices. Clones share it.
#[derive(Clone)]
pub struct Notices(Arc<SharedQueue>);

struct SharedQueue {
    queue: ArrayQueue<QueuedNotice>,
    /// The names of the input files, indexed by [`FileId`].
    file_names: Mutex<Vec<String>>,
    faults: Faults,
}

impl Default for Notices {
    fn default() -> Self {
        let queue = ArrayQueue::new(4096);
        Self(Arc::new(SharedQueue { queue, file_names: Mutex::default(), faults: Faults::default() }))
    }
}

impl Notices {
    /// Registers an input file's name, and returns the id by which notices refer to the file.
    pub fn file_id(&self, name: String) -> FileId {
        let mut file_names = lock(&self.0.file_names);
        file_names.push(name);
        FileId(file_names.len() as u32 - 1)
    }

    /// Removes the oldest notice from the queue, and formats it.
    pub fn take(&self) -> Option<Notice> {
        let QueuedNotice { actor, kind, count } = self.0.queue.pop()?;
        let entry = match kind {
            NoticeKind::Alarm(alarm, run) => {
                Some((run, Entry::Link { source: actor.to_string(), text: alarm.to_string() }))
            }
            NoticeKind::Clock(run, frame_time) => Some((run, Entry::Clock(frame_time))),
            NoticeKind::Entry(ref entry, run) => Some((run, Entry::clone(entry))),
            _ => None,
        };
        let (level, mut text) = log_messages::describe(kind.clone(), &lock(&self.0.file_names));
        if count > RateLimiter::FIRST_OCCURRENCES {
            text += &format!(" ({count} so far)");
        }
        Some(Notice { actor, kind, level, text, entry })
    }

    /// Logs `text` in the name of `actor`. This allocates, so a hot thread must not call it.
    pub fn log(&self, actor: &str, level: Level, text: String) {
        self.push(actor.into(), NoticeKind::Text(level, text), 1);
    }

    /// Returns the engines' faults that hold, or have held since the last call.
    pub fn read_faults(&self) -> Vec<FaultReport> {
        self.0.faults.read()
    }

    pub(crate) fn add_fault(&self, actor: &Arc<str>, kind: &str) -> Fault {
        let (notices, name) = (self.clone(), Arc::clone(actor));
        self.0.faults.add(format!("{kind}:{actor}"), move |level, text| {
            notices.push(Arc::clone(&name), NoticeKind::Fault(level, text.to_owned()), 1);
        })
    }

    pub(crate) fn push(&self, actor: Arc<str>, kind: NoticeKind, count: u64) {
        // If the queue is full, the notice is discarded. The fault is still recorded in the counters.
        let _ = self.0.queue.push(QueuedNotice { actor, kind, count });
    }
}
