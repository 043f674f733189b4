//! Where the particles of one reaction strike the calorimeter, and with what energy. Lengths are in crystal
//! widths, and the centre of the first crystal is at (0, 0).

use std::f64::consts::TAU;
use std::ops::Range;

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus as Random;

pub const COLUMNS: usize = 36;
pub const ROWS: usize = 30;

/// The target is on the calorimeter's axis, this far in front of it.
const TARGET_DISTANCE: f64 = 60.0;
const CENTRE: [f64; 2] = [(COLUMNS - 1) as f64 / 2.0, (ROWS - 1) as f64 / 2.0];
const PI0_MASS_GEV: f64 = 0.134_976_8;
const PI0_GEV: Range<f64> = 1.5..3.5;
const BACKGROUND_GEV: Range<f64> = 0.1..2.0;
/// A photon is in the acceptance if it has this much energy, and strikes no crystal of the outer ring.
const MIN_PHOTON_GEV: f64 = 0.15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pi0,
    Charged,
    Photon,
}

/// A particle that makes a shower.
#[derive(Clone, Copy)]
pub struct Photon {
    pub gev: f64,
    pub x: f64,
    pub y: f64,
}

pub struct Reaction {
    pub kind: Kind,
    /// The particles that fly towards the calorimeter's plane.
    pub photons: [Option<Photon>; 2],
}

impl Photon {
    /// Follows a momentum from the target to the calorimeter's plane.
    fn along([x, y, z]: [f64; 3]) -> Option<Self> {
        let gev = (x * x + y * y + z * z).sqrt();
        (z > 0.0).then(|| Self {
            gev,
            x: CENTRE[0] + TARGET_DISTANCE * x / z,
            y: CENTRE[1] + TARGET_DISTANCE * y / z,
        })
    }

    fn is_accepted(self) -> bool {
        let is_inside = |place: f64, count: usize| (0.5..count as f64 - 1.5).contains(&place);
        self.gev >= MIN_PHOTON_GEV && is_inside(self.x, COLUMNS) && is_inside(self.y, ROWS)
    }
}

impl Reaction {
    pub fn draw(kind: Kind, random: &mut Random) -> Self {
        let [x, y] = CENTRE.map(|half| random.random_range(-half..half));
        let length = (x * x + y * y + TARGET_DISTANCE * TARGET_DISTANCE).sqrt();
        let direction = [x, y, TARGET_DISTANCE].map(|part| part / length);
        let photons = match kind {
            Kind::Pi0 => decay(direction, random).map(Photon::along),
            Kind::Charged | Kind::Photon => {
                let gev = random.random_range(BACKGROUND_GEV);
                [Photon::along(direction.map(|part| gev * part)), None]
            }
        };
        Self { kind, photons }
    }

    /// Whether this is a decay with both photons in the acceptance.
    pub fn is_accepted(&self) -> bool {
        self.photons.iter().all(|photon| photon.is_some_and(Photon::is_accepted))
    }
}

/// Returns the momenta of the photons of a pion that flies in `direction`. In its own frame they leave back
/// to back, in any direction.
fn decay(direction: [f64; 3], random: &mut Random) -> [[f64; 3]; 2] {
    let gamma = random.random_range(PI0_GEV) / PI0_MASS_GEV;
    let beta_gamma = (gamma * gamma - 1.0).sqrt();
    let z: f64 = random.random_range(-1.0..1.0);
    let (sine, cosine) = random.random_range(0.0..TAU).sin_cos();
    let across = (1.0 - z * z).sqrt();
    [0.5, -0.5].map(|side: f64| {
        let at_rest = [across * cosine, across * sine, z].map(|part| side * PI0_MASS_GEV * part);
        let along: f64 = at_rest.iter().zip(direction).map(|(part, unit)| part * unit).sum();
        let boost = (gamma - 1.0) * along + beta_gamma * PI0_MASS_GEV / 2.0;
        std::array::from_fn(|axis| at_rest[axis] + boost * direction[axis])
    })
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_photons_of_a_decay_have_the_mass_of_a_pion() {
        let mut random = Random::seed_from_u64(3);
        for _ in 0..100 {
            let [a, b] = decay([0.6, 0.0, 0.8], &mut random);
            let dot = |a: [f64; 3], b: [f64; 3]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let mass = (2.0 * ((dot(a, a) * dot(b, b)).sqrt() - dot(a, b))).sqrt();
            assert!((mass - PI0_MASS_GEV).abs() < 1e-9, "{mass}");
            assert!(PI0_GEV.contains(&(dot(a, a).sqrt() + dot(b, b).sqrt())));
        }
    }
}
