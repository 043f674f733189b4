//! The address of an FADC channel: its crate, slot and channel number.

use std::fmt;
use std::str::FromStr;

use readout_wire::hit_word::{Port, Slot};

/// Where a detector channel is plugged in. As text it is `ROC-SLOT-CHANNEL`, such as `1-3-12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// The crate's ROC id.
    pub roc: u16,
    /// The module's VME slot.
    pub slot: u8,
    /// The module's input, 0-15.
    pub channel: u8,
}

impl Address {
    /// Creates an address. Fails if no FADC250 can have that slot and channel.
    pub fn new(roc: u16, slot: u8, channel: u8) -> Result<Self, String> {
        match Port::of_slot(Slot(slot)) {
            None => Err(format!("slot {slot} cannot hold an FADC250: those that can are 3-10 and 13-20")),
            Some(_) if channel > 15 => Err(format!("channel {channel} is not from 0 to 15")),
            Some(_) => Ok(Self { roc, slot, channel }),
        }
    }

    /// Packs the address into one number. Returns `None` if no FADC250 can have its slot and channel.
    #[inline]
    pub fn packed_address(self) -> Option<PackedAddress> {
        let port = Port::of_slot(Slot(self.slot)).filter(|_| self.channel < 16)?;
        Some(PackedAddress::new(self.roc, port, self.channel))
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (roc, rest) = text.split_once('-')?;
            let (slot, channel) = rest.split_once('-')?;
            Some(Self::new(roc.trim().parse().ok()?, slot.trim().parse().ok()?, channel.trim().parse().ok()?))
        };
        parse().unwrap_or_else(|| Err(format!("{text:?} is not ROC-SLOT-CHANNEL, such as \"1-3-12\"")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.roc, self.slot, self.channel)
    }
}

/// An [`Address`] as one number. From the highest bits down: the ROC id, the port minus 1, and the channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PackedAddress(pub(crate) u32);

impl PackedAddress {
    pub(crate) const BITS: u32 = 24;

    /// Packs an address. `channel` must be below 16.
    #[inline]
    pub fn new(roc: u16, port: Port, channel: u8) -> Self {
        Self(u32::from(roc) << 8 | u32::from(port.number() - 1) << 4 | u32::from(channel))
    }

    #[inline]
    pub(crate) fn port(self) -> Port {
        Port::from_index(self.0 as u8 >> 4)
    }

    /// Unpacks the address.
    #[inline]
    pub fn address(self) -> Address {
        Address { roc: (self.0 >> 8) as u16, slot: self.port().slot().0, channel: self.0 as u8 % 16 }
    }
}
