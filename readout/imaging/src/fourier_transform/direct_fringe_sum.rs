//! The incremental transform, which adds each point's fringe directly to every pixel.
//!
//! A fringe is the outer product of a vector of phasors over the columns and one over the rows, whether or
//! not the point lies on the Fourier grid. A block of points is therefore one matrix product. That also holds
//! with the w term in a narrow field. In a wide one, each pixel needs its own cosine.

use std::f64::consts::TAU;

use readout_kernels::{Float, Isa, VectorLoop};
use rustfft::num_complex::Complex64;

use super::aligned_buffer::AlignedBuffer;
use super::w_term::{Need, WTerm, cos_turns, phasor};
use super::{Complex32, Point};

/// The most points in one matrix product.
pub const BLOCK_POINTS: usize = 32;

/// The number of rows in the tile of pixels that a matrix product keeps in registers.
const TILE_ROWS: usize = 4;

/// Each row is padded to a multiple of this many pixels, which is a tile's width in the widest instruction
/// set.
const PADDING: usize = 64;

/// How many passes over the image are summed in `f32` before the sums are moved to `f64`. Every addition may
/// be rounded in the same direction, so this number bounds the error on an endless stream.
const MAX_F32_PASSES: usize = 256;

/// The pixels of an image. Each is the sum of a long-term part in `f64` and a recent part in `f32`.
pub struct Accumulator {
    isa: Isa,
    size: usize,
    /// The length of a row of `recent`, with its padding.
    stride: usize,
    /// The pixel sums from all but the latest passes over the image.
    long_term: Vec<f64>,
    /// The pixel sums from the latest passes over the image. They are `f32` because memory traffic to them
    /// limits the speed of an update.
    recent: AlignedBuffer,
    /// The number of passes over the image that are summed in `recent`.
    passes: usize,
    /// Each point's phasor at each column of the image. For each point of the current block, the buffer holds
    /// all the real parts and then all the imaginary parts.
    column_phasors: AlignedBuffer,
    /// Each point's phasor at each row of the image, in the same layout as `column_phasors`.
    row_phasors: AlignedBuffer,
}

impl Accumulator {
    pub fn new(size: usize, isa: Isa) -> Self {
        let stride = size.next_multiple_of(PADDING);
        Self {
            isa,
            size,
            stride,
            long_term: vec![0.0; size * size],
            recent: AlignedBuffer::zeros(size.next_multiple_of(TILE_ROWS) * stride),
            passes: 0,
            column_phasors: AlignedBuffer::zeros(2 * BLOCK_POINTS * stride),
            row_phasors: AlignedBuffer::zeros(2 * BLOCK_POINTS * stride),
        }
    }

    pub fn add(&mut self, points: &[Point], w_term: &WTerm) {
        for points in points.chunks(BLOCK_POINTS) {
            self.isa.vectorise(Pass { accumulator: self, points, w_term });
            self.passes += 1;
            if self.passes == MAX_F32_PASSES {
                self.flush_recent();
            }
        }
    }

    pub fn pixels(&self) -> impl Iterator<Item = f64> {
        let rows = self.long_term.chunks(self.size).zip(self.recent.chunks(self.stride));
        rows.flat_map(|(long_term, recent)| {
            long_term.iter().zip(recent).map(|(old, &new)| old + f64::from(new))
        })
    }

    pub fn long_term_mut(&mut self) -> &mut [f64] {
        &mut self.long_term
    }

    pub fn clear(&mut self) {
        self.long_term.fill(0.0);
        self.recent.fill(0.0);
        self.passes = 0;
    }

    /// Adds the `f32` sums in `recent` to the `f64` sums in `long_term`, and zeroes `recent`.
    fn flush_recent(&mut self) {
        for (long_term, recent) in
            self.long_term.chunks_mut(self.size).zip(self.recent.chunks_mut(self.stride))
        {
            long_term.iter_mut().zip(&*recent).for_each(|(old, &new)| *old += f64::from(new));
            recent.fill(0.0);
        }
        self.passes = 0;
    }

