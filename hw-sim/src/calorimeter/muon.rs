//! Simulates cosmic muons, as straight tracks that pass down through the rows of crystals.

use std::f64::consts::FRAC_PI_2;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::Random;
use super::geometry::{Position, SIDE};

/// The most probable charge that a muon deposits in a crystal.
pub const PEAK_COUNTS: f64 = 40.0;

/// The scale parameter of the Moyal distribution of a muon's charge in one crystal. The distribution's full
/// width at half maximum is 3.6 times this.
const WIDTH_COUNTS: f64 = 4.0;

/// Generates one random muon. For each row that it crosses, calls `deposit` with the crystal and the charge
/// left there. Returns the position at which the muon crosses the middle row.
pub fn draw(random: &mut Random, mut deposit: impl FnMut(&mut Random, usize, f64)) -> Position {
    let edges = -0.5..SIDE as f64 - 0.5;
    let middle = (SIDE / 2) as f64;
    let slope = loop {
        let zenith = random.random_range(-FRAC_PI_2..FRAC_PI_2);
        // The flux is proportional to cos² of the zenith angle, and projecting onto a horizontal row adds a
        // factor of cos.
        if random.random_bool(zenith.cos().powi(3)) {
            break zenith.tan();
        }
    };
    let column = random.random_range(edges.clone());
    for row in 0..SIDE {
        let column = column + slope * (row as f64 - middle);
        if edges.contains(&column) {
            // For a normally distributed z, -ln z² follows Moyal's approximation to the Landau distribution,
            // with its mode at 0.
            let moyal = -random.sample::<f64, _>(StandardNormal).powi(2).ln();
            deposit(random, row * SIDE + (column + 0.5) as usize, PEAK_COUNTS + WIDTH_COUNTS * moyal);
        }
    }
    Position { column, row: middle }
}
