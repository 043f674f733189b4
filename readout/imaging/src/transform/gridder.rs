//! The transform by gridding. Each point is spread over a patch of a grid twice as fine as the image needs, the
//! grid is transformed, and the taper that the spreading leaves on the image is divided out.

use std::f64::consts::TAU;
use std::sync::Arc;

use readout_kernels::{Float, Isa, VectorLoop};
use realfft::{ComplexToReal, RealFftPlanner};
use rustfft::num_complex::{Complex32, Complex64};
use rustfft::{Fft, FftPlanner};

use super::Point;

/// The cells along a patch's side. With this many, aliases are as small as the rounding of `f32`.
const TAPS: usize = 8;

/// How many of them come before the cell that the point is in.
const LEAD: usize = TAPS / 2 - 1;

/// The places within a cell for which the taps are tabulated. Between them they are interpolated.
const STEPS: usize = 1024;

/// The lines that are transformed together, so that transposing them writes whole cache lines.
const BUNDLE: usize = 8;

/// The "exponential of a semicircle", at a distance in cells.
fn kernel(distance: f64) -> f64 {
    let beta = 2.3 * TAPS as f64;
    let x = 2.0 * distance / TAPS as f64;
    (beta * ((1.0 - x * x).sqrt() - 1.0)).exp()
}

/// The kernel's transform, at so many turns a cell.
fn taper(turns: f64) -> f64 {
    const FINENESS: usize = 8;
    let distances = (0..TAPS / 2 * FINENESS).map(|step| (step as f64 + 0.5) / FINENESS as f64);
    distances.map(|at| kernel(at) * (TAU * turns * at).cos()).sum::<f64>() * 2.0 / FINENESS as f64
}

pub struct Gridder {
    isa: Isa,
    size: usize,
    /// A line along v for each u from 0 to a half: the image is real, so a point's mirror image does as well
    /// as the point. There are margins for the patches to reach into. Any number of points may share a cell,
    /// so the sums are `f64`.
    grid: Vec<Complex64>,
    is_blank: bool,
    taps: Vec<[f32; TAPS]>,
    /// For each row or column, the inverse of the taper.
    gains: Vec<f64>,
    along_v: Arc<dyn Fft<f32>>,
    along_u: Arc<dyn ComplexToReal<f32>>,
    bundle: Vec<Complex32>,
    /// Between the two transforms: for each row of the image, a term from each line of the grid.
    terms: Vec<Complex32>,
    row: Vec<f32>,
    scratch: Vec<Complex32>,
}

impl Gridder {
    pub fn new(size: usize, isa: Isa) -> Self {
        let cells = 2 * size;
        let lines = size + TAPS;
        let along_v = FftPlanner::new().plan_fft_forward(cells);
        let along_u = RealFftPlanner::new().plan_fft_inverse(cells);
        let taps = |step: usize| {
            std::array::from_fn(|tap| kernel(tap as f64 - LEAD as f64 - step as f64 / STEPS as f64) as f32)
        };
        Self {
            isa,
            size,
            grid: vec![Complex64::ZERO; lines * (cells + TAPS)],
            is_blank: true,
            taps: (0..=STEPS).map(taps).collect(),
            gains: (0..size).map(|x| taper((x as f64 - (size / 2) as f64) / cells as f64).recip()).collect(),
            bundle: vec![Complex32::ZERO; BUNDLE * cells],
            terms: vec![Complex32::ZERO; size * lines],
            row: vec![0.0; cells],
            scratch: vec![Complex32::ZERO; along_v.get_inplace_scratch_len().max(along_u.get_scratch_len())],
            along_v,
            along_u,
        }
    }

    pub fn is_blank(&self) -> bool {
        self.is_blank
    }

    pub fn spread(&mut self, points: &[Point]) {
        self.is_blank &= points.is_empty();
        self.isa.vectorise(Spread { gridder: self, points });
    }

    pub fn clear(&mut self) {
        if !std::mem::replace(&mut self.is_blank, true) {
            self.grid.fill(Complex64::ZERO);
        }
    }

    /// Moves what is on the grid into `image`.
    pub fn transform(&mut self, image: &mut [f64]) {
        self.transform_along_v();
        self.transform_along_u(image);
        self.is_blank = true;
    }