    /// Computes the column and row phasors of `points`. The row phasors are conjugated, so that the real part
    /// of a product of two phasors is the plain sum of two real products.
    #[inline(always)]
    fn compute_phasors<const FUSED: bool>(&mut self, points: &[Point]) {
        let lines =
            self.column_phasors.chunks_mut(2 * self.stride).zip(self.row_phasors.chunks_mut(2 * self.stride));
        for (point, (column_phasors, row_phasors)) in points.iter().zip(lines) {
            phasors::<FUSED>(point.weighted(), -point.u, self.size / 2, column_phasors);
            phasors::<FUSED>(Complex64::ONE, point.v, self.size / 2, row_phasors);
        }
    }

    /// Multiplies the phasors of `points` by the w term along the central row and column.
    #[inline(always)]
    fn add_w_to_phasors<const FUSED: bool>(&mut self, points: &[Point], w_term: &WTerm) {
        let n_minus_1 = w_term.row(self.size / 2);
        for (phasors, sign) in [(&mut self.column_phasors, -1.0), (&mut self.row_phasors, 1.0)] {
            for (point, lines) in points.iter().zip(phasors.chunks_mut(2 * self.stride)) {
                let (re, im) = lines.split_at_mut(self.stride);
                for ((re, im), n_minus_1) in re.iter_mut().zip(im).zip(n_minus_1) {
                    let Complex32 { re: cos, im: sin } = phasor::<FUSED>(sign * point.w * n_minus_1);
                    (*re, *im) = (*re * cos - *im * sin, *re * sin + *im * cos);
                }
            }
        }
    }

    /// Adds the fringes of `points`, with a cosine for each point and pixel.
    #[inline(always)]
    fn add_by_pixel<const FUSED: bool>(&mut self, points: &[Point], w_term: &WTerm) {
        let size = self.size;
        let half = (size / 2) as f64;
        let mut polar = [(0.0, 0.0); BLOCK_POINTS];
        for (polar, point) in polar.iter_mut().zip(points) {
            *polar = point.weighted().to_polar();
        }
        let sums = &mut self.row_phasors[..size];
        for (y, pixels) in self.recent.chunks_mut(self.stride).take(size).enumerate() {
            let n_minus_1 = w_term.row(y);
            sums.fill(0.0);
            for (point, (amplitude, rad)) in points.iter().zip(polar) {
                let u = point.u.fract();
                let first = point.v.fract() * (y as f64 - half) - u * half - rad / TAU;
                for (x, (sum, &n_minus_1)) in sums.iter_mut().zip(n_minus_1).enumerate() {
                    let flat = first.add_product::<FUSED>(u, f64::from(x as i32));
                    let cos = cos_turns::<FUSED>(flat.add_product::<FUSED>(point.w, n_minus_1));
                    *sum = sum.add_product::<FUSED>(amplitude as f32, cos);
                }
            }
            pixels.iter_mut().zip(&*sums).for_each(|(pixel, sum)| *pixel += sum);
        }
    }

