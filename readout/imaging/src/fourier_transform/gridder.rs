//! Computes the image from points of the Fourier plane by gridding and FFT.
//!
//! Each point is spread over a small patch of a grid that is twice as fine as the image needs. The grid is
//! then transformed, and the taper that the spreading causes in the image is divided out.

use std::sync::Arc;

use readout_kernels::{Float, Isa, VectorLoop};
use realfft::{ComplexToReal, RealFftPlanner};
use rustfft::num_complex::{Complex32, Complex64};
use rustfft::{Fft, FftPlanner};

use super::Point;
use super::gridding_kernel::{Fraction, TAPS, TAPS_BEFORE, TapTable, gains_across};

/// How many grid lines are transformed together, so that transposing them writes whole cache lines.
const LINES_PER_FFT: usize = 8;

pub struct Gridder {
    isa: Isa,
    size: usize,
    /// The Fourier grid, stored as one line of cells along v for each u from 0 to ½. Negative u is not
    /// needed: the image is real, so a point can be replaced by its mirror image. Both axes have margins, for
    /// points that are spread beyond the edge. The sums are `f64` because any number of points may share a
    /// cell.
    grid: Vec<Complex64>,
    is_blank: bool,
    taps: TapTable,
    /// For each row or column of the image, the factor that undoes the taper caused by the gridding kernel.
    gains: Vec<f64>,
    along_v: Arc<dyn Fft<f32>>,
    along_u: Arc<dyn ComplexToReal<f32>>,
    fft_lines: Vec<Complex32>,
    /// The result of the transform along v: for each row of the image, one term from each line of the grid.
    terms: Vec<Complex32>,
    row: Vec<f32>,
    scratch: Vec<Complex32>,
}

impl Gridder {
    pub fn new(size: usize, isa: Isa) -> Self {
        let cells = 2 * size;
        let along_v = FftPlanner::new().plan_fft_forward(cells);
        let along_u = RealFftPlanner::new().plan_fft_inverse(cells);
        Self {
            isa,
            size,
            grid: Vec::new(),
            is_blank: true,
            taps: TapTable::new(),
            gains: gains_across(size),
            fft_lines: vec![Complex32::ZERO; LINES_PER_FFT * cells],
            terms: Vec::new(),
            row: vec![0.0; cells],
            scratch: vec![Complex32::ZERO; along_v.get_inplace_scratch_len().max(along_u.get_scratch_len())],
            along_v,
            along_u,
        }
    }

    pub fn is_blank(&self) -> bool {
        self.is_blank
    }

    /// The grid is made when it is first needed, since points with a w term do not use it.
    fn allocate(&mut self) {
        let lines = self.size + TAPS;
        self.grid.resize(lines * (2 * self.size + TAPS), Complex64::ZERO);
        self.terms.resize(self.size * lines, Complex32::ZERO);
    }

    pub fn spread(&mut self, points: &[Point]) {
        if points.is_empty() {
            return;
        }
        self.allocate();
        self.is_blank = false;
        self.isa.vectorise(Spread { gridder: self, points });
    }

    pub fn clear(&mut self) {
        if !std::mem::replace(&mut self.is_blank, true) {
            self.grid.fill(Complex64::ZERO);
        }
    }

    /// Transforms the grid, adds the result to `image`, and leaves the grid empty.
    pub fn transform(&mut self, image: &mut [f64]) {
        self.allocate();
        self.transform_along_v();
        self.transform_along_u(image);
        self.is_blank = true;
    }

    /// Applies the FFT along v to each line of `grid`, stores the results in `terms`, and zeroes the line.
    fn transform_along_v(&mut self) {
        let size = self.size;
        let cells = 2 * self.size;
        let lines = self.size + TAPS;
        for (index, grid) in self.grid.chunks_mut(LINES_PER_FFT * (cells + TAPS)).enumerate() {
            let count = grid.len() / (cells + TAPS);
            let fft_lines = &mut self.fft_lines[..count * cells];
            for (line, narrow) in grid.chunks_mut(cells + TAPS).zip(fft_lines.chunks_mut(cells)) {
                // The v axis is periodic, so add each margin to the cells at the opposite end of the line.
                for margin in (0..TAPS_BEFORE).chain(TAPS_BEFORE + cells..TAPS + cells) {
                    let spill = line[margin];
                    line[TAPS_BEFORE + (margin + cells - TAPS_BEFORE) % cells] += spill;
                }
                for (narrow, wide) in narrow.iter_mut().zip(&line[TAPS_BEFORE..]) {
                    *narrow = Complex32::new(wide.re as f32, wide.im as f32);
                }
                line.fill(Complex64::ZERO);
            }
            self.along_v.process_with_scratch(fft_lines, &mut self.scratch);
            let wanted = (cells - size / 2..cells).chain(0..size / 2);
            for (terms, y) in self.terms.chunks_mut(lines).zip(wanted) {
                for (line, term) in terms[index * LINES_PER_FFT..][..count].iter_mut().enumerate() {
                    *term = fft_lines[line * cells + y];
                }
            }
        }
    }

