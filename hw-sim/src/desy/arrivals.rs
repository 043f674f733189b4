//! Things that happen at random times, at a rate that is steady or rides on some waves.

use std::f64::consts::TAU;
use std::str::FromStr;

use rand::RngExt;
use rand_distr::Exp1;
use serde::Serialize;

use super::Random;
use super::channel::SLOTS;
use super::settings::within;

/// It multiplies a rate by 1 + depth × cos(2πft), with t on the clock of the hits.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Wave {
    hz: f64,
    depth: f64,
    /// The only slot that picks it up.
    pub slot: Option<u8>,
}

impl FromStr for Wave {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |mut parts: std::str::SplitN<'_, char>| {
            let hz = within(0.01, 125e6)(parts.next()?).ok()?;
            let depth = within(0.0, 1.0)(parts.next()?).ok()?;
            let slot = parts
                .next()
                .map(|slot| {
                    slot.parse::<u8>().ok().filter(|slot| SLOTS.iter().any(|own| own.0 == *slot)).ok_or(())
                })
                .transpose()
                .ok()?;
            Some(Self { hz, depth, slot })
        };
        parse(text.splitn(3, ':'))
            .ok_or("expected a frequency, a depth from 0 to 1 and for hum perhaps slot 3 or 4, as in 50:0.1")
    }
}

pub struct Arrivals {
    /// At the top of every wave. Arrivals are drawn at this rate, and then thinned.
    top_hz: f64,
    waves: Vec<Wave>,
    /// The start of the frame in hand, from which `next_ns` counts.
    origin_ns: u64,
    pub next_ns: f64,
    /// Also for whatever else is drawn about each arrival.
    pub random: Random,
}

impl Arrivals {
    /// It must be [started](Self::start).
    pub fn new(rate_hz: f64, waves: Vec<Wave>, random: Random) -> Self {
        let top_hz = waves.iter().fold(rate_hz, |rate, wave| rate * (1.0 + wave.depth));
        Self { top_hz, waves, origin_ns: 0, next_ns: f64::INFINITY, random }
    }

    pub fn start(&mut self, timestamp_ns: u64) {
        if self.top_hz > 0.0 {
            (self.origin_ns, self.next_ns) = (timestamp_ns, 0.0);
            self.draw();
        }
    }

    pub fn end_frame(&mut self, frame_ns: u32) {
        self.origin_ns += u64::from(frame_ns);
        self.next_ns -= f64::from(frame_ns);
    }

    fn draw(&mut self) {
        loop {
            self.next_ns += self.random.sample::<f64, _>(Exp1) * 1e9 / self.top_hz;
            let seconds = (self.origin_ns as f64 + self.next_ns) * 1e-9;
            let share = |wave: &Wave| {
                (1.0 + wave.depth * (TAU * (wave.hz * seconds).fract()).cos()) / (1.0 + wave.depth)
            };
            if self.waves.is_empty() || self.random.random::<f64>() < self.waves.iter().map(share).product() {
                return;
            }
        }
    }

    /// Takes the next one, if it comes before `until_ns`.
    pub fn before(&mut self, until_ns: f64) -> Option<f64> {
        let time_ns = self.next_ns;
        (time_ns < until_ns).then(|| {
            self.draw();
            time_ns
        })
    }
}
