//! Copies slices into the pool, and counts damage.

use std::io;
use std::net::SocketAddr;

use readout_api::Context;
use readout_api::counters;
use readout_api::notice::{DamageHint, NoticeKind};
use readout_data::{FileId, Location, Slice};
use readout_runtime::{BytePool, Bytes, Counter};
use readout_wire::hit::Port;
use readout_wire::slice::{Module, TimeSlice};
use readout_wire::{ByteOrder, Damage};

/// Where tokens come from.
#[derive(Clone, Copy)]
pub enum Origin {
    File(FileId),
    Peer(SocketAddr),
}

impl Origin {
    pub fn at(self, offset: u64) -> Location {
        match self {
            Self::File(file) => Location::File(file, offset),
            Self::Peer(address) => Location::Peer(address, offset),
        }
    }
}

/// Keeps slices, and counts damage.
pub struct Keeper {
    pub context: Context,
    pool: BytePool,
    swapped: Vec<u8>,
    has_presumed: bool,
    damage: [Counter; Damage::ALL.len()],
}

impl Keeper {
    pub fn new(pool_bytes: usize, context: &Context) -> io::Result<Self> {
        let damage = Damage::ALL.map(|damage| context.counter(counters::DAMAGE.member(damage.name())));
        Ok(Self {
            context: context.clone(),
            pool: BytePool::new(pool_bytes)?,
            swapped: Vec::new(),
            has_presumed: false,
            damage,
        })
    }

    /// Makes the one copy of a slice that every engine shares. From here on, all words are big-endian.
    #[inline]
    pub fn keep(
        &mut self,
        slice: &TimeSlice<'_>,
        hit_order: Option<ByteOrder>,
        origin: Origin,
        offset: u64,
    ) -> Slice {
        let order = slice.words().order();
        let hit_order = hit_order.unwrap_or(order);
        let bytes = if [order, hit_order] == [ByteOrder::Big; 2] {
            self.pool.store(slice.words().bytes())
        } else {
            let is_presumed = |port| slice.module(port) == Module::PresumedFadc;
            if !self.has_presumed
                && slice.payloads().filter_map(|payload| Port::new(payload.tag)).any(is_presumed)
            {
                self.has_presumed = true;
                self.context.queue_notice(NoticeKind::PresumedFadc(origin.at(offset)), 1);
            }
            self.store_with_hits_in(slice, hit_order)
        };
        Slice {
            bytes,
            is_order_doubtful: false,
            hit_order,
            metadata: slice.metadata(),
            file_position: if let Origin::File(file) = origin { Some((file, offset)) } else { None },
            arrived: None,
            taken_after_ns: 0,
        }
    }

    /// Stores a slice with every word big-endian, taking its hit words to be in `hit_order`.
    pub fn store_with_hits_in(&mut self, slice: &TimeSlice<'_>, hit_order: ByteOrder) -> Bytes {
        self.swapped.clear();
        slice.write(&mut self.swapped, hit_order);
        self.pool.store(&self.swapped)
    }

    pub fn damaged(&self, damage: Damage, place: Location, hint: Option<DamageHint>) {
        self.context.count_fault(&self.damage[damage as usize], 1, NoticeKind::Damage(damage, place, hint));
    }
}
