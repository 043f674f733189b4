//! Random arrival times of particles or noise: a Poisson process whose rate is steady or modulated by cosine
//! waves.

use std::f64::consts::TAU;
use std::str::FromStr;

use rand::RngExt;
use rand_distr::Exp1;
use readout_wire::hit_word::Slot;
use serde::Serialize;

use super::Random;
use super::geometry::SLOTS;
use crate::flag_parsers::within;

/// A modulation that multiplies a rate by 1 + depth × cos(2πft), with t on the same clock as the hits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Wave {
    hz: f64,
    depth: f64,
    /// The slot of the only FADC whose noise is modulated, or `None` for both FADCs.
    pub slot: Option<u8>,
}

impl FromStr for Wave {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |mut parts: std::str::SplitN<'_, char>| {
            let hz = within(0.01, 125e6)(parts.next()?).ok()?;
            let depth = within(0.0, 1.0)(parts.next()?).ok()?;
            let slot = match parts.next() {
                Some(text) => Some(text.parse().ok().filter(|&slot| SLOTS.contains(&Slot(slot)))?),
                None => None,
            };
            Some(Self { hz, depth, slot })
        };
        parse(text.splitn(3, ':'))
            .ok_or("expected a frequency, a depth from 0 to 1 and for hum perhaps slot 3 or 4, as in 50:0.1")
    }
}

/// One Poisson process, with the time of its next arrival.
pub struct Arrivals {
    /// The rate when every modulating wave is at its maximum. Arrivals are drawn at this rate, and some are
    /// then rejected to give the modulated rate.
    peak_hz: f64,
    waves: Vec<Wave>,
    /// The start of the current frame, from which `next_ns` counts.
    origin_ns: u64,
    pub next_ns: f64,
    /// The generator of the arrival times. The caller also uses it to draw each arrival's other properties.
    pub random: Random,
}

impl Arrivals {
    /// Creates a process that has no arrivals until [`Self::start`] is called.
    pub fn new(rate_hz: f64, waves: Vec<Wave>, random: Random) -> Self {
        let peak_hz = waves.iter().fold(rate_hz, |rate, wave| rate * (1.0 + wave.depth));
        Self { peak_hz, waves, origin_ns: 0, next_ns: f64::INFINITY, random }
    }

    pub fn start(&mut self, timestamp_ns: u64) {
        if self.peak_hz > 0.0 {
            self.origin_ns = timestamp_ns;
            self.next_ns = 0.0;
            self.draw();
        }
    }

    pub fn end_frame(&mut self, frame_ns: u32) {
        self.origin_ns += u64::from(frame_ns);
        self.next_ns -= f64::from(frame_ns);
    }

    /// Moves `next_ns` to the following arrival.
    fn draw(&mut self) {
        loop {
            self.next_ns += self.random.sample::<f64, _>(Exp1) * 1e9 / self.peak_hz;
            let seconds = (self.origin_ns as f64 + self.next_ns) * 1e-9;
            let acceptance = |wave: &Wave| {
                (1.0 + wave.depth * (TAU * (wave.hz * seconds).fract()).cos()) / (1.0 + wave.depth)
            };
            if self.waves.is_empty()
                || self.random.random::<f64>() < self.waves.iter().map(acceptance).product()
            {
                return;
            }
        }
    }

    /// If the next arrival is before `until_ns`, returns its time and draws the one after it.
    pub fn take_before(&mut self, until_ns: f64) -> Option<f64> {
        let time_ns = self.next_ns;
        (time_ns < until_ns).then(|| {
            self.draw();
            time_ns
        })
    }
}
