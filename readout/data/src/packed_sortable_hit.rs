//! A hit packed into one 64-bit word, so that sorting the words sorts the hits.

use readout_wire::hit_word::{HitWord, TICK_NS};

use crate::{Address, Hit, PackedAddress};

/// A packed hit, timed from the start of its frame. From the highest bits down: the tick, the
/// [`PackedAddress`] and the charge. Packed hits therefore sort in the same order as [`Hit`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortedHit(u64);

impl SortedHit {
    const ADDRESS_SHIFT: u32 = 13;
    const TICK_SHIFT: u32 = Self::ADDRESS_SHIFT + PackedAddress::BITS;

    /// Packs a hit word. `module` is the address of channel 0 of the module that sent it.
    #[inline]
    pub fn new(module: PackedAddress, word: HitWord) -> Self {
        // The channel and the charge have the same bit positions in a `HitWord` as in a `SortedHit`.
        let tick = u64::from(word.tick());
        let channel_and_charge = u64::from(word.with_tick(0).0);
        Self(tick << Self::TICK_SHIFT | u64::from(module.0) << Self::ADDRESS_SHIFT | channel_and_charge)
    }

    /// Packs the address and the charge of a hit, and leaves out its time.
    #[inline]
    pub fn untimed(hit: &Hit) -> Self {
        Self(u64::from(hit.packed_address().0) << Self::ADDRESS_SHIFT | u64::from(hit.charge))
    }

    /// The channel that was hit.
    #[inline]
    pub fn packed_address(self) -> PackedAddress {
        PackedAddress((self.0 >> Self::ADDRESS_SHIFT) as u32 % (1 << PackedAddress::BITS))
    }

    /// The pulse integral, 0-8191.
    #[inline]
    pub fn charge(self) -> u16 {
        HitWord(self.0 as u32).charge()
    }

    #[inline]
    pub(crate) fn time_ns(self, frame_start_ns: i64) -> i64 {
        frame_start_ns + (self.0 >> Self::TICK_SHIFT) as i64 * i64::from(TICK_NS)
    }

    /// Unpacks the hit, given the number and the start of its frame.
    #[inline]
    pub(crate) fn unpack(self, frame: u64, frame_start_ns: i64) -> Hit {
        let Address { roc, slot, channel } = self.packed_address().address();
        let port = self.packed_address().port().number();
        Hit { time_ns: self.time_ns(frame_start_ns), roc, port, slot, channel, charge: self.charge(), frame }
    }
}
