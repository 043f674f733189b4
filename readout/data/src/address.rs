//! Where a channel is plugged in.

use std::fmt;
use std::str::FromStr;

use readout_wire::hit::{Port, Slot};

use super::Hit;

/// A crate, a VME slot and a channel. It is written `1-3-12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "as for `Hit`")]
pub struct Address {
    pub roc: u16,
    pub slot: u8,
    pub channel: u8,
}

impl Address {
    /// Fails unless an FADC250 can be there.
    pub fn new(roc: u16, slot: u8, channel: u8) -> Result<Self, String> {
        match Port::of_slot(Slot(slot)) {
            None => Err(format!("slot {slot} cannot hold an FADC250: those that can are 3-10 and 13-20")),
            Some(_) if channel > 15 => Err(format!("channel {channel} is not from 0 to 15")),
            Some(_) => Ok(Self { roc, slot, channel }),
        }
    }

    /// `None` unless an FADC250 can be there.
    #[inline]
    pub fn packed_address(self) -> Option<PackedAddress> {
        let port = Port::of_slot(Slot(self.slot)).filter(|_| self.channel < 16)?;
        Some(PackedAddress::new(self.roc, port, self.channel))
    }
}

impl From<&Hit> for Address {
    #[inline]
    fn from(hit: &Hit) -> Self {
        Self { roc: hit.roc, slot: hit.slot, channel: hit.channel }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (roc, (slot, channel)) =
                text.split_once('-').and_then(|(roc, rest)| Some((roc, rest.split_once('-')?)))?;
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

/// An address as one number: the ROC, the port less one, and the channel.
#[derive(Clone, Copy)]
pub struct PackedAddress(pub(super) u32);

impl PackedAddress {
    pub const BITS: u32 = 24;

    #[inline]
    pub fn new(roc: u16, port: Port, channel: u8) -> Self {
        Self(u32::from(roc) << 8 | u32::from(port.number() - 1) << 4 | u32::from(channel))
    }

    #[inline]
    pub fn port(self) -> Port {
        Port::from_index(self.0 as u8 >> 4)
    }

    #[inline]
    pub fn address(self) -> Address {
        Address { roc: (self.0 >> 8) as u16, slot: self.port().slot().0, channel: self.0 as u8 % 16 }
    }
}

/// Keeps something for each of some inputs, and finds it at the cost of two loads.
#[derive(Clone, Debug, PartialEq)]
pub struct AddressMap<T> {
    /// For each ROC up to the highest.
    crates: Vec<Option<Box<[Option<T>; 256]>>>,
}

impl<T> AddressMap<T> {
    #[inline]
    pub fn get(&self, PackedAddress(input): PackedAddress) -> Option<&T> {
        self.crates.get(input as usize / 256)?.as_ref()?[input as usize % 256].as_ref()
    }

    pub fn insert(&mut self, PackedAddress(input): PackedAddress, value: T) {
        let roc = input as usize / 256;
        self.crates.resize_with(self.crates.len().max(roc + 1), || None);
        self.crates[roc].get_or_insert_with(|| Box::new([const { None }; 256]))[input as usize % 256] =
            Some(value);
    }
}

impl<T> Default for AddressMap<T> {
    fn default() -> Self {
        Self { crates: Vec::new() }
    }
}
