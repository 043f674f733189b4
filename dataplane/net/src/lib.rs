//! AF_XDP, io_uring and plain sockets behind one [`Receiver`]. It knows no VTP. Private to `readout`.

mod admission;
mod endpoint;
mod plain;
mod receiver;
mod sockets;
mod uring;
#[cfg(feature = "af-xdp")]
mod xdp;

pub mod kernel_support;
pub mod netns;

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;

pub use endpoint::{Endpoint, Scheme};
pub use receiver::{Options, Receiver};

/// The far end of a connection or of a flow of datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The sender.
    pub address: SocketAddr,
    /// The port of ours that it sends to.
    pub port: u16,
}

/// Something that came in. The bytes are lent for the length of the call.
#[derive(Clone, Copy, Debug)]
pub enum Arrival<'a> {
    /// A UDP payload.
    Datagram(&'a [u8]),
    /// The next bytes of a TCP connection.
    Bytes(&'a [u8]),
    /// The end of a TCP connection.
    Closed,
}

/// The means by which data arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// An AF_XDP socket.
    AfXdp,
    /// A kernel socket, read through io_uring.
    IoUring,
    /// A kernel socket, read with system calls.
    Socket,
}

impl Backend {
    /// Every backend, in the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::AfXdp, Self::IoUring, Self::Socket];
    /// The name in summaries.
    pub fn name(self) -> &'static str {
        match self {
            Self::AfXdp => "af_xdp",
            Self::IoUring => "io_uring",
            Self::Socket => "socket",
        }
    }
}

/// Packets that did not take the intended path, since the receiver was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drops {
    /// Dropped by the kernel for want of buffer space.
    pub kernel: u64,
    /// Taken from AF_XDP with a broken header, or a wrong checksum if those are verified.
    pub malformed: u64,
    /// Datagrams and connections from senders that are not on the allowed list.
    pub refused: u64,
    /// The sender of one of the latest of those.
    pub last_refused: Option<SocketAddr>,
    /// Connections that were closed because there were too many.
    pub evicted: u64,
    /// The sender of one of the latest of those.
    pub last_evicted: Option<SocketAddr>,
    /// Meant for AF_XDP, but received through the kernel instead. These are not lost.
    pub bypassed: u64,
}

/// Why an endpoint could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {endpoint}: {cause}")]
pub struct OpenError {
    endpoint: Endpoint,
    cause: io::Error,
}

/// See [`Receiver::receive`].
type Deliver<'a> = &'a mut dyn FnMut(Backend, Peer, Arrival<'_>) -> bool;

/// One way of receiving.
trait Device: Send {
    fn backend(&self) -> Backend;

    /// Delivers a bounded share of what has arrived, from every socket in turn, without waiting.
    /// Says whether there was anything.
    fn receive(&mut self, deliver: Deliver<'_>) -> io::Result<bool>;

    /// Names descriptors of which one will be readable when there is something to receive.
    fn descriptors(&self, watch: &mut dyn FnMut(RawFd));

    fn add_drops(&self, drops: &mut Drops);
}

/// Retries for a moment while the last owner of a port or queue is still letting go of it.
fn retry_while_busy<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..50 {
        match attempt() {
            Err(error) if matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::ResourceBusy) => {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            result => return result,
        }
    }
    attempt()
}
