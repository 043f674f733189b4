//! A two-dimensional Fourier transform that is kept up to date as points arrive.
//!
//! In an image of `size` by `size`, the pixel that lies `(x, y)` from `(size / 2, size / 2)` is
//!
//! ```text
//! Σ weight · Re(value · exp(−2πi (u x + v y + w (n − 1))))
//! ```
//!
//! where n = √(1 − cell² (x² + y²)). The sum is linear in the points, so the images of a stream's parts add
//! up to the image of the whole.

mod aligned_buffer;
mod density_weighting;
mod direct_fringe_sum;
mod gridder;
mod gridding_kernel;
mod sliding_window;
#[cfg(test)]
mod tests;
mod w_gridder;
mod w_term;

use std::time::Instant;

use readout_kernels::Isa;
pub use rustfft::num_complex::Complex32;
use rustfft::num_complex::Complex64;

pub use self::density_weighting::{Density, Weighting};
use self::direct_fringe_sum::{Accumulator, BLOCK_POINTS};
use self::gridder::Gridder;
pub use self::sliding_window::{SlidingWindow, Span};
use self::w_gridder::{Expansion, WGridder};
use self::w_term::{Need, WTerm};

/// The smallest width of an image, in pixels. A width must also be even.
pub const MIN_SIZE: usize = 16;

/// Points with a w term wait for the gridder, since each of its transforms is shared among them. There is
/// room for this many, or for one for each pixel if that is more.
const MIN_ROOM_WITH_W: usize = 1 << 20;

/// About how many times longer it takes to add a point incrementally if each pixel needs its own phase.
const EACH_PIXEL_COST: usize = 16;

/// One sample of the Fourier plane. All its numbers must be finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    /// The change in the phase of the point's fringe from one pixel of a row to the next, in turns.
    pub u: f64,
    /// The change in the phase of the point's fringe from one row to the next, in turns.
    pub v: f64,
    /// The baseline's part along the line of sight, in wavelengths.
    pub w: f64,
    /// The measured complex value.
    pub value: Complex32,
    /// The point's weight in the sum. Adding the point again with the negated weight removes it.
    pub weight: f32,
}

impl Point {
    #[inline(always)]
    fn weighted(&self) -> Complex64 {
        Complex64::new(self.value.re.into(), self.value.im.into()) * f64::from(self.weight)
    }
}

/// The algorithm that adds points to the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Each refresh uses whichever of `Incremental` and `Fft` costs less for its number of points.
    Auto,
    /// Each point's fringe is added to every pixel. Several points are added at once as a matrix product.
    Incremental,
    /// Each point is spread over a few cells of a Fourier grid, and each refresh transforms the grid by FFT.
    Fft,
}

/// An image that is updated as points are added. Points may be buffered until the next refresh.
pub struct Imager {
    size: usize,
    w_term: WTerm,
    accumulator: Accumulator,
    gridder: Option<Gridder>,
    w_gridder: WGridder,
    /// The points that have not yet been added to the accumulator or spread on the grid.
    pending: Vec<Point>,
    /// The same, for points whose w term is not negligible. They cannot share one grid.
    pending_with_w: Vec<Point>,
    /// Whether the gridder has been used since the last refresh.
    has_transformed: bool,
    /// The most points that `pending` buffers. For [`Method::Auto`], it is the break-even number: adding that
    /// many points incrementally costs as much as one FFT.
    max_pending: usize,
}

impl Imager {
    /// Creates a blank image, which has no w term until its [cell is set](Self::set_cell). With
    /// [`Method::Auto`] this times the incremental and FFT methods, which takes as long as a few refreshes.
    ///
    /// # Panics
    /// If `size` is odd, or less than [`MIN_SIZE`].
    pub fn new(size: usize, method: Method, isa: Isa) -> Self {
        assert!(size >= MIN_SIZE && size.is_multiple_of(2), "an image cannot be {size} pixels wide");
        let mut accumulator = Accumulator::new(size, isa);
        let w_term = WTerm::new(size, 0.0);
        let max_pending = match method {
            Method::Incremental => BLOCK_POINTS,
            Method::Auto => measure_crossover(&mut accumulator, &mut Gridder::new(size, isa), &w_term),
            Method::Fft => 0,
        };
        Self {
            size,
            w_term,
            accumulator,
            gridder: (method != Method::Incremental).then(|| Gridder::new(size, isa)),
            w_gridder: WGridder::new(size, isa),
            pending: Vec::with_capacity(max_pending),
            pending_with_w: Vec::new(),
            has_transformed: false,
            max_pending,
        }
    }

