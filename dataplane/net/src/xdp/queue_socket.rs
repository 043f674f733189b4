//! The AF_XDP socket of one receive queue, and its packet memory.
//!
//! The memory is divided into chunks. The kernel owns a chunk from when it enters the fill ring until it is
//! taken from the receive ring. This process owns a packet only within one call of [`Queue::receive`], so all
//! of the memory is available to buffer packets while the process is paused.

use std::error::Error;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, RawFd};

use xsk_rs::config::{BindFlags, LibxdpFlags, QueueSize, SocketConfig, UmemConfig};
use xsk_rs::{CompQueue, FillQueue, FrameDesc, RxQueue, Socket, TxQueue, Umem};

use super::interface_lookup::Interface;
use crate::receiver_options::queue_bytes;
use crate::{Drops, retry_while_busy};

const CHUNK_BYTES: usize = 4096;
/// The number of chunks of packet memory that are reserved for sending. Only TCP sends anything.
const SEND_CHUNKS: usize = 256;
/// The most chunks of packet memory that are read in one call of `receive`. It is more than the
/// kernel puts in one packet.
const BURST: usize = 64;

/// A queue has ample room while less than one in this many of its chunks is waiting to be read. With the
/// default buffer, that is 17 ms of a full link, which is longer than most pauses of a thread.
const BACKLOG_DIVISOR: u32 = 8;
/// How much of each chunk is prefetched. The processor's own prefetcher starts afresh in each page.
const PREFETCH_BYTES: usize = 256;

pub struct Queue {
    received: RxQueue,
    fill: FillQueue,
    transmit: TxQueue,
    completed: CompQueue,
    /// The chunks that are reserved for sending and are not in use.
    spare: Vec<FrameDesc>,
    memory: Umem,
    chunks: u32,
    hugepages: bool,
    burst: Vec<FrameDesc>,
    /// How many chunks at the start of `burst` are from a jumbo packet whose last chunk has not been read.
    carried: usize,
}

/// Extracts the operating system's error from an xsk-rs error, or keeps its text if it has none.
fn os_error(error: impl Error) -> io::Error {
    let code = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.raw_os_error());
    code.map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error)
}

/// Starts to load `bytes` into the cache. They were last written by the card or by another core.
#[inline]
fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch changes no memory.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}

impl Queue {
    /// Opens receive queue `id` of the interface. All of the interface's queues share `buffer_bytes` of
    /// memory.
    pub fn open(interface: &Interface, id: u32, buffer_bytes: usize, native: bool) -> io::Result<Self> {
        let chunks = (queue_bytes(buffer_bytes, interface.queues) / CHUNK_BYTES) as u32;
        let size = |entries| QueueSize::new(entries).map_err(os_error);
        // The kernel publishes its position in the fill ring late. So give the ring twice as many slots as
        // there are chunks, and it always has room for a chunk that is handed back.
        let layout = UmemConfig::builder().fill_queue_size(size(2 * chunks)?).build().map_err(os_error)?;
        let count = NonZeroU32::new(chunks).unwrap_or(NonZeroU32::MIN);
        let map = |huge| Umem::new(layout, count, huge).map(|mapped| (mapped, huge));

        // If neither `XDP_COPY` nor `XDP_ZEROCOPY` is set, the kernel uses zero-copy where the driver can.
        let mut flags = BindFlags::XDP_USE_NEED_WAKEUP;
        flags.set(BindFlags::XDP_USE_SG, interface.is_jumbo());
        flags.set(BindFlags::XDP_COPY, !native);
        let config = SocketConfig::builder()
            .rx_queue_size(size(chunks)?)
            .libxdp_flags(LibxdpFlags::XSK_LIBXDP_FLAGS_INHIBIT_PROG_LOAD)
            .bind_flags(flags)
            .build();
        let name = interface.name.parse().map_err(os_error)?;
        retry_while_busy(|| {
            let ((memory, mut free_chunks), hugepages) =
                map(true).or_else(|_| map(false)).map_err(os_error)?;
            // SAFETY: the memory is new and unshared, and libxdp is told to load no program.
            let (transmit, received, rings) =
                unsafe { Socket::new(config, &memory, &name, id) }.map_err(os_error)?;
            let (mut fill, completed) =
                rings.ok_or_else(|| io::Error::other("the socket has no fill ring"))?;
            let spare = free_chunks.split_off(free_chunks.len() - SEND_CHUNKS);
            // SAFETY: the chunks belong to this socket's memory, and none is in use.
            unsafe { fill.produce(&free_chunks) };
            let burst = vec![FrameDesc::default(); BURST];
            Ok(Self {
                received,
                fill,
                transmit,
                completed,
                spare,
                memory,
                chunks,
                hugepages,
                burst,
                carried: 0,
            })
        })
    }

