//! Copies slices into the source's memory pool as big-endian words, and counts the data that is too damaged
//! to copy.

use std::io;
use std::net::SocketAddr;

use readout_api::notice_queue::{DamageHint, NoticeKind};
use readout_api::{Context, counters};
use readout_data::{FileId, Location, Slice};
use readout_runtime::{BytePool, Bytes, Counter};
use readout_wire::hit_word::Port;
use readout_wire::time_slice::{Module, TimeSlice};
use readout_wire::{ByteOrder, Damage};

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
    has_reported_presumed_fadc: bool,
    damage_counters: [Counter; Damage::ALL.len()],
}

impl SlicePool {
    pub fn new(pool_bytes: usize, context: &Context) -> io::Result<Self> {
        let damage_counters =
            Damage::ALL.map(|damage| context.counter(counters::DAMAGE.member(damage.name())));
        Ok(Self {
            context: context.clone(),
            memory: BytePool::new(pool_bytes)?,
            swapped: Vec::new(),
            has_reported_presumed_fadc: false,
            damage_counters,
        })
    }

    /// Makes the one copy of a slice that all engines share, with every word big-endian. The hit words are
    /// assumed to be in `hit_order`, or by default in the order of the slice's header.
    #[inline]
    pub fn store(
        &mut self,
        slice: &TimeSlice<'_>,
        hit_order: Option<ByteOrder>,
        origin: DataOrigin,
        offset: u64,
    ) -> Slice {
        let order = slice.words().order();
        let hit_order = hit_order.unwrap_or(order);
        let bytes = if [order, hit_order] == [ByteOrder::Big; 2] {
            self.memory.store(slice.words().bytes())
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
