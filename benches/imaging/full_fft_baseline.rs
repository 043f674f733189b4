//! The baseline for the incremental transform's benchmark: put a point on the uv grid, and transform the
//! whole grid. This is the fastest such method that we know: it uses `f32`, has no oversampling, and exploits
//! the fact that the image is real.

use std::sync::Arc;

use readout_imaging::fourier_transform::{Complex32, Point};
use realfft::{ComplexToReal, RealFftPlanner};
use rustfft::{Fft, FftPlanner};

/// How many lines of the grid are transformed together, and then transposed while they are still in the
/// cache.
const BUNDLE: usize = 8;

pub struct FullFft {
    size: usize,
    /// Half of the uv grid: one grid line along v for each u from 0 to 0.5 cycles per pixel.
    grid: Vec<Complex32>,
    bundle: Vec<Complex32>,
    transposed: Vec<Complex32>,
    image: Vec<f32>,
    scratch: Vec<Complex32>,
    along_v: Arc<dyn Fft<f32>>,
    along_u: Arc<dyn ComplexToReal<f32>>,
}

impl FullFft {
    pub fn new(size: usize) -> Self {
        let along_v = FftPlanner::new().plan_fft_inverse(size);
        let along_u = RealFftPlanner::new().plan_fft_inverse(size);
        let zeros = |len: usize| vec![Complex32::ZERO; len];
        Self {
            size,
            grid: zeros((size / 2 + 1) * size),
            bundle: zeros(BUNDLE * size),
            transposed: zeros((size / 2 + 1) * size),
            image: vec![0.0; size * size],
            scratch: zeros(along_v.get_immutable_scratch_len().max(along_u.get_scratch_len())),
            along_v,
            along_u,
        }
    }

    /// Adds a point that lies on the grid, and recomputes the whole image.
    pub fn add(&mut self, point: &Point) {
        let size = self.size;
        let lines = self.size / 2 + 1;
        for (sign, value) in [(-1.0, point.value), (1.0, point.value.conj())] {
            let [m, n] = [point.u, point.v]
                .map(|turns| (sign * turns * size as f64).round().rem_euclid(size as f64) as usize);
            if m < lines {
                // The alternating sign moves the origin to the middle of the image.
                self.grid[m * size + n] += value * point.weight * [0.5, -0.5][(m + n) % 2];
            }
        }
        for (index, grid) in self.grid.chunks(BUNDLE * size).enumerate() {
            let bundle = &mut self.bundle[..grid.len()];
            self.along_v.process_immutable_with_scratch(grid, bundle, &mut self.scratch);
            for (y, terms) in self.transposed.chunks_mut(lines).enumerate() {
                match terms[index * BUNDLE..].first_chunk_mut::<BUNDLE>() {
                    Some(terms) => *terms = std::array::from_fn(|line| bundle[line * size + y]),
                    None => terms[lines - 1] = bundle[y],
                }
            }
        }
        for (terms, row) in self.transposed.chunks_mut(lines).zip(self.image.chunks_mut(size)) {
            terms[0].im = 0.0;
            terms[lines - 1].im = 0.0;
            self.along_u.process_with_scratch(terms, row, &mut self.scratch).unwrap();
        }
    }

    pub fn pixels(&self) -> Vec<f64> {
        self.image.iter().map(|&pixel| pixel.into()).collect()
    }
}
