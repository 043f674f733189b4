//! Computes the image of points with a w term, as a weighted sum of images without one.
//!
//! Write n − 1 as `middle + offset`, where `middle` is half of its lowest value. The phase of `middle` is the
//! same in every pixel, and goes into the points' values. The rest is expanded as
//!
//! ```text
//! exp(−2πi w offset) = Σ coefficient(w) · factor(offset)
//! ```
//!
//! with real factors. Each term is then one pass of the [`Gridder`], multiplied pixel by pixel by its factor.
//! A small phase needs few terms of its Taylor series. For a larger one, the points are spread along w as
//! they are along u and v, and each plane of equal w gives two terms.

use std::f64::consts::TAU;

use readout_kernels::{Isa, VectorLoop};
use rustfft::num_complex::{Complex32, Complex64};

use super::Point;
use super::gridder::{Gridder, TAPS, TAPS_BEFORE, kernel, taper};
use super::w_term::{NEGLIGIBLE_RAD, WTerm, cos_turns, greatest_w};

/// Up to this phase, the Taylor series has fewer terms than the planes give.
const MAX_SERIES_RAD: f64 = 2.0;
/// From one plane to the next, the phase in the image's centre and corners changes by this many turns. That
/// makes the grid along w twice as fine as the image needs.
const PLANE_TURNS: f64 = 0.25;
/// The number of offsets for which the taper along w is tabulated.
const TAPER_STEPS: usize = 2048;

/// The terms into which the w term of some points is expanded.
pub enum Expansion {
    /// This many terms of the Taylor series.
    Series(usize),
    /// The planes that some point is spread over, by their w in units of the distance between planes.
    Planes(Vec<f64>),
}

impl Expansion {
    /// Chooses the expansion. For planes, it replaces each point of negative w by its mirror image, which
    /// halves their number, and sorts the points by their first plane.
    pub fn of(points: &mut [Point], w_term: &WTerm) -> Self {
        let rad = TAU * greatest_w(points) * -middle(w_term);
        if rad <= MAX_SERIES_RAD {
            let sizes =
                (1..).scan(1.0, |size, power| Some(std::mem::replace(size, *size * rad / f64::from(power))));
            return Self::Series(sizes.take_while(|&size| size >= NEGLIGIBLE_RAD / 2.0).count());
        }
        for point in points.iter_mut().filter(|point| point.w < 0.0) {
            *point = Point { u: -point.u, v: -point.v, w: -point.w, value: point.value.conj(), ..*point };
        }
        // Within a plane the order is kept, since consecutive points are mostly close on the grid.
        points.sort_by_cached_key(|point| first_plane(point, w_term) as i64);
        let mut planes = Vec::<f64>::new();
        for first in points.iter().map(|point| first_plane(point, w_term)) {
            let last = planes.last().copied().unwrap_or(f64::MIN);
            if first + (TAPS - 1) as f64 > last {
                planes.extend((0..TAPS).map(|tap| first + tap as f64).filter(|&plane| plane > last));
            }
        }
        Self::Planes(planes)
    }

    /// The number of Fourier transforms that the expansion takes.
    pub fn transforms(&self) -> usize {
        match self {
            Self::Series(terms) => *terms,
            Self::Planes(planes) => 2 * planes.len(),
        }
    }
}

fn middle(w_term: &WTerm) -> f64 {
    w_term.lowest / 2.0
}

/// A point's w, in units of the distance between planes.
#[inline]
fn position(point: &Point, w_term: &WTerm) -> f64 {
    point.w * -middle(w_term) / PLANE_TURNS
}

#[inline]
fn first_plane(point: &Point, w_term: &WTerm) -> f64 {
    position(point, w_term).floor() - TAPS_BEFORE as f64
}

/// The buffers for an expansion. They are allocated when they are first needed.
#[derive(Default)]
pub struct WGridder {
    /// The image of one term, before it is multiplied by its factor.
    term: Vec<f64>,
    /// The sum over the planes, before the taper along w is divided out.
    tapered: Vec<f64>,
    /// The factor that undoes that taper, at equal steps from an offset of 0 to the greatest.
    gains: Vec<f64>,
}

/// What an expansion works with.
pub struct Job<'a> {
    pub isa: Isa,
    pub w_term: &'a WTerm,
    /// Must be blank, and is left blank.
    pub gridder: &'a mut Gridder,
    /// The points, as [`Expansion::of`] has left them. Their values are overwritten.
    pub points: &'a mut [Point],
    /// The image to add to.
    pub image: &'a mut [f64],
}

