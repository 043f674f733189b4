//! Electron showers: how much charge each makes, and how the crystals share it.

use std::array;

use rand::RngExt;
use rand_distr::{Gamma, StandardNormal};

use super::settings::THRESHOLD;
use super::{CRYSTALS, Position, Random, SIDE, Settings};

/// Sharing a shower out is too slow to do a million times a second, so this many shapes are made beforehand.
const SHAPES: usize = 4096;

/// The beam's standard deviation along each axis, in crystals.
const SPOT: f64 = 0.1;

/// The core and the halo, each as its part of the energy and the scale of its logistic profile, in crystals.
const PROFILE: [(f64, f64); 2] = [(0.8, 0.11), (0.2, 0.5)];

/// A crystal's share fluctuates as if the energy came in lumps of this size.
const LUMP_GEV: f64 = 0.002;

pub struct Showers {
    peak: f64,
    sigma: f64,
    /// Each with the place where its electron struck.
    shapes: Vec<(Position, [f64; CRYSTALS])>,
}

impl Showers {
    pub fn new(settings: &Settings, random: &mut Random) -> Self {
        let (peak, middle) = (settings.peak(), (SIDE / 2) as f64);
        let centred: f64 = mean_shares(Position { column: middle, row: middle }).iter().sum();
        let shape = |_| {
            let mut near = |aim: f64| aim + SPOT * random.sample::<f64, _>(StandardNormal);
            let position =
                Position { column: near(settings.beam_at.column), row: near(settings.beam_at.row) };
            let mean = mean_shares(position);
            let lumps = mean.map(|share| {
                random.sample(Gamma::new(share * settings.beam_gev / LUMP_GEV, 1.0).expect("a share above 0"))
            });
            // Response and resolution are quoted for the sum that is read out, so the crystals above the
            // usual threshold must add up to it. Otherwise that threshold would bend every energy scan.
            let (contained, all) = (mean.iter().sum::<f64>() / centred, lumps.iter().sum::<f64>());
            let least = (f64::from(THRESHOLD) - 0.5) / (peak * contained) * all;
            let seen: f64 = lumps.iter().filter(|&&lumps| lumps >= least).sum();
            (position, lumps.map(|lumps| contained * lumps / if seen > 0.0 { seen } else { all }))
        };
        Self { peak, sigma: settings.sigma(), shapes: (0..SHAPES).map(shape).collect() }
    }

    /// Gives `deposit` each crystal's counts from one electron, and returns where that struck.
    pub fn draw(&self, random: &mut Random, mut deposit: impl FnMut(&mut Random, usize, f64)) -> Position {
        let (position, shares) = &self.shapes[random.random_range(0..SHAPES)];
        let counts = self.peak + self.sigma * random.sample::<f64, _>(StandardNormal);
        for (crystal, share) in shares.iter().enumerate() {
            deposit(random, crystal, counts * share);
        }
        *position
    }
}

/// The part of the energy that each crystal takes, on average. The rest leaks out of the sides.
fn mean_shares(at: Position) -> [f64; CRYSTALS] {
    let strip = |index: usize, centre: f64, scale: f64| {
        let below = |edge: f64| 1.0 / (1.0 + ((centre - edge) / scale).exp());
        below(index as f64 + 0.5) - below(index as f64 - 0.5)
    };
    array::from_fn(|crystal| {
        let part = |&(weight, scale): &(f64, f64)| {
            weight * strip(crystal % SIDE, at.column, scale) * strip(crystal / SIDE, at.row, scale)
        };
        PROFILE.iter().map(part).sum()
    })
}
