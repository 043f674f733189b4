//! Electron showers: how much charge each makes, and how the crystals share it.

use std::array;

use rand::RngExt;
use rand_distr::{Gamma, StandardNormal};

use super::channel_properties::Channel;
use super::geometry::{CRYSTALS, Position, SIDE};
use super::settings::THRESHOLD;
use super::{Random, Settings};

/// The number of shower shapes that are computed in advance. Dividing a shower among the crystals is too slow
/// to do a million times a second.
const SHAPES: usize = 4096;

/// The standard deviation of the beam spot along each axis, in crystal widths.
const SPOT_SIGMA: f64 = 0.1;

/// A shower's transverse profile has two parts, a core and a halo. Each pair gives that part's fraction of
/// the energy, and the scale of its logistic distribution in crystal widths.
const PROFILE: [(f64, f64); 2] = [(0.8, 0.11), (0.2, 0.5)];

/// A crystal's share of a shower fluctuates as if the energy were deposited in units of this size.
const LUMP_GEV: f64 = 0.002;

/// The lowest channel gain that [`Shape::scale`] allows for when it makes up for the charge lost below the
/// threshold. A lower gain is treated as this value.
const MIN_GAIN: f64 = 0.5;

/// How one shower's energy is divided among the crystals.
struct Shape {
    /// Where the shower's electron struck.
    position: Position,
    /// The energy that stays in the array of crystals, relative to that of a shower from a centred beam.
    contained: f64,
    /// Each crystal's share of the energy, in arbitrary units.
    shares: [f64; CRYSTALS],
    /// One pair for each crystal: its share of the energy times its channel's gain, and that share alone. The
    /// pairs are sorted by their first value, largest first.
    descending: [(f64, f64); CRYSTALS],
}

impl Shape {
    /// Returns the factor that converts each crystal's share of the energy to ADC counts. It is chosen so
    /// that the crystals above the default threshold sum to `counts` at nominal gain. The response and the
    /// resolution are defined for that sum, and without this choice the threshold would make the sum
    /// nonlinear and its peak wider.
    fn scale(&self, counts: f64) -> f64 {
        let threshold = f64::from(THRESHOLD) - 0.5;
        let (_, mut above_threshold) = self.descending[0];
        for &(signal, share) in &self.descending[1..] {
            if signal * counts < threshold * (above_threshold + share) {
                // This crystal is below the threshold, and leaving it out of the sum raises the scale factor.
                // Cap the factor, so that the crystal stays just below the threshold.
                return (counts / above_threshold).min(0.999_999 * threshold / signal);
            }
            above_threshold += share;
        }
        counts / above_threshold
    }
}

/// A generator of electron showers at the beam's energy and position.
pub struct Showers {
    peak: f64,
    sigma: f64,
    shapes: Vec<Shape>,
}

impl Showers {
    pub fn new(settings: &Settings, channels: &[Channel], random: &mut Random) -> Self {
        // A shower that is one standard deviation off centre along each axis leaves as much energy in the
        // array as the average shower of a centred beam.
        let typical = (SIDE / 2) as f64 + SPOT_SIGMA;
        let centred: f64 = mean_shares(Position { column: typical, row: typical }).iter().sum();
        let shape = |_| {
            let mut near = |aim: f64| aim + SPOT_SIGMA * random.sample::<f64, _>(StandardNormal);
            let position =
                Position { column: near(settings.beam_at.column), row: near(settings.beam_at.row) };
            let mean = mean_shares(position);
            let shares = mean.map(|share| {
                random.sample(Gamma::new(share * settings.beam_gev / LUMP_GEV, 1.0).expect("a share above 0"))
            });
            let signal = |crystal: usize| shares[crystal] * channels[crystal].gain.max(MIN_GAIN);
            let mut descending = array::from_fn(|crystal| (signal(crystal), shares[crystal]));
            descending.sort_by(|a, b| b.0.total_cmp(&a.0));
            Shape { position, contained: mean.iter().sum::<f64>() / centred, shares, descending }
        };
        Self { peak: settings.peak(), sigma: settings.sigma(), shapes: (0..SHAPES).map(shape).collect() }
    }

    /// Generates one random electron, calls `deposit` with each crystal and its charge, and returns where the
    /// electron struck.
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

/// The mean fraction of a shower's energy in each crystal. The remainder leaks out of the sides of the array.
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