    /// Empties `grid` into `terms`.
    fn transform_along_v(&mut self) {
        let size = self.size;
        let cells = 2 * self.size;
        let lines = self.size + TAPS;
        for (index, grid) in self.grid.chunks_mut(BUNDLE * (cells + TAPS)).enumerate() {
            let count = grid.len() / (cells + TAPS);
            let bundle = &mut self.bundle[..count * cells];
            for (line, narrow) in grid.chunks_mut(cells + TAPS).zip(bundle.chunks_mut(cells)) {
                // v is periodic, so each margin belongs at the other end.
                for margin in (0..LEAD).chain(LEAD + cells..TAPS + cells) {
                    let spill = line[margin];
                    line[LEAD + (margin + cells - LEAD) % cells] += spill;
                }
                for (narrow, wide) in narrow.iter_mut().zip(&line[LEAD..]) {
                    *narrow = Complex32::new(wide.re as f32, wide.im as f32);
                }
                line.fill(Complex64::ZERO);
            }
            self.along_v.process_with_scratch(bundle, &mut self.scratch);
            let wanted = (cells - size / 2..cells).chain(0..size / 2);
            for (terms, y) in self.terms.chunks_mut(lines).zip(wanted) {
                for (line, term) in terms[index * BUNDLE..][..count].iter_mut().enumerate() {
                    *term = bundle[line * cells + y];
                }
            }
        }
    }

    /// Adds the transform of `terms` to `image`. The real transform has the other sign, and counts each term
    /// twice but for the first and the last.
    fn transform_along_u(&mut self, image: &mut [f64]) {
        let size = self.size;
        let half = self.size / 2;
        let rows = self.terms.chunks_mut(size + TAPS).zip(image.chunks_mut(size));
        for ((terms, pixels), gain) in rows.zip(&self.gains) {
            let (before, rest) = terms.split_at_mut(LEAD);
            let (terms, after) = rest.split_at_mut(size + 1);
            terms.iter_mut().for_each(|term| *term = term.conj());
            // The margins of u are mirrored, which conjugates them once more.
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
                for ((pixel, own), &sum) in pixels.iter_mut().zip(gains).zip(sums) {
                    *pixel += 0.5 * gain * own * f64::from(sum);
                }
            }
        }
    }
}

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
        let taps = &taps[..];
        for point in self.points {
            // Pixels are whole numbers, so whole turns make no difference to them.
            let u = point.u - point.u.round_ties_even();
            let mirror = 1.0_f64.copysign(u);
            let value = point.weighted();
            let v = mirror * point.v;
            let value = Complex64::new(value.re, mirror * value.im);
            let (line, along_u) = locate::<FUSED>(taps, u.abs() * cells as f64);
            let (cell, along_v) = locate::<FUSED>(taps, (v - v.floor()) * cells as f64);
            let mut strip = [Complex64::ZERO; TAPS];
            for tap in 0..TAPS {
                strip[tap] = value * along_v[tap];
            }
            for (tap, &share) in along_u.iter().enumerate() {
                let sums = &mut grid[(line + tap) * (cells + TAPS) + cell..][..TAPS];
                for (sum, term) in sums.iter_mut().zip(&strip) {
                    sum.re = sum.re.add_product::<FUSED>(share, term.re);
                    sum.im = sum.im.add_product::<FUSED>(share, term.im);
                }
            }
        }
    }
}

/// The cell that holds `position`, which with the margin is where its patch starts, and the patch's taps.
#[inline(always)]
fn locate<const FUSED: bool>(table: &[[f32; TAPS]], position: f64) -> (usize, [f64; TAPS]) {
    let fine = position * STEPS as f64;
    let step = fine as u32 as usize;
    let rest = (fine - fine.floor()) as f32;
    let below = &table[step % STEPS];
    let above = &table[step % STEPS + 1];
    let mut taps = [0.0; TAPS];
    for tap in 0..TAPS {
        taps[tap] = below[tap].add_product::<FUSED>(rest, above[tap] - below[tap]).into();
    }
    (step / STEPS, taps)
}
