//! The w term: the phase `w (n − 1)` that the curvature of the sky adds to a point's fringe.

use std::f64::consts::TAU;
use std::sync::OnceLock;

use readout_kernels::Float;

use super::{Complex32, Point};

/// A phase that stays below this in every pixel is left out. It is as small as the transforms' other errors.
pub const NEGLIGIBLE_RAD: f64 = 1e-6;

/// How much of the w term some points need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// The phase is the sum of one for the pixel's column and one for its row.
    Separable,
    EachPixel,
}

/// The value of n − 1 in each pixel of an image.
pub struct WTerm {
    size: usize,
    /// The square of the direction cosine of each column, or of each row.
    squares: Vec<f64>,
    /// The value in the corners, which is the lowest.
    pub lowest: f64,
    /// The most by which a pixel's value differs from the sum of the values of its column and its row.
    inseparable: f64,
    /// The central row, and then those that are further from it. Rows at equal distances are equal.
    rows: OnceLock<Vec<f64>>,
}

/// Returns n − 1 at direction cosines whose squares add up to `sum`. Beyond the horizon, n is taken as 0.
#[inline(always)]
fn n_minus_1(sum: f64) -> f64 {
    let sum = sum.min(1.0);
    -sum / (1.0 + (1.0 - sum).sqrt())
}

impl WTerm {
    pub fn new(size: usize, cell_rad: f64) -> Self {
        let edge = (cell_rad * (size / 2) as f64).powi(2);
        let lowest = n_minus_1(2.0 * edge);
        let inseparable = if 2.0 * edge < 1.0 { 2.0 * n_minus_1(edge) - lowest } else { 1.0 };
        let squares = (0..size).map(|at| (cell_rad * at.abs_diff(size / 2) as f64).powi(2)).collect();
        Self { size, squares, lowest, inseparable, rows: OnceLock::new() }
    }

    #[inline]
    pub fn need(&self, points: &[Point]) -> Need {
        let rad = TAU * greatest_w(points);
        if rad * -self.lowest < NEGLIGIBLE_RAD {
            Need::Nothing
        } else if rad * self.inseparable < NEGLIGIBLE_RAD {
            Need::Separable
        } else {
            Need::EachPixel
        }
    }

    /// The value that is midway between those of the centre and the corners.
    pub fn middle(&self) -> f64 {
        self.lowest / 2.0
    }

    /// How far each value of the row `y` is from [`Self::middle`], from −1 in the centre to 1 in the corners.
    #[inline(always)]
    pub fn offsets(&self, y: usize) -> impl Iterator<Item = f64> {
        let scale = self.middle().recip();
        let row = self.squares[y];
        self.squares.iter().map(move |column| n_minus_1(column + row) * scale - 1.0)
    }

    /// The values of the row with index `y`. The image is square, so the central row is also the central
    /// column.
    pub fn row(&self, y: usize) -> &[f64] {
        let half = self.size / 2;
        let row = |row: f64| self.squares.iter().map(move |column| n_minus_1(column + row));
        let rows =
            self.rows.get_or_init(|| self.squares[..=half].iter().rev().copied().flat_map(row).collect());
        &rows[y.abs_diff(half) * self.size..][..self.size]
    }
}

/// Returns the greatest absolute value of w.
#[inline]
pub fn greatest_w(points: &[Point]) -> f64 {
    // Numbers that are not negative are in the order of their bits, which are quicker to compare.
    f64::from_bits(points.iter().fold(0, |greatest, point| point.w.abs().to_bits().max(greatest)))
}

/// Returns exp(2πi `turns`).
#[inline(always)]
pub fn phasor<const FUSED: bool>(turns: f64) -> Complex32 {
    Complex32::new(cos_turns::<FUSED>(turns), cos_turns::<FUSED>(turns - 0.25))
}

/// Returns cos(2π `turns`) to 2e-7, in a form that the compiler vectorises.
#[inline(always)]
pub fn cos_turns<const FUSED: bool>(turns: f64) -> f32 {
    /// The Taylor series of sin(x) / x, in falling powers of x².
    const SERIES: [f32; 6] =
        [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
    let x = (TAU * (0.25 - (turns - turns.round_ties_even()).abs())) as f32;
    let mut sum = 0.0;
    for coefficient in SERIES {
        sum = coefficient.add_product::<FUSED>(sum, x * x);
    }
    sum * x
}
