//! Reads one share of a source's queues and sockets: reassembles records into the pool, and finds their
//! slices. This is all the work that touches a link's bytes, and it needs nothing from the other links.

use std::io;
use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use readout_api::{Context, SourceLoad, counters};
use readout_data::Slice;
use readout_net::{Arrival, Backend, Peer, Receiver};
use readout_runtime::Counter;
use readout_wire::ByteOrder;
use readout_wire::control_event::Control;
use readout_wire::demux_by_sender::{Demux, Sender};
use readout_wire::slice_scanner::Token;
use readout_wire::udp_reassembly::Arrived;

use super::drop_counters::DropCounters;
use crate::pipeline::{DataOrigin, PooledRecord, SlicePool};

/// How long a record waits for its link's next one to show that it spans no outage.
const HELD_RECORD_WAIT: Duration = Duration::from_millis(100);
/// Unfinished records are discarded after the links have been silent this long.
const UNFINISHED_RECORD_WAIT: Duration = Duration::from_secs(1);
/// Replaces [`UNFINISHED_RECORD_WAIT`] after an End event, so that the losses are counted in their own run.
const UNFINISHED_RECORD_WAIT_AT_END: Duration = Duration::from_millis(150);
/// When the graph stops, the kernel's queues are read until they are empty, but for no longer than this.
const MAX_DRAIN_TIME: Duration = Duration::from_secs(1);
/// How often the receiver's drops are counted, and held records are checked.
const CHECK_PERIOD: Duration = Duration::from_millis(100);

/// What a [`LinkReader`] passes on for frame building. It refers to hits only through the pool.
pub enum Received {
    Slice(Sender, Slice),
    /// A frame in the legacy format, converted to a slice.
    LegacySlice(Sender, Slice),
    /// A token that holds no data, with its origin and its offset.
    Token(Sender, DataOrigin, u64, Token<'static>),
    /// A link's connection has closed.
    Closed(Sender),
}

/// The result of one poll of a [`LinkReader`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Data had arrived. It `is_urgent` unless the buffer that it came from is known to have ample room.
    Data { is_urgent: bool },
    /// The kernel's queues were empty.
    Nothing,
    /// The graph is stopping, and everything has been passed on.
    Ended,
}

/// The settings that say how a link's records are read.
#[derive(Clone, Copy)]
pub struct LinkFormat {
    pub frame_ns: u32,
    pub hit_order: Option<ByteOrder>,
    /// The least time between two records of a link whose frames are consecutive, or else `Duration::MAX`.
    pub record_time: Duration,
}

/// Turns tokens into [`Received`] items.
struct Converter {
    format: LinkFormat,
    /// When the current poll began.
    now: Instant,
    /// When a link last sent a whole token.
    heard_at: Instant,
    /// Whether an End event has come since the last Prestart.
    has_ended: bool,
}

impl Converter {
    #[inline(always)]
    fn convert(
        &mut self,
        pool: &mut SlicePool,
        (peer, sender, offset): (&Peer, Sender, u64),
        token: Token<'_>,
        record: Option<&PooledRecord>,
    ) -> Option<Received> {
        let origin = DataOrigin::Peer(peer.address);
        if !sender.is_stranger {
            self.heard_at = self.now;
        }
        let arrived = Some(self.now);
        let taken_after_ns = || u32::try_from(self.now.elapsed().as_nanos()).unwrap_or(u32::MAX);
        match token {
            Token::Slice(ref slice) => {
                let buffer = record.map(|record| &record.0);
                let stored = pool.store(slice, buffer, self.format.hit_order, origin, offset);
                return Some(Received::Slice(
                    sender,
                    Slice { arrived, taken_after_ns: taken_after_ns(), ..stored },
                ));
            }
            Token::Legacy(frame) => {
                let stored = pool.store_legacy(frame, self.format.frame_ns, origin, offset)?;
                let slice = Slice { arrived, taken_after_ns: taken_after_ns(), ..stored };
                return Some(Received::LegacySlice(sender, slice));
            }
            Token::Control(Control::End { .. }, _) => self.has_ended = true,
            Token::Control(Control::Prestart { .. }, _) => self.has_ended = false,
            _ => {}
        }
        Some(Received::Token(sender, origin, offset, token.without_data()?))
    }
}

pub struct LinkReader {
    receiver: Receiver,
    demux: Demux<Peer, SlicePool>,
    pool: SlicePool,
    converter: Converter,
    /// The moment from which the times of arrival are counted.
    opened_at: Instant,
    /// When a poll last began that found the kernel's queues empty.
    empty_at: Instant,
    /// The value of [`Converter::heard_at`] when unfinished records were last discarded.
    discarded_after: Instant,
    /// Once the graph is stopping, when to stop receiving even if data still arrives.
    stop_deadline: Option<Instant>,
    check_due: Instant,
    drops: DropCounters,
    bytes_by_backend: [Counter; Backend::ALL.len()],
    /// For a source with a balancer: where to report the buffers' fill, and this reader's index there.
    load: Option<(SourceLoad, u8)>,
    unreported_bytes: u64,
}

