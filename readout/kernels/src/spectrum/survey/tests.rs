//! Tests the survey and the tracker's floor on random data, over many seeds.

use std::f64::consts::TAU;

use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Poisson};
use rand_xoshiro::Xoshiro256PlusPlus;
use readout_wire::hit_word::{HitWord, MAX_TICKS};
use readout_wire::{ByteOrder, Words};

use super::*;
use crate::Isa;
use crate::spectrum::fourier_sums::{Completeness, Sums};
use crate::spectrum::line_tracker::{RowPer, Tracker};
use crate::spectrum::noise_floor::BlockScatter;
use crate::spectrum::significance::FALSE_ALARM_PROBABILITY;

const FRAME_NS: i64 = 65_536;
/// With one bin for each frame, a span is 0.54 s and the resolution 1.9 Hz.
const BINS: usize = 8192;

/// What one frame holds, on average.
#[derive(Clone, Copy)]
struct Frame {
    completeness: Completeness,
    single_hits: f64,
    /// Each has 12 hits.
    showers: f64,
    hot_hits: f64,
}

const EMPTY: Frame =
    Frame { completeness: Completeness::Whole, single_hits: 0.0, showers: 0.0, hot_hits: 0.0 };

fn singles(single_hits: f64) -> Frame {
    Frame { single_hits, ..EMPTY }
}

fn hum(frame: i64, hz: f64, depth: f64) -> f64 {
    1.0 + depth * (TAU * hz * (frame * FRAME_NS) as f64 * 1e-9).cos()
}

/// Draws a frame's hit words. Channel 1 is the hot one.
fn draw(frame: &Frame, random: &mut Xoshiro256PlusPlus) -> Vec<[u8; 4]> {
    let mut words = Vec::new();
    for (mean, size, channel) in [(frame.single_hits, 1, 0), (frame.showers, 12, 0), (frame.hot_hits, 1, 1)] {
        for _ in 0..Poisson::new(mean).map_or(0, |poisson| poisson.sample(random) as usize) {
            let word = HitWord::new(random.random_range(0..MAX_TICKS), channel, 1);
            words.extend(std::iter::repeat_n(word.0.to_be_bytes(), size));
        }
    }
    words
}

/// Returns the spectrum at the end of each of `spans` spans.
fn spectra(seed: u64, probability: f64, spans: i64, frame_at: impl Fn(i64) -> Frame) -> Vec<PowerSpectrum> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut survey = Survey::new(FRAME_NS as u32, BINS, probability);
    let span = |span: i64| {
        let mut binned = BinnedFrames::with_capacity(BINS, FRAME_NS as u32, Isa::best());
        for number in span * BINS as i64..(span + 1) * BINS as i64 {
            let frame = frame_at(number);
            if frame.completeness != Completeness::Lost {
                binned.start_frame(number * FRAME_NS..(number + 1) * FRAME_NS, frame.completeness, 0);
                let words = draw(&frame, &mut random);
                binned.add(
                    Words::new(words.as_flattened(), ByteOrder::Big),
                    u16::from(frame.hot_hits > 0.0) << 1,
                );
            }
        }
        survey.add(&binned);
        survey.spectrum(&[], &[])
    };
    (0..spans).map(span).collect()
}

/// Asserts that one span has the lines `expected`, strongest first, and no other, for each of several seeds.
#[track_caller]
fn assert_lines(name: &str, expected: &[(f64, f64)], frame_at: impl Fn(i64) -> Frame) {
    for seed in 0..8 {
        let found = spectra(seed, FALSE_ALARM_PROBABILITY, 1, &frame_at).remove(0).detections;
        let is_right = |(found, &(hz, depth)): (&Detection, &(f64, f64))| {
            (found.hz - hz).abs() < 1.0 && (found.depth / depth - 1.0).abs() < 0.3
        };
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(is_right),
            "{name}: {found:?}"
        );
    }
}

#[test]
fn noise_passes_the_limit_no_more_often_than_the_stated_probability() {
    let stalling = |number: i64| Frame {
        completeness: if number % 381 < 100 { Completeness::Lost } else { Completeness::Whole },
        ..singles(1.0)
    };
    let kinds: [(&str, &dyn Fn(i64) -> Frame); 5] = [
        ("single hits", &|_| singles(1.0)),
        ("showers", &|_| Frame { showers: 0.3, ..singles(0.3) }),
        ("a few showers", &|_| Frame { showers: 0.002, ..singles(0.002) }),
        ("a hot channel", &|_| Frame { hot_hits: 2.0, ..singles(0.2) }),
        ("stalls", &stalling),
    ];
    for (name, frame_at) in kinds {
        let spectra = spectra(1, 0.2, 160, frame_at);
        let alarms = spectra.iter().filter(|spectrum| !spectrum.detections.is_empty()).count();
        println!("{name}: {alarms} of 160");
        assert!(alarms <= 32, "{name}: {alarms}");
        assert!(alarms > 0 || name != "single hits", "the limit is needlessly high");
    }
}

