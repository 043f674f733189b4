//! The readout channel of each crystal: its slot and channel number, gain, time offset, threshold and noise
//! rate.

use rand::{RngExt, SeedableRng};
use readout_wire::hit_word::MAX_CHARGE;
use serde::Serialize;

use super::channel_override::Setting;
use super::geometry::{CRYSTALS, SIDE, SLOTS};
use super::{Random, Settings};

/// The noise rate of a channel that `--channel` marks as `hot`, meaning very noisy.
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
    /// The charge that the FADC reports for a pulse of `counts`. `None` if the channel is dead or the pulse
    /// is below threshold.
    pub fn charge(&self, counts: f64) -> Option<u16> {
        let charge = ((counts + 0.5) as u16).min(MAX_CHARGE as u16);
        (charge >= self.threshold && !self.dead).then_some(charge)
    }
}

/// Creates every crystal's channel, with the random spreads and the `--channel` overrides applied.
pub fn all(settings: &Settings) -> Vec<Channel> {
    let mut random = Random::seed_from_u64(settings.spread_seed);
    // Draws a random number with a standard deviation of 1. It is uniform and not Gaussian, because a
    // Gaussian's tail would give negative gains.
    let mut scatter = || random.random_range(-1.0..1.0) * 3f64.sqrt();
    let make = |crystal: usize| {
        let mut channel = Channel {
            slot: SLOTS[crystal / 16].0,
            channel: (crystal % 16) as u8,
            column: crystal % SIDE,
            row: crystal / SIDE,
            gain: 1.0 + scatter() * settings.gain_spread / 100.0,
            // Adding 0 turns -0 into 0, which keeps `-0.0` out of the truth file.
            offset_ns: 0.0 + scatter() * settings.offset_spread_ns,
            threshold: settings.threshold,
            noise_hz: settings.noise_hz,
            dead: false,
            hot: false,
        };
        let overrides = settings.channel.iter().filter(|change| change.crystal == crystal);
        for setting in overrides.flat_map(|change| &change.settings) {
            match *setting {
                Setting::Dead => channel.dead = true,
                Setting::Hot => {
                    channel.hot = true;
                    channel.noise_hz = HOT_HZ;
                }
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
