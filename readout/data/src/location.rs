//! Where in a file or a stream something was found, for messages.

use std::net::SocketAddr;

use readout_wire::slice::LinkId;

/// A file that is being read. Unlike a path it costs nothing to keep with every slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(pub u32);

/// Where something was found.
#[derive(Clone, Copy, Debug)]
pub enum Location {
    File(FileId, u64),
    Peer(SocketAddr, u64),
    Frame(LinkId, u32),
}
