//! A single hit with its fields unpacked, from an FADC250 or from a drift chamber.

use readout_wire::hit_word::{MAX_CHARGE, Port};

use crate::{Address, PackedAddress};

/// One FADC250 pulse. Hits sort by time, then ROC, port, channel and charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Hit {
    /// The time on the crate's clock, in steps of 4 ns.
    pub time_ns: i64,
    /// The crate's ROC id.
    pub roc: u16,
    /// The module's payload port, 1-16.
    pub port: u8,
    /// The module's VME slot, which follows from the port.
    pub slot: u8,
    /// The module's input, 0-15.
    pub channel: u8,
    /// The pulse integral, 0-8191.
    pub charge: u16,
    /// The number of the frame, which follows from the time.
    pub frame: u64,
}

impl Hit {
    /// Whether an FADC250 could have given the hit.
    #[inline]
    #[doc(hidden)]
    pub fn is_valid(&self) -> bool {
        let has_slot = Port::new(self.port.into()).is_some_and(|port| port.slot().0 == self.slot);
        has_slot && self.channel < 16 && u32::from(self.charge) <= MAX_CHARGE
    }

    /// Creates a hit from its fields. Returns `None` if no FADC250 could have given it.
    #[doc(hidden)]
    pub fn new(time_ns: i64, frame: u64, roc: u16, port: u8, channel: u8, charge: u16) -> Option<Self> {
        let slot = Port::new(port.into())?.slot().0;
        Some(Self { time_ns, roc, port, slot, channel, charge, frame }).filter(Self::is_valid)
    }

    /// A number that sorts as a valid hit does, and is compared without a branch.
    #[inline]
    #[doc(hidden)]
    pub fn sort_key(&self) -> i128 {
        let Self { time_ns, roc, port, channel, charge, .. } = *self;
        let rest =
            u64::from(roc) << 32 | u64::from(port) << 24 | u64::from(channel) << 16 | u64::from(charge);
        i128::from(time_ns) << 64 | i128::from(rest)
    }

    /// The channel that was hit. The hit must be valid.
    #[inline]
    #[doc(hidden)]
    pub fn packed_address(&self) -> PackedAddress {
        PackedAddress::new(self.roc, Port::from_index(self.port.wrapping_sub(1)), self.channel)
    }
}

impl From<&Hit> for Address {
    #[inline]
    fn from(hit: &Hit) -> Self {
        Self { roc: hit.roc, slot: hit.slot, channel: hit.channel }
    }
}

/// One drift chamber wire that fired.
pub struct DcrbHit {
    /// The time on the crate's clock.
    pub time_ns: i64,
    /// The crate's ROC id.
    pub roc: u16,
    /// The module's payload port, 1-16.
    pub port: u8,
    /// The module's VME slot, which follows from the port.
    pub slot: u8,
    /// The module's input, 0-95.
    pub channel: u8,
    /// The number of the frame, which follows from the time.
    pub frame: u64,
}
