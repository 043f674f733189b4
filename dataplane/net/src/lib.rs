//! Network reception through AF_XDP, io_uring or ordinary socket calls, behind one [`Receiver`]. Nothing here
//! depends on the VTP's formats. Private to `readout`.

mod admission_control;
mod endpoint_url;
mod io_uring_backend;
mod missing_capabilities;
mod netlink;
mod receiver;
mod receiver_options;
mod socket_table;
mod syscall_backend;
#[cfg(feature = "af-xdp")]
mod xdp;

pub mod card;
pub mod kernel_support;
pub mod namespace_testbed;

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;

pub use endpoint_url::{Endpoint, Scheme};
pub use receiver::{Opened, Receiver};
pub use receiver_options::Options;

/// The far end of a connection or of a flow of datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    /// The sender's address and port.
    pub address: SocketAddr,
    /// The local port that the sender sends to.
    pub port: u16,
}

/// Received data, or the end of a connection. The bytes are valid only during the callback that gets them.
#[derive(Clone, Copy, Debug)]
pub enum Arrival<'a> {
    /// A UDP payload, as consecutive pieces. The first has at least a kilobyte, or all of a shorter payload.
    Datagram(&'a [&'a [u8]]),
    /// The next bytes of a TCP connection.
    Bytes(&'a [u8]),
    /// The end of a TCP connection.
    Closed,
}

/// The kernel interface through which data is received.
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
    /// The backend's name, as summaries show it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AfXdp => "af_xdp",
            Self::IoUring => "io_uring",
            Self::Socket => "socket",
        }
    }
}

/// Counts of the packets and connections that were dropped or took a fallback path since the receiver opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drops {
    /// Packets that the kernel dropped because a buffer was full.
    pub kernel: u64,
    /// Packets that the card of an AF_XDP endpoint dropped for lack of buffers. They are not in `kernel`.
    pub card: u64,
    /// How often an AF_XDP socket had no free buffer to give. In zero-copy mode, this is the kernel's only
    /// sign that the card is dropping packets.
    pub fill_ring_empty: u64,
    /// Packets from AF_XDP with an invalid header, or with a wrong checksum if checksums are verified.
    pub malformed: u64,
    /// Datagrams and connections from senders that are not on the allowed list.
    pub refused: u64,
    /// The address of a sender that was refused recently.
    pub last_refused: Option<SocketAddr>,
    /// Connections that were closed because there were too many.
    pub evicted: u64,
    /// The remote address of a connection that was evicted recently.
    pub last_evicted: Option<SocketAddr>,
    /// Packets for an AF_XDP endpoint that were received through a kernel socket instead.
    pub bypassed: u64,
}

/// Why an endpoint could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {endpoint}: {cause}")]
pub struct OpenError {
    endpoint: Endpoint,
    cause: io::Error,
}

/// The callback that is given each [`Arrival`]. When given the bytes of a TCP connection, it returns whether
/// that connection has sent valid data so far.
type Deliver<'a> = &'a mut dyn FnMut(Backend, Peer, Arrival<'_>) -> bool;

/// A set of sockets that are all read through one [`Backend`].
trait Device: Send {
    fn backend(&self) -> Backend;

    /// Delivers a bounded amount of pending data from each socket in turn, without blocking. Returns whether
    /// there was any.
    fn receive(&mut self, deliver: Deliver<'_>) -> io::Result<bool>;

    /// Whether the device is known to have most of its buffer free.
    fn has_ample_room(&mut self) -> bool {
        false
    }

    /// The fill of the fullest buffer of datagrams, from 0 to 1.
    fn fill(&mut self) -> f32;

    /// Calls `watch` with each file descriptor to poll. At least one of these descriptors is readable
    /// whenever there is something to receive.
    fn descriptors(&self, watch: &mut dyn FnMut(RawFd));

    /// Adds this device's counts of dropped packets and connections to `drops`.
    fn add_drops(&self, drops: &mut Drops);
}

/// Retries `attempt` for half a second while the previous owner of a port or queue is still releasing it.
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
