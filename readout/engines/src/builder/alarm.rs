//! What the builder reports: slices that it sets aside, and its decisions about links.

use std::fmt;

use readout_wire::slice::LinkId;

use super::skew::Skew;

/// Why a slice is in no frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stray {
    Repeated,
    Late,
    Conflicting,
    Surplus,
    Unbuilt,
    Wild,
    Mistimed,
    Foreign,
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Repeated => "dropped a repeat",
            Self::Late => "set aside a slice that came after its frame was built",
            Self::Conflicting => {
                "set aside a second, different slice; do two links have one ROC id and mask?"
            }
            Self::Surplus => {
                "set aside a slice of a link beyond those expected; see --links (links in a graph)"
            }
            Self::Unbuilt => "set aside a slice of a link whose count does not match the others'",
            Self::Foreign => {
                "set aside a slice of another appliance's frame; does `share` match the sender's blocks?"
            }
            Self::Wild | Self::Mistimed => "set aside a slice with a wrong frame number",
        })
    }
}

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
