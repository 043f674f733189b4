//! Fits: a peak to a histogram, and a linear model to measurements.

pub mod response;

#[cfg(test)]
mod calibration;
mod integer_histogram;

pub use self::integer_histogram::IntegerHistogram;

/// How far a χ² is above what is expected, in standard deviations of a normal distribution (Wilson and
/// Hilferty).
fn significance(chi2: f64, ndf: usize) -> f64 {
    let variance = 2.0 / (9.0 * ndf as f64);
    ((chi2 / ndf as f64).cbrt() - 1.0 + variance) / variance.sqrt()
}

/// A value and its standard error.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Measured {
    pub value: f64,
    pub error: f64,
}

/// The shape of a peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A normal distribution.
    Gauss,
    /// Moyal's form of Landau's distribution, which a muon's deposit follows near its peak.
    Moyal,
}

impl Shape {
    /// The log of the height at `z` widths from the centre, as a share of the greatest, and its slope.
    fn log_height(self, z: f64) -> (f64, f64) {
        match self {
            Self::Gauss => (-0.5 * z * z, -z),
            Self::Moyal => (0.5 * (1.0 - z - (-z).exp()), 0.5 * ((-z).exp() - 1.0)),
        }
    }

    /// The core that is fitted, in widths. Real tails follow neither shape.
    fn core(self) -> (f64, f64) {
        match self {
            Self::Gauss => (-2.5, 2.5),
            Self::Moyal => (-2.0, 4.0),
        }
    }

    /// The length of the shortest stretch that holds half of the peak, in widths.
    fn shortest_half(self) -> f64 {
        match self {
            Self::Gauss => 1.35,
            Self::Moyal => 2.3,
        }
    }
}

/// Bins of equal width.
#[derive(Clone, Copy, Debug)]
pub struct Bins<'a> {
    /// The lower edge of the first.
    pub low: f64,
    /// The width of each.
    pub width: f64,
    /// What is in each.
    pub counts: &'a [u64],
}

impl Bins<'_> {
    /// The middle of a bin.
    pub fn centre(&self, bin: usize) -> f64 {
        self.low + (bin as f64 + 0.5) * self.width
    }

    /// The middle and the length of the shortest stretch that holds half of the counts.
    pub fn shortest_half(&self) -> Option<(f64, f64)> {
        let half = Some(self.counts.iter().sum::<u64>().div_ceil(2)).filter(|&half| half > 0)?;
        let mut first = 0;
        let mut held = 0;
        let mut best = (0, self.counts.len());
        for (last, count) in self.counts.iter().enumerate() {
            held += count;
            while held - self.counts[first] >= half {
                (held, first) = (held - self.counts[first], first + 1);
            }
            if held >= half && last - first < best.1 - best.0 {
                best = (first, last);
            }
        }
        Some(((self.centre(best.0) + self.centre(best.1)) / 2.0, (best.1 - best.0 + 1) as f64 * self.width))
    }
}

/// A peak that has been fitted.
#[derive(Clone, Debug)]
pub struct Peak {
    /// The most probable value.
    pub centre: Measured,
    /// For [`Shape::Gauss`], σ.
    pub width: Measured,
    /// The first bin that was fitted.
    pub first_bin: usize,
    /// What the fit expects there and in the others that were.
    pub expected: Vec<f64>,
    /// The likelihood-ratio χ².
    pub chi2: f64,
}

impl Peak {
    /// Fewer counts than this in the core give no fit.
    const LEAST_COUNTS: u64 = 30;
    /// Fewer than this in all are fitted in a wider core.
    const FEW_COUNTS: u64 = 400;

