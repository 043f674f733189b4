//! The position of data in a file or a stream, for use in messages.

use std::net::SocketAddr;

use readout_wire::time_slice::LinkId;

/// Identifies a file that is being read. Unlike a path, it can be stored with every slice at no cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(pub u32);

/// Where a piece of data was found, so that a log message can point to it.
#[derive(Clone, Copy, Debug)]
pub enum Location {
    /// A byte offset in a file.
    File(FileId, u64),
    /// A byte offset in the data from a network peer.
    Peer(SocketAddr, u64),
    /// A link's slice of the frame with this number.
    Frame(LinkId, u32),
}
