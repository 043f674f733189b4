//! The log message for each kind of notice.

use std::fmt;
use std::net::SocketAddr;

use readout_console::log::Level;
use readout_data::{FileId, Location};

use super::{DamageHint, NoticeKind};
use crate::link_alarm::Alarm;

/// Returns a notice's level and message. `file_names` is indexed by [`FileId`].
pub(super) fn describe(kind: NoticeKind, file_names: &[String]) -> (Level, String) {
    let at = |location| match location {
        Location::File(FileId(index), offset) => {
            format!("{}, byte offset {offset}", file_names[index as usize])
        }
        Location::Peer(address, offset) => format!("{address}, byte offset {offset}"),
        Location::Frame(link, frame) => format!("{link}, frame {frame}"),
    };
    let sender =
        |address: Option<SocketAddr>| address.map_or("a sender".to_owned(), |address| address.to_string());
    let text = match kind {
        NoticeKind::Text(level, text) | NoticeKind::Fault(level, text) => return (level, text),
        NoticeKind::DiskNearlyFull(text) => return (Level::Alarm, text),
        NoticeKind::Alarm(alarm @ Alarm::Returned(..), _) => return (Level::Info, alarm.to_string()),
        NoticeKind::Alarm(alarm, _) => return (Level::Alarm, alarm.to_string()),
        NoticeKind::Clock(..)
        | NoticeKind::Entry(..)
        | NoticeKind::FramesSoFar(..)
        | NoticeKind::PartialFrames(..) => return (Level::Info, String::new()),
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
            "a run has closed that had a Prestart and no End, so its tail may be missing".to_owned()
        }
        NoticeKind::TooManyIslands => {
            "an event has more than `max_islands` islands, and gives no pairs".to_owned()
        }
        NoticeKind::Damage(damage, location, None) => format!("{}: skipped {damage}", at(location)),
        NoticeKind::Damage(damage, location, Some(hint)) => {
            format!("{}: skipped {damage}; {hint}", at(location))
        }
        NoticeKind::Stranger(location) => {
            format!("{}: ignored bytes from a sender that has sent no VTP data so far", at(location))
        }
        NoticeKind::Stray(stray, location) => format!("{}: {stray}", at(location)),
        NoticeKind::PresumedFadc(location) => format!(
            "{}: module id 1 in little-endian data is read as an FADC250; if this crate holds DCRBs, \
             name it with --dcrb-rocs (dcrb_rocs in a graph)",
            at(location)
        ),
        NoticeKind::Refused(address) => format!("refused {}, which is not in `allow`", sender(address)),
        NoticeKind::Evicted(address) => format!(
            "there are too many connections, so that of {} was closed; set `allow` to keep strangers out",
            sender(address)
        ),
        NoticeKind::KernelDrops => {
            "the kernel dropped packets because we fell behind or its buffer is small".to_owned()
        }
        NoticeKind::Malformed => {
            "packets with a wrong checksum or a broken header were dropped; check the cable, the switch and \
             the sender"
                .to_owned()
        }
        NoticeKind::Bypassed => {
            "datagrams came through the kernel and not AF_XDP, most likely as IP fragments; \
             give the interface and the sender the same MTU, or records may be lost"
                .to_owned()
        }
    };
    (Level::Warning, text)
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
