//! Grids and transforms one term of the expansion at a time, and sums the terms' images.
//!
//! The whole grid is never stored. Each strip is transformed along v as soon as its points have been spread,
//! while it is still in the cache, and a strip with no points costs nothing.

use std::f32::consts::TAU;
use std::sync::Arc;

use readout_kernels::{Isa, VectorLoop};
use rustfft::num_complex::{Complex32, Complex64};
use rustfft::{Fft, FftPlanner};

use super::sorted_points::{GridPoint, STRIP_LINES, SortedPoints};
use super::{PLANE_TURNS, Term};
use crate::fourier_transform::gridder::add_patch;
use crate::fourier_transform::gridding_kernel::{TAPS, TAPS_BEFORE, TapTable};
use crate::fourier_transform::w_term::{WTerm, phasor};

/// A line or a row is this much longer than the grid's axis, for patches that reach beyond its end.
const MARGIN: usize = 2 * STRIP_LINES;

pub struct TermTransform {
    size: usize,
    isa: Isa,
    fft: Arc<dyn Fft<f32>>,
    scratch: Vec<Complex32>,
    /// The lines of two strips, which take turns at being the current one and the next. The sums are `f64`
    /// because any number of points may share a cell.
    lines: Vec<Complex64>,
    /// [`STRIP_LINES`] lines or rows, while they are transformed.
    block: Vec<Complex32>,
    /// The strips that have been transformed along v.
    strips: Vec<usize>,
    /// A list for every [`STRIP_LINES`] rows of the image. For each of those strips and each of its rows, it
    /// has one number from each of the strip's lines.
    transformed: Vec<Vec<[Complex32; STRIP_LINES]>>,
    /// The sum of the terms so far, with the taper of the gridding kernel.
    pub sum: Vec<f32>,
    /// The factors of the current row, from its first pixel to its central one. The other side mirrors them.
    factors: Vec<Complex32>,
}

impl TermTransform {
    pub fn new(size: usize, isa: Isa) -> Self {
        let fft = FftPlanner::new().plan_fft_forward(2 * size);
        Self {
            size,
            isa,
            scratch: vec![Complex32::ZERO; fft.get_inplace_scratch_len()],
            fft,
            lines: vec![Complex64::ZERO; 2 * STRIP_LINES * (2 * size + MARGIN)],
            block: vec![Complex32::ZERO; STRIP_LINES * (2 * size + MARGIN)],
            strips: Vec::new(),
            transformed: vec![Vec::new(); size.div_ceil(STRIP_LINES)],
            // Pages of 0.0 would come from the kernel unwritten, and each would then fault twice.
            sum: vec![-0.0; size * size],
            factors: vec![Complex32::ZERO; size / 2 + 1],
        }
    }

    pub fn add(&mut self, term: Term, points: &SortedPoints, taps: &TapTable, w_term: &WTerm) {
        self.isa.vectorise(AddTerm { transform: self, term, points, taps, w_term });
    }

    #[inline(always)]
    fn spread<const FUSED: bool>(
        &mut self,
        points: &[GridPoint],
        taps: &TapTable,
        coefficient: impl Fn(&GridPoint) -> f32,
    ) {
        let stride = 2 * self.size + MARGIN;
        for point @ &GridPoint { value, fractions: [along_u, along_v, _], line, cell, .. } in points {
            let start =
                |tap: usize| (usize::from(line) + tap) % (2 * STRIP_LINES) * stride + usize::from(cell);
            let value = value * coefficient(point);
            let taps = [taps.at::<FUSED>(along_u), taps.at::<FUSED>(along_v)];
            add_patch::<FUSED>(
                &mut self.lines,
                start,
                Complex64::new(value.re.into(), value.im.into()),
                taps,
            );
        }
    }

    /// Transforms a strip whose points have all been spread, and zeroes its lines.
    #[inline(always)]
    fn transform_along_v(&mut self, strip: usize) {
        let cells = 2 * self.size;
        let stride = cells + MARGIN;
        let lines = self.lines[strip % 2 * STRIP_LINES * stride..].chunks_exact_mut(stride);
        for (line, narrow) in lines.zip(self.block.chunks_exact_mut(stride)) {
            for (narrow, wide) in narrow.iter_mut().zip(&*line) {
                *narrow = Complex32::new(wide.re as f32, wide.im as f32);
            }
            line.fill(Complex64::ZERO);
            self.fft.process_with_scratch(wrap(narrow), &mut self.scratch);
        }
        let half = self.size / 2;
        let lines: [_; STRIP_LINES] = std::array::from_fn(|line| &self.block[line * stride..][..cells]);
        for (y, cell) in (cells - half..cells).chain(0..half).enumerate() {
            self.transformed[y / STRIP_LINES].push(std::array::from_fn(|line| lines[line][cell]));
        }
        self.strips.push(strip);
    }