impl WGridder {
    pub fn add(&mut self, expansion: &Expansion, job: Job<'_>) {
        self.term.resize(job.image.len(), 0.0);
        let middle = middle(job.w_term);
        for point in &mut *job.points {
            let phasor = Complex64::cis(-TAU * (point.w * middle).fract());
            point.value *= Complex32::new(phasor.re as f32, phasor.im as f32);
        }
        match expansion {
            Expansion::Series(terms) => self.add_series(*terms, job),
            Expansion::Planes(planes) => self.add_planes(planes, job),
        }
    }

    /// The coefficients are `(−2πi w middle)^k / k!`, and the factors `(offset / middle)^k`.
    fn add_series(&mut self, terms: usize, Job { w_term, gridder, points, image, .. }: Job<'_>) {
        let middle = middle(w_term);
        for power in 0..terms as i32 {
            gridder.spread(points);
            gridder.transform(&mut self.term);
            move_weighted(&mut self.term, image, w_term, |offset| offset.powi(power));
            let step = -TAU * middle / f64::from(power + 1);
            for point in &mut *points {
                point.value *= Complex32::new(0.0, (step * point.w) as f32);
            }
        }
    }

    fn add_planes(&mut self, planes: &[f64], Job { isa, w_term, gridder, points, image }: Job<'_>) {
        const CHUNK: usize = 256;
        self.tapered.resize(image.len(), 0.0);
        let mut weighted = [Point::default(); CHUNK];
        for &plane in planes {
            let start = points.partition_point(|point| first_plane(point, w_term) + (TAPS as f64) <= plane);
            let end = points.partition_point(|point| first_plane(point, w_term) <= plane);
            // The plane's image is complex, and the gridder gives only a real part. Re(−i z) is Im(z).
            for (rotation, shift) in [(Complex32::ONE, 0.0), (-Complex32::I, 0.25)] {
                for points in points[start..end].chunks(CHUNK) {
                    for (weighted, point) in weighted.iter_mut().zip(points) {
                        let tap = kernel(plane - position(point, w_term)) as f32;
                        *weighted = Point { value: point.value * rotation * tap, ..*point };
                    }
                    gridder.spread(&weighted[..points.len()]);
                }
                gridder.transform(&mut self.term);
                let (term, sum) = (&mut self.term[..], &mut self.tapered[..]);
                isa.vectorise(AddPlane { term, sum, w_term, turns: plane * PLANE_TURNS, shift });
            }
        }
        if self.gains.is_empty() {
            let gain = |step| taper(PLANE_TURNS * step as f64 / TAPER_STEPS as f64).recip();
            self.gains.extend((0..TAPER_STEPS + 2).map(gain));
        }
        move_weighted(&mut self.tapered, image, w_term, |offset| {
            let at = offset.abs() * TAPER_STEPS as f64;
            let [below, above] = [0, 1].map(|next| self.gains[at as usize + next]);
            below + at.fract() * (above - below)
        });
    }
}

/// Adds each pixel of `term` times its factor to `sum`, and zeroes `term`. `factor` is given the pixel's
/// `offset / middle`, which is from −1 to 1.
#[inline(always)]
fn move_weighted(term: &mut [f64], sum: &mut [f64], w_term: &WTerm, factor: impl Fn(f64) -> f64) {
    let size = term.len().isqrt();
    let scale = middle(w_term).recip();
    for (y, (terms, sums)) in term.chunks_mut(size).zip(sum.chunks_mut(size)).enumerate() {
        for ((term, sum), n_minus_1) in terms.iter_mut().zip(sums).zip(w_term.row(y)) {
            *sum += std::mem::take(term) * factor(n_minus_1 * scale - 1.0);
        }
    }
}

/// Adds the real or the imaginary part of a plane's image to the sum, with the phase of the plane's w.
struct AddPlane<'a> {
    term: &'a mut [f64],
    sum: &'a mut [f64],
    w_term: &'a WTerm,
    /// The phase `w offset` in the image's centre.
    turns: f64,
    /// A quarter of a turn for the imaginary part, whose factor is the sine of the phase.
    shift: f64,
}

impl VectorLoop for AddPlane<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let Self { term, sum, w_term, turns, shift } = self;
        move_weighted(
            term,
            sum,
            w_term,
            #[inline(always)]
            |offset| cos_turns::<FUSED>(turns * offset + shift).into(),
        );
    }
}
