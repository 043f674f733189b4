//! What engines have to say. A hot thread may not format or write, so it posts plain values, and another
//! thread makes sentences of them.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use crossbeam_queue::ArrayQueue;
use readout_console::log::Level;
use readout_console::rate_limit::RateLimiter;
use readout_data::{FileId, Location, StrayReason};
use readout_runtime::{Counter, RunId};
use readout_store::{Entry, FrameTime};
use readout_wire::slice::LinkId;
use readout_wire::{ByteOrder, Damage};

use crate::Context;
use crate::link_alarm::Alarm;

/// What may lie behind some damage.
#[derive(Clone, Copy, Debug)]
pub enum DamageHint {
    FrameLength(u64),
    HitOrder(ByteOrder),
}

#[derive(Clone, Debug)]
pub enum NoticeKind {
    Text(Level, String),
    Entry(Box<Entry>, RunId),
    Damage(Damage, Location, Option<DamageHint>),
    Stranger(Location),
    Stray(StrayReason, Location),
    Alarm(Alarm, RunId),
    Clock(RunId, FrameTime),
    PresumedFadc(Location),
    HitOrder(LinkId, ByteOrder),
    AmbiguousOrder(LinkId, ByteOrder),
    Untimed(LinkId),
    MissingEnd,
    KernelDrops,
    Bypassed,
    Refused(Option<SocketAddr>),
    Evicted(Option<SocketAddr>),
}

struct Posted {
    actor: Arc<str>,
    what: NoticeKind,
    /// How often this kind of thing has happened.
    count: u64,
}

/// A notice, ready to be read.
#[derive(Clone, Debug)]
pub struct Notice {
    /// Who posted it.
    pub actor: Arc<str>,
    /// How much it matters.
    pub level: Level,
    /// The sentence, which is empty if the notice is only for a journal.
    pub text: String,
    /// What goes into a run's journal.
    pub entry: Option<(RunId, Entry)>,
}

/// The queue of notices. Clones share it.
#[derive(Clone)]
pub struct Notices(Arc<Queue>);

struct Queue {
    posted: ArrayQueue<Posted>,
    files: Mutex<Vec<String>>,
}

impl Default for Notices {
    fn default() -> Self {
        Self(Arc::new(Queue { posted: ArrayQueue::new(4096), files: Mutex::default() }))
    }
}

impl Notices {
    pub fn file_id(&self, name: String) -> FileId {
        let mut files = self.0.files.lock().unwrap_or_else(PoisonError::into_inner);
        files.push(name);
        FileId(files.len() as u32 - 1)
    }

    /// The oldest notice.
    pub fn take(&self) -> Option<Notice> {
        let Posted { actor, what, count } = self.0.posted.pop()?;
        let entry = match what {
            NoticeKind::Alarm(alarm, run) => {
                Some((run, Entry::Link { source: actor.to_string(), text: alarm.to_string() }))
            }
            NoticeKind::Clock(run, moment) => Some((run, Entry::Clock(moment))),
            NoticeKind::Entry(ref entry, run) => Some((run, Entry::clone(entry))),
            _ => None,
        };
        let (level, mut text) = self.word(what);
        if count > RateLimiter::FIRST_OCCURRENCES {
            text += &format!(" ({count} so far)");
        }
        Some(Notice { actor, level, text, entry })
    }

    /// Says something in the name of `actor`, from a thread that may allocate.
    pub fn log(&self, actor: &str, level: Level, text: String) {
        // A full queue loses only words.
        let _ =
            self.0.posted.push(Posted { actor: actor.into(), what: NoticeKind::Text(level, text), count: 1 });
    }

