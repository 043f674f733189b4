//! The kernel sockets that both io_uring and plain reads work on.

use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Instant;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use crate::admission::{Activity, Admission, MAX_LINKS, MAX_STRANGERS};
use crate::{Drops, Peer, retry_while_busy};

/// A quarter of a second of a full link, once the kernel has doubled it for its own overhead.
pub const UDP_BUFFER_BYTES: usize = 320 << 20;

/// Room for the connections, for the listening sockets, and for connections that are on their way out.
pub const MAX_SOCKETS: usize = 4 * (MAX_LINKS + MAX_STRANGERS);

/// The connections that may wait to be accepted. They take no descriptor.
const BACKLOG: i32 = 4096;

/// Holds any UDP payload.
pub const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Role {
    Datagrams,
    Listener,
    Connection(Peer),
}

pub struct Entry {
    pub socket: Socket,
    pub role: Role,
    pub port: u16,
    /// Only a connection has this, and only until it is evicted.
    activity: Option<Activity>,
}

/// Sockets, each at an index that does not change.
pub struct Sockets {
    entries: Vec<Option<Entry>>,
    admission: Admission,
}

impl Sockets {
    /// Connections are accepted only from `allow`, unless that is empty.
    pub fn new(allow: &[IpAddr]) -> Self {
        Self { entries: Vec::with_capacity(MAX_SOCKETS), admission: Admission::new(allow) }
    }

    /// Opens a socket, on one interface only if `device` is given, and returns its port.
    pub fn bind(&mut self, address: SocketAddr, tcp: bool, device: Option<&str>) -> io::Result<u16> {
        let socket =
            Socket::new(Domain::for_address(address), if tcp { Type::STREAM } else { Type::DGRAM }, None)?;
        socket.set_nonblocking(true)?;
        if let Some(device) = device {
            socket.bind_device(Some(device.as_bytes()))?;
        }
        if tcp {
            socket.set_reuse_address(true)?;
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

    /// The smallest UDP receive buffer, if the kernel gave less than was asked for.
    pub fn short_buffer(&self) -> Option<usize> {
        let sizes = self.datagram_sockets().filter_map(|socket| socket.recv_buffer_size().ok());
        sizes.min().filter(|&size| size < UDP_BUFFER_BYTES)
    }

    /// Adds a connection that came to `port`, and returns its index if it is kept.
    pub fn adopt(&mut self, socket: Socket, port: u16) -> Option<usize> {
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

    /// Ends a connection if there is one too many. Its next read reports the end, and it leaves in the usual
    /// way.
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

    /// Notes that a connection has had data, and whether it is a link.
    pub fn touch(&mut self, index: usize, is_link: bool) {
        let now = Instant::now();
        if let Some(Entry { activity: Some(activity), .. }) = &mut self.entries[index]
            && activity.hear(is_link, now)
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
        drops.kernel += self.kernel_drops();
        self.admission.add_drops(drops);
    }

    /// The datagrams that the kernel has dropped for want of buffer space.
    fn kernel_drops(&self) -> u64 {
        let drops = |socket: &Socket| {
            let mut info = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
            let value = info.as_mut_ptr().cast();
            let mut length = size_of_val(&info) as libc::socklen_t;
            // SAFETY: the kernel writes at most `length` bytes to `info`, or on failure nothing.
            unsafe {
                libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, value, &mut length)
            };
            u64::from(info[libc::SK_MEMINFO_DROPS as usize])
        };
        self.datagram_sockets().map(drops).sum()
    }

    fn datagram_sockets(&self) -> impl Iterator<Item = &Socket> {
        self.iter().filter(|(_, entry)| matches!(entry.role, Role::Datagrams)).map(|(_, entry)| &entry.socket)
    }
}
