//! Compiles a loop over arrays once for each instruction set, and leaves the vectorising to the compiler.

use super::{Isa, Kind};

/// A loop for the compiler to vectorise.
pub trait VectorLoop {
    /// Runs the loop. `WIDTH` is the number of `f32` in four vector registers, or in two if the instruction
    /// set has only 16 registers. `FUSED` is true if it has a fused multiply-add.
    ///
    /// This method and all that it calls must be `#[inline(always)]`, so that they are compiled with the
    /// caller's target features.
    fn run<const WIDTH: usize, const FUSED: bool>(self);
}

struct Closure<F>(F);

impl<F: FnOnce()> VectorLoop for Closure<F> {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        self.0();
    }
}

/// A multiply-add for `f32` and `f64` that is fused only where the processor supports that.
pub trait Float: Copy {
    /// Returns `self + a * b`. Set `FUSED` only if the processor has a fused multiply-add instruction,
    /// because otherwise the operation compiles to a library call.
    fn add_product<const FUSED: bool>(self, a: Self, b: Self) -> Self;
}

macro_rules! float {
    ($($float:ty),*) => {$(
        impl Float for $float {
            #[inline(always)]
            fn add_product<const FUSED: bool>(self, a: Self, b: Self) -> Self {
                if FUSED { a.mul_add(b, self) } else { self + a * b }
            }
        }
    )*};
}

float!(f32, f64);

impl Isa {
    /// Like [`Self::vectorise`], for a closure, which must be small or `#[inline(always)]`. The bound makes
    /// the closure an `FnOnce`. Any other kind would be called through a function without the target
    /// features.
    pub fn vectorise_closure(self, work: impl FnOnce()) {
        self.vectorise(Closure(work));
    }

    /// Runs the form of `work` that was compiled for this instruction set.
    pub fn vectorise(self, work: impl VectorLoop) {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt")]
        fn avx2(work: impl VectorLoop) {
            work.run::<16, true>();
        }

        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512f,avx512bw,bmi1,bmi2,popcnt")]
        fn avx512(work: impl VectorLoop) {
            work.run::<64, true>();
        }

        match self.0 {
            Kind::Portable => work.run::<8, false>(),
            // SAFETY: `Isa::all` returns `Avx2` only if the processor has the features that `avx2` enables.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => unsafe { avx2(work) },
            // SAFETY: `Isa::all` returns `Avx512` only if the processor has the features that `avx512`
            // enables.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => unsafe { avx512(work) },
        }
    }
}