#[test]
fn gaps_give_no_sidebands_and_hide_no_line() {
    let partial = |links, share| (Completeness::Partial(links), share);
    let whole = (Completeness::Whole, 1.0);
    let lost = (Completeness::Lost, 0.0);
    /// Gives a frame's completeness, and the share of the hits that it keeps.
    type Pattern<'a> = &'a dyn Fn(i64) -> (Completeness, f64);
    let patterns: [(&str, Pattern); 7] = [
        ("stalls", &|number| if number % 381 < 100 { lost } else { whole }),
        ("most is shed", &|number| if number % 320 < 192 { lost } else { whole }),
        ("one long stall", &|number| if (3000..5000).contains(&number) { lost } else { whole }),
        ("scattered losses", &|number| if number * number % 1009 < 300 { lost } else { whole }),
        ("one link stalls", &|number| if number % 381 < 100 { partial(0, 0.4) } else { whole }),
        ("one link is dead", &|_| partial(0, 0.4)),
        ("two links stall in turn", &|number| match number % 381 {
            0..60 => partial(0, 0.2),
            200..260 => partial(1, 0.8),
            _ => whole,
        }),
    ];
    for (name, pattern) in patterns {
        let frame_at = |number: i64, rate: f64| {
            let (completeness, share) = pattern(number);
            Frame { completeness, ..singles(40.0 * share * rate) }
        };
        assert_lines(name, &[], |number| frame_at(number, 1.0));
        assert_lines(name, &[], |number| frame_at(number, hum(number, 2.0, 0.5)));
        // The weak line is where the stalls put a sideband of the strong one, which is deeper than it.
        assert_lines(name, &[(200.0, 0.6), (280.1, 0.1)], |number| {
            frame_at(number, hum(number, 200.0, 0.6) + hum(number, 280.1, 0.1) - 1.0)
        });
    }
}

#[test]
fn a_line_that_starts_or_a_rate_that_jumps_during_stalls_gives_no_other_line() {
    let stalling = |number: i64, hits: f64| Frame {
        completeness: if number % 381 < 100 { Completeness::Lost } else { Completeness::Whole },
        ..singles(hits)
    };
    assert_lines("starts", &[(500.0, 0.4)], |number| {
        stalling(number, 40.0 * hum(number, 500.0, if number < 4096 { 0.0 } else { 0.8 }))
    });
    assert_lines("jumps", &[], |number| stalling(number, if number < 4096 { 40.0 } else { 10.0 }));
    assert_lines("jumps with no stalls", &[], |number| singles(if number < 4096 { 40.0 } else { 10.0 }));
}

#[test]
fn a_hot_channel_hides_no_line_in_the_others_or_in_itself() {
    // In all the hits together, the first line has about 3 times the power of the noise.
    assert_lines("in the others", &[(1234.0, 0.5 / 101.0)], |number| Frame {
        hot_hits: 100.0,
        ..singles(hum(number, 1234.0, 0.5))
    });
    assert_lines("in itself", &[(777.0, 0.1)], |number| Frame {
        hot_hits: 20.0 * hum(number, 777.0, 0.105),
        ..singles(1.0)
    });
}

#[test]
fn the_mean_of_several_spectra_shows_a_line_that_is_too_faint_for_one() {
    // The line has 11 times the power of the noise.
    for seed in 0..8 {
        let spectra = spectra(seed, FALSE_ALARM_PROBABILITY, 8, |number| singles(hum(number, 1235.0, 0.09)));
        let found = Vec::from_iter(spectra.iter().flat_map(|spectrum| &spectrum.detections));
        assert!(!found.is_empty() && found.iter().all(|line| (line.hz - 1235.0).abs() < 1.9), "{found:?}");
    }
}

#[test]
fn the_floor_of_tracked_lines_is_that_of_the_showers_and_its_limit_has_the_stated_probability() {
    const LINES: usize = 64;
    let lines_hz = Vec::from_iter((1..=LINES).map(|line| 47.3 * (line * line) as f64));
    let mut alarms = 0;
    let mut floors = 0.0;
    for seed in 0..100 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut tracker = Tracker::new(&lines_hz, RowPer::Module, Isa::best());
        let mut total = Sums::default();
        let mut scatter = BlockScatter::default();
        let mut numbers = 0..;
        for frames in [100, 20, 100].repeat(4) {
            let mut block = Sums::default();
            for number in numbers.by_ref().take(frames) {
                tracker.start_interval(
                    number * FRAME_NS..(number + 1) * FRAME_NS,
                    Completeness::Whole,
                    &mut block,
                );
                tracker.add(0, &draw(&Frame { showers: 1.0, ..singles(12.0) }, &mut random), &mut block);
            }
            total.add(&block);
            scatter.add_block(&block, LINES, &[&total]);
        }
        for line in 0..LINES {
            let floor = scatter.floor(line, None).unwrap();
            floors += floor.power;
            alarms += usize::from(total.line(line, &[0], true).unwrap().power > floor.limit(0.02));
        }
    }
    // Half of the hits are alone, and half are in showers of 12.
    assert!((floors / 6400.0 - 6.5).abs() < 0.2, "{floors}");
    assert!((80..160).contains(&alarms), "{alarms} where 128 are expected");
}
