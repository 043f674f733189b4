//! One detector of a channel map: its name, its channels and its calibration.

use readout_wire::hit_word::Port;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AddressMap, PackedAddress};

/// How a detector's charges relate to energy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    /// The summed charge that 1 GeV of deposited energy gives, at nominal gain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts_per_gev: Option<f64>,
    /// The most probable charge of a muon in one channel, at nominal gain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub muon_counts: Option<f64>,
}

/// The channels of a map that have the same `detector`.
#[derive(Clone, Debug, PartialEq)]
pub struct Detector {
    /// The name, as the detector's first channel spells it. It is empty for the channels that name none.
    pub name: String,
    /// The detector's energy scale.
    pub calibration: Calibration,
    /// For each module, by the address of its channel 0, a bit for each channel that the detector has there.
    modules: AddressMap<u16>,
    channels: usize,
}

impl Detector {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            calibration: Calibration::default(),
            modules: AddressMap::default(),
            channels: 0,
        }
    }

    pub(super) fn add(&mut self, PackedAddress(address): PackedAddress) {
        let module = PackedAddress(address / 16 * 16);
        self.modules.insert(module, self.modules.get(module).unwrap_or(&0) | 1 << (address % 16));
        self.channels += 1;
    }

    /// The number of the detector's channels.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// Whether a channel is part of the detector.
    pub fn has(&self, PackedAddress(address): PackedAddress) -> bool {
        self.modules.get(PackedAddress(address / 16 * 16)).is_some_and(|bits| bits >> (address % 16) & 1 == 1)
    }

    /// Returns a bit for each of a module's channels that is part of the detector.
    #[inline]
    pub fn channels_of(&self, roc: u16, port: Port) -> u16 {
        self.modules.get(PackedAddress::new(roc, port, 0)).copied().unwrap_or(0)
    }
}