    /// Transforms `terms` along u, and adds the result to `image`. The complex-to-real FFT has the opposite
    /// sign in its exponent, so the terms are conjugated. It also counts every term twice except the first
    /// and the last, so those two are doubled and the result is halved.
    fn transform_along_u(&mut self, image: &mut [f64]) {
        let size = self.size;
        let half = self.size / 2;
        let rows = self.terms.chunks_mut(size + TAPS).zip(image.chunks_mut(size));
        for ((terms, pixels), gain) in rows.zip(&self.gains) {
            let (before, remainder) = terms.split_at_mut(TAPS_BEFORE);
            let (terms, after) = remainder.split_at_mut(size + 1);
            terms.iter_mut().for_each(|term| *term = term.conj());
            // Fold the margins of the u axis back into the grid by mirroring. Mirroring conjugates a term,
            // which cancels the conjugation above, so the margins are added as they are.
            terms[1..].iter_mut().zip(before.iter().rev()).for_each(|(term, spill)| *term += spill);
            terms[..size].iter_mut().rev().zip(&*after).for_each(|(term, spill)| *term += spill);
            for end in [0, size] {
                terms[end] = (2.0 * terms[end].re).into();
            }
            self.along_u
                .process_with_scratch(terms, &mut self.row, &mut self.scratch)
                .expect("the lengths are the plan's, and both ends are real");
            let halves = pixels.chunks_mut(half).zip(self.gains.chunks(half));
            for ((pixels, gains), sums) in halves.zip([&self.row[3 * half..], &self.row[..half]]) {
                for ((pixel, column_gain), &sum) in pixels.iter_mut().zip(gains).zip(sums) {
                    *pixel += 0.5 * gain * column_gain * f64::from(sum);
                }
            }
        }
    }
}

/// The loop that spreads points over the grid, which is compiled for each instruction set.
struct Spread<'a> {
    gridder: &'a mut Gridder,
    points: &'a [Point],
}

impl VectorLoop for Spread<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let Gridder { size, grid, taps, .. } = self.gridder;
        let cells = 2 * *size;
        let grid = &mut grid[..];
        for point in self.points {
            // Pixel coordinates are whole numbers, so subtracting whole turns from u changes no pixel.
            let u = point.u - point.u.round_ties_even();
            let mirror = 1.0_f64.copysign(u);
            let value = point.weighted();
            let v = mirror * point.v;
            let value = Complex64::new(value.re, mirror * value.im);
            // The grid has leading margins, so a point's cell is also where its patch starts in the storage.
            let (line, along_u) = Fraction::split(u.abs() * cells as f64);
            let (cell, along_v) = Fraction::split((v - v.floor()) * cells as f64);
            let taps = [taps.at::<FUSED>(along_u), taps.at::<FUSED>(along_v)];
            add_patch::<FUSED>(grid, |tap| (line + tap) * (cells + TAPS) + cell, value, taps);
        }
    }
}

/// Spreads `value` over a patch of `grid`. `start` gives the index at which each of the patch's lines starts.
#[inline(always)]
pub fn add_patch<const FUSED: bool>(
    grid: &mut [Complex64],
    start: impl Fn(usize) -> usize,
    value: Complex64,
    [along_u, along_v]: [[f32; TAPS]; 2],
) {
    let mut line = [Complex64::ZERO; TAPS];
    for tap in 0..TAPS {
        line[tap] = value * f64::from(along_v[tap]);
    }
    for (tap, &tap_weight) in along_u.iter().enumerate() {
        for (sum, term) in grid[start(tap)..][..TAPS].iter_mut().zip(&line) {
            sum.re = sum.re.add_product::<FUSED>(tap_weight.into(), term.re);
            sum.im = sum.im.add_product::<FUSED>(tap_weight.into(), term.im);
        }
    }
}
