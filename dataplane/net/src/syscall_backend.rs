//! Kernel sockets read with ordinary system calls, for hosts that forbid io_uring.

use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, RawFd};

use nix::sys::socket::{SockaddrStorage, recvfrom};

use crate::socket_table::{MAX_SOCKETS, READ_BYTES, Role, SocketTable};
use crate::{Arrival, Backend, Deliver, Device, Drops, Peer};

/// The most datagrams that are read from one socket in one call of `receive`.
const BURST: usize = 32;

pub struct SyscallDevice {
    sockets: SocketTable,
    buffer: Vec<u8>,
    /// The indices of the sockets that the current call of `receive` has still to read.
    unread: Vec<usize>,
}

impl SyscallDevice {
    pub fn new(sockets: SocketTable) -> Self {
        Self { sockets, buffer: vec![0; READ_BYTES], unread: Vec::with_capacity(MAX_SOCKETS) }
    }

    /// Reads or accepts on one socket, and returns whether anything was pending.
    fn read(&mut self, index: usize, deliver: Deliver<'_>) -> bool {
        let Some(entry) = self.sockets.get(index) else { return false };
        let port = entry.port;
        match entry.role {
            Role::Datagrams => {
                let read_datagram = |_| {
                    let (length, from) =
                        recvfrom::<SockaddrStorage>(entry.socket.as_raw_fd(), &mut self.buffer).ok()?;
                    let from = from?;
                    let v4 = from.as_sockaddr_in().map(|&address| address.into());
                    let address = v4.or(from.as_sockaddr_in6().map(|&address| address.into()))?;
                    let peer = Peer { address, port };
                    deliver(Backend::Socket, peer, Arrival::Datagram(&[&self.buffer[..length]]));
                    Some(())
                };
                (0..BURST).map_while(read_datagram).count() > 0
            }
            // If a connection fails while it is being accepted, drop it. That is not an error of the
            // receiver.
            Role::Listener => entry.socket.accept().is_ok_and(|(socket, _)| {
                if socket.set_nonblocking(true).is_ok() {
                    self.sockets.add_connection(socket, port);
                }
                true
            }),
            Role::Connection(peer) => {
                match (&entry.socket).read(&mut self.buffer) {
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                        return false;
                    }
                    Ok(0) | Err(_) => {
                        deliver(Backend::Socket, peer, Arrival::Closed);
                        self.sockets.close(index);
                    }
                    Ok(length) => {
                        let is_link = deliver(Backend::Socket, peer, Arrival::Bytes(&self.buffer[..length]));
                        self.sockets.note_received(index, is_link);
                    }
                }
                true
            }
        }
    }
}

impl Device for SyscallDevice {
    fn backend(&self) -> Backend {
        Backend::Socket
    }

    fn receive(&mut self, deliver: Deliver<'_>) -> io::Result<bool> {
        self.unread.extend(self.sockets.iter().map(|(index, _)| index));
        let mut any = false;
        while let Some(index) = self.unread.pop() {
            any |= self.read(index, deliver);
        }
        Ok(any)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.sockets.iter().for_each(|(_, entry)| watch(entry.socket.as_raw_fd()));
    }

    fn fill(&mut self) -> f32 {
        self.sockets.fill()
    }

    fn add_drops(&self, drops: &mut Drops) {
        self.sockets.add_drops(drops);
    }
}
