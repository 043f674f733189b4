//! The reasons for which the frame builder sets a slice aside instead of putting it in a frame.

use std::fmt;

/// Why a slice is in no frame. Such a slice is called a *stray*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrayReason {
    /// The slice is a copy of one that has already arrived.
    Repeated,
    /// The slice arrived after its frame was built.
    Late,
    /// The same link has already sent a different slice for this frame.
    Conflicting,
    /// The slice comes from an extra link, which is not one of those that the builder expects.
    Surplus,
    /// The frame counter of the slice's link does not match those of the other links.
    Unbuilt,
    /// The slice's frame number is contradicted by the slices around it.
    Wild,
    /// The slice's timestamp is not its frame number times the frame length.
    Mistimed,
    /// The stream is divided among several appliances, and the slice's frame belongs to another one.
    Foreign,
}

impl fmt::Display for StrayReason {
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
