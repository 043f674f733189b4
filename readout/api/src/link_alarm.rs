//! The alarms that the frame builder raises about links, and their messages.

use std::fmt;

use readout_wire::time_slice::LinkId;

/// A change in how the frame builder treats a link. The `u64` in a variant is the number of the first frame
/// to which the change applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    /// The link has stalled, and frames are built without it.
    GivenUp(LinkId, u64),
    /// Fewer links have sent data than the `links` setting requires, so frames are partial.
    Absent {
        /// The number of links that have sent data.
        seen: usize,
        /// The number of links that were expected to send.
        expected: usize,
    },
    /// Fewer links are sending than the crates declared, or than sent in the previous run. The `links`
    /// setting is absent, so frames are built from the links that do send.
    Fewer {
        /// The number of links that have sent data.
        seen: usize,
        /// The number of links that were expected to send.
        expected: usize,
    },
    /// A new link has begun to send. Earlier frames were built without waiting for it.
    Joined(LinkId, u64),
    /// The frame counters of two links differ.
    Apart(Skew),
    /// Only this link has restarted its frame counter. Its slices are left out of frames until its counter
    /// matches those of the other links.
    Restarted(LinkId, u64),
    /// A link that had stalled or restarted is in the frames again.
    Returned(LinkId, u64),
}

impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GivenUp(link, frame) => {
                write!(f, "{link} has stalled; frames from {frame} are built without it")
            }
            Self::Absent { seen, expected } => {
                write!(
                    f,
                    "only {seen} of {expected} links have sent anything; frames are partial, and the rest \
                     are awaited"
                )
            }
            Self::Fewer { seen, expected } => write!(
                f,
                "only {seen} links are sending, and the crates or the last run had {expected}; frames are \
                 made of those that send, unless `links` says otherwise"
            ),
            Self::Joined(link, frame) => {
                write!(f, "{link} has begun to send only now; frames before {frame} were built without it")
            }
            Self::Apart(skew) => skew.fmt(f),
            Self::Restarted(link, frame) => {
                write!(
                    f,
                    "{link} restarted its count alone at frame {frame}; it is left unbuilt until it \
                     matches the others"
                )
            }
            Self::Returned(link, frame) => write!(f, "{link} is back, from frame {frame}"),
        }
    }
}

/// The smallest difference between two links' frame counters that is reported. If reading starts or stops in
/// mid-stream, the links' first and last frames can differ by less than this by chance.
pub const MIN_SKEW_FRAMES: u64 = 64;

/// Two links whose frame counters differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skew {
    /// The link that differs, and the number of its first frame.
    pub link: (LinkId, u64),
    /// The link that it is compared with, and the number of that link's first frame.
    pub reference: (LinkId, u64),
    /// The number of frames by which the newest frame of `link` is ahead of the newest frame of `reference`.
    pub now_ahead: i64,
    /// Whether there are more links than these two.
    pub has_others: bool,
}

impl fmt::Display for Skew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { link: (link, first), reference: (reference, reference_first), now_ahead, has_others } =
            *self;
        let ahead = first.wrapping_sub(reference_first) as i64;
        write!(
            f,
            "the frame counters of {link} and {reference} are {} apart: they began at {first} and \
             {reference_first}",
            ahead.unsigned_abs()
        )?;
        if ahead.abs_diff(now_ahead) > MIN_SKEW_FRAMES {
            write!(f, ", and their newest frames are {} apart", now_ahead.unsigned_abs())?;
        }
        write!(
            f,
            ". Frames then pair hits of different moments. If the links began together, add {offset} to the \
             `frame_offset` of {link} in `links`, as in --links {}-{},{}-{}@{offset}",
            reference.roc,
            reference.mask,
            link.roc,
            link.mask,
            offset = -ahead
        )?;
        f.write_str(if has_others { " followed by each of the other links" } else { "" })
    }
}
