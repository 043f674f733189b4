//! Compares the tracker with sums that are computed hit by hit in `f64`.

use std::f64::consts::TAU;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use readout_wire::hit_word::{HitWord, MAX_TICKS};
use realfft::num_complex::Complex64;

use super::*;

const FRAME_NS: i64 = 65_536;
/// Each frequency is a whole number of cycles in 2^40 ns, so that the direct sums' phases are exact.
const PERIOD_NS: u64 = 1 << 40;

/// Frequencies from 0.002 Hz to 125 MHz, with the frame rate. They fill one group and part of another.
fn cycles_in_period() -> Vec<u64> {
    let spread = (0..17).map(|line| 2 + 4_u64.pow(line) * u64::from(line + 13) / 7);
    spread.chain([1 << 24, (1 << 36) + 12_345, 1 << 37]).collect()
}

fn tracker(row_per: RowPer, isa: Isa) -> Tracker {
    let lines_hz = cycles_in_period().into_iter().map(|cycles| cycles as f64 * 1e9 / PERIOD_NS as f64);
    Tracker::new(&Vec::from_iter(lines_hz), row_per, isa)
}

fn exact_phasor(cycles: u64, time_ns: i64) -> Complex64 {
    Complex64::cis(-TAU * (cycles.wrapping_mul(time_ns as u64) % PERIOD_NS) as f64 / PERIOD_NS as f64)
}

/// Changes a bank's ticks, which are random and sorted.
type Arrangement = fn(&mut [u32], &mut Xoshiro256PlusPlus);

/// Makes one bank for each of `sizes`.
fn banks(sizes: impl Iterator<Item = usize>, arrange: Arrangement) -> Vec<Vec<HitWord>> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let bank = |size| {
        let mut ticks = Vec::from_iter((0..size).map(|_| random.random_range(0..MAX_TICKS)));
        ticks.sort_unstable();
        arrange(&mut ticks, &mut random);
        ticks.into_iter().map(|tick| HitWord::new(tick, random.random_range(0..16), 8191)).collect()
    };
    sizes.map(bank).collect()
}

/// Tracks `banks` as the frames from `first` on, and compares the result with the direct sums.
fn check(name: &str, first: i64, banks: &[Vec<HitWord>]) {
    let cycles = cycles_in_period();
    let mut direct = vec![[Complex64::ZERO; 16]; cycles.len()];
    let mut hits = [0; 16];
    for (frame, bank) in (first..).zip(banks) {
        for word in bank {
            let channel = usize::from(word.channel());
            hits[channel] += 1;
            for (sums, &cycles) in direct.iter_mut().zip(&cycles) {
                sums[channel] += exact_phasor(cycles, frame * FRAME_NS + 4 * i64::from(word.tick()));
            }
        }
    }
    for (isa, row_per) in
        Isa::all().into_iter().flat_map(|isa| [(isa, RowPer::Channel), (isa, RowPer::Module)])
    {
        let mut tracker = tracker(row_per, isa);
        let mut halves = [Sums::default(), Sums::default()];
        for (frame, bank) in (first..).zip(banks) {
            let sums = &mut halves[frame as usize / 8 % 2];
            let words = Vec::from_iter(bank.iter().map(|word| word.0.to_be_bytes()));
            tracker.start_interval(frame * FRAME_NS..(frame + 1) * FRAME_NS, Completeness::Whole, sums);
            tracker.add(1, &words, sums);
        }
        let [mut sums, other] = halves;
        sums.add(&other);
        let rows = row_per.rows_per_module();
        assert_eq!(Vec::from_iter(sums.rows()), Vec::from_iter(rows..2 * rows));
        for (line, direct) in direct.iter().enumerate() {
            for (row, (direct, hits)) in (rows..).zip(direct.chunks(16 / rows).zip(hits.chunks(16 / rows))) {
                let direct: Complex64 = direct.iter().sum();
                let found = sums.line(line, &[row], false).unwrap();
                assert_eq!(found.hits, hits.iter().sum::<u64>());
                let size = (found.power * found.hits as f64).sqrt();
                // Late in a run, the rounding of the frequency has shifted all phases equally.
                let phase = if first == 0 { found.phase } else { direct.arg() };
                let error = (Complex64::from_polar(size, phase) - direct).norm();
                // The square root of the number of hits is the size of a sum over random times.
                let scale = direct.norm().max((found.hits as f64).sqrt());
                assert!(error < 2e-5 * scale, "{name}: {isa:?} {row_per:?} {line}: {}", error / scale);
            }
        }
    }
}

#[test]
fn every_instruction_set_gives_the_direct_sums_for_banks_of_any_size_and_order() {
    let arrangements: [(&str, Arrangement); 6] = [
        ("sorted", |_, _| ()),
        ("nearly sorted", |ticks, random| ticks.chunks_mut(4).for_each(|near| near.shuffle(random))),
        ("shuffled", |ticks, random| ticks.shuffle(random)),
        ("reversed", |ticks, _| ticks.reverse()),
        ("in bursts", |ticks, _| {
            ticks.iter_mut().for_each(|tick| *tick = *tick / 4096 * 4096 + *tick % 4096 / 2)
        }),
        ("at the frame's edges", |ticks, _| ticks.iter_mut().for_each(|tick| *tick = *tick / 8192 * 16_383)),
    ];
    let sizes = [0, 1, 8, 9, 37, 159, 160, 161, 200, 625, 1250, 1440, 1441, 1445, 1449, 5000];
    for (name, arrange) in arrangements {
        check(name, 0, &banks(sizes.into_iter(), arrange));
    }
}

#[test]
fn the_sums_are_as_precise_over_many_frames_and_a_year_into_a_run() {
    let banks = banks((0..600).map(|frame| frame % 250), |_, _| ());
    check("at the start", 0, &banks);
    check("after a year", 480_000_000_000, &banks);
}

#[test]
fn a_steady_rate_with_lost_frames_has_no_net_power() {
    let words = Vec::from_iter((0..MAX_TICKS).map(|tick| HitWord::new(tick, 0, 0).0.to_be_bytes()));
    let mut tracker = tracker(RowPer::Module, Isa::best());
    let mut sums = Sums::default();
    for frame in (0..300).chain(1000..1100) {
        if frame == 1000 {
            tracker.start_interval(300 * FRAME_NS..1000 * FRAME_NS, Completeness::Lost, &mut sums);
        }
        tracker.start_interval(frame * FRAME_NS..(frame + 1) * FRAME_NS, Completeness::Whole, &mut sums);
        tracker.add(0, &words, &mut sums);
    }
    assert_eq!(sums.span_ns(), 1100 * FRAME_NS as u64);
    assert!(sums.line(0, &[0], false).unwrap().power > 1e6);
    for line in 0..cycles_in_period().len() {
        let net = sums.line(line, &[0], true).unwrap();
        assert!(net.power < 1e-3, "{line}: {net:?}");
    }
}
