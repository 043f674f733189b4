//! The table of kernel sockets (UDP, listening and connected) that the io_uring and system call backends
//! read.

use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::admission_control::{Activity, Admission, MAX_LINKS, MAX_STRANGERS};
use crate::{Drops, Peer, retry_while_busy};

/// The size of UDP receive buffer to request. The kernel doubles it to allow for its own overhead, and the
/// buffer then holds a quarter of a second of data from a link at full rate.
pub const UDP_BUFFER_BYTES: usize = 320 << 20;

/// The most sockets in the table: open connections, listening sockets, and evicted connections that have not
/// closed yet.
pub const MAX_SOCKETS: usize = 4 * (MAX_LINKS + MAX_STRANGERS);

/// The most connections that may wait to be accepted. They use no descriptor while they wait.
const BACKLOG: i32 = 4096;

/// The size of a read buffer, which is enough for any UDP payload.
pub const READ_BYTES: usize = 64 << 10;

/// What a socket is used for.
#[derive(Clone, Copy)]
pub enum Role {
    Datagrams,
    Listener,
    Connection(Peer),
}

pub struct Entry {
    pub socket: Socket,
    pub role: Role,
    /// The local port.
    pub port: u16,
    /// The state from which a connection is chosen for eviction. `None` if the socket is not a connection, or
    /// has already been evicted.
    activity: Option<Activity>,
}

/// The open sockets. Each keeps its index until it is closed.
pub struct SocketTable {
    entries: Vec<Option<Entry>>,
    admission: Admission,
}

impl SocketTable {
    /// Creates an empty table that accepts connections only from the addresses in `allow`, or from any
    /// address if `allow` is empty.
    pub fn new(allow: &[IpAddr]) -> Self {
        Self { entries: Vec::with_capacity(MAX_SOCKETS), admission: Admission::new(allow) }
    }

    /// Binds a TCP listener or a UDP socket, and returns its port. If `device` is given, the socket receives
    /// only on that interface.
    pub fn bind(
        &mut self,
        address: SocketAddr,
        tcp: bool,
        device: Option<&str>,
        keepalive: Option<Duration>,
    ) -> io::Result<u16> {
        let socket =
            Socket::new(Domain::for_address(address), if tcp { Type::STREAM } else { Type::DGRAM }, None)?;
        socket.set_nonblocking(true)?;
        if let Some(device) = device {
            socket.bind_device(Some(device.as_bytes()))?;
        }
        if tcp {
            socket.set_reuse_address(true)?;
            // Accepted connections inherit this.
            if let Some(seconds) = keepalive.map(|time| time.as_secs().max(2)) {
                let probes = TcpKeepalive::new()
                    .with_interval(Duration::from_secs(1))
                    .with_retries((seconds / 2) as u32);
                socket.set_tcp_keepalive(&probes.with_time(Duration::from_secs(seconds.div_ceil(2))))?;
            }
        } else if setsockopt(&socket, sockopt::RcvBufForce, &UDP_BUFFER_BYTES).is_err() {
            socket.set_recv_buffer_size(UDP_BUFFER_BYTES)?;
        }
        retry_while_busy(|| socket.bind(&address.into()))?;
        if tcp {
            socket.listen(BACKLOG)?;
        }
        let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
        self.insert(Entry {
            socket,
            role: if tcp { Role::Listener } else { Role::Datagrams },
            port,
            activity: None,
        });
        Ok(port)
    }

    /// The size of the smallest UDP receive buffer, if the kernel granted less than [`UDP_BUFFER_BYTES`].
    pub fn undersized_buffer(&self) -> Option<usize> {
        let sizes = self.datagram_sockets().filter_map(|socket| socket.recv_buffer_size().ok());
        sizes.min().filter(|&size| size < UDP_BUFFER_BYTES)
    }

    /// Adds a connection that was accepted on `port`. Returns its index, or `None` if its sender is not
    /// allowed or the table is full.
    pub fn add_connection(&mut self, socket: Socket, port: u16) -> Option<usize> {
        let address = socket.peer_addr().ok()?.as_socket()?;
        if !self.admission.admits(address) || self.iter().count() >= MAX_SOCKETS {
            return None;
        }
        let now = Instant::now();
        let role = Role::Connection(Peer { address, port });
        let index = self.insert(Entry { socket, role, port, activity: Some(Activity::new(address, now)) });
        self.evict(now);
        Some(index)
    }

    /// Shuts one connection down if there are too many. The next read of that connection reports the end of
    /// the stream, and it is then removed like any closed connection.
    fn evict(&mut self, now: Instant) {
        let entries = self.entries.iter().enumerate();
        let connections = entries.filter_map(|(index, entry)| Some((index, entry.as_ref()?.activity?)));
        if let Some(index) = self.admission.evict(connections, now)
            && let Some(entry) = &mut self.entries[index]
        {
            entry.activity = None;
            let _ = entry.socket.shutdown(Shutdown::Both);
        }
    }

    fn insert(&mut self, entry: Entry) -> usize {
        let index = self.entries.iter().position(Option::is_none).unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[index] = Some(entry);
        index
    }

    /// Records that a connection has received data. `is_link` says whether it has sent valid data so far.
    pub fn note_received(&mut self, index: usize, is_link: bool) {
        let now = Instant::now();
        if let Some(Entry { activity: Some(activity), .. }) = &mut self.entries[index]
            && activity.note_received(is_link, now)
        {
            self.evict(now);
        }
    }

    pub fn close(&mut self, index: usize) {
        self.entries[index] = None;
    }

    pub fn get(&self, index: usize) -> Option<&Entry> {
        self.entries.get(index)?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries.iter().enumerate().filter_map(|(index, entry)| Some((index, entry.as_ref()?)))
    }

    pub fn add_drops(&self, drops: &mut Drops) {
        let dropped = |socket| u64::from(memory_info(socket)[libc::SK_MEMINFO_DROPS as usize]);
        drops.kernel += self.datagram_sockets().map(dropped).sum::<u64>();
        self.admission.add_drops(drops);
    }

    /// The fill of the fullest UDP receive buffer, from 0 to 1.
    pub fn fill(&self) -> f32 {
        let fill = |info: [u32; _]| {
            info[libc::SK_MEMINFO_RMEM_ALLOC as usize] as f32
                / info[libc::SK_MEMINFO_RCVBUF as usize].max(1) as f32
        };
        self.datagram_sockets().map(memory_info).map(fill).fold(0.0, f32::max)
    }

    fn datagram_sockets(&self) -> impl Iterator<Item = &Socket> {
        self.iter().filter(|(_, entry)| matches!(entry.role, Role::Datagrams)).map(|(_, entry)| &entry.socket)
    }
}

/// Returns the kernel's `SK_MEMINFO_*` counts for a socket, or zeros if it has none.
fn memory_info(socket: &Socket) -> [u32; libc::SK_MEMINFO_DROPS as usize + 1] {
    let mut info = [0; _];
    let mut length = size_of_val(&info) as libc::socklen_t;
    let value = info.as_mut_ptr().cast();
    // SAFETY: the kernel writes at most `length` bytes to `info`, or on failure nothing.
    unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, value, &mut length) };
    info
}
