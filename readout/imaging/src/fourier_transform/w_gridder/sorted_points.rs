//! Points that have been located on the grid, and sorted by strip and then by plane.
//!
//! The grid has a *line* of cells along v for each u, and a *strip* is a few neighbouring lines. It has twice
//! as many cells along each axis as the image has pixels.

use readout_kernels::{Isa, VectorLoop};
use rustfft::num_complex::Complex32;

use super::{Expansion, PLANE_TURNS, Term};
use crate::fourier_transform::Point;
use crate::fourier_transform::gridding_kernel::{Fraction, TAPS, TAPS_BEFORE};
use crate::fourier_transform::w_term::{WTerm, phasor};

/// The lines in a strip. A patch that starts in one strip then ends in the next at the latest.
pub const STRIP_LINES: usize = TAPS;

/// A point, by the first line, cell and plane of its patch.
#[derive(Clone, Copy, Default)]
pub struct GridPoint {
    /// Counted from the plane [`TAPS_BEFORE`] below that of w = 0.
    pub plane: i64,
    /// With its weight, and the phase of `middle`.
    pub value: Complex32,
    /// The point's place within its cell, along u, v and w.
    pub fractions: [Fraction; 3],
    pub line: u16,
    pub cell: u16,
}

#[derive(Default)]
pub struct SortedPoints {
    strips: Vec<Vec<GridPoint>>,
}

impl SortedPoints {
    /// Replaces the points, and returns the terms that the new ones need.
    pub fn fill(
        &mut self,
        points: &[Point],
        expansion: Expansion,
        w_term: &WTerm,
        size: usize,
        isa: Isa,
    ) -> Vec<Term> {
        // A strip gives up the room that it had no use for last time, so memory follows the number of points.
        for strip in &mut self.strips {
            strip.shrink_to(2 * strip.len());
            strip.clear();
        }
        // No patch starts in the last strip.
        self.strips.resize((2 * size).div_ceil(STRIP_LINES) + 1, Vec::new());
        isa.vectorise(Locate { points, middle: w_term.middle(), cells: 2 * size, strips: &mut self.strips });
        if let Expansion::Series(terms) = expansion {
            return (0..terms as i32).map(Term::Power).collect();
        }
        let mut planes = Vec::new();
        for strip in &mut self.strips {
            strip.sort_unstable_by_key(|point| point.plane);
            for alike in strip.chunk_by(|a, b| a.plane == b.plane) {
                planes.extend((0..TAPS as i64).map(|tap| alike[0].plane + tap));
            }
        }
        planes.sort_unstable();
        planes.dedup();
        planes.into_iter().map(Term::Plane).collect()
    }

    /// Returns the points that a term has in each strip.
    pub fn of(&self, term: Term) -> impl Iterator<Item = &[GridPoint]> {
        self.strips.iter().map(move |strip| {
            let Term::Plane(plane) = term else { return &strip[..] };
            let first_after = |plane: i64| strip.partition_point(|point| point.plane <= plane);
            &strip[first_after(plane - TAPS as i64)..first_after(plane)]
        })
    }
}

struct Locate<'a> {
    points: &'a [Point],
    middle: f64,
    cells: usize,
    strips: &'a mut [Vec<GridPoint>],
}

impl VectorLoop for Locate<'_> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        let Self { points, middle, cells, strips } = self;
        for point in points {
            // The image is real, so a point can be replaced by its mirror image. That halves the planes.
            let mirror = 1.0_f64.copysign(point.w);
            let value = Complex32::new(point.value.re, mirror as f32 * point.value.im) * point.weight;
            let turns = point.w.abs() * -middle;
            let plane = (turns / PLANE_TURNS).floor();
            let (line, along_u) = locate(mirror * point.u, cells);
            let (cell, along_v) = locate(mirror * point.v, cells);
            strips[usize::from(line) / STRIP_LINES].push(GridPoint {
                plane: plane as i64,
                value: value * phasor::<FUSED>(turns),
                fractions: [along_u, along_v, Fraction::split(turns / PLANE_TURNS - plane).1],
                line,
                cell,
            });
        }
    }
}

/// Returns the first cell of a point's patch along an axis of `cells`, and the point's place in its own cell.
#[inline(always)]
fn locate(turns: f64, cells: usize) -> (u16, Fraction) {
    // Pixel coordinates are whole numbers, so subtracting whole turns changes no pixel.
    let (cell, fraction) = Fraction::split((turns - turns.floor()) * cells as f64);
    let first = if cell < TAPS_BEFORE { cell + cells - TAPS_BEFORE } else { cell - TAPS_BEFORE };
    (first as u16, fraction)
}
