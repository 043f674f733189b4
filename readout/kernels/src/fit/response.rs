//! A calorimeter's response to an energy scan: whether it is linear, and the terms of its resolution.

use super::{LinearFit, Measured, significance};

/// The share by which a peak may miss the line and still be on it. Thresholds take a little more from one
/// energy than from another, so a linear detector's peaks miss by this much however many events there are.
pub const LINE_TOLERANCE: f64 = 0.001;

/// A straight line through each energy's peak.
pub fn line(peaks: &[(f64, Measured)]) -> Option<LinearFit<2>> {
    LinearFit::fit(peaks.iter().map(|&(gev, peak)| ([1.0, gev], peak)))
}

/// Whether the peaks miss the line by more than [`LINE_TOLERANCE`] and their errors explain.
pub fn is_nonlinear(peaks: &[(f64, Measured)], line: &LinearFit<2>) -> bool {
    let excess = |&(gev, Measured { value, error }): &(f64, Measured)| {
        let beyond = (value - line.at([1.0, gev])).abs() - LINE_TOLERANCE * value.abs();
        (beyond.max(0.0) / error).powi(2)
    };
    peaks.len() > 2 && significance(peaks.iter().map(excess).sum(), peaks.len() - 2) > 2.5
}

/// One term of a resolution.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// The best fit.
    pub value: f64,
    /// The lower end of its 68% confidence interval.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// σ over the peak, as S/√E ⊕ N/E ⊕ C.
#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    /// S, N and C.
    pub terms: [Term; 3],
    /// The sum of the squared residuals, each in units of its error.
    pub chi2: f64,
}

/// What multiplies the square of each term at an energy.
fn weights(gev: f64) -> [f64; 3] {
    [1.0 / gev, 1.0 / (gev * gev), 1.0]
}

impl Resolution {
    /// Fits each energy's relative width. `None` with fewer than three.
    pub fn fit(widths: &[(f64, Measured)]) -> Option<Self> {
        let square =
            |Measured { value, error }| Measured { value: value * value, error: 2.0 * value * error };
        let rows: Vec<_> = widths.iter().map(|&(gev, width)| (weights(gev), square(width))).collect();
        let unbounded = LinearFit::fit(rows.iter().copied())?;
        let (squares, chi2) = fit_squares(&rows, None);
        // The terms can stand in for each other, so each is moved, with the others refitted, until χ² rises
        // by 1.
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

    /// Its value at an energy.
    pub fn at(&self, gev: f64) -> f64 {
        let squares =
            weights(gev).into_iter().zip(self.terms).map(|(weight, term)| weight * term.value.powi(2));
        squares.sum::<f64>().sqrt()
    }
}

/// The terms' squares and χ², with one of them perhaps `fixed`. A square cannot be negative, so this is the
/// best fit in which none is, of those that hold each set of terms at 0.
fn fit_squares(rows: &[([f64; 3], Measured)], fixed: Option<(usize, f64)>) -> ([f64; 3], f64) {
    let holding = |zeros: u8| {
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
        let pins = (0..3).filter_map(|term| {
            let only = std::array::from_fn(|other| f64::from(other == term));
            Some((only, Measured { value: held[term]?, error: 1.0 }))
        });
        let fit = LinearFit::<3>::fit(free.chain(pins))?;
        let squares = fit.terms.map(|term| term.value);
        squares.iter().all(|&square| square >= 0.0).then_some((squares, fit.chi2))
    };
    (0..8).filter_map(holding).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or(([0.0; 3], f64::INFINITY))
}
