//! The channel map: each channel's address, detector, position, gain and time offset.

mod detector;
mod map_file;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::detector::{Calibration, Detector};
pub use self::map_file::MapFile;
use crate::{Address, AddressMap, Hit, PackedAddress};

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
    /// The detector that the channel is part of.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detector: String,
    /// The channel's position across the detector, in any unit. It is left out if the channel has no place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub x: Option<f64>,
    /// The channel's position down the detector, in the same unit as `x`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub y: Option<f64>,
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
    /// Creates a channel with no name, detector or place, and with the nominal gain and no offset.
    pub fn at(Address { roc, slot, channel }: Address) -> Self {
        let name = String::new();
        let detector = String::new();
        Self { roc, slot, channel, name, detector, x: None, y: None, gain: 1.0, offset_ns: 0.0, mask: false }
    }

    /// The channel's `x` and `y`, if it has a place.
    pub fn place(&self) -> Option<[f64; 2]> {
        Some([self.x?, self.y?])
    }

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
        match (x, y) {
            (Some(x), Some(y)) if !(x.is_finite() && y.is_finite()) => {
                Err(format!("({x}, {y}) is not a place"))
            }
            (Some(_), None) => {
                Err("`y` is empty; leave `x` empty too if the channel has no place".to_owned())
            }
            (None, Some(_)) => {
                Err("`x` is empty; leave `y` empty too if the channel has no place".to_owned())
            }
            _ => Ok(()),
        }
    }
}

/// A validated channel map, with the calibration of each of its detectors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChannelMap {
    channels: Vec<Channel>,
    /// Each channel's index in `channels`.
    indices: AddressMap<u32>,
    /// The detectors, in the order of their first channels. The channels that name none make one with no
    /// name.
    detectors: Vec<Detector>,
    /// For each channel, its detector's index in `detectors`.
    detector_indices: Vec<usize>,
}

impl ChannelMap {
    /// Validates a list of channels. An error holds the index of the invalid channel, and the reason.
    pub fn new(channels: Vec<Channel>) -> Result<Self, (usize, String)> {
        if !(1..=MAX_CHANNELS).contains(&channels.len()) {
            return Err((MAX_CHANNELS, format!("a map lists from 1 to {MAX_CHANNELS} channels")));
        }
        let mut indices = AddressMap::default();
        let mut detectors = Vec::new();
        let mut detector_indices = Vec::new();
        let mut by_name = BTreeMap::new();
        for (index, channel) in channels.iter().enumerate() {
            channel.check().map_err(|why| (index, why))?;
            let Some(packed) =
                channel.address().packed_address().filter(|&packed| indices.get(packed).is_none())
            else {
                return Err((index, format!("channel {} is listed twice", channel.address())));
            };
            indices.insert(packed, index as u32);
            let detector = *by_name.entry(channel.detector.to_ascii_lowercase()).or_insert_with(|| {
                detectors.push(Detector::new(&channel.detector));
                detectors.len() - 1
            });
            detectors[detector].add(packed);
            detector_indices.push(detector);
        }
        Ok(Self { channels, indices, detectors, detector_indices })
    }

    /// Combines two maps. Fails if they disagree about a channel, or about a detector's calibration.
    pub fn merged_with(&self, other: &Self) -> Result<Self, String> {
        let differs = |ours: &Detector| {
            other.detector(&ours.name).is_some_and(|theirs| theirs.calibration != ours.calibration)
        };
        if self.detectors.iter().any(differs) {
            return Err("they differ in `counts_per_gev` or `muon_counts`".to_owned());
        }
        let new = other.channels.iter().filter(|channel| self.channel(channel.address()) != Some(channel));
        let mut both =
            Self::new(self.channels.iter().chain(new).cloned().collect()).map_err(|(_, why)| why)?;
        both.set_calibrations(|name| Some(self.detector(name).or(other.detector(name))?.calibration));
        Ok(both)
    }

    /// Sets each detector's calibration, given its name.
    pub fn set_calibrations(&mut self, calibration_of: impl Fn(&str) -> Option<Calibration>) {
        for detector in &mut self.detectors {
            detector.calibration = calibration_of(&detector.name).unwrap_or_default();
        }
    }

    /// The detectors, in the order of their first channels.
    pub fn detectors(&self) -> &[Detector] {
        &self.detectors
    }

    /// Returns the detector with this name, in any letter case.
    pub fn detector(&self, name: &str) -> Option<&Detector> {
        self.detectors.iter().find(|detector| detector.name.eq_ignore_ascii_case(name))
    }

    /// Returns the detector of the channel at `index` in [`Self::channels`].
    pub fn detector_of(&self, index: usize) -> &Detector {
        &self.detectors[self.detector_indices[index]]
    }

    /// Whether any detector has a `counts_per_gev`.
    pub fn has_energy_scale(&self) -> bool {
        self.detectors.iter().any(|detector| detector.calibration.counts_per_gev.is_some())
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

    /// Like [`Self::index`], for a packed address.
    #[inline]
    pub fn index_of(&self, packed: PackedAddress) -> Option<usize> {
        self.indices.get(packed).map(|&index| index as usize)
    }

    /// Returns the channel at `address`, if the map lists it.
    #[inline]
    pub fn channel(&self, address: Address) -> Option<&Channel> {
        self.index(address).map(|index| &self.channels[index])
    }

    /// Converts an event's `charge` to nominal gain, given its member hits.
    pub fn nominal_charge(&self, charge: u64, hits: &[Hit]) -> f64 {
        let gain = |hit: &Hit| self.channel(hit.into()).map_or(1.0, |channel| channel.gain);
        let raw = hits.iter().map(|hit| u64::from(hit.charge)).sum();
        let nominal = hits.iter().map(|hit| f64::from(hit.charge) / gain(hit)).sum();
        MemberCharge { raw, nominal }.scale(charge)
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
