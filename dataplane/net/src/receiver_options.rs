//! The settings of a [`Receiver`](crate::Receiver).

use std::net::IpAddr;
use std::time::Duration;

/// A receiver's settings: its backend, its buffer size, checksum verification and the senders that it
/// accepts.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether to read kernel sockets through io_uring where it is allowed.
    pub io_uring: bool,
    /// The size of each interface's AF_XDP packet buffer, which is divided among its receive queues.
    pub xdp_buffer_bytes: usize,
    /// Whether to verify the checksums that senders have filled in, on AF_XDP. The kernel does it otherwise.
    pub verify_checksums: bool,
    /// The only senders to accept. If it is empty, all are accepted.
    pub allow: Vec<IpAddr>,
    /// A TCP connection is closed once its peer has not answered for this long, which is at most 240 s. The
    /// peer is probed in the second half of that time.
    pub keepalive: Option<Duration>,
}

/// The memory that each AF_XDP queue gets when `queues` queues share `buffer_bytes`. The result is at least
/// 16 MiB, and is a power of two because the AF_XDP rings require that. It is thus also a whole number of
/// hugepages.
pub fn queue_bytes(buffer_bytes: usize, queues: u32) -> usize {
    1 << (buffer_bytes / queues.max(1) as usize).max(16 << 20).ilog2()
}
