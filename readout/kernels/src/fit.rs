//! Fits of a peak to a histogram, and of a linear model to measurements.

pub mod linearity_and_resolution;

#[cfg(test)]
mod error_coverage_tests;
mod integer_histogram;

pub use self::integer_histogram::IntegerHistogram;

/// How far a χ² lies above its expected value, in standard deviations of a normal distribution. This is the
/// approximation of Wilson and Hilferty.
fn significance(chi2: f64, ndf: usize) -> f64 {
    let variance = 2.0 / (9.0 * ndf as f64);
    ((chi2 / ndf as f64).cbrt() - 1.0 + variance) / variance.sqrt()
}

/// A value and its standard error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measured {
    /// The best estimate.
    pub value: f64,
    /// One standard deviation of the estimate.
    pub error: f64,
}

/// The shape of a peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A normal distribution.
    Gauss,
    /// Moyal's approximation to the Landau distribution, which a muon's energy deposit follows near its peak.
    Moyal,
}

impl Shape {
    /// Returns the log of the curve's height at `z` widths from the centre, relative to its maximum, and the
    /// derivative of that log.
    fn log_height(self, z: f64) -> (f64, f64) {
        match self {
            Self::Gauss => (-0.5 * z * z, -z),
            Self::Moyal => (0.5 * (1.0 - z - (-z).exp()), 0.5 * ((-z).exp() - 1.0)),
        }
    }

    /// The range around the peak's centre that is fitted, in units of the peak's width. The tails are left
    /// out, because real tails are neither Gaussian nor Moyal.
    fn core(self) -> (f64, f64) {
        match self {
            Self::Gauss => (-2.5, 2.5),
            Self::Moyal => (-2.0, 4.0),
        }
    }

    /// The length of the shortest interval that holds half of the peak's area, in units of the peak's width.
    fn shortest_half(self) -> f64 {
        match self {
            Self::Gauss => 1.35,
            Self::Moyal => 2.3,
        }
    }
}

/// A view of a histogram whose bins have equal width.
#[derive(Clone, Copy, Debug)]
pub struct Bins<'a> {
    /// The lower edge of the first bin.
    pub low: f64,
    /// The width of each bin.
    pub width: f64,
    /// The number of entries in each bin.
    pub counts: &'a [u64],
}

impl Bins<'_> {
    /// The middle of a bin.
    pub fn centre(&self, bin: usize) -> f64 {
        self.low + (bin as f64 + 0.5) * self.width
    }

    /// The centre and the length of the shortest interval that holds half of the counts. `None` if there are
    /// no counts.
    pub fn shortest_half(&self) -> Option<(f64, f64)> {
        let half = Some(self.counts.iter().sum::<u64>().div_ceil(2)).filter(|&half| half > 0)?;
        let mut first = 0;
        let mut held = 0;
        let mut best = (0, self.counts.len());
        for (last, count) in self.counts.iter().enumerate() {
            held += count;
            while held - self.counts[first] >= half {
                held -= self.counts[first];
                first += 1;
            }
            if held >= half && last - first < best.1 - best.0 {
                best = (first, last);
            }
        }
        Some(((self.centre(best.0) + self.centre(best.1)) / 2.0, (best.1 - best.0 + 1) as f64 * self.width))
    }
}

/// The result of fitting a peak to a histogram.
#[derive(Clone, Debug)]
pub struct Peak {
    /// The most probable value.
    pub centre: Measured,
    /// The shape's scale parameter, which for [`Shape::Gauss`] is σ.
    pub width: Measured,
    /// The first bin that was fitted.
    pub first_bin: usize,
    /// The count that the fit predicts for each fitted bin, starting at `first_bin`.
    pub expected: Vec<f64>,
    /// The likelihood-ratio χ².
    pub chi2: f64,
}

impl Peak {
    /// No fit is made if the fitted range holds fewer counts than this.
    const MIN_COUNTS: u64 = 30;
    /// A histogram with fewer counts than this is fitted over a wider range.
    const FEW_COUNTS: u64 = 400;