    /// Calls `deliver` with the pieces of each Ethernet frame of one burst, and returns whether anything had
    /// arrived.
    #[inline]
    pub fn receive(&mut self, mut deliver: impl for<'a> FnMut(&'a mut [&'a [u8]])) -> io::Result<bool> {
        // SAFETY: the receive ring and its chunks belong to `self.memory`.
        let arrived = unsafe { self.received.consume(&mut self.burst[self.carried..]) };
        let held = self.carried + arrived;
        let count =
            self.burst[..held].iter().rposition(|chunk| !chunk.has_more_frames()).map_or(0, |last| last + 1);
        if count > 0 {
            let mut pieces = [&[][..]; BURST];
            for (piece, chunk) in pieces.iter_mut().zip(&self.burst[..count]) {
                // SAFETY: the kernel has handed this chunk over, and gets it back only after this block.
                *piece = unsafe { self.memory.data(chunk) }.contents();
                prefetch(&piece[..piece.len().min(PREFETCH_BYTES)]);
            }
            let mut rest = &mut pieces[..];
            for packet in self.burst[..count].split_inclusive(|chunk| !chunk.has_more_frames()) {
                deliver(rest.split_off_mut(..packet.len()).unwrap_or_default());
            }
        }
        // SAFETY: the chunks belong to `self.memory`, and nothing refers to them any more.
        if unsafe { self.fill.produce(&self.burst[..count]) } != count {
            return Err(io::Error::other("the AF_XDP fill ring refused its own buffers"));
        }
        self.burst.copy_within(count..held, 0);
        self.carried = held - count;
        if self.fill.needs_wakeup() {
            self.fill.wakeup(self.received.fd_mut(), 0)?;
        }
        Ok(arrived > 0)
    }

    pub fn has_ample_room(&mut self) -> bool {
        self.received.nb_avail_exact() < self.chunks / BACKLOG_DIVISOR
    }

    /// The fraction of the chunks that are waiting to be read.
    pub fn fill(&mut self) -> f32 {
        self.received.nb_avail_exact() as f32 / (self.chunks as usize - SEND_CHUNKS) as f32
    }

    /// Queues a short Ethernet frame for sending. If there is no room, the frame is dropped, as a network
    /// might drop it.
    pub fn send(&mut self, frame: &[u8]) {
        let Some(mut chunk) = self.spare.pop() else { return };
        // SAFETY: a spare chunk belongs to `self.memory`, and is in no ring.
        let mut data = unsafe { self.memory.data_mut(&mut chunk) };
        let mut cursor = data.cursor();
        cursor.set_pos(0);
        // SAFETY: the chunk belongs to `self.memory`, and is not touched until the completion ring returns
        // it.
        if cursor.write_all(frame).is_err() || unsafe { self.transmit.produce_one(&chunk) } == 0 {
            self.spare.push(chunk);
        }
    }

    /// Asks the kernel to send the queued frames, and reclaims the chunks of those that it has sent.
    pub fn transmit(&mut self) {
        if self.spare.len() < SEND_CHUNKS {
            // The error is ignored: an interface that is briefly down loses only acknowledgements, which TCP
            // repeats.
            let _ = self.transmit.wakeup();
            // SAFETY: the completion ring and its chunks belong to `self.memory`.
            let count = unsafe { self.completed.consume(&mut self.burst[self.carried..]) };
            self.spare.extend(&self.burst[self.carried..][..count]);
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.received.fd().as_raw_fd()
    }

    /// Adds the socket's counts to `drops`. An empty fill ring is counted apart from the dropped packets: in
    /// copy mode `rx_dropped` already has those packets, and in zero-copy mode only the card can count them.
    pub fn add_drops(&self, drops: &mut Drops) {
        if let Ok(counts) = self.received.fd().xdp_statistics() {
            drops.kernel += counts.rx_dropped() + counts.rx_ring_full();
            drops.fill_ring_empty += counts.rx_fill_ring_empty_descs();
        }
    }

    pub fn has_hugepages(&self) -> bool {
        self.hugepages
    }

    pub fn is_zero_copy(&self) -> bool {
        self.socket_option(libc::SOL_XDP, libc::XDP_OPTIONS) & libc::XDP_OPTIONS_ZEROCOPY != 0
    }

    /// Whether the interface has been removed. An interface that is only down sets no error on the socket.
    pub fn is_interface_removed(&self) -> bool {
        self.socket_option(libc::SOL_SOCKET, libc::SO_ERROR) == libc::ENETDOWN as u32
    }

    fn socket_option(&self, level: i32, name: i32) -> u32 {
        let mut value = 0_u32;
        let mut length = size_of::<u32>() as libc::socklen_t;
        // SAFETY: the kernel writes at most `length` bytes to `value`, or on failure nothing.
        unsafe { libc::getsockopt(self.descriptor(), level, name, (&raw mut value).cast(), &mut length) };
        value
    }
}