impl LinkReader {
    /// Creates a reader. Each of a source's readers needs its own `index`.
    pub fn new(
        receiver: Receiver,
        index: u8,
        pool: SlicePool,
        format: LinkFormat,
        load: Option<SourceLoad>,
        context: &Context,
    ) -> Self {
        // The AF_XDP backend also opens plain sockets, for the packets that bypass it.
        let is_open = |backend| {
            receiver
                .backends()
                .any(|open| open == backend || (open, backend) == (Backend::AfXdp, Backend::Socket))
        };
        let bytes_by_backend = Backend::ALL.map(|backend| match is_open(backend) {
            true => context.counter(counters::BYTES.member(backend.name())),
            false => Counter::default(),
        });
        let now = Instant::now();
        Self {
            drops: DropCounters::new(is_open(Backend::AfXdp), context),
            receiver,
            demux: Demux::new(index, format.record_time),
            pool,
            converter: Converter { format, now, heard_at: now, has_ended: false },
            opened_at: now,
            empty_at: now,
            discarded_after: now,
            stop_deadline: None,
            check_due: now,
            bytes_by_backend,
            load: load.map(|load| (load, index)),
            unreported_bytes: 0,
        }
    }

    /// Passes a bounded amount of what has arrived to `emit`. `now` is the present time.
    #[inline]
    pub fn poll(
        &mut self,
        now: Instant,
        stopping: bool,
        mut emit: impl FnMut(Received),
    ) -> io::Result<Reading> {
        self.converter.now = now;
        let has_received = self.receive(&mut emit)?;
        if !has_received {
            self.empty_at = now;
        }
        let is_over =
            stopping && (!has_received || now >= *self.stop_deadline.get_or_insert(now + MAX_DRAIN_TIME));
        let Converter { heard_at, has_ended, .. } = self.converter;
        let wait = if has_ended { UNFINISHED_RECORD_WAIT_AT_END } else { UNFINISHED_RECORD_WAIT };
        let gives_up =
            is_over || (!has_received && now - heard_at >= wait && self.discarded_after != heard_at);
        if gives_up {
            self.release_held_records(Duration::MAX, &mut emit);
            self.discarded_after = heard_at;
            self.demux.discard_unfinished();
        }
        if gives_up || now >= self.check_due {
            self.check_due = now + CHECK_PERIOD;
            self.release_held_records(
                (self.empty_at - self.opened_at).saturating_sub(HELD_RECORD_WAIT),
                &mut emit,
            );
            self.drops.count(self.receiver.drops(), self.demux.take_losses(), &self.pool.context);
            if let Some((load, index)) = &self.load {
                load.set_of_reader(*index, self.receiver.fill(), std::mem::take(&mut self.unreported_bytes));
            }
        }
        Ok(match (is_over, has_received) {
            (true, _) => Reading::Ended,
            (false, true) => Reading::Data { is_urgent: !self.receiver.has_ample_room() },
            (false, false) => Reading::Nothing,
        })
    }

    #[inline]
    fn receive(&mut self, emit: &mut impl FnMut(Received)) -> io::Result<bool> {
        let Self { receiver, demux, pool, converter, opened_at, .. } = self;
        let earliest = self.empty_at - *opened_at;
        let mut bytes_by_backend = [0; Backend::ALL.len()];
        let has_received = receiver.receive(|backend, peer, arrival| {
            let mut visit = |pool: &mut SlicePool, sender, offset, token: Token<'_>, record: Option<&_>| {
                if let Some(received) = converter.convert(pool, (&peer, sender, offset), token, record) {
                    emit(received);
                }
            };
            match arrival {
                Arrival::Datagram(pieces) => {
                    bytes_by_backend[backend as usize] +=
                        pieces.iter().map(|piece| piece.len()).sum::<usize>();
                    // The thread may have been preempted since the poll began, so the clock is read again.
                    let arrived = Arrived { earliest, latest: opened_at.elapsed() };
                    demux.push_datagram(peer, pieces, arrived, pool, visit);
                    false
                }
                Arrival::Bytes(bytes) => {
                    bytes_by_backend[backend as usize] += bytes.len();
                    demux.push_bytes(peer, bytes, |sender, offset, token| {
                        visit(pool, sender, offset, token, None)
                    });
                    demux.is_link(&peer)
                }
                Arrival::Closed => {
                    let sender =
                        demux.close(&peer, |sender, offset, token| visit(pool, sender, offset, token, None));
                    if let Some(sender) = sender.filter(|sender| !sender.is_stranger) {
                        emit(Received::Closed(sender));
                    }
                    false
                }
            }
        });
        for (counter, bytes) in self.bytes_by_backend.iter().zip(bytes_by_backend) {
            counter.add(bytes as u64);
            self.unreported_bytes += bytes as u64;
        }
        has_received
    }

    /// Finishes the records that have waited since before `time` for a later one.
    #[cold]
    fn release_held_records(&mut self, time: Duration, emit: &mut impl FnMut(Received)) {
        self.demux.stop_waiting(time, &mut self.pool, |peer, pool, sender, offset, token, record| {
            if let Some(received) = self.converter.convert(pool, (peer, sender, offset), token, record) {
                emit(received);
            }
        });
    }

    /// Calls `watch` with each file descriptor that becomes readable when data arrives.
    pub fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        self.receiver.descriptors(watch);
    }
}
