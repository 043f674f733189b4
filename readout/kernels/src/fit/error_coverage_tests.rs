//! Tests that the fits' errors and warnings are statistically correct, over many seeded samples with known
//! parameters. `--nocapture` prints the figures.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus as Random;

use super::linearity_and_resolution::{Resolution, is_nonlinear, line};
use super::{IntegerHistogram, Measured, Peak, Shape};

const TRIALS: usize = 1000;

fn normal(random: &mut Random) -> f64 {
    random.sample(StandardNormal)
}

fn moyal(random: &mut Random) -> f64 {
    -normal(random).powi(2).ln()
}

/// Draws `TRIALS` samples, and returns the fits that succeed. Values that round below `threshold` are
/// dropped.
fn fits(shape: Shape, entries: usize, threshold: f64, draw: impl Fn(&mut Random) -> f64) -> Vec<Peak> {
    let mut random = Random::seed_from_u64(entries as u64);
    let fit = |_| {
        let mut histogram = IntegerHistogram::default();
        let values = (0..entries).map(|_| draw(&mut random));
        values.filter(|value| value.round() >= threshold).for_each(|value| histogram.add(value));
        Some(histogram.fit(shape)?.0)
    };
    (0..TRIALS).filter_map(fit).collect()
}

#[track_caller]
fn check_pulls(label: &str, truth: f64, values: impl Iterator<Item = Measured>) {
    let pulls: Vec<_> = values.map(|Measured { value, error }| (value - truth) / error).collect();
    let mean = pulls.iter().sum::<f64>() / pulls.len() as f64;
    let width = (pulls.iter().map(|pull| (pull - mean).powi(2)).sum::<f64>() / pulls.len() as f64).sqrt();
    let far = pulls.iter().filter(|pull| pull.abs() > 4.0).count();
    println!("{label}: {} fits, pulls {mean:.2} ± {width:.2}, {far} beyond 4", pulls.len());
    assert!(pulls.len() > TRIALS * 95 / 100 && far <= 5, "{label}");
    assert!(mean.abs() < 0.3 && (0.9..1.13).contains(&width), "{label}");
}

fn poor(peaks: &[Peak]) -> usize {
    peaks.iter().filter(|peak| peak.is_poor()).count()
}

#[test]
fn gaussian_peaks_have_pulls_of_unit_width() {
    for entries in [100, 500, 5000] {
        let peaks = fits(Shape::Gauss, entries, 0.0, |random| 1500.0 + 43.0 * normal(random));
        check_pulls(&format!("peak of {entries}"), 1500.0, peaks.iter().map(|peak| peak.centre));
        check_pulls(&format!("sigma of {entries}"), 43.0, peaks.iter().map(|peak| peak.width));
        assert!(poor(&peaks) <= 1);
    }
}

#[test]
fn muon_peaks_have_pulls_of_unit_width_even_above_a_threshold() {
    for (entries, threshold) in [(100, 0.0), (500, 0.0), (5000, 0.0), (3000, 34.0), (3000, 37.0)] {
        let peaks = fits(Shape::Moyal, entries, threshold, |random| 40.0 + 4.0 * moyal(random));
        check_pulls(&format!("{entries} muons from {threshold}"), 40.0, peaks.iter().map(|peak| peak.centre));
        assert!(poor(&peaks) <= 1);
    }
}

#[test]
fn a_peak_with_a_shoulder_is_poor() {
    let shoulder = |random: &mut Random| if random.random_bool(0.25) { 2.5 } else { 0.0 };
    let peaks = fits(Shape::Gauss, 5000, 0.0, |random| 1500.0 + 43.0 * (normal(random) - shoulder(random)));
    assert!(poor(&peaks) > TRIALS * 95 / 100, "{}", poor(&peaks));
}

/// The energy resolution at `gev` (σ divided by the peak position), in percent.
fn width([stochastic, noise, constant]: [f64; 3], gev: f64) -> f64 {
    (stochastic / gev.sqrt()).hypot(noise / gev).hypot(constant)
}

#[test]
fn the_resolutions_intervals_hold_the_truth_two_times_in_three() {
    let mut random = Random::seed_from_u64(1);
    for (truth, events) in [([2.5, 1.0, 1.0], 5e3), ([2.5, 1.0, 1.0], 5e4), ([3.0, 0.0, 1.5], 5e4)] {
        let mut covered = [0; 3];
        for _ in 0..TRIALS {
            let widths = [1.0, 2.0, 3.0, 4.0, 5.0].map(|gev| {
                let share = 0.85 / f64::sqrt(events);
                let value = width(truth, gev) * (1.0 + share * normal(&mut random));
                (gev, Measured { value, error: share * value })
            });
            for (index, term) in Resolution::fit(&widths).unwrap().terms.iter().enumerate() {
                covered[index] += usize::from((term.low..=term.high).contains(&truth[index]));
            }
        }
        println!("{truth:?} from {events} events: held in {covered:?} of {TRIALS}");
        // A term near 0 can be wrong in one direction only, so its confidence interval contains the true
        // value more than 68% of the time.
        assert!(covered.iter().all(|covered| (630..900).contains(covered)), "{covered:?}");
    }
}

#[test]
fn only_a_nonlinear_response_is_reported_as_nonlinear() {
    let mut random = Random::seed_from_u64(2);
    for (percent_per_gev, events, expected) in [
        (0.0, 100.0, 0..=5),
        (0.0, 5e4, 0..=0),
        (0.02, 1e8, 0..=0),
        (-0.2, 5e4, TRIALS..=TRIALS),
        (-1.0, 1000.0, TRIALS..=TRIALS),
    ] {
        let trial = |_: &usize| {
            let peaks = [1.0, 2.0, 3.0, 4.0, 5.0].map(|gev| {
                let peak = 1500.0 * gev * (1.0 + percent_per_gev / 100.0 * gev);
                let error = peak * width([2.5, 1.0, 1.0], gev) / 100.0 / f64::sqrt(events);
                (gev, Measured { value: peak + error * normal(&mut random), error })
            });
            is_nonlinear(&peaks, &line(&peaks).unwrap())
        };
        let nonlinear = (0..TRIALS).filter(trial).count();
        assert!(expected.contains(&nonlinear), "{percent_per_gev}% a GeV, {events} events: {nonlinear}");
    }
}