    fn word(&self, what: NoticeKind) -> (Level, String) {
        let files = self.0.files.lock().unwrap_or_else(PoisonError::into_inner);
        let at = |place| match place {
            Location::File(FileId(index), offset) => {
                format!("{}, byte offset {offset}", files[index as usize])
            }
            Location::Peer(address, offset) => format!("{address}, byte offset {offset}"),
            Location::Frame(link, frame) => format!("{link}, frame {frame}"),
        };
        let sender = |address: Option<SocketAddr>| address.map_or("a sender".to_owned(), |it| it.to_string());
        let text = match what {
            NoticeKind::Text(level, text) => return (level, text),
            NoticeKind::Alarm(alarm @ Alarm::Returned(..), _) => return (Level::Info, alarm.to_string()),
            NoticeKind::Alarm(alarm, _) => return (Level::Alarm, alarm.to_string()),
            NoticeKind::Clock(..) | NoticeKind::Entry(..) => return (Level::Info, String::new()),
            NoticeKind::Untimed(link) => {
                let text = format!(
                    "the timestamps of {link} do not follow its frame numbers, so its slices are skipped; \
                     to go by the numbers, give --time-from number (time_from in a graph)"
                );
                return (Level::Alarm, text);
            }
            NoticeKind::HitOrder(link, order) => {
                format!("the hit words of {link} make sense only as {}-endian, and are read so", order.name())
            }
            NoticeKind::AmbiguousOrder(link, order) => format!(
                "the hit words of {link} are possible in both byte orders, and look {0}-endian with charges \
                 under 128; if they are, give --hit-order {0} (hit_order in a graph)",
                order.name()
            ),
            NoticeKind::MissingEnd => {
                "the run had a Prestart and no End, so its tail may be missing".to_owned()
            }
            NoticeKind::Damage(damage, place, None) => format!("{}: skipped {damage}", at(place)),
            NoticeKind::Damage(damage, place, Some(hint)) => {
                format!("{}: skipped {damage}; {hint}", at(place))
            }
            NoticeKind::Stranger(place) => {
                format!("{}: ignored bytes from a sender that has sent no VTP data so far", at(place))
            }
            NoticeKind::Stray(stray, place) => format!("{}: {stray}", at(place)),
            NoticeKind::PresumedFadc(place) => format!(
                "{}: module id 1 in little-endian data is read as an FADC250; if this crate holds DCRBs, \
                 name it with --dcrb-rocs (dcrb_rocs in a graph)",
                at(place)
            ),
            NoticeKind::Refused(address) => format!("refused {}, which is not in `allow`", sender(address)),
            NoticeKind::Evicted(address) => format!(
                "there are too many connections, so that of {} was closed; set `allow` to keep strangers out",
                sender(address)
            ),
            NoticeKind::KernelDrops => {
                "the kernel dropped packets because we fell behind or its buffer is small".to_owned()
            }
            NoticeKind::Bypassed => {
                "datagrams came through the kernel and not AF_XDP, most likely as IP fragments; \
                               give the interface and the sender the same MTU"
                    .to_owned()
            }
        };
        (Level::Warning, text)
    }
}

impl fmt::Display for DamageHint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FrameLength(ns) => {
                write!(f, "if frames last {ns} ns, say so with --frame-ns (frame_ns in a graph)")
            }
            Self::HitOrder(order) => {
                write!(
                    f,
                    "there are too few hit words to be sure of their byte order; if it is {0}-endian, give \
                     --hit-order {0} (hit_order in a graph)",
                    order.name()
                )
            }
        }
    }
}

impl Context {
    pub fn queue_notice(&self, what: NoticeKind, count: u64) {
        // A full queue loses only words: the counters have everything.
        let _ = self.notices.0.posted.push(Posted { actor: Arc::clone(&self.name), what, count });
    }

    /// Says something, from a thread that may allocate.
    pub fn log(&self, level: Level, text: String) {
        self.queue_notice(NoticeKind::Text(level, text), 1);
    }

    /// Adds to a counter of things gone wrong, and tells of it if it has not been told too often.
    pub fn count_fault(&self, counter: &Counter, amount: u64, what: NoticeKind) {
        let before = counter.get();
        let after = counter.get() + amount;
        counter.add(amount);
        if RateLimiter::admits_count(before, after) {
            self.queue_notice(what, if before == 0 { 1 } else { after });
        }
    }
}
