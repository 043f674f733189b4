//! Which links the user expects in each frame.

use readout_wire::time_slice::LinkId;

/// The most links that frames are built from.
pub const MAX_LINKS: usize = 64;

/// The links that make a complete frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExpectedLinks {
    /// This many links, whichever are the first to send.
    Count(usize),
    /// Exactly the links in this list.
    Named(Vec<LinkId>),
    /// Every link that sends.
    Any,
}

impl ExpectedLinks {
    /// The most links that frames may wait for.
    pub fn max_members(&self) -> usize {
        match self {
            Self::Count(count) => *count,
            Self::Named(links) => links.len(),
            Self::Any => MAX_LINKS,
        }
    }

    /// Whether frames are made of every link that sends.
    #[inline]
    pub fn is_any(&self) -> bool {
        matches!(self, Self::Any)
    }
}
