//! Loops that are written once over arrays and compiled for each instruction set.

use super::{Isa, Kind};

/// A loop for the compiler to vectorise.
pub trait VectorLoop {
    /// Does the work. `WIDTH` is the `f32` that four of this instruction set's registers hold, or two if it has
    /// only 16 of them. This must be `#[inline(always)]`, as must all that it calls: that is how the code comes
    /// to be compiled with the caller's instructions.
    fn run<const WIDTH: usize, const FUSED: bool>(self);
}

/// A closure is one, if it is small enough to be inlined.
impl<F: FnOnce()> VectorLoop for F {
    #[inline(always)]
    fn run<const WIDTH: usize, const FUSED: bool>(self) {
        self();
    }
}

/// `f32` and `f64`.
pub trait Float: Copy {
    /// `self + a * b`. A fused form that the processor lacks would be a call to a library.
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
            Kind::Plain => work.run::<8, false>(),
            // SAFETY: `Isa::all` makes this kind only where the processor has these features.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => unsafe { avx2(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => unsafe { avx512(work) },
        }
    }
}
