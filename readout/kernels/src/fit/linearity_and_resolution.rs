//! Fits a calorimeter's response over a scan of beam energies: whether it is linear, and the terms of its
//! energy resolution.

use super::{LinearFit, Measured, significance};

/// The fraction by which a peak may miss the fitted straight line and still count as linear. Thresholds
/// remove slightly different fractions of the charge at different energies, so even a linear detector's peaks
/// miss by this much, however many events there are.
pub const LINE_TOLERANCE: f64 = 0.001;

/// Fits a straight line to the peak positions as a function of energy in GeV.
pub fn line(peaks: &[(f64, Measured)]) -> Option<LinearFit<2>> {
    LinearFit::fit(peaks.iter().map(|&(gev, peak)| ([1.0, gev], peak)))
}

/// Whether the peaks deviate from the fitted straight line by more than their errors can explain, after
/// allowing each a deviation of [`LINE_TOLERANCE`].
pub fn is_nonlinear(peaks: &[(f64, Measured)], line: &LinearFit<2>) -> bool {
    let excess = |&(gev, Measured { value, error }): &(f64, Measured)| {
        let beyond = (value - line.at([1.0, gev])).abs() - LINE_TOLERANCE * value.abs();
        (beyond.max(0.0) / error).powi(2)
    };
    peaks.len() > 2 && significance(peaks.iter().map(excess).sum(), peaks.len() - 2) > 2.5
}

/// One term of an energy resolution, with its confidence interval.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// The term's value in the best fit.
    pub value: f64,
    /// The lower end of the term's 68% confidence interval.
    pub low: f64,
    /// The upper end of the term's 68% confidence interval.
    pub high: f64,
}

/// A fitted energy resolution: σ divided by the peak position, as S/√E ⊕ N/E ⊕ C.
#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    /// The stochastic, noise and constant terms: S, N and C.
    pub terms: [Term; 3],
    /// The sum of the squared residuals, each in units of its error.
    pub chi2: f64,
}

/// The coefficients of S², N² and C² in the squared resolution at an energy.
fn weights(gev: f64) -> [f64; 3] {
    [1.0 / gev, 1.0 / (gev * gev), 1.0]
}

impl Resolution {
    /// Fits the three terms to `widths`, each of which is an energy in GeV and the measured σ divided by the
    /// peak position. Returns `None` with fewer than three energies.
    pub fn fit(widths: &[(f64, Measured)]) -> Option<Self> {
        let square =
            |Measured { value, error }| Measured { value: value * value, error: 2.0 * value * error };
        let rows: Vec<_> = widths.iter().map(|&(gev, width)| (weights(gev), square(width))).collect();
        let unbounded = LinearFit::fit(rows.iter().copied())?;
        let (squares, chi2) = fit_squares(&rows, None);
        // The terms are strongly correlated, so each interval is found by moving one term, and refitting the
        // others, until χ² rises by 1.
        let term = |index: usize| {
            let is_inside = |square| fit_squares(&rows, Some((index, square))).1 <= chi2 + 1.0;
            let edge = |mut outside: f64| {
                let mut inside = squares[index];
                for _ in 0..30 {
                    let middle = (inside + outside) / 2.0;
                    *(if is_inside(middle) { &mut inside } else { &mut outside }) = middle;
                }
                inside.sqrt()
            };
            Term {
                value: squares[index].sqrt(),
                low: if is_inside(0.0) { 0.0 } else { edge(0.0) },
                high: edge(squares[index] + 2.0 * unbounded.terms[index].error),
            }
        };
        Some(Self { terms: std::array::from_fn(term), chi2 })
    }

    /// The fitted energy resolution at `gev`: σ divided by the peak position.
    pub fn at(&self, gev: f64) -> f64 {
        let squares =
            weights(gev).into_iter().zip(self.terms).map(|(weight, term)| weight * term.value.powi(2));
        squares.sum::<f64>().sqrt()
    }
}

/// Fits the squares of the three resolution terms, and returns them with χ². `fixed` optionally gives the
/// index of one square and a value to hold it at. A square cannot be negative, so each subset of the terms is
/// held at 0 in turn, and the best fit with no negative square wins.
fn fit_squares(rows: &[([f64; 3], Measured)], fixed: Option<(usize, f64)>) -> ([f64; 3], f64) {
    let fit_with_zeros = |zeros: u8| {
        let held: [Option<f64>; 3] = std::array::from_fn(|term| match fixed {
            Some((index, square)) if index == term => Some(square),
            _ => (zeros >> term & 1 == 1).then_some(0.0),
        });
        let free = rows.iter().map(|&(weights, Measured { value, error })| {
            let known: f64 =
                weights.iter().zip(held).map(|(weight, held)| weight * held.unwrap_or(0.0)).sum();
            let weights = std::array::from_fn(|term| if held[term].is_some() { 0.0 } else { weights[term] });
            (weights, Measured { value: value - known, error })
        });
        let constraints = (0..3).filter_map(|term| {
            let only = std::array::from_fn(|other| f64::from(other == term));
            Some((only, Measured { value: held[term]?, error: 1.0 }))
        });
        let fit = LinearFit::<3>::fit(free.chain(constraints))?;
        let squares = fit.terms.map(|term| term.value);
        squares.iter().all(|&square| square >= 0.0).then_some((squares, fit.chi2))
    };
    (0..8).filter_map(fit_with_zeros).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or(([0.0; 3], f64::INFINITY))
}
