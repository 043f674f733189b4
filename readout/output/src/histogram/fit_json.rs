//! Fits a histogram's peak for the page, and says when the fit is doubtful.

use readout_kernels::fit::{Bins, Peak, Shape};
use serde_json::{Value, json};

/// Returns why a fit should not be believed, if there is a reason. `outside` has the counts below and above
/// the axis.
fn doubt(peak: &Peak, bins: Bins<'_>, outside: [u64; 2]) -> Option<&'static str> {
    let [below, above] = outside;
    let core = peak.first_bin..peak.first_bin + peak.expected.len();
    if (core.start == 0 && below > 0) || (core.end == bins.counts.len() && above > 0) {
        Some("the axis cuts off the peak")
    } else {
        let in_core = bins.counts[core].iter().sum();
        (below + above > in_core).then_some("more entries are off scale than in the peak")
    }
}

/// Fits the main peak and describes it. Gives `null` if there is no `shape` or no peak.
pub fn fit_json(bins: Bins<'_>, outside: [u64; 2], shape: Option<Shape>) -> Value {
    let Some(peak) = shape.and_then(|shape| Peak::fit_above_threshold(bins, shape)) else {
        return Value::Null;
    };
    let Peak { centre, width, first_bin, expected, chi2 } = &peak;
    json!({
        "centre": [centre.value, centre.error], "width": [width.value, width.error],
        "first_bin": first_bin, "expected": expected, "chi2": chi2, "ndf": peak.ndf(),
        "doubt": doubt(&peak, bins, outside), "is_poor": peak.is_poor(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fits the part from `low` to `high` of a sum of Gaussians of σ = 10, each given as centre and height.
    fn doubt_of(peaks: &[(f64, f64)], low: usize, high: usize) -> Value {
        let count = |bin: u32| {
            let part = |(centre, height): &(f64, f64)| {
                height * (-0.5 * ((f64::from(bin) + 0.5 - centre) / 10.0).powi(2)).exp()
            };
            peaks.iter().map(part).sum::<f64>().round() as u64
        };
        let counts = Vec::from_iter((0..400).map(count));
        let outside = [&counts[..low], &counts[high..]].map(|side| side.iter().sum());
        let bins = Bins { low: low as f64, width: 1.0, counts: &counts[low..high] };
        let fit = fit_json(bins, outside, Some(Shape::Gauss));
        assert!(fit.is_object());
        fit["doubt"].clone()
    }

    #[test]
    fn a_fit_is_doubtful_if_the_peak_is_cut_off_or_is_not_the_main_one() {
        let one = [(100.0, 1000.0)];
        assert_eq!(doubt_of(&one, 70, 130), Value::Null);
        assert_eq!(doubt_of(&one, 0, 110), "the axis cuts off the peak");
        assert_eq!(doubt_of(&one, 90, 400), "the axis cuts off the peak");
        let larger_beyond = [(100.0, 1000.0), (300.0, 3000.0)];
        assert_eq!(doubt_of(&larger_beyond, 0, 200), "more entries are off scale than in the peak");
    }
}
