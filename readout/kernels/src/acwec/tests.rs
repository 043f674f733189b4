//! Tests of ACWEC against a brute-force reference implementation, for every instruction set and any batching
//! of frames.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use readout_wire::ByteOrder;
use readout_wire::hit_word::HitWord;

use super::*;

#[path = "../../../../tests/support/acwec_oracle.rs"]
mod oracle;
use oracle::{Oracle, Row};

#[derive(Clone, Debug)]
struct Frame {
    /// The number of frames lost just before this one.
    lost: i64,
    partial: bool,
    /// Whether events are collected after this frame.
    ends_batch: bool,
    /// Each hit's tick and charge, in any order.
    hits: Vec<(u32, u16)>,
}

fn frames(ticks: u32) -> impl Strategy<Value = Vec<Frame>> {
    let charge = || prop_oneof![0..=8191u16, Just(8191), Just(0)];
    let edge = prop_oneof![0..6u32, ticks - 6..ticks];
    let hits = prop_oneof![
        4 => prop::collection::vec((0..ticks, charge()), 0..12),
        4 => prop::collection::vec((edge, charge()), 0..8),
        3 => prop::collection::vec((0..ticks, charge()), 0..400),
        1 => prop::collection::vec((ticks - ticks.min(900)..ticks, charge()), 0..2500),
        1 => (0..ticks, charge(), 500..1100usize)
            .prop_map(|(tick, charge, count)| vec![(tick, charge); count]),
    ];
    let lost = prop_oneof![20 => Just(0i64), 2 => 1..3i64, 1 => 8000..70_000i64, 1 => Just(1i64 << 33)];
    let frame = (lost, prop::bool::weighted(0.1), any::<bool>(), hits);
    prop::collection::vec(
        frame.prop_map(|(lost, partial, ends_batch, hits)| Frame { lost, partial, ends_batch, hits }),
        0..10,
    )
}

fn rules() -> impl Strategy<Value = Rules> {
    (
        prop_oneof![Just(Mode::Window), Just(Mode::Density)],
        prop_oneof![4 => 1..7u32, 1 => 7..80u32],
        prop_oneof![4 => 0..40u32, 2 => 40..600u32, 1 => 600..150_000u32],
        prop_oneof![Just(1_000_000), 0..60u32, 60..100_000u32],
    )
        .prop_map(|(mode, min_hits, window_ns, max_span_ns)| Rules {
            mode,
            min_hits,
            window_ns,
            max_span_ns,
        })
}

fn row(event: &Event) -> Row {
    [event.start_ns, event.end_ns, event.hits.into(), event.charge as i64, event.flags.into()]
}

/// Runs the frames through `acwec`, and returns its events and those of the brute-force reference.
fn run(acwec: &mut Acwec, frame_ticks: u32, order: ByteOrder, frames: &[Frame]) -> (Vec<Row>, Vec<Row>) {
    run_prepared(acwec, frame_ticks, order, frames, 0)
}

/// Like [`run`], but batch n passes through a [`Preparer`] if bit n of `prepared` is set.
fn run_prepared(
    acwec: &mut Acwec,
    frame_ticks: u32,
    order: ByteOrder,
    frames: &[Frame],
    mut prepared: u32,
) -> (Vec<Row>, Vec<Row>) {
    let mut preparer = Preparer::new(acwec.rules, acwec.isa);
    let mut part = Part::default();
    let frame_ns = 4 * i64::from(frame_ticks);
    let mut events = Vec::new();
    let mut hits = Vec::new();
    let mut gaps = Vec::new();
    let mut start = 0;
    let mut checkpoints = Vec::new();
    for (index, frame) in frames.iter().enumerate() {
        let gap = start..start + frame.lost * frame_ns;
        start = gap.end;
        for gap in [gap, start..start + i64::from(frame.partial) * frame_ns]
            .into_iter()
            .filter(|gap| !gap.is_empty())
        {
            acwec.mark_gap(gap.clone());
            gaps.push(gap);
        }
        let words =
            frame.hits.iter().map(|&(tick, charge)| HitWord::new(tick, (charge % 16) as u8, charge).0);
        let bytes: Vec<u8> = words.flat_map(|word| order.read(word.to_le_bytes()).to_le_bytes()).collect();
        let banks = bytes.chunks(4 * 333).map(|bank| Words::new(bank, order));
        if prepared & 1 == 0 {
            acwec.push_frame(start..start + frame_ns, banks);
        } else {
            preparer.push_frame(&mut part, start..start + frame_ns, banks);
            if frame.ends_batch || index + 1 == frames.len() {
                preparer.finish(&mut part);
                acwec.push_part(&part);
                part.clear();
            }
        }
        hits.extend(frame.hits.iter().map(|&(tick, charge)| (start + 4 * i64::from(tick), charge.into())));
        start += frame_ns;
        if frame.ends_batch {
            prepared >>= 1;
            acwec.collect(&mut events);
            checkpoints.push((acwec.collected_until_ns(), events.len()));
        }
    }
    acwec.finish(&mut events);
    for (until_ns, collected) in checkpoints {
        assert_eq!(events.partition_point(|event| event.start_ns < until_ns), collected);
    }
    let Rules { mode, min_hits, window_ns, max_span_ns } = acwec.rules;
    let density = mode == Mode::Density;
    let oracle = Oracle {
        density,
        min_hits: min_hits as usize,
        window_ns: window_ns.into(),
        max_span_ns: max_span_ns.into(),
    };
    (events.iter().map(row).collect(), oracle.events(&hits, &gaps))
}

