//! The FADC250 hit word, and the port and slot numbers that locate a module in its crate.

/// The FADC250 stamps hits in ticks of this length.
pub const TICK_NS: u32 = 4;

/// The number of ticks that a hit word can express, which is the length of the longest frame.
pub const MAX_TICKS: u32 = 1 << 14;

/// The charge at which the FADC250 saturates.
pub const MAX_CHARGE: u32 = (1 << CHANNEL_SHIFT) - 1;

/// The lowest bit of a hit word's tick.
pub const TICK_SHIFT: u32 = 17;
/// The lowest bit of a hit word's channel.
pub const CHANNEL_SHIFT: u32 = 13;

/// One FADC250 pulse: tick in bits 30-17, channel in 16-13, charge in 12-0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HitWord(pub u32);

impl HitWord {
    /// Packs a tick, a channel and a charge into a hit word. Each must fit in its field.
    pub fn new(tick: u32, channel: u8, charge: u16) -> Self {
        debug_assert!(tick < MAX_TICKS && channel < 16 && u32::from(charge) <= MAX_CHARGE);
        Self(tick << TICK_SHIFT | u32::from(channel) << CHANNEL_SHIFT | u32::from(charge))
    }

    /// Returns this hit with its time replaced by `tick`.
    #[inline(always)]
    pub fn with_tick(self, tick: u32) -> Self {
        Self(tick << TICK_SHIFT | self.0 & ((1 << TICK_SHIFT) - 1))
    }

    /// Ticks since the frame's start. The result includes bit 31 of the word, so that one comparison with the
    /// frame's length detects every word that is not a valid hit.
    #[inline(always)]
    pub fn tick(self) -> u32 {
        self.0 >> TICK_SHIFT
    }

    /// The number of the FADC250 input that saw the pulse, 0-15.
    #[inline(always)]
    pub fn channel(self) -> u8 {
        (self.0 >> CHANNEL_SHIFT & 0xf) as u8
    }

    /// The pulse integral, with pedestal and gain already applied.
    #[inline(always)]
    pub fn charge(self) -> u16 {
        (self.0 & MAX_CHARGE) as u16
    }
}

/// A VXS payload port, 1-16. The data identifies a module by its port, and people identify it by its
/// [`Slot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port(u8);

/// A VME slot, 3-10 or 13-20.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u8);

impl Port {
    /// The port with this number, if a crate has one.
    #[inline]
    pub fn new(number: u16) -> Option<Self> {
        (1..=16).contains(&number).then_some(Self(number as u8))
    }

    /// The port at a zero-based index: 0 gives port 1. The index is taken modulo 16.
    #[inline]
    pub fn from_index(index: u8) -> Self {
        Self(index % 16 + 1)
    }

    /// The VXS payload port of the VME slot `slot`, or `None` if that slot has no payload port.
    #[inline]
    pub fn of_slot(Slot(slot): Slot) -> Option<Self> {
        match slot {
            3..=10 => Some(Self(21 - 2 * slot)),
            13..=20 => Some(Self(2 * slot - 24)),
            _ => None,
        }
    }

    /// The port's number, 1-16.
    #[inline]
    pub fn number(self) -> u8 {
        self.0
    }

    /// The VME slot of this port. Ports count outwards from the switch slots in the middle of the crate: odd
    /// ports to the left, even ports to the right.
    #[inline]
    pub fn slot(self) -> Slot {
        Slot(if self.0 % 2 == 1 { 10 - self.0 / 2 } else { 12 + self.0 / 2 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_hit_words() {
        let fields = |word: HitWord| (word.channel(), word.charge(), word.tick() * TICK_NS);
        assert_eq!(fields(HitWord(0x4d1e_0b51)), (0, 2897, 39_484));
        assert_eq!(fields(HitWord(0x4d2d_2cb4)), (9, 3252, 39_512));
        assert_eq!(HitWord::new(39_512 / 4, 9, 3252), HitWord(0x4d2d_2cb4));
        assert!(HitWord(0x8000_0000).tick() >= MAX_TICKS);
    }

    #[test]
    fn ports_map_to_slots() {
        let slots: Vec<u8> = (0..=17).filter_map(Port::new).map(|port| port.slot().0).collect();
        assert_eq!(slots, [10, 13, 9, 14, 8, 15, 7, 16, 6, 17, 5, 18, 4, 19, 3, 20]);
        for slot in (0..=255).map(Slot) {
            assert_eq!(Port::of_slot(slot), (0..16).map(Port::from_index).find(|port| port.slot() == slot));
        }
    }
}
