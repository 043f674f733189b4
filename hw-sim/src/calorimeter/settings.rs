//! The command-line flags of the calorimeter model.

use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, value_parser};
use readout_wire::hit_word::MAX_CHARGE;
use serde::Serialize;

use super::channel_override::ChannelOverride;
use super::geometry::Position;
use super::poisson_arrivals::Wave;
use crate::flag_parsers::{MAX_HZ, list, within};

/// The flags that generate hits in another way, and so cannot be combined with the calorimeter's.
pub const CONFLICTING_FLAGS: [&str; 5] = ["replay", "workload", "hits", "crates", "ports"];

/// The default of `--threshold`. `--counts-per-gev` and `--resolution` describe the summed charge of the hits
/// that pass this threshold.
pub const THRESHOLD: u16 = 10;

/// The calorimeter's flags. The truth file omits the flags that only configure channels, because it lists
/// every channel's resulting settings.
#[derive(Clone, Debug, Args, Serialize)]
#[group(requires = "scenario", conflicts_with_all = CONFLICTING_FLAGS)]
pub struct Settings {
    /// The electrons' energy
    #[arg(long, default_value_t = 3.0, value_parser = within(0.1, 100.0), value_name = "GEV",
          allow_negative_numbers = true)]
    pub beam_gev: f64,
    /// The electrons' rate; 0 turns the beam off
    #[arg(long, default_value_t = 5000.0, value_parser = within(0.0, MAX_HZ), value_name = "HZ",
          allow_negative_numbers = true)]
    pub beam_hz: f64,
    /// Where the electrons strike, in crystals from 0: 2.5,2 is between the centre crystal and the next
    #[arg(long, default_value = "2,2", value_name = "COLUMN,ROW", allow_hyphen_values = true)]
    pub beam_at: Position,
    /// The summed charge of a shower, for each GeV
    #[arg(long, default_value_t = 1500.0, value_parser = within(1.0, 1e5), value_name = "COUNTS",
          allow_negative_numbers = true)]
    pub counts_per_gev: f64,
    /// How much the charge per GeV changes with each GeV: -2 makes a 5 GeV shower 10% too small
    #[arg(long, default_value_t = 0.0, value_parser = within(-50.0, 50.0), value_name = "PERCENT",
          allow_negative_numbers = true)]
    pub nonlinearity: f64,
    /// The terms of the energy resolution, each in percent at 1 GeV
    #[arg(long, default_value = "2.5,1,1", value_name = "STOCHASTIC,NOISE,CONSTANT")]
    pub resolution: Resolution,
    /// The rate of cosmic muons that cross the array
    #[arg(long, default_value_t = 20.0, value_parser = within(0.0, MAX_HZ), value_name = "HZ",
          allow_negative_numbers = true)]
    pub muon_hz: f64,
    /// The standard deviation of each hit's time
    #[arg(long, default_value_t = 4.0, value_parser = within(0.0, 100.0), value_name = "NS",
          allow_negative_numbers = true)]
    pub jitter_ns: f64,
    /// The rate of noise hits in each channel
    #[arg(long, default_value_t = 10_000.0, value_parser = within(0.0, MAX_HZ), value_name = "HZ",
          allow_negative_numbers = true)]
    #[serde(skip)]
    pub noise_hz: f64,
    /// Make the noise rise and fall, as in 50:0.1, or only in one slot, as in 1234:0.2:4. May be repeated
    #[arg(long, value_name = "HZ:DEPTH[:SLOT]")]
    pub hum: Vec<Wave>,
    /// Make the beam's rate rise and fall, as in 12.5:0.8. May be repeated
    #[arg(long, value_name = "HZ:DEPTH", value_parser = wave_without_slot)]
    pub beam_structure: Vec<Wave>,
    /// The least charge that makes a hit
    #[arg(long, default_value_t = THRESHOLD, value_name = "COUNTS",
          value_parser = value_parser!(u16).range(1..=i64::from(MAX_CHARGE)))]
    #[serde(skip)]
    pub threshold: u16,
    /// Scatter the channels' gains about 1, with this standard deviation
    #[arg(long, default_value_t = 0.0, value_parser = within(0.0, 50.0), value_name = "PERCENT",
          allow_negative_numbers = true)]
    #[serde(skip)]
    pub gain_spread: f64,
    /// Scatter the channels' time offsets about 0, with this standard deviation
    #[arg(long, default_value_t = 0.0, value_parser = within(0.0, 500.0), value_name = "NS",
          allow_negative_numbers = true)]
    #[serde(skip)]
    pub offset_spread_ns: f64,
    /// The seed of the scattered gains and offsets. --seed leaves them alone, so that a calibration holds for
    /// other runs
    #[arg(long, default_value_t = 1, value_name = "SEED")]
    #[serde(skip)]
    pub spread_seed: u64,
    /// Change one channel, as in 3:12:dead or 4:0:gain=1.2,offset_ns=-8. The settings are dead, hot,
    /// gain=, offset_ns=, threshold= and noise_hz=. May be repeated
    #[arg(long, value_name = "SLOT:CHANNEL:SETTINGS")]
    #[serde(skip)]
    pub channel: Vec<ChannelOverride>,
    /// Write every particle of either scenario as CSV
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub truth_events: Option<PathBuf>,
}

impl Settings {
    /// The mean summed charge of a shower in the centre crystal.
    pub fn peak(&self) -> f64 {
        self.counts_per_gev * self.beam_gev * (1.0 + self.nonlinearity / 100.0 * self.beam_gev)
    }

    /// The standard deviation of the summed charge of a shower in the centre crystal.
    pub fn sigma(&self) -> f64 {
        let Resolution { stochastic, noise, constant } = self.resolution;
        let gev = self.beam_gev;
        self.peak() * (stochastic / gev.sqrt()).hypot(noise / gev).hypot(constant) / 100.0
    }
}

/// The three terms of the energy resolution, each in percent at 1 GeV.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Resolution {
    stochastic: f64,
    noise: f64,
    constant: f64,
}

impl FromStr for Resolution {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [stochastic, noise, constant] =
            list(text, 0.0, 50.0).ok_or("expected three percentages from 0 to 50, as in 2.5,1,1")?;
        Ok(Self { stochastic, noise, constant })
    }
}

fn wave_without_slot(text: &str) -> Result<Wave, &'static str> {
    let wave = text.parse::<Wave>().ok().filter(|wave| wave.slot.is_none());
    wave.ok_or("expected a frequency and a depth from 0 to 1, as in 12.5:0.8")
}
