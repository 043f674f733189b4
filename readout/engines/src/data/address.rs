//! Where a channel is plugged in.

use std::fmt;
use std::str::FromStr;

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
        match readout_wire::hit::Port::of_slot(readout_wire::hit::Slot(slot)) {
            None => Err(format!("slot {slot} cannot hold an FADC250: those that can are 3-10 and 13-20")),
            Some(_) if channel > 15 => Err(format!("channel {channel} is not from 0 to 15")),
            Some(_) => Ok(Self { roc, slot, channel }),
        }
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

/// Finds things in a list by their addresses, at the cost of about two loads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directory {
    /// In order.
    rocs: Vec<u16>,
    /// For each of those, and each slot and channel, one more than the thing's index; or 0.
    crates: Vec<[[u32; 16]; 32]>,
}

impl Directory {
    /// The index of the thing at an address.
    #[inline]
    pub fn get(&self, Address { roc, slot, channel }: Address) -> Option<usize> {
        let slots = &self.crates[self.rocs.binary_search(&roc).ok()?];
        (*slots.get(usize::from(slot))?.get(usize::from(channel))? as usize).checked_sub(1)
    }

    /// Notes the index of the thing at an address that an FADC250 can have.
    pub fn insert(&mut self, Address { roc, slot, channel }: Address, index: usize) {
        let place = self.rocs.binary_search(&roc).unwrap_or_else(|place| {
            self.rocs.insert(place, roc);
            self.crates.insert(place, Default::default());
            place
        });
        self.crates[place][usize::from(slot)][usize::from(channel)] = index as u32 + 1;
    }
}
