//! A set of the clock ticks of one frame, for picking hits out of unsorted banks by their time.

use std::ops::Range;

use readout_wire::hit_word::{HitWord, MAX_TICKS, TICK_NS};

/// One bit for each tick of a frame.
pub struct TickSet(Box<[u64; MAX_TICKS as usize / 64]>);

impl TickSet {
    /// Empties the set.
    pub fn clear(&mut self) {
        self.0.fill(0);
    }

    /// Adds the ticks whose times are in `time_ns`, in a frame that covers `frame_ns`.
    pub fn insert(&mut self, time_ns: &Range<i64>, frame_ns: &Range<i64>) {
        let [mut tick, end] = [time_ns.start, time_ns.end].map(|time_ns| {
            ((time_ns.clamp(frame_ns.start, frame_ns.end) - frame_ns.start) as u32).div_ceil(TICK_NS)
        });
        while tick < end {
            let count = (end - tick).min(64 - tick % 64);
            self.0[tick as usize / 64] |= u64::MAX >> (64 - count) << (tick % 64);
            tick += count;
        }
    }

    /// Whether the tick of a hit is in the set.
    #[inline]
    pub fn contains(&self, word: HitWord) -> bool {
        let tick = word.tick() % MAX_TICKS;
        self.0[tick as usize / 64] >> (tick % 64) & 1 == 1
    }
}

impl Default for TickSet {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}