    /// Sets the angle between adjacent pixels. The image must be blank.
    pub fn set_cell(&mut self, cell_rad: f64) {
        self.w_term = WTerm::new(self.size, cell_rad);
    }

    /// Adds points. They are certain to be in the pixels only after the next [`refresh`](Self::refresh).
    pub fn add(&mut self, points: &[Point]) {
        if self.gridder.is_some() && self.w_term.need(points) != Need::Nothing {
            let room = MIN_ROOM_WITH_W.max(self.size * self.size);
            for points in points.chunks(room) {
                if self.pending_with_w.len() + points.len() > room {
                    self.add_pending_with_w();
                }
                self.pending_with_w.extend_from_slice(points);
            }
        } else if self.pending.len() + points.len() <= self.max_pending {
            self.pending.extend_from_slice(points);
        } else {
            for points in [&self.pending, points] {
                match &mut self.gridder {
                    Some(gridder) => gridder.spread(points),
                    None => self.accumulator.add(points, &self.w_term),
                }
            }
            self.pending.clear();
        }
    }

    /// Brings the pixels up to date with every point that was added. Returns [`Method::Fft`] if it used that
    /// for any of them.
    pub fn refresh(&mut self) -> Method {
        self.add_pending_with_w();
        if let Some(gridder) = self.gridder.as_mut().filter(|gridder| !gridder.is_blank()) {
            gridder.spread(&self.pending);
            gridder.transform(self.accumulator.long_term_mut());
            self.has_transformed = true;
        } else {
            self.accumulator.add(&self.pending, &self.w_term);
        }
        self.pending.clear();
        if std::mem::take(&mut self.has_transformed) { Method::Fft } else { Method::Incremental }
    }

    fn add_pending_with_w(&mut self) {
        let Self { w_term, accumulator, pending_with_w: points, .. } = self;
        if points.is_empty() {
            return;
        }
        let expansion = Expansion::of(points, w_term);
        let cost = if w_term.need(points) == Need::EachPixel { EACH_PIXEL_COST } else { 1 };
        if cost * points.len() > expansion.terms() * self.max_pending {
            self.w_gridder.add(points, expansion, w_term, accumulator.long_term_mut());
            self.has_transformed = true;
        } else {
            accumulator.add(points, w_term);
        }
        points.clear();
    }

    /// The pixels, row by row.
    pub fn pixels(&self) -> impl Iterator<Item = f64> {
        self.accumulator.pixels()
    }

    /// Discards every point, which leaves the image blank.
    pub fn clear(&mut self) {
        self.pending.clear();
        self.pending_with_w.clear();
        self.accumulator.clear();
        if let Some(gridder) = &mut self.gridder {
            gridder.clear();
        }
    }
}

/// Measures how many points can be added incrementally in the time of one FFT. That number cannot be
/// calculated, because it depends too much on the caches and on the prime factors of the image's size. The
/// measurement uses points of zero weight, so it leaves the image blank.
fn measure_crossover(accumulator: &mut Accumulator, gridder: &mut Gridder, w_term: &WTerm) -> usize {
    /// The minimum and maximum number of timing rounds. The fastest round is used, because the first pays for
    /// page faults and any may be interrupted. Rounds beyond the minimum run only until `ENOUGH_SECONDS` have
    /// passed.
    const ROUNDS: std::ops::Range<usize> = 2..6;
    const ENOUGH_SECONDS: f64 = 0.1;
    /// The factor by which the measured time of the FFT is raised. The fastest timing round finds the grid in
    /// the cache, but in real use other work has evicted part of the grid.
    const COLD_CACHE_FACTOR: f64 = 1.2;
    let seconds = |work: &mut dyn FnMut()| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    let start = Instant::now();
    let mut block_seconds = f64::MAX;
    let mut transform = f64::MAX;
    for round in 0..ROUNDS.end {
        if round >= ROUNDS.start && start.elapsed().as_secs_f64() > ENOUGH_SECONDS {
            break;
        }
        let blocks = [Point::default(); 2 * BLOCK_POINTS];
        block_seconds = block_seconds.min(seconds(&mut || accumulator.add(&blocks, w_term)) / 2.0);
        transform = transform.min(seconds(&mut || gridder.transform(accumulator.long_term_mut())));
    }
    ((BLOCK_POINTS as f64 * COLD_CACHE_FACTOR * transform / block_seconds) as usize).clamp(1, 1 << 14)
}
