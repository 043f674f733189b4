//! How full a live source's queues are. The hot threads write it, and a load balancer's client reads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// The most threads of one source: its own, and a receive thread for each link.
const MAX_THREADS: usize = 65;

/// The latest reading from each of a source's threads. Clones share them.
#[derive(Clone)]
pub struct SourceLoad(Arc<Readings>);

struct Readings {
    /// The bits of an `f32`: first for the source's thread, and then for each reader.
    fills: [AtomicU32; MAX_THREADS],
    updates: AtomicU64,
    records: AtomicU64,
    bytes: AtomicU64,
}

impl Default for SourceLoad {
    fn default() -> Self {
        let fills = std::array::from_fn(|_| 0.into());
        Self(Arc::new(Readings { fills, updates: 0.into(), records: 0.into(), bytes: 0.into() }))
    }
}

impl SourceLoad {
    /// Stores the fill of the fullest queue on the source's thread, and its total of records.
    pub fn set_of_source(&self, fill: f32, records: u64) {
        self.0.fills[0].store(fill.to_bits(), Ordering::Relaxed);
        self.0.records.store(records, Ordering::Relaxed);
        self.0.updates.fetch_add(1, Ordering::Relaxed);
    }

    /// Stores the fill of a reader's fullest buffer in the kernel, and adds the bytes that it has received
    /// since its last call.
    pub fn set_of_reader(&self, index: u8, fill: f32, new_bytes: u64) {
        self.0.fills[1 + usize::from(index)].store(fill.to_bits(), Ordering::Relaxed);
        self.0.bytes.fetch_add(new_bytes, Ordering::Relaxed);
    }

    /// The fill of the fullest queue, from 0 to 1.
    pub fn fill(&self) -> f32 {
        let fills = self.0.fills.iter().map(|bits| f32::from_bits(bits.load(Ordering::Relaxed)));
        fills.fold(0.0, f32::max).min(1.0)
    }

    /// How many readings the source's thread has given. It stops rising if that thread is stuck.
    pub fn updates(&self) -> u64 {
        self.0.updates.load(Ordering::Relaxed)
    }

    /// The slices and control events that have been received.
    pub fn records(&self) -> u64 {
        self.0.records.load(Ordering::Relaxed)
    }

    /// The bytes that have been received.
    pub fn bytes(&self) -> u64 {
        self.0.bytes.load(Ordering::Relaxed)
    }
}