    /// Transforms each row along u, and adds it to the sum. `factor` is given each pixel's offset.
    #[inline(always)]
    fn transform_along_u(&mut self, w_term: &WTerm, factor: impl Fn(f64) -> Complex32) {
        let size = self.size;
        let half = size / 2;
        let stride = 2 * size + MARGIN;
        for (first, transformed) in (0..size).step_by(STRIP_LINES).zip(&mut self.transformed) {
            self.block.fill(Complex32::ZERO);
            for (strip, rows) in
                self.strips.iter().zip(transformed.chunks_exact(STRIP_LINES.min(size - first)))
            {
                for (row, numbers) in self.block.chunks_exact_mut(stride).zip(rows) {
                    row[strip * STRIP_LINES..][..STRIP_LINES].copy_from_slice(numbers);
                }
            }
            transformed.clear();
            for (y, row) in (first..size).zip(self.block.chunks_exact_mut(stride)) {
                let row = wrap(row);
                self.fft.process_with_scratch(row, &mut self.scratch);
                for (place, offset) in self.factors.iter_mut().zip(w_term.offsets(y)) {
                    *place = factor(offset);
                }
                let (before, after) = self.sum[y * size..][..size].split_at_mut(half);
                for ((sum, value), factor) in before.iter_mut().zip(&row[3 * half..]).zip(&self.factors) {
                    *sum += (value * factor).re;
                }
                for ((sum, value), factor) in after.iter_mut().zip(&*row).zip(self.factors.iter().rev()) {
                    *sum += (value * factor).re;
                }
            }
        }
        self.strips.clear();
    }
}

/// Adds the margin of a line or a row to its start, since the grid is periodic, and returns the rest.
#[inline(always)]
fn wrap(line: &mut [Complex32]) -> &mut [Complex32] {
    let (cells, margin) = line.split_at_mut(line.len() - MARGIN);
    cells.iter_mut().zip(margin).for_each(|(cell, spill)| *cell += *spill);
    cells
}

struct AddTerm<'a> {
    transform: &'a mut TermTransform,
    term: Term,
    points: &'a SortedPoints,
    taps: &'a TapTable,
    w_term: &'a WTerm,
}

impl VectorLoop for AddTerm<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let Self { transform, term, points, taps, w_term } = self;
        let mut had_points = false;
        for (strip, points) in points.of(term).enumerate() {
            match term {
                // A series is used only while every point is short of the second plane.
                Term::Power(power) => transform.spread::<FUSED>(
                    points,
                    taps,
                    #[inline(always)]
                    |point| small_power(TAU * PLANE_TURNS as f32 * point.fractions[2].get(), power),
                ),
                Term::Plane(plane) => transform.spread::<FUSED>(
                    points,
                    taps,
                    #[inline(always)]
                    |point| taps.tap::<FUSED>(point.fractions[2], (plane - point.plane) as usize % TAPS),
                ),
            }
            if std::mem::replace(&mut had_points, !points.is_empty()) || had_points {
                transform.transform_along_v(strip);
            }
        }
        match term {
            Term::Power(power) => {
                let scale = Complex32::I.powi(power) / (1..=power).product::<i32>() as f32;
                transform.transform_along_u(
                    w_term,
                    #[inline(always)]
                    |offset| scale * small_power(offset as f32, power),
                );
            }
            Term::Plane(plane) => {
                let turns = (plane - TAPS_BEFORE as i64) as f64 * PLANE_TURNS;
                transform.transform_along_u(
                    w_term,
                    #[inline(always)]
                    |offset| phasor::<FUSED>(turns * offset),
                );
            }
        }
    }
}

/// Raises `x` to a power below [`TAPS`], in a form that the compiler vectorises.
#[inline(always)]
fn small_power(x: f32, power: i32) -> f32 {
    let factor = |bit: i32, factor: f32| if power & bit == 0 { 1.0 } else { factor };
    factor(1, x) * factor(2, x * x) * factor(4, (x * x) * (x * x))
}
