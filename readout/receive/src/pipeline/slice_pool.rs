//! Keeps slices in pooled memory as big-endian words, and counts the data that is too damaged to keep. A
//! slice is copied only if it is not in such memory already.

use std::net::SocketAddr;

use readout_api::notice_queue::{DamageHint, NoticeKind};
use readout_api::{Context, counters};
use readout_data::{FileId, Location, Slice};
use readout_runtime::{Buffer, BytePool, Bytes, Counter};
use readout_wire::hit_word::Port;
use readout_wire::legacy_vtp_format::LegacyFrame;
use readout_wire::time_slice::{Module, TimeSlice};
use readout_wire::udp_reassembly::{RecordBuffer, RecordMemory};
use readout_wire::{ByteOrder, Damage, Words};

/// The size of the memory pool for a source whose builder may hold `buffer_bytes`. The pool is larger than
/// that, to hold the batches that are in the graph and to allow for the unused ends of its pages.
pub fn pool_bytes(buffer_bytes: usize) -> usize {
    2 * buffer_bytes + (128 << 20)
}

/// The file or the network peer that bytes come from.
#[derive(Clone, Copy)]
pub enum DataOrigin {
    File(FileId),
    Peer(SocketAddr),
}

impl DataOrigin {
    /// The location of the byte at `offset`, for a message.
    pub fn at(self, offset: u64) -> Location {
        match self {
            Self::File(file) => Location::File(file, offset),
            Self::Peer(address) => Location::Peer(address, offset),
        }
    }
}

/// The memory that holds a source's slices until every engine has finished with them.
pub struct SlicePool {
    pub context: Context,
    memory: BytePool,
    /// The buffer in which a slice's bytes are swapped before it is stored.
    swapped: Vec<u8>,
    /// The buffer in which a frame in the legacy VTP format is converted to a slice.
    converted: Vec<u8>,
    has_reported_presumed_fadc: bool,
    damage_counters: [Counter; Damage::ALL.len()],
}

impl SlicePool {
    pub fn new(memory: BytePool, context: &Context) -> Self {
        let damage_counters =
            Damage::ALL.map(|damage| context.counter(counters::DAMAGE.member(damage.name())));
        Self {
            context: context.clone(),
            memory,
            swapped: Vec::new(),
            converted: Vec::with_capacity(1 << 20),
            has_reported_presumed_fadc: false,
            damage_counters,
        }
    }

    /// Returns a slice as all engines will share it, with every word big-endian. It stays where it is if it
    /// lies in `buffer` and needs no swapping. The hit words are assumed to be in `hit_order`, or by default
    /// in the order of the slice's header.
    #[inline(always)]
    pub fn store(
        &mut self,
        slice: &TimeSlice<'_>,
        buffer: Option<&Buffer>,
        hit_order: Option<ByteOrder>,
        origin: DataOrigin,
        offset: u64,
    ) -> Slice {
        let order = slice.words().order();
        let hit_order = hit_order.unwrap_or(order);
        let bytes = if [order, hit_order] == [ByteOrder::Big; 2] {
            let bytes = slice.words().bytes();
            buffer.and_then(|buffer| buffer.share(bytes)).unwrap_or_else(|| self.memory.store(bytes))
        } else {
            let is_presumed = |port| slice.module(port) == Module::PresumedFadc;
            if !self.has_reported_presumed_fadc
                && slice.payloads().filter_map(|payload| Port::new(payload.tag)).any(is_presumed)
            {
                self.has_reported_presumed_fadc = true;
                self.context.queue_notice(NoticeKind::PresumedFadc(origin.at(offset)), 1);
            }
            self.store_with_hits_in(slice, hit_order)
        };
        Slice {
            bytes,
            is_order_doubtful: false,
            hit_order,
            metadata: slice.metadata(),
            file_position: if let DataOrigin::File(file) = origin { Some((file, offset)) } else { None },
            arrived: None,
            taken_after_ns: 0,
        }
    }

    /// Converts a frame in the legacy VTP format to a slice, and stores that.
    pub fn store_legacy(
        &mut self,
        frame: LegacyFrame<'_>,
        frame_ns: u32,
        origin: DataOrigin,
        offset: u64,
    ) -> Option<Slice> {
        let mut bytes = std::mem::take(&mut self.converted);
        bytes.clear();
        frame.write_slice(&mut bytes, frame_ns);
        let slice = TimeSlice::parse(Words::new(&bytes, ByteOrder::Big)).ok();
        let stored = slice.map(|slice| self.store(&slice, None, None, origin, offset));
        self.converted = bytes;
        stored
    }

    /// Stores a slice with every word big-endian, assuming that its hit words are in `hit_order`.
    pub fn store_with_hits_in(&mut self, slice: &TimeSlice<'_>, hit_order: ByteOrder) -> Bytes {
        self.swapped.clear();
        slice.write(&mut self.swapped, hit_order);
        self.memory.store(&self.swapped)
    }

    /// Counts one piece of damaged data, and queues a notice about it.
    pub fn count_damage(&self, damage: Damage, location: Location, hint: Option<DamageHint>) {
        let counter = &self.damage_counters[damage as usize];
        self.context.count_fault(counter, 1, NoticeKind::Damage(damage, location, hint));
    }
}

/// The space in the pool in which one record is reassembled from its segments.
pub struct PooledRecord(pub Buffer);

impl RecordBuffer for PooledRecord {
    #[inline]
    fn append(&mut self, bytes: &[u8]) -> bool {
        self.0.append(bytes)
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        self.0.filled()
    }
}

impl RecordMemory for SlicePool {
    type Buffer = PooledRecord;

    #[inline]
    fn reserve(&mut self, bytes: usize) -> Option<PooledRecord> {
        Some(PooledRecord(self.memory.reserve(0, bytes)))
    }
}
