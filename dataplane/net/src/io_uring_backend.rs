//! Kernel sockets read through io_uring. Each socket has one request in flight at a time, and all share one
//! ring of provided buffers.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::ptr::null_mut;

use io_uring::types::{BufRingEntry, CancelBuilder, Fd, RecvMsgOut};
use io_uring::{IoUring, cqueue, opcode};
use memmap2::MmapRaw;
use socket2::Socket;

use crate::socket_table::{MAX_SOCKETS, READ_BYTES, Role, SocketTable};
use crate::{Arrival, Backend, Deliver, Device, Drops, Peer};

const BUFFER_GROUP: u16 = 0;
const BUFFERS: u16 = 64;
/// The size of each buffer. The kernel writes a header and the sender's address in front of a datagram.
const BUFFER_BYTES: usize = READ_BYTES + 64;
/// The space for the buffer ring's entries, which occupy the first page of the mapped memory.
const ENTRIES_BYTES: usize = 4096;

/// The most completions that are handled in one call of `receive`.
const BURST: usize = 32;

/// The buffers into which the kernel receives. The kernel owns a buffer from the call of `provide` until an
/// io_uring completion returns that buffer.
struct Buffers {
    memory: MmapRaw,
    tail: u16,
}

impl Buffers {
    fn address(&self, id: u16) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(ENTRIES_BYTES + usize::from(id % BUFFERS) * BUFFER_BYTES)
    }

    /// Hands buffer `id` to the kernel.
    fn provide(&mut self, id: u16) {
        let entries = self.memory.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the entry is inside the first page, and the kernel reads it only after the tail has moved
        // past it.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail % BUFFERS)) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the base of the ring.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }

    /// If `completion` carries a buffer, calls `read` with its data, and then hands the buffer back to the
    /// kernel.
    fn with_buffer(&mut self, completion: &cqueue::Entry, read: impl FnOnce(&[u8])) {
        if let Some(id) = cqueue::buffer_select(completion.flags()) {
            let length = (completion.result().max(0) as usize).min(BUFFER_BYTES);
            // SAFETY: the bytes are within one buffer, which the kernel leaves alone until it is given back.
            read(unsafe { std::slice::from_raw_parts(self.address(id), length) });
            self.provide(id);
        }
    }
}

/// The `msghdr` of a multishot `recvmsg`. It only tells the kernel how much space to leave for the sender's
/// address. Its pointers are null.
struct MessageHeader(Box<libc::msghdr>);

// SAFETY: the pointers in the `msghdr` are all null.
unsafe impl Send for MessageHeader {}

pub struct Uring {
    ring: IoUring,
    buffers: Buffers,
    message_header: MessageHeader,
    sockets: SocketTable,
    /// The indices of the sockets that have no request in flight. The receiving thread submits their
    /// requests, so that the kernel does its work on that thread. The sockets are served in order, so that
    /// none starves when there are too few buffers.
    unarmed: VecDeque<usize>,
}

impl Uring {
    /// Creates the ring, with no sockets yet. Fails if io_uring is forbidden, or too old for multishot
    /// receive.
    pub fn new() -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_coop_taskrun().setup_taskrun_flag().setup_cqsize(2 * MAX_SOCKETS as u32);
        let ring = builder.build(MAX_SOCKETS as u32)?;
        // Multishot receive cannot be probed for, but `SendZc` can, and both came in Linux 6.0.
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
                BUFFER_GROUP,
                0,
            )?
        };
        (0..BUFFERS).for_each(|id| buffers.provide(id));
        // SAFETY: a `msghdr` is integers and pointers, for which zero is valid.
        let mut message_header = MessageHeader(Box::new(unsafe { std::mem::zeroed() }));
        message_header.0.msg_namelen = size_of::<libc::sockaddr_in6>() as u32;
        Ok(Self {
            ring,
            buffers,
            message_header,
            sockets: SocketTable::new(&[]),
            unarmed: VecDeque::with_capacity(MAX_SOCKETS),
        })
    }

    /// Takes over the sockets to read. Their requests are submitted by the first call of `receive`.
    pub fn with_sockets(mut self, sockets: SocketTable) -> Self {
        self.unarmed.extend(sockets.iter().map(|(index, _)| index));
        self.sockets = sockets;
        self
    }

    /// Submits an io_uring request for each socket that has no request in flight.
    fn submit(&mut self) -> io::Result<()> {
        let mut queue = self.ring.submission();
        for (index, entry) in
            self.unarmed.drain(..).filter_map(|index| Some((index, self.sockets.get(index)?)))
        {
            let fd = Fd(entry.socket.as_raw_fd());
            let request = match entry.role {
                Role::Datagrams => {
                    opcode::RecvMsgMulti::new(fd, &raw const *self.message_header.0, BUFFER_GROUP).build()
                }
                // Accept one connection at a time. A multishot accept would take a whole burst of connections
                // before any could be closed, and could use up the descriptors that the recorder needs.
                Role::Listener => {
                    opcode::Accept::new(fd, null_mut(), null_mut()).flags(libc::SOCK_CLOEXEC).build()
                }
                Role::Connection(_) => opcode::RecvMulti::new(fd, BUFFER_GROUP).build(),
            };
            // SAFETY: the message header and the buffers outlive every request, and each socket outlives its
            // own request.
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

    /// Handles one io_uring completion. If its request has ended, queues the socket for a new request.
    fn complete(&mut self, completion: &cqueue::Entry, deliver: Deliver<'_>) {
        let index = completion.user_data() as usize;
        let result = completion.result();
        let Some((role, port)) = self.sockets.get(index).map(|entry| (entry.role, entry.port)) else {
            return;
        };
        match role {
            Role::Datagrams => self.buffers.with_buffer(completion, |bytes| {
                if let Ok(message) = RecvMsgOut::parse(bytes, &self.message_header.0)
                    && let Some(address) = socket_address(message.name_data())
                {
                    deliver(
                        Backend::IoUring,
                        Peer { address, port },
                        Arrival::Datagram(&[message.payload_data()]),
                    );
                }
            }),
            Role::Listener if result >= 0 => {
                // SAFETY: the result of an accept is a new descriptor that nothing else owns.
                let socket = unsafe { Socket::from_raw_fd(result) };
                self.unarmed.extend(self.sockets.add_connection(socket, port));
            }
            Role::Listener => {}
            Role::Connection(peer) => {
                self.buffers.with_buffer(completion, |bytes| {
                    self.sockets.note_received(index, deliver(Backend::IoUring, peer, Arrival::Bytes(bytes)));
                });
                // `ENOBUFS` also ends a request, but the connection is still open and its data stays in the
                // socket.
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
        // Submit new requests only when every buffer has been returned to the kernel. Otherwise the new
        // requests would run out of buffers at once.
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

    fn fill(&mut self) -> f32 {
        self.sockets.fill()
    }

    fn add_drops(&self, drops: &mut Drops) {
        self.sockets.add_drops(drops);
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        // Cancelling fails only if no request is in flight.
        let _ = self.ring.submitter().register_sync_cancel(None, CancelBuilder::any());
    }
}
