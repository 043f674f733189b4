//! Kernel sockets read through io_uring. Each has one request at a time, and all share a ring of buffers.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::ptr::null_mut;

use io_uring::types::{BufRingEntry, CancelBuilder, Fd, RecvMsgOut};
use io_uring::{IoUring, cqueue, opcode};
use memmap2::MmapRaw;
use socket2::Socket;

use crate::sockets::{MAX_SOCKETS, READ_BYTES, Role, Sockets};
use crate::{Arrival, Backend, Deliver, Device, Drops, Peer};

const GROUP: u16 = 0;
const BUFFERS: u16 = 64;
/// A datagram comes after a header and its sender's address.
const BUFFER_BYTES: usize = READ_BYTES + 64;
/// The ring's entries take the first page of the mapping.
const ENTRIES_BYTES: usize = 4096;

/// The completions handled in a turn.
const BURST: usize = 32;

/// Buffers that the kernel picks from. Each is the kernel's from `give` until a completion names it.
struct Buffers {
    memory: MmapRaw,
    tail: u16,
}

impl Buffers {
    fn address(&self, id: u16) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(ENTRIES_BYTES + usize::from(id % BUFFERS) * BUFFER_BYTES)
    }

    fn give(&mut self, id: u16) {
        let entries = self.memory.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the entry is inside the first page, and the kernel reads it only once the tail has passed.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % BUFFERS)) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the base of the ring.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }

    /// Lends `read` the buffer that a completion names, if it names one, and then gives it back.
    fn lend(&mut self, completion: &cqueue::Entry, read: impl FnOnce(&[u8])) {
        if let Some(id) = cqueue::buffer_select(completion.flags()) {
            let length = (completion.result().max(0) as usize).min(BUFFER_BYTES);
            // SAFETY: the bytes are within one buffer, which the kernel leaves alone until it is given back.
            read(unsafe { std::slice::from_raw_parts(self.address(id), length) });
            self.give(id);
        }
    }
}

/// Tells a multishot `recvmsg` how much room to leave for the sender's address. It points at nothing.
struct Layout(Box<libc::msghdr>);

// SAFETY: its pointers are all null.
unsafe impl Send for Layout {}

pub struct Uring {
    ring: IoUring,
    buffers: Buffers,
    layout: Layout,
    sockets: Sockets,
    /// Sockets with no request. They are armed by the receiving thread, which the kernel's work then
    /// falls to, and in turn, so that none starves when buffers are short.
    unarmed: VecDeque<usize>,
}

