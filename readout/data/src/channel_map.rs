//! The detector's channel map: each channel's address, position, gain and time offset.

mod map_file;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::map_file::MapFile;
use crate::{Address, AddressMap, Event, Hit, PackedAddress, SortedHit};

/// The largest time offset that a channel may have, in either direction.
pub const MAX_OFFSET_NS: f64 = 4096.0;
const MAX_CHANNELS: usize = 16_384;

/// One row of a channel map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Channel {
    /// The crate's ROC id.
    pub roc: u16,
    /// The module's VME slot.
    pub slot: u8,
    /// The module's input, 0-15.
    pub channel: u8,
    /// A label for the channel.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The channel's position across the detector, in any unit.
    pub x: f64,
    /// The channel's position down the detector, in the same unit as `x`.
    pub y: f64,
    /// The channel's response relative to the nominal one. Its charges are divided by this.
    #[serde(default = "nominal_gain")]
    pub gain: f64,
    /// The channel's delay, which is subtracted from the times of its hits.
    #[serde(default)]
    pub offset_ns: f64,
    /// Whether the channel's hits are discarded.
    #[serde(default)]
    pub mask: bool,
}

fn nominal_gain() -> f64 {
    1.0
}

impl Channel {
    /// The channel's crate, slot and input.
    pub fn address(&self) -> Address {
        Address { roc: self.roc, slot: self.slot, channel: self.channel }
    }

    /// The number of 4 ns ticks to add to the times of the channel's hits, to correct for `offset_ns`.
    pub fn shift_ticks(&self) -> i32 {
        -(self.offset_ns / f64::from(readout_wire::hit_word::TICK_NS)).round() as i32
    }

    fn check(&self) -> Result<(), String> {
        let Self { gain, offset_ns, x, y, .. } = *self;
        Address::new(self.roc, self.slot, self.channel)?;
        if !(0.01..=100.0).contains(&gain) {
            return Err(format!("the gain {gain} is not from 0.01 to 100"));
        }
        if !(0.0..=MAX_OFFSET_NS).contains(&offset_ns.abs()) {
            return Err(format!("the offset {offset_ns} ns is beyond ±{MAX_OFFSET_NS}"));
        }
        if !(x.is_finite() && y.is_finite()) {
            return Err(format!("({x}, {y}) is not a place"));
        }
        Ok(())
    }
}

/// A validated channel map, with the detector's energy scale.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChannelMap {
    /// The summed charge that 1 GeV of deposited energy gives, at nominal gain.
    pub counts_per_gev: Option<f64>,
    /// The most probable charge of a muon in one channel, at nominal gain.
    pub muon_counts: Option<f64>,
    channels: Vec<Channel>,
    /// Each channel's index in `channels`.
    indices: AddressMap<u32>,
}

impl ChannelMap {
    /// Validates a list of channels. An error holds the index of the invalid channel, and the reason.
    pub fn new(channels: Vec<Channel>) -> Result<Self, (usize, String)> {
        if !(1..=MAX_CHANNELS).contains(&channels.len()) {
            return Err((MAX_CHANNELS, format!("a map lists from 1 to {MAX_CHANNELS} channels")));
        }
        let mut indices = AddressMap::default();
        for (index, channel) in channels.iter().enumerate() {
            channel.check().map_err(|why| (index, why))?;
            let Some(packed) =
                channel.address().packed_address().filter(|&packed| indices.get(packed).is_none())
            else {
                return Err((index, format!("channel {} is listed twice", channel.address())));
            };
            indices.insert(packed, index as u32);
        }
        Ok(Self { channels, indices, ..Self::default() })
    }

    /// Combines the maps of two parts of one detector. Fails if they disagree about a channel or the energy
    /// scale.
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

    /// The channels, in the order in which the map lists them.
    pub fn channels(&self) -> &[Channel] {
        &self.channels
    }

    /// Returns the index in [`Self::channels`] of the channel at `address`.
    #[inline]
    pub fn index(&self, address: Address) -> Option<usize> {
        self.index_of(address.packed_address()?)
    }

    #[inline]
    fn index_of(&self, packed: PackedAddress) -> Option<usize> {
        self.indices.get(packed).map(|&index| index as usize)
    }

    /// Returns the channel at `address`, if the map lists it.
    #[inline]
    pub fn channel(&self, address: Address) -> Option<&Channel> {
        self.index(address).map(|index| &self.channels[index])
    }

    /// Returns an event's charge at nominal gain, given its member hits.
    pub fn nominal_charge(&self, event: &Event<'_>, hits: &[Hit]) -> f64 {
        let gain = |hit: &Hit| self.channel(hit.into()).map_or(1.0, |channel| channel.gain);
        let raw = hits.iter().map(|hit| u64::from(hit.charge)).sum();
        let nominal = hits.iter().map(|hit| f64::from(hit.charge) / gain(hit)).sum();
        MemberCharge { raw, nominal }.scale(event.charge)
    }

    /// Returns a hit's charge at nominal gain. A channel that is not in the map has a gain of 1.
    #[inline]
    pub fn calibrate(&self, hit: SortedHit) -> f64 {
        f64::from(hit.charge())
            / self.index_of(hit.packed_address()).map_or(1.0, |index| self.channels[index].gain)
    }
}

/// The summed charge of an event's member hits.
#[derive(Clone, Copy, Default)]
pub struct MemberCharge {
    /// The sum before calibration.
    pub raw: u64,
    /// The sum after each hit's charge has been divided by its channel's gain.
    pub nominal: f64,
}

impl MemberCharge {
    /// Converts an event's `charge` to nominal gain, by dividing it by the mean gain of the event's hits. The
    /// hits' own sum is not used, because an engine may have changed the event's charge. If the event has no
    /// hits, `charge` is returned unchanged.
    #[inline]
    pub fn scale(self, charge: u64) -> f64 {
        match self.raw {
            raw if raw == charge => self.nominal,
            0 => charge as f64,
            raw => charge as f64 * self.nominal / raw as f64,
        }
    }
}