    /// Computes the matrix product `recent += row_phasorsᵀ · column_phasors`, using the first `depth` rows of
    /// each phasor matrix.
    #[inline(always)]
    fn multiply<const WIDTH: usize, const FUSED: bool>(&mut self, depth: usize) {
        let stride = self.stride;
        let column_phasors = &self.column_phasors[..depth * stride];
        let row_phasors = &self.row_phasors[..depth * stride];
        let recent = &mut *self.recent;
        let bands = self.size.div_ceil(TILE_ROWS);
        let mut factors = [[0.0; TILE_ROWS]; 2 * BLOCK_POINTS];
        for band in 0..bands {
            // Passes over the image alternate between downward and upward, so that each starts on the rows
            // that the previous pass left in the cache.
            let top = TILE_ROWS * if self.passes.is_multiple_of(2) { band } else { bands - 1 - band };
            for (line, factors) in factors[..depth].iter_mut().enumerate() {
                factors.copy_from_slice(&row_phasors[line * stride + top..][..TILE_ROWS]);
            }
            for left in (0..stride).step_by(WIDTH) {
                let mut tile = [[0.0_f32; WIDTH]; TILE_ROWS];
                for (line, factors) in factors[..depth].iter().enumerate() {
                    let column_phasors = &column_phasors[line * stride + left..][..WIDTH];
                    let [a, b, c, d] = &mut tile;
                    add_scaled::<WIDTH, FUSED>(a, factors[0], column_phasors);
                    add_scaled::<WIDTH, FUSED>(b, factors[1], column_phasors);
                    add_scaled::<WIDTH, FUSED>(c, factors[2], column_phasors);
                    add_scaled::<WIDTH, FUSED>(d, factors[3], column_phasors);
                }
                for (row, sums) in tile.iter().enumerate() {
                    add_scaled::<WIDTH, FUSED>(&mut recent[(top + row) * stride + left..], 1.0, sums);
                }
            }
        }
    }

    /// Adds the fringe of a single point to every pixel. The point's phasors must already be computed.
    #[inline(always)]
    fn add_one<const FUSED: bool>(&mut self) {
        let size = self.size;
        let stride = self.stride;
        let (re, im) = self.column_phasors.split_at(stride);
        let row_phasors = &*self.row_phasors;
        let recent = &mut *self.recent;
        for row in 0..size {
            let y = if self.passes.is_multiple_of(2) { row } else { size - 1 - row };
            add_fringe::<FUSED>(
                &mut recent[y * stride..][..stride],
                [row_phasors[y], row_phasors[stride + y]],
                re,
                im,
            );
        }
    }

    /// Adds the fringe of a single point that lies on the Fourier grid. Such a fringe makes a whole number of
    /// half turns over half the image, so one quadrant is computed, and the other three follow from it by the
    /// signs `right` and `below`.
    #[inline(always)]
    fn add_one_on_grid<const FUSED: bool>(&mut self, [right, below]: [f32; 2]) {
        let half = self.size / 2;
        let stride = self.stride;
        let (re, im) = self.column_phasors.split_at(stride);
        let row_phasors = &*self.row_phasors;
        let (upper, lower) = self.recent.split_at_mut(half * stride);
        for row in 0..half {
            let y = if self.passes.is_multiple_of(2) { row } else { half - 1 - row };
            let (a, b) = upper[y * stride..].split_at_mut(half);
            let (c, d) = lower[y * stride..].split_at_mut(half);
            add_quadrants::<FUSED>(
                a,
                b,
                c,
                d,
                [row_phasors[y], row_phasors[stride + y]],
                [re, im],
                [right, below],
            );
        }
    }

    /// Returns the factor, 1 or -1, by which a fringe of `turns` per pixel changes over half the image.
    /// Returns `None` unless the fringe makes a whole number of turns over the whole image.
    #[inline(always)]
    fn sign_on_grid(&self, turns: f64) -> Option<f32> {
        let whole = turns * self.size as f64;
        // Allow for rounding: dividing a whole number by the size and multiplying it back need not be exact.
        let is_on_grid = (whole - whole.round()).abs() < 1e-9;
        is_on_grid.then(|| if whole.round() % 2.0 == 0.0 { 1.0 } else { -1.0 })
    }
}

/// One pass over the image, which adds up to [`BLOCK_POINTS`] points to every pixel.
struct Pass<'a> {
    accumulator: &'a mut Accumulator,
    points: &'a [Point],
    w_term: &'a WTerm,
}

