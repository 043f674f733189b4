//! Parses `--channel`, which overrides the settings of one channel.

use std::str::FromStr;

use readout_wire::hit_word::MAX_CHARGE;

use super::geometry::{CRYSTALS, SLOTS};
use crate::flag_parsers::{MAX_HZ, within};

/// The value of one `--channel` flag: a crystal, and the settings that it overrides.
#[derive(Clone, Debug)]
pub struct ChannelOverride {
    pub crystal: usize,
    pub settings: Vec<Setting>,
}

/// One of the comma-separated settings in a `--channel` flag.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    Dead,
    Hot,
    Gain(f64),
    OffsetNs(f64),
    Threshold(u16),
    NoiseHz(f64),
}

impl FromStr for ChannelOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let [slot, channel, settings] = text.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return Err("expected a slot, a channel and its settings, as in 3:12:dead".into());
        };
        let address_of = |crystal: usize| (Ok(SLOTS[crystal / 16].0), Ok(crystal % 16));
        let crystal = (0..CRYSTALS)
            .find(|&crystal| address_of(crystal) == (slot.parse(), channel.parse()))
            .ok_or("the crystals are on slot 3, channels 0-15, and slot 4, channels 0-8")?;
        Ok(Self { crystal, settings: settings.split(',').map(str::parse).collect::<Result<_, _>>()? })
    }
}

impl FromStr for Setting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            None if text == "dead" => Ok(Self::Dead),
            None if text == "hot" => Ok(Self::Hot),
            Some(("gain", value)) => within(0.0, 100.0)(value).map(Self::Gain),
            Some(("offset_ns", value)) => within(-1000.0, 1000.0)(value).map(Self::OffsetNs),
            Some(("threshold", value)) => {
                within(1.0, MAX_CHARGE.into())(value).map(|counts| Self::Threshold(counts.ceil() as u16))
            }
            Some(("noise_hz", value)) => within(0.0, MAX_HZ)(value).map(Self::NoiseHz),
            _ => Err("expected dead, hot, gain=, offset_ns=, threshold= or noise_hz=".into()),
        }
        .map_err(|why| format!("`{text}`: {why}"))
    }
}
