//! The kernel sockets that both io_uring and plain reads work on.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use crate::{Peer, retry_while_busy};

/// A quarter of a second of a full link, once the kernel has doubled it for its own overhead.
pub const UDP_BUFFER_BYTES: usize = 320 << 20;

/// Beyond this many connections, the one that has been silent longest makes way.
const MAX_CONNECTIONS: usize = 256;

/// Room for those, for the listening sockets, and for connections that are on their way out.
pub const MAX_SOCKETS: usize = 4 * MAX_CONNECTIONS;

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
    /// The table's clock when this last had data; `None` once it has been told to go.
    active: Option<u64>,
}

/// Sockets, each at an index that does not change.
pub struct Sockets {
    entries: Vec<Option<Entry>>,
    clock: u64,
}

impl Default for Sockets {
    fn default() -> Self {
        Self { entries: Vec::with_capacity(MAX_SOCKETS), clock: 0 }
    }
}

impl Sockets {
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
            socket.listen(MAX_CONNECTIONS as i32)?;
        }
        let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
        self.insert(Entry {
            socket,
            role: if tcp { Role::Listener } else { Role::Datagrams },
            port,
            active: None,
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
        let live = self.entries.iter_mut().flatten().filter(|entry| entry.active.is_some());
        let (count, quietest) = live.fold((0, None::<&mut Entry>), |(count, quietest), entry| {
            (count + 1, quietest.filter(|other| other.active <= entry.active).or(Some(entry)))
        });
        if let Some(quietest) = quietest.filter(|_| count >= MAX_CONNECTIONS) {
            // Its next read reports the end, and it leaves in the usual way.
            quietest.active = None;
            let _ = quietest.socket.shutdown(Shutdown::Both);
        }
        self.clock += 1;
        let entry =
            Entry { socket, role: Role::Connection(Peer { address, port }), port, active: Some(self.clock) };
        (self.iter().count() < MAX_SOCKETS).then(|| self.insert(entry))
    }

    fn insert(&mut self, entry: Entry) -> usize {
        let index = self.entries.iter().position(Option::is_none).unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[index] = Some(entry);
        index
    }

    /// Notes that a connection has had data.
    pub fn touch(&mut self, index: usize) {
        self.clock += 1;
        if let Some(Entry { active: Some(active), .. }) = &mut self.entries[index] {
            *active = self.clock;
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

    /// The datagrams that the kernel has dropped for want of buffer space.
    pub fn drops(&self) -> u64 {
        let drops = |socket: &Socket| {
            let mut info = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
            let (value, mut length) = (info.as_mut_ptr().cast(), size_of_val(&info) as libc::socklen_t);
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