impl VectorLoop for Pass<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let Self { accumulator, points, w_term } = self;
        let need = w_term.need(points);
        if need == Need::EachPixel {
            return accumulator.add_by_pixel::<FUSED>(points, w_term);
        }
        accumulator.compute_phasors::<FUSED>(points);
        if need == Need::Separable {
            accumulator.add_w_to_phasors::<FUSED>(points, w_term);
        }
        let [point] = points else { return accumulator.multiply::<WIDTH, FUSED>(2 * points.len()) };
        match accumulator.sign_on_grid(point.u).zip(accumulator.sign_on_grid(point.v)) {
            Some(signs) if need == Need::Nothing => accumulator.add_one_on_grid::<FUSED>(signs.into()),
            _ => accumulator.add_one::<FUSED>(),
        }
    }
}

#[inline(always)]
fn add_scaled<const WIDTH: usize, const FUSED: bool>(sums: &mut [f32], factor: f32, terms: &[f32]) {
    let sums = &mut sums[..WIDTH];
    let terms = &terms[..WIDTH];
    for x in 0..WIDTH {
        sums[x] = sums[x].add_product::<FUSED>(factor, terms[x]);
    }
}

#[inline(always)]
fn add_fringe<const FUSED: bool>(row: &mut [f32], [cos, sin]: [f32; 2], re: &[f32], im: &[f32]) {
    for ((pixel, &re), &im) in row.iter_mut().zip(re).zip(im) {
        *pixel = pixel.add_product::<FUSED>(cos, re).add_product::<FUSED>(sin, im);
    }
}

/// Adds a fringe to one row in each quadrant of the image. The four rows, `a` to `d`, are separate arguments
/// so that the compiler knows that they do not overlap.
#[inline(always)]
fn add_quadrants<const FUSED: bool>(
    a: &mut [f32],
    b: &mut [f32],
    c: &mut [f32],
    d: &mut [f32],
    [cos, sin]: [f32; 2],
    [re, im]: [&[f32]; 2],
    [right, below]: [f32; 2],
) {
    let half = a.len();
    let b = &mut b[..half];
    let c = &mut c[..half];
    let d = &mut d[..half];
    let re = &re[..half];
    let im = &im[..half];
    for x in 0..half {
        let fringe = (cos * re[x]).add_product::<FUSED>(sin, im[x]);
        a[x] += fringe;
        b[x] = b[x].add_product::<FUSED>(right, fringe);
        c[x] = c[x].add_product::<FUSED>(below, fringe);
        d[x] = d[x].add_product::<FUSED>(right * below, fringe);
    }
}

/// Computes `scale·exp(2πi·turns·(x−centre))` for each pixel `x`. The real parts fill the first half of
/// `lines`, and the imaginary parts the second. The recurrences are in `f64`, so each phasor has only the
/// rounding error of one product in `f32`.
#[inline(always)]
fn phasors<const FUSED: bool>(scale: Complex64, turns: f64, centre: usize, lines: &mut [f32]) {
    const CHUNK: usize = 16;
    let angle = TAU * (turns - turns.floor());
    let step = Complex64::cis(angle);
    let mut rotation = Complex64::ONE;
    let mut cos = [0.0; CHUNK];
    let mut sin = [0.0; CHUNK];
    for x in 0..CHUNK {
        cos[x] = rotation.re as f32;
        sin[x] = rotation.im as f32;
        rotation *= step;
    }
    let mut first = scale * Complex64::cis(-angle * centre as f64);
    let (re, im) = lines.split_at_mut(lines.len() / 2);
    for (re, im) in re.as_chunks_mut::<CHUNK>().0.iter_mut().zip(im.as_chunks_mut::<CHUNK>().0) {
        let a = first.re as f32;
        let b = first.im as f32;
        for x in 0..CHUNK {
            re[x] = (a * cos[x]).add_product::<FUSED>(-b, sin[x]);
            im[x] = (a * sin[x]).add_product::<FUSED>(b, cos[x]);
        }
        first *= rotation;
    }
}