    /// Fits the peak that holds most of the counts, by Poisson likelihood. `None` if there is no such peak.
    pub fn fit(bins: Bins<'_>, shape: Shape) -> Option<Self> {
        let (mut centre, length) = bins.shortest_half()?;
        let mut width = length / shape.shortest_half();
        let mut peak = None;
        // Widen the fitted range if there are few counts. They can bunch by chance, and a narrow range around
        // the bunch would confirm a false peak.
        let widening = if bins.counts.iter().sum::<u64>() < Self::FEW_COUNTS { 1.4 } else { 1.0 };
        // Repeat the fit, choosing each range from the previous fit's centre and width.
        for _ in 0..4 {
            let place = |z: f64| {
                let bin = (centre + widening * z * width - bins.low) / bins.width;
                (bin.round() as usize).min(bins.counts.len())
            };
            let core = place(shape.core().0)..place(shape.core().1);
            let found = peak.insert(Self::fit_core(bins, core, shape, centre, width)?);
            centre = found.centre.value;
            width = found.width.value;
        }
        peak.filter(|_| (bins.low..bins.centre(bins.counts.len() - 1)).contains(&centre))
    }

    /// Fits as [`Self::fit`] does, but leaves out the bins that a threshold has emptied, and the bin in which
    /// the threshold lies. Fitting them would make the peak too high and too narrow.
    pub fn fit_above_threshold(bins: Bins<'_>, shape: Shape) -> Option<Self> {
        /// An empty bin in which the fit expects this many counts is not empty by chance.
        const MISSING_COUNTS: f64 = 10.0;
        let peak = Self::fit(bins, shape)?;
        let lowest = bins.counts.iter().position(|&count| count > 0)?;
        let mut expected_in_empty_bins = peak.expected.iter().take(lowest.saturating_sub(peak.first_bin));
        if expected_in_empty_bins.all(|&expected| expected < MISSING_COUNTS) {
            return Some(peak);
        }
        let first = lowest + 1;
        let above = Bins { low: bins.low + first as f64 * bins.width, counts: &bins.counts[first..], ..bins };
        Self::fit(above, shape).map(|peak| Self { first_bin: first + peak.first_bin, ..peak })
    }

    /// Fits the bins in `core` by Fisher scoring. The parameters are the log of the height, the centre in
    /// units of the width, and the log of the width.
    fn fit_core(
        bins: Bins<'_>,
        core: std::ops::Range<usize>,
        shape: Shape,
        mut centre: f64,
        mut width: f64,
    ) -> Option<Self> {
        let counts = &bins.counts[core.clone()];
        if counts.len() < 5 || counts.iter().sum::<u64>() < Self::MIN_COUNTS {
            return None;
        }
        let mut height = *counts.iter().max()? as f64;
        for _ in 0..100 {
            // A bin's expected count, integrated by Simpson's rule, and its derivatives with respect to the
            // centre and the log of the width.
            let model = |bin: usize| {
                [(-0.5, 1.0), (0.0, 4.0), (0.5, 1.0)].iter().fold([0.0; 3], |sums, (place, weight)| {
                    let z = (bins.centre(bin) + place * bins.width - centre) / width;
                    let (log, slope) = shape.log_height(z);
                    let part = height * log.exp() * weight / 6.0;
                    [sums[0] + part, sums[1] - part * slope, sums[2] - part * slope * z]
                })
            };
            let rows = core.clone().map(model).zip(counts).map(|(slopes, &count)| {
                (slopes, Measured { value: count as f64 - slopes[0], error: slopes[0].max(1e-9).sqrt() })
            });
            let steps = LinearFit::fit(rows)?.terms;
            let longest = steps.iter().fold(0.0, |longest, step| step.value.abs().max(longest));
            if longest < 1e-6 {
                let expected: Vec<_> = core.clone().map(|bin| model(bin)[0]).collect();
                let deviance = |(&expected, &count): (&f64, &u64)| {
                    let count = count as f64;
                    2.0 * (expected - count + count * (count.max(1.0) / expected).ln())
                };
                return Some(Self {
                    centre: Measured { value: centre, error: width * steps[1].error },
                    width: Measured { value: width, error: width * steps[2].error },
                    first_bin: core.start,
                    chi2: expected.iter().zip(counts).map(deviance).sum(),
                    expected,
                });
            }
            let [log_height_step, centre_step, log_width_step] =
                steps.map(|step| step.value / (2.0 * longest).max(1.0));
            height *= log_height_step.exp();
            centre += centre_step * width;
            width *= log_width_step.exp();
        }
        None
    }

