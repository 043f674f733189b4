//! Complex arithmetic on the phasors of several spectral lines at once. A line of frequency f has the phasor
//! exp(-2πift) at time t.
//!
//! `LANES` is how many lines an operation includes, and `FUSED` is as in [`Float::add_product`].

use std::array;
use std::f64::consts::TAU;
use std::ops::{Add, Mul, Neg};

use realfft::num_complex::Complex64;

use crate::simd::Float;

/// The number of spectral lines that are updated together, as one vector.
pub const GROUP_LINES: usize = 16;

/// The frequencies of a group of lines, in cycles per nanosecond, as fixed-point fractions of 64 bits.
#[derive(Clone, Copy)]
pub struct Frequencies([u64; GROUP_LINES]);

impl Frequencies {
    /// Converts from 1 to [`GROUP_LINES`] frequencies. The unused lanes repeat them.
    pub fn new(lines_hz: &[f64]) -> Self {
        Self(array::from_fn(|lane| {
            (lines_hz[lane % lines_hz.len()] * 1e-9 * 2f64.powi(64)).round().max(1.0) as u64
        }))
    }

    /// The phasors at `time_ns`. The phase is a wrapping product of integers, so it is as precise a year into
    /// a run as at the start.
    pub fn at(&self, time_ns: i64) -> Phasors<f64> {
        let cycles = self.0.map(|step| step.wrapping_mul(time_ns as u64) as i64 as f64 / 2f64.powi(64));
        let all = cycles.map(|cycles| Complex64::cis(-TAU * cycles));
        Phasors { re: all.map(|one| one.re), im: all.map(|one| one.im) }
    }

    /// The factors that turn the change of the phasors over a stretch of time into their integrals over it.
    pub fn integral_factors(&self) -> Phasors<f64> {
        Phasors { re: [0.0; GROUP_LINES], im: self.0.map(|step| 2f64.powi(64) / (TAU * step as f64)) }
    }
}

/// One complex number for each line of a group.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub struct Phasors<T> {
    pub re: [T; GROUP_LINES],
    pub im: [T; GROUP_LINES],
}

impl<T: Float + Default + Add<Output = T> + Mul<Output = T> + Neg<Output = T>> Phasors<T> {
    #[inline(always)]
    pub fn add<const LANES: usize>(&mut self, other: &Self) {
        for lane in 0..LANES {
            self.re[lane] = self.re[lane] + other.re[lane];
            self.im[lane] = self.im[lane] + other.im[lane];
        }
    }

    #[inline(always)]
    pub fn add_conjugate<const LANES: usize>(&mut self, other: &Self) {
        for lane in 0..LANES {
            self.re[lane] = self.re[lane] + other.re[lane];
            self.im[lane] = self.im[lane] + -other.im[lane];
        }
    }

    #[inline(always)]
    pub fn subtract<const LANES: usize>(&mut self, other: &Self) {
        for lane in 0..LANES {
            self.re[lane] = self.re[lane] + -other.re[lane];
            self.im[lane] = self.im[lane] + -other.im[lane];
        }
    }

    #[inline(always)]
    pub fn add_product<const LANES: usize, const FUSED: bool>(&mut self, a: &Self, b: &Self) {
        let mut sum = *self;
        for lane in 0..LANES {
            sum.re[lane] = sum.re[lane]
                .add_product::<FUSED>(-a.im[lane], b.im[lane])
                .add_product::<FUSED>(a.re[lane], b.re[lane]);
            sum.im[lane] = sum.im[lane]
                .add_product::<FUSED>(a.re[lane], b.im[lane])
                .add_product::<FUSED>(a.im[lane], b.re[lane]);
        }
        self.re[..LANES].copy_from_slice(&sum.re[..LANES]);
        self.im[..LANES].copy_from_slice(&sum.im[..LANES]);
    }

    #[inline(always)]
    pub fn times<const LANES: usize, const FUSED: bool>(&self, other: &Self) -> Self {
        let mut product = Self::default();
        for lane in 0..LANES {
            product.re[lane] =
                (self.re[lane] * other.re[lane]).add_product::<FUSED>(-self.im[lane], other.im[lane]);
            product.im[lane] =
                (self.re[lane] * other.im[lane]).add_product::<FUSED>(self.im[lane], other.re[lane]);
        }
        product
    }
}

impl Phasors<f32> {
    #[inline(always)]
    pub fn widen<const LANES: usize>(&self) -> Phasors<f64> {
        let mut wide = Phasors::default();
        for lane in 0..LANES {
            wide.re[lane] = self.re[lane].into();
            wide.im[lane] = self.im[lane].into();
        }
        wide
    }
}

impl Phasors<f64> {
    pub fn narrow(&self) -> Phasors<f32> {
        Phasors { re: self.re.map(|re| re as f32), im: self.im.map(|im| im as f32) }
    }

    pub fn lane(&self, lane: usize) -> Complex64 {
        Complex64::new(self.re[lane], self.im[lane])
    }
}
