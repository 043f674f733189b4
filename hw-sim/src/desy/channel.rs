//! Each crystal's cable and electronics.

use std::str::FromStr;

use rand::{RngExt, SeedableRng};
use readout_wire::hit::{MAX_CHARGE, Slot};
use serde::Serialize;

use super::settings::{MAX_HZ, within};
use super::{CRYSTALS, Random, SIDE, Settings};

/// The crystals fill these in order, 16 to each.
pub const SLOTS: [Slot; 2] = [Slot(3), Slot(4)];

const HOT_HZ: f64 = 1e6;

#[derive(Clone, Debug, Serialize)]
pub struct Channel {
    pub slot: u8,
    pub channel: u8,
    column: usize,
    row: usize,
    pub gain: f64,
    pub offset_ns: f64,
    pub threshold: u16,
    pub noise_hz: f64,
    dead: bool,
    hot: bool,
}

impl Channel {
    /// What the FADC makes of a pulse of this size, if anything.
    pub fn charge(&self, counts: f64) -> Option<u16> {
        let charge = ((counts + 0.5) as u16).min(MAX_CHARGE as u16);
        (charge >= self.threshold && !self.dead).then_some(charge)
    }
}

/// The channels, by crystal.
pub fn all(settings: &Settings) -> Vec<Channel> {
    let mut random = Random::seed_from_u64(settings.spread_seed);
    // Flat, with a standard deviation of 1: a Gaussian's tail would give gains below 0.
    let mut scatter = || random.random_range(-1.0..1.0) * 3f64.sqrt();
    let make = |crystal: usize| {
        let mut channel = Channel {
            slot: SLOTS[crystal / 16].0,
            channel: (crystal % 16) as u8,
            column: crystal % SIDE,
            row: crystal / SIDE,
            gain: 1.0 + scatter() * settings.gain_spread / 100.0,
            // Adding 0 keeps -0 out of the truth.
            offset_ns: 0.0 + scatter() * settings.offset_spread_ns,
            threshold: settings.threshold,
            noise_hz: settings.noise_hz,
            dead: false,
            hot: false,
        };
        let changes = settings.channel.iter().filter(|change| change.crystal == crystal);
        for setting in changes.flat_map(|change| &change.settings) {
            match *setting {
                Setting::Dead => channel.dead = true,
                Setting::Hot => (channel.hot, channel.noise_hz) = (true, HOT_HZ),
                Setting::Gain(gain) => channel.gain = gain,
                Setting::OffsetNs(offset_ns) => channel.offset_ns = offset_ns,
                Setting::Threshold(threshold) => channel.threshold = threshold,
                Setting::NoiseHz(noise_hz) => channel.noise_hz = noise_hz,
            }
        }
        channel
    };
    (0..CRYSTALS).map(make).collect()
}

/// One `--channel`.
#[derive(Clone, Debug)]
pub struct Change {
    crystal: usize,
    settings: Vec<Setting>,
}

#[derive(Clone, Copy, Debug)]
enum Setting {
    Dead,
    Hot,
    Gain(f64),
    OffsetNs(f64),
    Threshold(u16),
    NoiseHz(f64),
}

impl FromStr for Change {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let [slot, channel, settings] = text.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return Err("expected a slot, a channel and its settings, as in 3:12:dead".into());
        };
        let cabled_to = |crystal: usize| (Ok(SLOTS[crystal / 16].0), Ok(crystal % 16));
        let crystal = (0..CRYSTALS)
            .find(|&crystal| cabled_to(crystal) == (slot.parse(), channel.parse()))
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
