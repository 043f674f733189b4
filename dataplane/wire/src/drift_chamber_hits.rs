//! The hit format of the drift chamber readout board (DCRB). Two words list all the wires of a 48-wire group
//! that fired in one tick.
//!
//! ```text
//! group << 29 | wires 28-0,   tick << 19 | wires 47-29
//! ```

/// The DCRB stamps hits in ticks of this length.
pub const TICK_NS: u32 = 32;

const GROUP_CHANNELS: u32 = 48;

/// The wires of one group that fired in one tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern([u32; 2]);

impl Pattern {
    /// Parses a pair of DCRB hit words. Returns `None` unless the wire group is 0 or 1 and the hit time is
    /// less than `frame_ns`.
    pub fn parse(words: [u32; 2], frame_ns: u32) -> Option<Self> {
        Some(Self(words)).filter(|pattern| words[0] >> 29 < 2 && pattern.time_ns() < frame_ns)
    }

    /// The time since the frame's start.
    pub fn time_ns(self) -> u32 {
        (self.0[1] >> 19) * TICK_NS
    }

    /// The channels that fired, 0-95, in ascending order.
    pub fn channels(self) -> impl Iterator<Item = u8> {
        let [first, second] = self.0;
        let wires = u64::from(second % (1 << 19)) << 29 | u64::from(first % (1 << 29));
        let fired = (0..GROUP_CHANNELS).filter(move |wire| wires >> wire & 1 != 0);
        fired.map(move |wire| (GROUP_CHANNELS * (first >> 29) + wire) as u8)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_set_of_wires_is_decoded(
            group in 0..2u32,
            tick in 0..2048u32,
            wires in prop::collection::btree_set(0..48u32, 0..48),
        ) {
            let mut words = [group << 29, tick << 19];
            wires.iter().for_each(|&wire| words[usize::from(wire >= 29)] |= 1 << (wire % 29));
            let pattern = Pattern::parse(words, 65_536).unwrap();
            prop_assert!(pattern.channels().map(u32::from).eq(wires.iter().map(|wire| 48 * group + wire)));
            prop_assert_eq!(pattern.time_ns(), 32 * tick);
        }
    }

    #[test]
    fn a_pattern_names_its_channels() {
        let pattern = Pattern::parse([0x2000_0001, 0x0050_0001], 65_536).unwrap();
        assert_eq!((pattern.channels().collect::<Vec<_>>(), pattern.time_ns()), (vec![48, 77], 320));
        assert_eq!(Pattern::parse([0x4000_0001, 0], 65_536), None);
        assert_eq!(Pattern::parse([1, 0x4000_0000], 65_536), None);
    }
}
