//! The power that noise exceeds with a given probability, and the verdict on a measurement.
//!
//! The power of noise at one frequency has an exponential distribution. Its mean is called the *floor*.

/// The probability that noise passes for a line: in one measurement of a tracked line, or anywhere in one
/// spectrum of the survey.
pub const FALSE_ALARM_PROBABILITY: f64 = 1e-6;
/// If a line must be deeper than this to pass the limit, even a fully modulated rate might be missed.
const MAX_LIMIT_DEPTH: f64 = 0.5;

/// What a measurement or a search says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The power is above the limit.
    Line,
    /// The power is below the limit, and a deep line would have been above it.
    NoLine,
    /// The power is below the limit, but a deep line might have been too.
    TooFewHits,
}

impl Verdict {
    /// `limit_depth` is the depth of a line whose power is at the limit.
    pub fn new(is_above_limit: bool, limit_depth: f64) -> Self {
        match is_above_limit {
            true => Self::Line,
            false if limit_depth <= MAX_LIMIT_DEPTH => Self::NoLine,
            false => Self::TooFewHits,
        }
    }

    /// The verdict's name in tables and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Line => "line",
            Self::NoLine => "no-line",
            Self::TooFewHits => "too-few-hits",
        }
    }
}

/// The multiple of a measured floor that noise exceeds with `probability`, if that floor is as precise as the
/// mean of `samples` independent powers. This is a quantile of the F distribution.
pub(super) fn limit_over_floor(probability: f64, samples: f64) -> f64 {
    samples * (-probability.ln() / samples).exp_m1()
}

/// The multiple of the floor that the mean of `count` independent powers of noise exceeds with `probability`.
/// This is a quantile of the gamma distribution.
pub(super) fn limit_of_mean(probability: f64, count: u32) -> f64 {
    // The sum of the powers exceeds x with the probability exp(-x) × the first terms of the series of exp(x).
    let series = |x: f64| (1..count).rev().fold(1.0, |sum, term| 1.0 + sum * x / f64::from(term));
    (0..50).fold(0.0, |x, _| series(x).ln() - probability.ln()) / f64::from(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_are_the_tabulated_quantiles() {
        // F(2, 20) at 1%, and chi-squared with 2 and 16 degrees of freedom at 0.1%.
        assert!((limit_over_floor(0.01, 10.0) - 5.849).abs() < 1e-3);
        assert!((2.0 * limit_over_floor(0.001, 1e9) - 13.816).abs() < 1e-3);
        assert!((2.0 * limit_of_mean(0.001, 1) - 13.816).abs() < 1e-3);
        assert!((16.0 * limit_of_mean(0.001, 8) - 39.252).abs() < 1e-3);
    }
}
