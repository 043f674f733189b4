//! What the frame builder reports about links.

use std::fmt;

use readout_wire::slice::LinkId;

/// A decision about a link, and the frame from which it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    GivenUp(LinkId, u64),
    Absent {
        seen: usize,
        expected: usize,
    },
    /// The same, where frames are made of whichever links send.
    Fewer {
        seen: usize,
        expected: usize,
    },
    /// A link that no frame had waited for has begun to send.
    Joined(LinkId, u64),
    Apart(Skew),
    Restarted(LinkId, u64),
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

/// Links that are joined or left in mid-stream can differ by less than this at both ends, by chance.
pub const MIN_SKEW_FRAMES: u64 = 64;

/// Two links whose counters are apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skew {
    /// Each with its first frame.
    pub link: (LinkId, u64),
    pub reference: (LinkId, u64),
    /// How far the link's newest frame is ahead of the reference's.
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