    /// The degrees of freedom of `chi2`.
    pub fn ndf(&self) -> usize {
        self.expected.len() - 3
    }

    /// Whether the counts differ from the fitted shape both significantly and by enough to matter. No real
    /// peak has the exact shape, so with enough counts χ² alone would reject every fit.
    pub fn is_poor(&self) -> bool {
        const TOLERANCE: f64 = 0.05;
        let departure = ((self.chi2 - self.ndf() as f64) / self.expected.iter().sum::<f64>()).sqrt();
        significance(self.chi2, self.ndf()) > 4.0 && departure > TOLERANCE
    }
}

/// A sum of `N` terms that has been fitted by weighted least squares.
#[derive(Clone, Copy, Debug)]
pub struct LinearFit<const N: usize> {
    /// The fitted coefficient of each term.
    pub terms: [Measured; N],
    /// The sum of the squared residuals, each in units of its error.
    pub chi2: f64,
}

impl<const N: usize> LinearFit<N> {
    /// Fits `rows`, each of which holds the value of every term and a measurement. Returns `None` unless the
    /// rows determine every coefficient.
    pub fn fit(rows: impl Iterator<Item = ([f64; N], Measured)> + Clone) -> Option<Self> {
        let mut normal = [[0.0; N]; N];
        let mut moments = [0.0; N];
        for (terms, Measured { value, error }) in rows.clone() {
            for (row, term) in terms.iter().map(|term| term / (error * error)).enumerate() {
                moments[row] += term * value;
                normal[row].iter_mut().zip(terms).for_each(|(sum, other)| *sum += term * other);
            }
        }
        let covariance = invert(normal)?;
        let terms = std::array::from_fn(|row| Measured {
            value: covariance[row].iter().zip(moments).map(|(a, b)| a * b).sum(),
            error: covariance[row][row].sqrt(),
        });
        let line = Self { terms, chi2: 0.0 };
        Some(Self {
            chi2: rows.map(|(terms, y)| ((y.value - line.at(terms)) / y.error).powi(2)).sum(),
            ..line
        })
    }

    /// Evaluates the fitted model for these values of the terms.
    pub fn at(&self, terms: [f64; N]) -> f64 {
        self.terms.iter().zip(terms).map(|(coefficient, term)| coefficient.value * term).sum()
    }
}

