//! What is known of a detector: where each channel is, and how it responds.

mod cells;
mod csv;
mod file;
mod heading;
mod row;
mod workbook;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::csv::MapFile;
use crate::{Address, AddressMap, Event, Hit, PackedAddress, SortedHit};

/// The furthest that a channel's hits can be moved.
pub const MAX_OFFSET_NS: f64 = 4096.0;
const MAX_CHANNELS: usize = 16_384;

/// One row of a channel map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Channel {
    /// The crate.
    pub roc: u16,
    /// The module's VME slot.
    pub slot: u8,
    /// The module's input.
    pub channel: u8,
    /// What people call it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Its place across the detector, in any unit.
    pub x: f64,
    /// Its place down the detector.
    pub y: f64,
    /// Its response, as a share of the nominal. Charges are divided by this.
    #[serde(default = "nominal")]
    pub gain: f64,
    /// How late it is. This is taken off its hits' times.
    #[serde(default)]
    pub offset_ns: f64,
    /// Whether its hits are left out.
    #[serde(default)]
    pub mask: bool,
}

fn nominal() -> f64 {
    1.0
}

impl Channel {
    /// Where it is plugged in.
    pub fn address(&self) -> Address {
        Address { roc: self.roc, slot: self.slot, channel: self.channel }
    }

    /// The whole ticks that are added to its hits' times.
    pub fn shift_ticks(&self) -> i32 {
        -(self.offset_ns / f64::from(readout_wire::hit::TICK_NS)).round() as i32
    }

    fn check(&self) -> Result<(), String> {
        let Self { gain, offset_ns, x, y, .. } = *self;
        Address::new(self.roc, self.slot, self.channel)?;
        match () {
            () if !(0.01..=100.0).contains(&gain) => Err(format!("the gain {gain} is not from 0.01 to 100")),
            () if !(0.0..=MAX_OFFSET_NS).contains(&offset_ns.abs()) => {
                Err(format!("the offset {offset_ns} ns is beyond ±{MAX_OFFSET_NS}"))
            }
            () if !(x.is_finite() && y.is_finite()) => Err(format!("({x}, {y}) is not a place")),
            () => Ok(()),
        }
    }
}

/// A channel map that has been checked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Detector {
    /// The summed charge of 1 GeV, at nominal gain.
    pub counts_per_gev: Option<f64>,
    /// The most probable charge of a muon in one channel, at nominal gain.
    pub muon_counts: Option<f64>,
    channels: Vec<Channel>,
    directory: AddressMap<u32>,
}

impl Detector {
    /// An error comes with the index of the channel at fault.
    pub fn new(channels: Vec<Channel>) -> Result<Self, (usize, String)> {
        if !(1..=MAX_CHANNELS).contains(&channels.len()) {
            return Err((MAX_CHANNELS, format!("a map lists from 1 to {MAX_CHANNELS} channels")));
        }
        let mut directory = AddressMap::default();
        for (index, channel) in channels.iter().enumerate() {
            channel.check().map_err(|why| (index, why))?;
            let Some(input) =
                channel.address().packed_address().filter(|&input| directory.get(input).is_none())
            else {
                return Err((index, format!("channel {} is listed twice", channel.address())));
            };
            directory.insert(input, index as u32);
        }
        Ok(Self { channels, directory, ..Self::default() })
    }

    /// The detector that this and another part of it make.
    pub fn merged_with(&self, other: &Self) -> Result<Self, String> {
        let counts_per_gev = self.counts_per_gev;
        let muon_counts = self.muon_counts;
        if (counts_per_gev, muon_counts) != (other.counts_per_gev, other.muon_counts) {
            return Err("they differ in `counts_per_gev` or `muon_counts`".to_owned());
        }
        let new = other.channels.iter().filter(|channel| self.channel(channel.address()) != Some(channel));
        let both = Self::new(self.channels.iter().chain(new).cloned().collect()).map_err(|(_, why)| why)?;
        Ok(Self { counts_per_gev, muon_counts, ..both })
    }

    /// In the order in which they were listed.
    pub fn channels(&self) -> &[Channel] {
        &self.channels
    }

    /// A channel's place in that list.
    #[inline]
    pub fn index(&self, address: Address) -> Option<usize> {
        self.index_of(address.packed_address()?)
    }

    #[inline]
    fn index_of(&self, input: PackedAddress) -> Option<usize> {
        self.directory.get(input).map(|&index| index as usize)
    }

    /// The channel that is plugged in there.
    #[inline]
    pub fn channel(&self, address: Address) -> Option<&Channel> {
        self.index(address).map(|index| &self.channels[index])
    }

    /// An event's charge at nominal gain, given its member hits.
    pub fn nominal_charge(&self, event: &Event<'_>, hits: &[Hit]) -> f64 {
        let gain = |hit: &Hit| self.channel(hit.into()).map_or(1.0, |channel| channel.gain);
        let raw = hits.iter().map(|hit| u64::from(hit.charge)).sum();
        let nominal = hits.iter().map(|hit| f64::from(hit.charge) / gain(hit)).sum();
        MemberCharge { raw, nominal }.scale(event.charge)
    }

    /// A pulse's charge at nominal gain.
    #[inline]
    pub fn calibrate(&self, pulse: SortedHit) -> f64 {
        f64::from(pulse.charge())
            / self.index_of(pulse.packed_address()).map_or(1.0, |index| self.channels[index].gain)
    }
}

/// The summed charge of an event's member hits.
#[derive(Clone, Copy, Default)]
pub struct MemberCharge {
    /// As they were sent.
    pub raw: u64,
    /// At nominal gain.
    pub nominal: f64,
}

impl MemberCharge {
    /// The event's own `charge` at nominal gain. An engine may have set it, so the members give only the mean
    /// gain. With no members it stays as it is.
    #[inline]
    pub fn scale(self, charge: u64) -> f64 {
        match self.raw {
            raw if raw == charge => self.nominal,
            0 => charge as f64,
            raw => charge as f64 * self.nominal / raw as f64,
        }
    }
}