impl Uring {
    /// Fails where io_uring is forbidden, or is older than multishot receive.
    pub fn new() -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_coop_taskrun().setup_taskrun_flag().setup_cqsize(2 * MAX_SOCKETS as u32);
        let ring = builder.build(MAX_SOCKETS as u32)?;
        // Multishot receive cannot be probed for, but it came with this operation in Linux 6.0.
        let mut probe = io_uring::Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::SendZc::CODE) {
            return Err(io::Error::other("it needs Linux 6.0"));
        }
        let memory = readout_runtime::map_memory(ENTRIES_BYTES + usize::from(BUFFERS) * BUFFER_BYTES)?;
        let mut buffers = Buffers { memory: memory.into(), tail: 0 };
        // SAFETY: the memory is page-aligned, and `drop` cancels every request before it is unmapped.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                buffers.memory.as_ptr() as u64,
                BUFFERS,
                GROUP,
                0,
            )?
        };
        (0..BUFFERS).for_each(|id| buffers.give(id));
        // SAFETY: a `msghdr` is integers and pointers, for which zero is valid.
        let mut layout = Layout(Box::new(unsafe { std::mem::zeroed() }));
        layout.0.msg_namelen = size_of::<libc::sockaddr_in6>() as u32;
        Ok(Self {
            ring,
            buffers,
            layout,
            sockets: Sockets::new(&[]),
            unarmed: VecDeque::with_capacity(MAX_SOCKETS),
        })
    }

    pub fn serve(mut self, sockets: Sockets) -> Self {
        self.unarmed.extend(sockets.iter().map(|(index, _)| index));
        self.sockets = sockets;
        self
    }

    fn submit(&mut self) -> io::Result<()> {
        let mut queue = self.ring.submission();
        for (index, entry) in
            self.unarmed.drain(..).filter_map(|index| Some((index, self.sockets.get(index)?)))
        {
            let fd = Fd(entry.socket.as_raw_fd());
            let request = match entry.role {
                Role::Datagrams => opcode::RecvMsgMulti::new(fd, &raw const *self.layout.0, GROUP).build(),
                // One at a time. A multishot accept would take a whole burst of connections before any could
                // be closed, and could use up the descriptors that the recorder needs.
                Role::Listener => {
                    opcode::Accept::new(fd, null_mut(), null_mut()).flags(libc::SOCK_CLOEXEC).build()
                }
                Role::Connection(_) => opcode::RecvMulti::new(fd, GROUP).build(),
            };
            // SAFETY: the layout and the buffers outlive every request, and a socket outlives its own.
            unsafe { queue.push(&request.user_data(index as u64)) }.map_err(io::Error::other)?;
        }
        let needed = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        match if needed { self.ring.submit() } else { Ok(0) } {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn complete(&mut self, completion: &cqueue::Entry, deliver: Deliver<'_>) {
        let index = completion.user_data() as usize;
        let result = completion.result();
        let Some((role, port)) = self.sockets.get(index).map(|entry| (entry.role, entry.port)) else {
            return;
        };
        match role {
            Role::Datagrams => self.buffers.lend(completion, |bytes| {
                if let Ok(message) = RecvMsgOut::parse(bytes, &self.layout.0)
                    && let Some(address) = socket_address(message.name_data())
                {
                    deliver(
                        Backend::IoUring,
                        Peer { address, port },
                        Arrival::Datagram(message.payload_data()),
                    );
                }
            }),
            Role::Listener if result >= 0 => {
                // SAFETY: the result of an accept is a new descriptor that nothing else owns.
                self.unarmed.extend(self.sockets.adopt(unsafe { Socket::from_raw_fd(result) }, port));
            }
            Role::Listener => {}
            Role::Connection(peer) => {
                self.buffers.lend(completion, |bytes| {
                    self.sockets.touch(index, deliver(Backend::IoUring, peer, Arrival::Bytes(bytes)));
                });
                // Running out of buffers ends a request too, but the data stays in the socket.
                if result <= 0 && result != -libc::ENOBUFS {
                    deliver(Backend::IoUring, peer, Arrival::Closed);
                    return self.sockets.close(index);
                }
            }
        }
        if !cqueue::more(completion.flags()) {
            self.unarmed.push_back(index);
        }
    }
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`, which differ in length.
fn socket_address(name: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*name.get(2..)?.first_chunk()?);
    Some(match name.len() {
        16 => (*name[4..].first_chunk::<4>()?, port).into(),
        _ => (*name.get(8..)?.first_chunk::<16>()?, port).into(),
    })
}

impl Device for Uring {
    fn backend(&self) -> Backend {
        Backend::IoUring
    }

    fn receive(&mut self, deliver: Deliver<'_>) -> io::Result<bool> {
        // Sockets are re-armed only once every buffer is back, or they would run dry again at once.
        if self.ring.completion().is_empty() {
            self.submit()?;
        }
        for handled in 0..BURST {
            let Some(completion) = self.ring.completion().next() else { return Ok(handled > 0) };
            self.complete(&completion, deliver);
        }
        Ok(true)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        watch(self.ring.as_raw_fd());
    }

    fn add_drops(&self, drops: &mut Drops) {
        self.sockets.add_drops(drops);
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // This fails only if there is nothing to cancel.
        let _ = self.ring.submitter().register_sync_cancel(None, CancelBuilder::any());
    }
}
