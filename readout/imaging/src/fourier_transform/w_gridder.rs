//! Computes the image of points with a w term, as a sum of images without one.
//!
//! Write n − 1 as `middle (1 + offset)`, where `middle` is half of its lowest value, so that each pixel's
//! `offset` is from −1 to 1. The phase of `middle` is the same in every pixel, and goes into the points'
//! values. The rest is expanded as
//!
//! ```text
//! exp(−2πi w middle offset) = Σ coefficient(w) · factor(offset)
//! ```
//!
//! Each term is one gridding and FFT, multiplied pixel by pixel by its factor. A small phase needs few terms
//! of its Taylor series. For a larger one, the points are spread along w as they are along u and v, and each
//! plane of equal w is a term. The terms are independent, so threads share them out.

mod sorted_points;
mod term_transform;

use std::f64::consts::TAU;

use readout_kernels::Isa;

use self::sorted_points::SortedPoints;
use self::term_transform::TermTransform;
use super::Point;
use super::gridding_kernel::{TAPS, TapTable, gains, gains_across};
use super::w_term::{NEGLIGIBLE_RAD, WTerm, greatest_w};

/// From one plane to the next, the phase in the image's centre and corners changes by this many turns. That
/// makes the grid along w twice as fine as the image needs.
const PLANE_TURNS: f64 = 0.25;
/// The number of offsets for which the taper along w is tabulated.
const TAPER_STEPS: usize = 2048;
/// Each thread needs up to 20 bytes a pixel. There are only as many as have this many pixels between them.
const MAX_PIXELS_OF_THREADS: usize = 1 << 26;
/// Fewer points and pixels than this are not worth a second thread.
const MIN_SHARED_WORK: usize = 1 << 16;

/// How the w term of some points is expanded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expansion {
    /// This many terms of the Taylor series.
    Series(usize),
    /// At most this many planes.
    Planes(usize),
}

impl Expansion {
    /// Chooses the expansion that has fewer terms.
    pub fn of(points: &[Point], w_term: &WTerm) -> Self {
        let turns = greatest_w(points) * -w_term.middle();
        let mut size = 1.0;
        for terms in 1..=TAPS {
            size *= TAU * turns / terms as f64;
            if size < NEGLIGIBLE_RAD / 2.0 {
                return Self::Series(terms);
            }
        }
        Self::Planes(((turns / PLANE_TURNS) as usize).saturating_add(TAPS).min(TAPS * points.len()))
    }

    /// The number of Fourier transforms that the expansion takes.
    pub fn terms(self) -> usize {
        let (Self::Series(terms) | Self::Planes(terms)) = self;
        terms
    }
}

/// One term of an [`Expansion`].
#[derive(Clone, Copy)]
enum Term {
    /// The coefficient is `(−2πi w middle)^k / k!`, and the factor `offset^k`.
    Power(i32),
    /// The coefficient is the gridding kernel's weight at this plane, and the factor is the plane's phase.
    Plane(i64),
}

pub struct WGridder {
    size: usize,
    isa: Isa,
    taps: TapTable,
    points: SortedPoints,
    /// One for each thread that has been needed so far.
    transforms: Vec<TermTransform>,
    /// The factors that undo the taper in each row or column.
    gains: Vec<f64>,
    /// The factors that undo the taper along w, at equal steps from an offset of 0 to one of 1.
    gains_along_w: Vec<f64>,
}

impl WGridder {
    pub fn new(size: usize, isa: Isa) -> Self {
        Self {
            size,
            isa,
            taps: TapTable::new(),
            points: SortedPoints::default(),
            transforms: Vec::new(),
            gains: gains_across(size),
            gains_along_w: gains(
                (0..TAPER_STEPS + 2).map(|step| PLANE_TURNS * step as f64 / TAPER_STEPS as f64),
            ),
        }
    }

    /// Adds the image of `points` to `image`, on the cores that this thread may use.
    pub fn add(&mut self, points: &[Point], expansion: Expansion, w_term: &WTerm, image: &mut [f64]) {
        let terms = self.points.fill(points, expansion, w_term, self.size, self.isa);
        let threads = match points.len() + image.len() {
            ..MIN_SHARED_WORK => 1,
            _ => std::thread::available_parallelism().map_or(1, usize::from),
        };
        let threads = threads.min(terms.len()).min(MAX_PIXELS_OF_THREADS / image.len());
        while self.transforms.len() < threads {
            self.transforms.push(TermTransform::new(self.size, self.isa));
        }

        let add_share = |first: usize, transform: &mut TermTransform| {
            for &term in terms[first..].iter().step_by(threads) {
                transform.add(term, &self.points, &self.taps, w_term);
            }
        };
        let [own, others @ ..] = &mut self.transforms[..threads] else { return };
        std::thread::scope(|scope| {
            for (index, transform) in (1..).zip(&mut *others) {
                scope.spawn(move || add_share(index, transform));
            }
            add_share(0, own);
        });
        for other in others {
            own.sum.iter_mut().zip(&mut other.sum).for_each(|(sum, more)| *sum += std::mem::take(more));
        }

        let gain_along_w = |offset: f64| {
            let Expansion::Planes(_) = expansion else { return 1.0 };
            let at = offset.abs() * TAPER_STEPS as f64;
            let step = at as u32;
            let [below, above] = [0, 1].map(|next| self.gains_along_w[step as usize + next]);
            below + (at - f64::from(step)) * (above - below)
        };
        let rows = image.chunks_mut(self.size).zip(own.sum.chunks_mut(self.size)).zip(&self.gains);
        for (y, ((pixels, sums), row_gain)) in rows.enumerate() {
            for (((pixel, sum), gain), offset) in
                pixels.iter_mut().zip(sums).zip(&self.gains).zip(w_term.offsets(y))
            {
                *pixel += f64::from(std::mem::take(sum)) * row_gain * gain * gain_along_w(offset);
            }
        }
    }
}
