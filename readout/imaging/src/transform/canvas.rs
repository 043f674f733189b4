//! The incremental transform. A point's fringe is the outer product of a phasor for each column with one for
//! each row, whether or not the point lies on the grid.

use std::f64::consts::TAU;

use readout_kernels::{Float, Isa, VectorLoop};
use rustfft::num_complex::Complex64;

use super::Point;
use super::aligned::Aligned;

/// The most points in one matrix product.
pub const BLOCK: usize = 32;

/// The rows of the tile that a product keeps in registers.
const BAND: usize = 4;

/// Rows are padded to whole tiles of the widest instruction set.
const PADDING: usize = 64;

/// The additions that a pixel gets in `f32` before it is moved to `f64`. Each may be rounded the same way, so
/// this is what bounds the error on an endless stream.
const PASSES: usize = 256;

/// An image, as the sum of two planes.
pub struct Canvas {
    isa: Isa,
    size: usize,
    stride: usize,
    settled: Vec<f64>,
    /// An update is bound by the traffic to this plane, which is why it is `f32`.
    recent: Aligned,
    passes: usize,
    /// For each point of a block, a line of real parts and a line of imaginary parts.
    across: Aligned,
    down: Aligned,
}

impl Canvas {
    pub fn new(size: usize, isa: Isa) -> Self {
        let stride = size.next_multiple_of(PADDING);
        Self {
            isa,
            size,
            stride,
            settled: vec![0.0; size * size],
            recent: Aligned::zeros(size.next_multiple_of(BAND) * stride),
            passes: 0,
            across: Aligned::zeros(2 * BLOCK * stride),
            down: Aligned::zeros(2 * BLOCK * stride),
        }
    }

    pub fn add(&mut self, points: &[Point]) {
        for points in points.chunks(BLOCK) {
            self.isa.vectorise(Pass { canvas: self, points });
            self.passes += 1;
            if self.passes == PASSES {
                self.settle();
            }
        }
    }

    pub fn pixels(&self) -> impl Iterator<Item = f64> {
        let rows = self.settled.chunks(self.size).zip(self.recent.chunks(self.stride));
        rows.flat_map(|(settled, recent)| settled.iter().zip(recent).map(|(old, &new)| old + f64::from(new)))
    }

    pub fn settled_mut(&mut self) -> &mut [f64] {
        &mut self.settled
    }

    pub fn clear(&mut self) {
        self.settled.fill(0.0);
        self.recent.fill(0.0);
        self.passes = 0;
    }

    fn settle(&mut self) {
        for (settled, recent) in self.settled.chunks_mut(self.size).zip(self.recent.chunks_mut(self.stride)) {
            settled.iter_mut().zip(&*recent).for_each(|(old, &new)| *old += f64::from(new));
            recent.fill(0.0);
        }
        self.passes = 0;
    }

    /// Fills `across` and `down`. The latter is conjugated, so that the real part of a product of phasors is
    /// the plain sum of two real products.
    #[inline(always)]
    fn factor<const FUSED: bool>(&mut self, points: &[Point]) {
        let lines = self.across.chunks_mut(2 * self.stride).zip(self.down.chunks_mut(2 * self.stride));
        for (point, (across, down)) in points.iter().zip(lines) {
            phasors::<FUSED>(point.weighted(), -point.u, self.size / 2, across);
            phasors::<FUSED>(Complex64::ONE, point.v, self.size / 2, down);
        }
    }

    /// `recent += downᵀ · across`, over the first `depth` lines of each.
    #[inline(always)]
    fn multiply<const WIDTH: usize, const FUSED: bool>(&mut self, depth: usize) {
        let stride = self.stride;
        let across = &self.across[..depth * stride];
        let down = &self.down[..depth * stride];
        let recent = &mut *self.recent;
        let bands = self.size.div_ceil(BAND);
        let mut factors = [[0.0; BAND]; 2 * BLOCK];
        for band in 0..bands {
            // Going to and fro, a pass starts on the rows that the last one has left in the cache.
            let top = BAND * if self.passes.is_multiple_of(2) { band } else { bands - 1 - band };
            for (line, factors) in factors[..depth].iter_mut().enumerate() {
                factors.copy_from_slice(&down[line * stride + top..][..BAND]);
            }
            for left in (0..stride).step_by(WIDTH) {
                let mut tile = [[0.0_f32; WIDTH]; BAND];
                for (line, factors) in factors[..depth].iter().enumerate() {
                    let across = &across[line * stride + left..][..WIDTH];
                    let [a, b, c, d] = &mut tile;
                    add_scaled::<WIDTH, FUSED>(a, factors[0], across);
                    add_scaled::<WIDTH, FUSED>(b, factors[1], across);
                    add_scaled::<WIDTH, FUSED>(c, factors[2], across);
                    add_scaled::<WIDTH, FUSED>(d, factors[3], across);
                }
                for (row, sums) in tile.iter().enumerate() {
                    add_scaled::<WIDTH, FUSED>(&mut recent[(top + row) * stride + left..], 1.0, sums);
                }
            }
        }
    }

