//! The gridding kernel, which spreads a point over a few cells of a grid that is twice as fine as the image
//! needs, and the taper that this causes in the image.

use std::f64::consts::TAU;

use readout_kernels::Float;

/// The width of the patch of grid cells over which each point is spread. With this width, the aliasing error
/// is as small as the rounding error of `f32`.
pub const TAPS: usize = 8;

/// Along each axis of a point's patch of grid cells, how many cells precede the one that contains the point.
pub const TAPS_BEFORE: usize = TAPS / 2 - 1;

/// The number of positions within a grid cell for which the kernel's weights (taps) are tabulated. Weights
/// for the positions in between are interpolated.
const STEPS: usize = 1024;

/// The kernel, an "exponential of a semicircle", at a distance in cells from its centre.
fn kernel(distance: f64) -> f64 {
    let beta = 2.3 * TAPS as f64;
    let x = 2.0 * distance / TAPS as f64;
    (beta * ((1.0 - x * x).sqrt() - 1.0)).exp()
}

/// Returns the factor that undoes the taper at each of these frequencies, which are in turns per cell.
pub fn gains(frequencies: impl Iterator<Item = f64>) -> Vec<f64> {
    const SAMPLES_PER_CELL: usize = 8;
    let samples: [_; TAPS / 2 * SAMPLES_PER_CELL] = std::array::from_fn(|step| {
        let distance = (step as f64 + 0.5) / SAMPLES_PER_CELL as f64;
        (distance, kernel(distance))
    });
    let half_sum = |turns: f64| samples.iter().map(|(at, tap)| tap * (TAU * turns * at).cos()).sum::<f64>();
    frequencies.map(|turns| SAMPLES_PER_CELL as f64 / 2.0 / half_sum(turns)).collect()
}

/// Returns the factor that undoes the taper in each row, or each column, of an image.
pub fn gains_across(size: usize) -> Vec<f64> {
    gains((0..size).map(|x| (x as f64 - (size / 2) as f64) / (2 * size) as f64))
}

/// The kernel's weights for each of the [`STEPS`] positions within a grid cell, and for the cell's far edge.
pub struct TapTable(Box<[[f32; TAPS]; STEPS + 1]>);

impl TapTable {
    pub fn new() -> Self {
        let tap = |step, tap| kernel(tap as f64 - TAPS_BEFORE as f64 - step as f64 / STEPS as f64) as f32;
        Self(Box::new(std::array::from_fn(|step| std::array::from_fn(|index| tap(step, index)))))
    }

    /// Returns the weights of the patch around a point that is `fraction` of the way across its cell.
    #[inline(always)]
    pub fn at<const FUSED: bool>(&self, fraction: Fraction) -> [f32; TAPS] {
        let mut taps = [0.0; TAPS];
        for (index, tap) in taps.iter_mut().enumerate() {
            *tap = self.tap::<FUSED>(fraction, index);
        }
        taps
    }

    /// Returns one of those weights.
    #[inline(always)]
    pub fn tap<const FUSED: bool>(&self, Fraction(bits): Fraction, index: usize) -> f32 {
        const PER_STEP: u32 = 1 << (u32::BITS - STEPS.ilog2());
        let step = (bits / PER_STEP) as usize;
        let below = self.0[step][index];
        below
            .add_product::<FUSED>((bits % PER_STEP) as f32 / PER_STEP as f32, self.0[step + 1][index] - below)
    }
}

/// A place within a grid cell, in units of 2⁻³² of its width.
#[derive(Clone, Copy, Default)]
pub struct Fraction(u32);

impl Fraction {
    /// Divides a position, which is in cells and not negative, into its cell and its place in that cell.
    #[inline(always)]
    pub fn split(position: f64) -> (usize, Self) {
        let fixed_point = (position * (1_u64 << u32::BITS) as f64) as i64;
        ((fixed_point >> u32::BITS) as usize, Self(fixed_point as u32))
    }

    /// The place as a number from 0 to 1.
    #[inline(always)]
    pub fn get(self) -> f32 {
        self.0 as f32 / (1_u64 << u32::BITS) as f32
    }
}
