//! Electron showers: how much charge each makes, and how the crystals share it.

use std::array;

use rand::RngExt;
use rand_distr::{Gamma, StandardNormal};

use super::channel::Channel;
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

/// What a channel of lower gain than this loses to its threshold is not made up for.
const LEAST_GAIN: f64 = 0.5;

/// How one shower is shared out.
struct Shape {
    /// Where its electron struck.
    position: Position,
    /// The energy that stays in the array, as a share of that of a centred beam.
    contained: f64,
    /// By crystal, in any unit.
    shares: [f64; CRYSTALS],
    /// Each share times its channel's gain, and the share itself, the largest first.
    descending: [(f64, f64); CRYSTALS],
}

impl Shape {
    /// The counts for each unit of a share, such that the crystals above the usual threshold add up to
    /// `counts` at nominal gain. Response and resolution are quoted for that sum, which the threshold would
    /// otherwise bend and widen.
    fn scale(&self, counts: f64) -> f64 {
        let least = f64::from(THRESHOLD) - 0.5;
        let (_, mut seen) = self.descending[0];
        for &(signal, share) in &self.descending[1..] {
            if signal * counts < least * (seen + share) {
                // If leaving this crystal out would lift it over the threshold, it stays just under.
                return (counts / seen).min(0.999_999 * least / signal);
            }
            seen += share;
        }
        counts / seen
    }
}

pub struct Showers {
    peak: f64,
    sigma: f64,
    shapes: Vec<Shape>,
}

impl Showers {
    pub fn new(settings: &Settings, channels: &[Channel], random: &mut Random) -> Self {
        // One standard deviation off along each axis gives the mean over the beam's spot.
        let typical = (SIDE / 2) as f64 + SPOT;
        let centred: f64 = mean_shares(Position { column: typical, row: typical }).iter().sum();
        let shape = |_| {
            let mut near = |aim: f64| aim + SPOT * random.sample::<f64, _>(StandardNormal);
            let position =
                Position { column: near(settings.beam_at.column), row: near(settings.beam_at.row) };
            let mean = mean_shares(position);
            let shares = mean.map(|share| {
                random.sample(Gamma::new(share * settings.beam_gev / LUMP_GEV, 1.0).expect("a share above 0"))
            });
            let signal = |crystal: usize| shares[crystal] * channels[crystal].gain.max(LEAST_GAIN);
            let mut descending = array::from_fn(|crystal| (signal(crystal), shares[crystal]));
            descending.sort_by(|a, b| b.0.total_cmp(&a.0));
            Shape { position, contained: mean.iter().sum::<f64>() / centred, shares, descending }
        };
        Self { peak: settings.peak(), sigma: settings.sigma(), shapes: (0..SHAPES).map(shape).collect() }
    }

    /// Gives `deposit` each crystal's counts from one electron, and returns where that struck.
    pub fn draw(&self, random: &mut Random, mut deposit: impl FnMut(&mut Random, usize, f64)) -> Position {
        let shape = &self.shapes[random.random_range(0..SHAPES)];
        let counts = shape.contained * (self.peak + self.sigma * random.sample::<f64, _>(StandardNormal));
        let scale = shape.scale(counts);
        for (crystal, share) in shape.shares.iter().enumerate() {
            deposit(random, crystal, scale * share);
        }
        shape.position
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
