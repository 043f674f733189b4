//! Cosmic muons: straight tracks down through the rows.

use std::f64::consts::FRAC_PI_2;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::{Position, Random, SIDE};

/// The most probable deposit in a crystal.
pub const PEAK_COUNTS: f64 = 40.0;

/// The scale of its Moyal distribution, whose full width at half maximum is 3.6 times this.
const WIDTH_COUNTS: f64 = 4.0;

/// Gives `deposit` one crystal of each row that a muon crosses, and returns where it passes the middle row.
pub fn draw(random: &mut Random, mut deposit: impl FnMut(&mut Random, usize, f64)) -> Position {
    let edges = -0.5..SIDE as f64 - 0.5;
    let middle = (SIDE / 2) as f64;
    let slope = loop {
        let zenith = random.random_range(-FRAC_PI_2..FRAC_PI_2);
        // The flux goes as cos², and a level row presents a further cos to it.
        if random.random_bool(zenith.cos().powi(3)) {
            break zenith.tan();
        }
    };
    let column = random.random_range(edges.clone());
    for row in 0..SIDE {
        let column = column + slope * (row as f64 - middle);
        if edges.contains(&column) {
            // -ln z² of a normal z follows Moyal's approximation to the Landau, with its mode at 0.
            let moyal = -random.sample::<f64, _>(StandardNormal).powi(2).ln();
            deposit(random, row * SIDE + (column + 0.5) as usize, PEAK_COUNTS + WIDTH_COUNTS * moyal);
        }
    }
    Position { column, row: middle }
}
