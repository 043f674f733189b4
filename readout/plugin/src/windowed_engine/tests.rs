//! Tests of `window_ns`, on streams with hits at the edges of frames and with lost frames, in batches of many
//! sizes.

use std::ops::Range;
use std::sync::Mutex;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use readout_api::counters;
use readout_data::{Event, Events, HitFrame, Members, State};
use readout_runtime::{AnyEngine, Run, RunId};
use readout_wire::hit_word::{HitWord, Port};

use super::*;
use crate::engine_input_types::InputPorts;

const FRAME_NS: i64 = 65_536;

/// The ticks of a frame's hits, and whether the frame is intact. `None` is a lost frame.
type Frame = Option<(Vec<u32>, bool)>;

fn context() -> Context {
    Context { states: vec![State::NONE], ..Context::detached("own") }
}

/// A test engine that calls a function, and saves the hit times of each call.
struct FunctionEngine<O> {
    work: fn(&Hits, &mut O),
    calls: Arc<Mutex<Vec<Vec<i64>>>>,
    output_builder: OutputBuilder,
}

impl<O: OutputBatch> Engine for FunctionEngine<O> {
    type Input = Hits;
    type Output = O;

    fn process(&mut self, input: &Shared<Hits>, output: &mut Draft<O>) -> Result {
        self.calls.lock().unwrap().extend(Some(times(input)).filter(|times| !times.is_empty()));
        let time_ns = output.extent_mut().time_ns.clone();
        self.output_builder.build(Some(input), &time_ns, &mut **output, |output| {
            (self.work)(input, output);
            Ok(())
        })
    }
}

fn times(hits: &Hits) -> Vec<i64> {
    let mut times: Vec<_> = hits.iter().map(|hit| hit.time_ns).collect();
    times.sort_unstable();
    times
}

/// Makes an event of each chain of hits that are at most 40 ns apart.
fn chains(input: &Hits, output: &mut Events) {
    for chain in times(input).chunk_by(|a, b| b - a <= 40) {
        output.push(Event::new(chain[0], chain[chain.len() - 1], chain.len() as u32, 0));
    }
}

/// Keeps the hits that have no other within 40 ns.
fn isolated(input: &Hits, output: &mut Hits) {
    let times = times(input);
    let near = |time_ns| times.iter().filter(|&&other| other.abs_diff(time_ns) <= 40).count();
    input.iter().filter(|hit| near(hit.time_ns) == 1).for_each(|hit| output.push(hit));
}

fn batch(frames: &[Frame], numbers: Range<usize>) -> Shared<Hits> {
    let mut hits = Pool::<Hits>::new(1).draft();
    hits.extent_mut().time_ns = numbers.start as i64 * FRAME_NS..numbers.end as i64 * FRAME_NS;
    for number in numbers {
        let Some((ticks, is_intact)) = &frames[number] else { continue };
        let time_ns = number as i64 * FRAME_NS..(number as i64 + 1) * FRAME_NS;
        let index = hits.frames.len();
        let number = number as u64;
        hits.frames.push(HitFrame {
            number,
            time_ns,
            is_intact: *is_intact,
            link_set: 0,
            masked: 1,
            fadc: 0..0,
            dcrb: 0..0,
        });
        let words = ticks.iter().flat_map(|&tick| HitWord::new(tick, 0, 1).0.to_be_bytes());
        hits.append(index, 1, Port::new(1).unwrap(), |bytes| bytes.extend(words));
    }
    hits.index_banks();
    hits.share()
}

fn start(engine: &mut AnyEngine, under_way: bool) {
    let run = Run { id: RunId::unique(), number: None, frame_ns: FRAME_NS as u32, under_way };
    engine.control(Control::RunStart(run)).unwrap();
}

/// Runs `work` over `frames` in batches of `size` frames. Returns the output batches, and the hit times of
/// each call.
fn run<O: OutputBatch>(
    work: fn(&Hits, &mut O),
    frames: &[Frame],
    size: usize,
    context: &Context,
) -> (Vec<Shared<O>>, Vec<Vec<i64>>) {
    let calls = Arc::default();
    let function_engine =
        FunctionEngine { work, calls: Arc::clone(&calls), output_builder: OutputBuilder::new(context) };
    let mut engine = Hits::into_engine(function_engine, 40, context);
    start(&mut engine, false);
    let mut outputs = Vec::new();
    for first in (0..frames.len()).step_by(size) {
        outputs.push(engine.process(&batch(frames, first..frames.len().min(first + size)).into()).unwrap());
    }
    outputs.extend(engine.control(Control::RunEnd).unwrap());
    let end_ns = outputs.iter().fold(0, |end_ns, output| {
        assert_eq!(output.extent().time_ns.start, end_ns);
        output.extent().time_ns.end
    });
    assert_eq!(end_ns, frames.len() as i64 * FRAME_NS);
    let calls = calls.lock().unwrap().clone();
    (outputs.iter().map(|output| output.downcast().cloned().unwrap()).collect(), calls)
}

/// Each event's times, the number of its members, and its flags.
fn rows(outputs: &[Shared<Events>]) -> Vec<(i64, i64, usize, u32)> {
    let mut members = Members::default();
    let mut rows = Vec::new();
    for events in outputs {
        for (event, hits) in members.of(events) {
            assert!(events.extent().time_ns.contains(&event.start_ns));
            rows.push((event.start_ns, event.end_ns, hits.len(), event.flags));
        }
    }
    rows
}