#[test]
fn the_two_definitions_differ_as_documented() {
    // The documented examples' times and windows are doubled, so that they fall on 4 ns ticks.
    let spans = |mode, times: &[u32], min_hits, window_ns: u32| {
        let rules = Rules { mode, min_hits, window_ns: 2 * window_ns, max_span_ns: 1_000_000 };
        let frame = Frame {
            lost: 0,
            partial: false,
            ends_batch: false,
            hits: times.iter().map(|t| (t / 2, 1)).collect(),
        };
        let (found, expected) = run(&mut Acwec::new(rules, Isa::best()), 16_384, ByteOrder::Big, &[frame]);
        assert_eq!(found, expected);
        found.iter().map(|row| (row[0] / 2, row[1] / 2)).collect::<Vec<_>>()
    };
    for (times, min_hits, window_ns, density, window) in [
        (&[0, 10, 20][..], 3, 10, &[(0, 20)][..], &[][..]),
        (&[0, 8, 16, 24, 32, 40], 3, 16, &[(0, 40)], &[(0, 16), (24, 40)]),
        (&[0, 14, 16, 18, 20], 3, 16, &[(0, 20)], &[(0, 16)]),
        (&[0, 4, 8, 18, 28, 32, 36], 4, 10, &[(0, 18), (28, 36)], &[]),
    ] {
        assert_eq!(spans(Mode::Density, times, min_hits, window_ns), density);
        assert_eq!(spans(Mode::Window, times, min_hits, window_ns), window);
    }
}

#[test]
fn an_endless_cluster_is_cut_as_it_goes_in_bounded_memory() {
    let rules = Rules { mode: Mode::Density, min_hits: 2, window_ns: 40_000, max_span_ns: 1_000_000 };
    let frame =
        Frame { lost: 0, partial: false, ends_batch: true, hits: (0..16).map(|n| (1024 * n, 1)).collect() };
    let mut acwec = Acwec::new(rules, Isa::best());
    let size = acwec.table.ticks.len();
    let (found, expected) = run(&mut acwec, 16_384, ByteOrder::Big, &vec![frame; 20_000]);
    assert!(found.len() > 1000 && found.iter().all(|row| row[4] == 1));
    assert_eq!((found, acwec.table.ticks.len()), (expected, size));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 600,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_instruction_set_equals_the_oracle_under_any_batching(
        rules in rules(),
        (ticks, frames) in prop::sample::select(&[8u32, 264, 2048, 16_384][..])
            .prop_flat_map(|t| (Just(t), frames(t))),
        order in prop_oneof![Just(ByteOrder::Big), Just(ByteOrder::Little)],
    ) {
        for isa in Isa::all() {
            let mut acwec = Acwec::new(rules, isa);
            let (found, expected) = run(&mut acwec, ticks, order, &frames);
            prop_assert_eq!(&found, &expected, "{}", isa.name());
            let hits = frames.iter().map(|frame| frame.hits.len() as u64).sum::<u64>();
            let clustered = expected.iter().map(|row| row[2] as u64).sum::<u64>();
            prop_assert_eq!((acwec.clustered_hits(), acwec.noise_hits()), (clustered, hits - clustered));
            prop_assert_eq!(run(&mut acwec, ticks, order, &frames).0, expected, "a second run");
        }
    }

    #[test]
    fn division_at_any_frame_edge_changes_nothing(
        rules in rules(),
        (ticks, frames) in prop::sample::select(&[8u32, 40, 264, 2048, 16_384][..])
            .prop_flat_map(|t| (Just(t), frames(t))),
        prepared in prop_oneof![Just(u32::MAX), any::<u32>()],
    ) {
        for isa in Isa::all() {
            let mut acwec = Acwec::new(rules, isa);
            let (found, expected) = run_prepared(&mut acwec, ticks, ByteOrder::Big, &frames, prepared);
            prop_assert_eq!(&found, &expected, "{}", isa.name());
            let hits = frames.iter().map(|frame| frame.hits.len() as u64).sum::<u64>();
            let clustered = expected.iter().map(|row| row[2] as u64).sum::<u64>();
            prop_assert_eq!((acwec.clustered_hits(), acwec.noise_hits()), (clustered, hits - clustered));
        }
    }

    /// Short frames with about as many hits as make a cluster put an edge case at nearly every tick.
    #[test]
    fn division_changes_nothing_where_windows_are_barely_crowded(
        is_density: bool,
        min_hits in 1..6u32,
        window_ticks in 0..5u32,
        ticks in prop::collection::vec(prop::collection::vec(0..32u32, 0..40), 1..30),
    ) {
        let mode = if is_density { Mode::Density } else { Mode::Window };
        let rules = Rules { mode, min_hits, window_ns: 4 * window_ticks, max_span_ns: 200 };
        let frame = |ticks: &Vec<u32>| {
            let hits = ticks.iter().map(|&tick| (tick, 1 + tick as u16)).collect();
            Frame { lost: 0, partial: false, ends_batch: true, hits }
        };
        let frames: Vec<_> = ticks.iter().map(frame).collect();
        let mut acwec = Acwec::new(rules, Isa::best());
        let (found, expected) = run_prepared(&mut acwec, 32, ByteOrder::Big, &frames, u32::MAX);
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn every_instruction_set_counts_the_same_bad_words(words: Vec<[u8; 4]>, ticks in 1..=16_384u32) {
        let expected = words.iter().filter(|&&word| u32::from_be_bytes(word) >> 17 >= ticks).count();
        for isa in Isa::all() {
            prop_assert_eq!(isa.count_bad(Words::new(words.as_flattened(), ByteOrder::Big), ticks), expected);
        }
    }
}