/// Inverts a matrix by Gauss-Jordan elimination, or returns `None` if it is singular. A matrix of normal
/// equations needs no pivoting.
fn invert<const N: usize>(mut matrix: [[f64; N]; N]) -> Option<[[f64; N]; N]> {
    let diagonal: [f64; N] = std::array::from_fn(|index| matrix[index][index]);
    for index in 0..N {
        let pivot = Some(std::mem::replace(&mut matrix[index][index], 1.0))
            .filter(|&pivot| pivot > 1e-12 * diagonal[index])?;
        let scaled = matrix[index].map(|value| value / pivot);
        for row in &mut matrix {
            let factor = std::mem::take(&mut row[index]);
            row.iter_mut().zip(scaled).for_each(|(value, other)| *value -= factor * other);
        }
        matrix[index] = scaled;
    }
    Some(matrix)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A histogram without noise: each bin holds the integral of `density` over it, rounded.
    fn histogram(bins: usize, width: f64, density: impl Fn(f64) -> f64) -> Vec<u64> {
        let sum = |bin: usize| {
            (0..100).map(|step| density((bin as f64 + (f64::from(step) + 0.5) / 100.0) * width)).sum::<f64>()
        };
        (0..bins).map(|bin| (sum(bin) * width / 100.0).round() as u64).collect()
    }

    #[test]
    fn a_gaussian_is_found_in_coarse_bins_beside_a_smaller_peak() {
        let normal =
            |x: f64, mean: f64, sigma: f64| (-0.5 * ((x - mean) / sigma).powi(2)).exp() / (sigma * 2.506_628);
        let counts = histogram(128, 64.0, |x| 1e6 * normal(x, 4511.0, 80.0) + 3e5 * normal(x, 200.0, 20.0));
        let peak = Peak::fit(Bins { low: 0.0, width: 64.0, counts: &counts }, Shape::Gauss).unwrap();
        assert!(
            (peak.centre.value - 4511.0).abs() < 0.05 && (peak.width.value - 80.0).abs() < 0.05,
            "{peak:?}"
        );
        // The error is somewhat more than σ/√n, because of the binning and because the tails are not fitted.
        assert!((0.08..0.09).contains(&peak.centre.error) && peak.chi2 < 1.0, "{peak:?}");
    }

    #[test]
    fn a_threshold_within_the_peak_does_not_bias_its_fit() {
        for threshold in [0.0, 4000.0, 4130.0, 7050.0] {
            let gauss = |x: f64| 30.0 * (-0.5 * ((x - 9100.0) / 2450.0).powi(2)).exp();
            let counts = histogram(200, 200.0, |x| if x < threshold { 0.0 } else { gauss(x) });
            let bins = Bins { low: 0.0, width: 200.0, counts: &counts };
            let peak = Peak::fit_above_threshold(bins, Shape::Gauss).unwrap();
            let errors = [peak.centre.value - 9100.0, peak.width.value - 2450.0];
            assert!(errors.iter().all(|error| error.abs() < 1.0), "{threshold}: {errors:?}");
            assert!((peak.expected[0] - counts[peak.first_bin] as f64).abs() < 2.0, "{threshold}");
        }
    }

    #[test]
    fn a_moyal_peak_gives_its_most_probable_value() {
        let counts =
            histogram(200, 1.0, |x| 1e5 * (-0.5 * ((x - 31.3) / 3.1 + (-(x - 31.3) / 3.1).exp())).exp());
        let peak = Peak::fit(Bins { low: 0.0, width: 1.0, counts: &counts }, Shape::Moyal).unwrap();
        assert!((peak.centre.value - 31.3).abs() < 0.01 && (peak.width.value - 3.1).abs() < 0.01, "{peak:?}");
    }

    #[test]
    fn a_histogram_with_no_peak_gives_no_fit() {
        let falling = histogram(100, 1.0, |x| 1e4 * (-x / 15.0).exp());
        for counts in [&[][..], &[0; 50], &[0, 0, 9000, 0, 0, 0, 0], &[1, 2, 4, 5, 4, 2, 1], &falling] {
            assert!(Peak::fit(Bins { low: 0.0, width: 1.0, counts }, Shape::Gauss).is_none(), "{counts:?}");
        }
    }

    #[test]
    fn a_line_has_the_textbook_errors() {
        let rows =
            [(0.0, 1.0), (1.0, 4.0), (2.0, 5.0)].map(|(x, value)| ([1.0, x], Measured { value, error: 0.5 }));
        let LinearFit { terms: [offset, slope], chi2 } = LinearFit::fit(rows.into_iter()).unwrap();
        let found = [offset.value, slope.value, offset.error, slope.error, chi2];
        let expected = [4.0 / 3.0, 2.0, (5.0_f64 / 24.0).sqrt(), 0.125_f64.sqrt(), 8.0 / 3.0];
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12), "{found:?}");
        assert!(LinearFit::fit([rows[1]; 3].into_iter()).is_none());
    }
}