    /// Fits the peak that holds most of the counts, by Poisson likelihood. `None` if there is no such peak.
    pub fn fit(bins: Bins<'_>, shape: Shape) -> Option<Self> {
        let (mut centre, length) = bins.shortest_half()?;
        let mut width = length / shape.shortest_half();
        let mut peak = None;
        // A few counts can bunch by chance, and a core that was drawn round the bunch would confirm it.
        let stretch = if bins.counts.iter().sum::<u64>() < Self::FEW_COUNTS { 1.4 } else { 1.0 };
        // The core is found by the fit before.
        for _ in 0..4 {
            let place = |z: f64| {
                let bin = (centre + stretch * z * width - bins.low) / bins.width;
                (bin.round() as usize).min(bins.counts.len())
            };
            let core = place(shape.core().0)..place(shape.core().1);
            let found = peak.insert(Self::fit_core(bins, core, shape, centre, width)?);
            (centre, width) = (found.centre.value, found.width.value);
        }
        peak.filter(|_| (bins.low..bins.centre(bins.counts.len() - 1)).contains(&centre))
    }

    /// Fisher scoring, in the log of the height, the centre in widths, and the log of the width.
    fn fit_core(
        bins: Bins<'_>,
        core: std::ops::Range<usize>,
        shape: Shape,
        mut centre: f64,
        mut width: f64,
    ) -> Option<Self> {
        let counts = &bins.counts[core.clone()];
        if counts.len() < 5 || counts.iter().sum::<u64>() < Self::LEAST_COUNTS {
            return None;
        }
        let mut height = *counts.iter().max()? as f64;
        for _ in 0..100 {
            // A bin's expected count by Simpson's rule, and its derivatives.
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
            let [up, along, wider] = steps.map(|step| step.value / (2.0 * longest).max(1.0));
            (height, centre, width) = (height * up.exp(), centre + along * width, width * wider.exp());
        }
        None
    }

    /// The degrees of freedom of `chi2`.
    pub fn ndf(&self) -> usize {
        self.expected.len() - 3
    }

    /// Whether the counts depart from the shape beyond chance, and by enough to matter. No real peak has the
    /// exact shape, so with enough counts χ² alone would fault every one.
    pub fn is_poor(&self) -> bool {
        const TOLERANCE: f64 = 0.05;
        let departure = ((self.chi2 - self.ndf() as f64) / self.expected.iter().sum::<f64>()).sqrt();
        significance(self.chi2, self.ndf()) > 4.0 && departure > TOLERANCE
    }
}

/// A sum of `N` terms that has been fitted by weighted least squares.
#[derive(Clone, Copy, Debug)]
pub struct LinearFit<const N: usize> {
    /// The coefficient of each.
    pub terms: [Measured; N],
    /// The sum of the squared residuals, each in units of its error.
    pub chi2: f64,
}

impl<const N: usize> LinearFit<N> {
    /// Each row is the value of each term, and a measurement. `None` unless the rows fix every coefficient.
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

    /// The sum, for these values of the terms.
    pub fn at(&self, terms: [f64; N]) -> f64 {
        self.terms.iter().zip(terms).map(|(coefficient, term)| coefficient.value * term).sum()
    }
}

/// Gauss-Jordan in place. A matrix of normal equations needs no pivoting.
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

    /// The counts of a density that is written out here, summed finely over each bin.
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
        // Somewhat more than σ/√n, for the bins and the tails that are left out.
        assert!((0.08..0.09).contains(&peak.centre.error) && peak.chi2 < 1.0, "{peak:?}");
    }

    #[test]
    fn a_moyal_peak_gives_its_most_probable_value() {
        let counts =
            histogram(200, 1.0, |x| 1e5 * (-0.5 * ((x - 31.3) / 3.1 + (-(x - 31.3) / 3.1).exp())).exp());
        let peak = Peak::fit(Bins { low: 0.0, width: 1.0, counts: &counts }, Shape::Moyal).unwrap();
        assert!((peak.centre.value - 31.3).abs() < 0.01 && (peak.width.value - 3.1).abs() < 0.01, "{peak:?}");
    }

    #[test]
    fn what_has_no_peak_has_no_fit() {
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
