//! A two-dimensional Fourier transform that is kept up to date as points arrive.
//!
//! In an image of `size` by `size`, the pixel that lies `(x, y)` from `(size / 2, size / 2)` is
//!
//! ```text
//! Σ weight · Re(value · exp(−2πi (u x + v y)))
//! ```
//!
//! That is linear in the points, so the images of a stream's parts add up to the image of the whole.

mod aligned;
mod canvas;
mod density;
mod gridder;
#[cfg(test)]
mod tests;
mod window;

use std::time::Instant;

use readout_kernels::Isa;
pub use rustfft::num_complex::Complex32;
use rustfft::num_complex::Complex64;

use self::canvas::{BLOCK, Canvas};
pub use self::density::{Density, Weighting};
use self::gridder::Gridder;
pub use self::window::{Span, Window};

/// The smallest image. A size must also be even.
pub const MIN_SIZE: usize = 16;

/// One sample of the Fourier plane. All its numbers must be finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    /// The turns of its fringe from one pixel of a row to the next.
    pub u: f64,
    /// The turns from one row to the next.
    pub v: f64,
    /// What was measured.
    pub value: Complex32,
    /// How much it counts. The opposite weight takes it out again.
    pub weight: f32,
}

impl Point {
    #[inline(always)]
    fn weighted(&self) -> Complex64 {
        Complex64::new(self.value.re.into(), self.value.im.into()) * f64::from(self.weight)
    }
}

/// How points get into the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// At each refresh, whichever of the others costs less.
    Auto,
    /// Each point adds its fringe to every pixel. Several at once are a matrix product.
    Incremental,
    /// Each point is spread over a few cells of a grid, and a refresh transforms the grid.
    Fft,
}

/// An image, and the points that are on their way into it.
pub struct Imager {
    canvas: Canvas,
    gridder: Option<Gridder>,
    waiting: Vec<Point>,
    /// The most points that may wait. With a gridder, it is the most that cost less than a transform.
    patience: usize,
}

impl Imager {
    /// A blank image. For [`Method::Auto`] this times the other two, which takes as long as a few refreshes.
    ///
    /// # Panics
    /// If `size` is odd, or less than [`MIN_SIZE`].
    pub fn new(size: usize, method: Method, isa: Isa) -> Self {
        assert!(size >= MIN_SIZE && size.is_multiple_of(2), "an image cannot be {size} pixels wide");
        let mut canvas = Canvas::new(size, isa);
        let mut gridder = (method != Method::Incremental).then(|| Gridder::new(size, isa));
        let patience = match &mut gridder {
            None => BLOCK,
            Some(gridder) if method == Method::Auto => crossover(&mut canvas, gridder),
            Some(_) => 0,
        };
        Self { canvas, gridder, waiting: Vec::with_capacity(patience), patience }
    }

    /// Takes in points. The image is sure to have them only after a [refresh](Self::refresh).
    pub fn add(&mut self, points: &[Point]) {
        if self.waiting.len() + points.len() <= self.patience {
            return self.waiting.extend_from_slice(points);
        }
        for points in [&self.waiting, points] {
            match &mut self.gridder {
                Some(gridder) => gridder.spread(points),
                None => self.canvas.add(points),
            }
        }
        self.waiting.clear();
    }

    /// Brings the image up to date, and says by which method.
    pub fn refresh(&mut self) -> Method {
        let method = if let Some(gridder) = self.gridder.as_mut().filter(|gridder| !gridder.is_blank()) {
            gridder.spread(&self.waiting);
            gridder.transform(self.canvas.settled_mut());
            Method::Fft
        } else {
            self.canvas.add(&self.waiting);
            Method::Incremental
        };
        self.waiting.clear();
        method
    }

    /// The pixels, row by row.
    pub fn pixels(&self) -> impl Iterator<Item = f64> {
        self.canvas.pixels()
    }

    /// Forgets every point.
    pub fn clear(&mut self) {
        self.waiting.clear();
        self.canvas.clear();
        self.gridder.iter_mut().for_each(Gridder::clear);
    }
}

/// How many points can be added directly in the time of one transform. That depends on the caches and on the
/// factors of the size too much to be reckoned. Points of no weight leave the image blank.
fn crossover(canvas: &mut Canvas, gridder: &mut Gridder) -> usize {
    /// The first round also pays for page faults, and any may be interrupted. Only short ones are worth many.
    const ROUNDS: std::ops::Range<usize> = 2..6;
    const ENOUGH_SECONDS: f64 = 0.1;
    /// At its best the transform finds its grid in the cache. In use, other work has pushed some of it out.
    const COLDNESS: f64 = 1.2;
    let seconds = |work: &mut dyn FnMut()| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    let start = Instant::now();
    let mut block = f64::MAX;
    let mut transform = f64::MAX;
    for round in 0..ROUNDS.end {
        if round >= ROUNDS.start && start.elapsed().as_secs_f64() > ENOUGH_SECONDS {
            break;
        }
        block = block.min(seconds(&mut || canvas.add(&[Point::default(); 2 * BLOCK])) / 2.0);
        transform = transform.min(seconds(&mut || gridder.transform(canvas.settled_mut())));
    }
    ((BLOCK as f64 * COLDNESS * transform / block) as usize).clamp(1, 1 << 14)
}