    /// Adds the one point that has been factored.
    #[inline(always)]
    fn add_one<const FUSED: bool>(&mut self) {
        let size = self.size;
        let stride = self.stride;
        let (re, im) = self.across.split_at(stride);
        let down = &*self.down;
        let recent = &mut *self.recent;
        for row in 0..size {
            let y = if self.passes.is_multiple_of(2) { row } else { size - 1 - row };
            add_fringe::<FUSED>(&mut recent[y * stride..][..stride], [down[y], down[stride + y]], re, im);
        }
    }

    /// Likewise, for a point on the grid. Half an image further on, its fringe has made a whole number of half
    /// turns, so one quadrant gives the other three but for their signs.
    #[inline(always)]
    fn add_one_on_grid<const FUSED: bool>(&mut self, [right, below]: [f32; 2]) {
        let half = self.size / 2;
        let stride = self.stride;
        let (re, im) = self.across.split_at(stride);
        let down = &*self.down;
        let (upper, lower) = self.recent.split_at_mut(half * stride);
        for row in 0..half {
            let y = if self.passes.is_multiple_of(2) { row } else { half - 1 - row };
            let (a, b) = upper[y * stride..].split_at_mut(half);
            let (c, d) = lower[y * stride..].split_at_mut(half);
            add_quadrants::<FUSED>(a, b, c, d, [down[y], down[stride + y]], [re, im], [right, below]);
        }
    }

    /// If `turns` a pixel make whole turns over the image, the sign that they come to over half of it.
    #[inline(always)]
    fn sign_on_grid(&self, turns: f64) -> Option<f32> {
        let whole = turns * self.size as f64;
        // A whole number that has been divided by the size need not come back exactly.
        let is_on_grid = (whole - whole.round()).abs() < 1e-9;
        is_on_grid.then(|| if whole.round() % 2.0 == 0.0 { 1.0 } else { -1.0 })
    }
}

/// One addition to every pixel.
struct Pass<'a> {
    canvas: &'a mut Canvas,
    points: &'a [Point],
}

impl VectorLoop for Pass<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let Self { canvas, points } = self;
        canvas.factor::<FUSED>(points);
        let [point] = points else { return canvas.multiply::<WIDTH, FUSED>(2 * points.len()) };
        match canvas.sign_on_grid(point.u).zip(canvas.sign_on_grid(point.v)) {
            Some(signs) => canvas.add_one_on_grid::<FUSED>(signs.into()),
            None => canvas.add_one::<FUSED>(),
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

/// The rows come as arguments of their own, which tells the compiler that they do not overlap.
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

/// Fills the halves of `lines` with the real and imaginary parts of `scale · exp(2πi · turns · (x − centre))`.
/// The recurrences are in `f64`, so each phasor suffers only the rounding of one product in `f32`.
#[inline(always)]
fn phasors<const FUSED: bool>(scale: Complex64, turns: f64, centre: usize, lines: &mut [f32]) {
    const RUN: usize = 16;
    let angle = TAU * (turns - turns.floor());
    let step = Complex64::cis(angle);
    let mut leap = Complex64::ONE;
    let mut cos = [0.0; RUN];
    let mut sin = [0.0; RUN];
    for x in 0..RUN {
        (cos[x], sin[x]) = (leap.re as f32, leap.im as f32);
        leap *= step;
    }
    let mut first = scale * Complex64::cis(-angle * centre as f64);
    let (re, im) = lines.split_at_mut(lines.len() / 2);
    for (re, im) in re.as_chunks_mut::<RUN>().0.iter_mut().zip(im.as_chunks_mut::<RUN>().0) {
        let a = first.re as f32;
        let b = first.im as f32;
        for x in 0..RUN {
            (re[x], im[x]) =
                ((a * cos[x]).add_product::<FUSED>(-b, sin[x]), (a * sin[x]).add_product::<FUSED>(b, cos[x]));
        }
        first *= leap;
    }
}