/// Generates frames in which most hits are near the frame's start or end.
fn frames() -> impl Strategy<Value = Vec<Frame>> {
    let tick = prop_oneof![0..12_u32, 16_372..16_384_u32, 0..16_384_u32];
    let frame = (prop::collection::vec(tick, 0..5), prop::bool::weighted(0.9));
    let stretch = prop_oneof![
        3 => prop::collection::vec(prop::option::weighted(0.9, frame), 1..100),
        1 => (1..300_usize).prop_map(|lost| vec![None; lost]),
    ];
    prop::collection::vec(stretch, 1..5).prop_map(|stretches| stretches.concat())
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        cases: 60,
        ..Config::default()
    })]

    #[test]
    fn calls_events_members_and_flags_ignore_the_batching(frames in frames(), size in 1..200_usize) {
        let (outputs, calls) = run(chains, &frames, size, &context());
        prop_assert_eq!(calls, run(chains, &frames, frames.len(), &context()).1);
        let is_missing = |time_ns: i64| {
            let frame = usize::try_from(time_ns.div_euclid(FRAME_NS)).ok().and_then(|at| frames.get(at));
            frame.is_some_and(|frame| !matches!(frame, Some((_, true))))
        };
        let row = |chain: &[i64]| {
            let is_near = chain.iter().any(|time_ns| is_missing(time_ns - 40) || is_missing(time_ns + 40));
            (chain[0], chain[chain.len() - 1], chain.len(), Event::NEAR_GAP * u32::from(is_near))
        };
        let all = times(&batch(&frames, 0..frames.len()));
        prop_assert_eq!(rows(&outputs), Vec::from_iter(all.chunk_by(|a, b| b - a <= 40).map(row)));
    }

    #[test]
    fn hits_come_out_in_whole_frames_with_each_one_accounted_for(frames in frames(), size in 1..200_usize) {
        let (outputs, _) = run(isolated, &frames, size, &context());
        let input = batch(&frames, 0..frames.len());
        let all = times(&input);
        let alone = all.chunk_by(|a, b| b - a <= 40).filter(|chain| chain.len() == 1).map(|chain| chain[0]);
        prop_assert!(outputs.iter().flat_map(|hits| times(hits)).eq(alone));
        let describe = |hits: &Shared<Hits>| {
            Vec::from_iter(hits.frames.iter().map(|frame| {
                assert!(hits.extent().time_ns.contains(&frame.time_ns.start));
                let kept: usize = hits.banks(frame).map(|(_, words)| words.len()).sum();
                (frame.number, frame.is_intact, kept as u64 + frame.masked)
            }))
        };
        prop_assert_eq!(Vec::from_iter(outputs.iter().flat_map(describe)), describe(&input));
    }
}

#[test]
fn a_stream_with_no_gap_is_cut_at_the_bound_and_the_events_there_are_flagged() {
    let frames = vec![Some((Vec::from_iter((0..16_384).step_by(4)), true)); 150];
    let context = context();
    let (outputs, calls) = run(chains, &frames, 7, &context);
    let pieces = Vec::from_iter(rows(&outputs).into_iter().map(|(_, _, hits, flags)| (hits, flags)));
    assert_eq!(pieces, [1 << 18, 1 << 18, 22 << 12].map(|hits| (hits, Event::CUT)));
    assert_eq!(context.counter(counters::FORCED_CUTS).get(), 2);
    assert!(calls == run(chains, &frames, 1, &context).1);
}

#[test]
fn held_hits_pass_to_a_new_engine_and_are_counted_if_that_is_lost() {
    let frames = [Some((vec![16_383], true)), Some((vec![0, 9000], true)), Some((vec![0, 9000], true))];
    let context = context();
    let open = || {
        let function_engine = FunctionEngine {
            work: chains,
            calls: Arc::default(),
            output_builder: OutputBuilder::new(&context),
        };
        Windowed::new(function_engine, 40, &context)
    };
    let mut old = open();
    old.process(&batch(&frames, 0..1), &mut Pool::new(1).draft()).unwrap();
    let mut new = open();
    assert!(!new.take_over(&mut old));
    assert!(AnyEngine::engine(old).control(Control::RunEnd).unwrap().is_none());
    let mut new = AnyEngine::engine(new);
    start(&mut new, true);
    new.process(&batch(&frames, 1..2).into()).unwrap();
    let events = new.control(Control::RunEnd).unwrap().unwrap().downcast().cloned().unwrap();
    assert_eq!(rows(&[events]), [(65_532, 65_536, 2, 0), (101_536, 101_536, 1, 0)]);
    assert_eq!(context.counter(counters::MISSED_HITS).get(), 0);

    // The second frame is missing from this run's input.
    start(&mut new, false);
    new.process(&batch(&frames, 0..1).into()).unwrap();
    new.process(&batch(&frames, 2..3).into()).unwrap();
    let events = new.control(Control::NextReplica).unwrap().unwrap().downcast().cloned().unwrap();
    let flags = Vec::from_iter(rows(&[events]).into_iter().map(|(start_ns, .., flags)| (start_ns, flags)));
    assert_eq!(flags, [(65_532, Event::NEAR_GAP), (131_072, Event::NEAR_GAP), (167_072, 0)]);
    new.process(&batch(&frames, 1..3).into()).unwrap();
    drop(new);
    assert_eq!(context.counter(counters::MISSED_HITS).get(), 4);
}
