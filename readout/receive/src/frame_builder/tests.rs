//! Tests of the frame builder as a whole: slices go in, and runs, frames and set-aside slices come out.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use readout_data::StrayReason;
use readout_wire::control_event::Control;
use readout_wire::time_slice::LinkId;

use super::*;

/// A builder under test, with all its output so far. Each slice is only a ROC id and a frame number.
struct Harness {
    builder: Builder<(u16, u64)>,
    now: Instant,
    /// A value that is mixed into each slice's fingerprint. A test changes it to make two runs' slices
    /// differ.
    content: u64,
    runs: Vec<Vec<(u64, bool)>>,
    ends: Vec<Option<u32>>,
    strays: Vec<(StrayReason, (u16, u64))>,
    max_held_bytes: usize,
}

impl Harness {
    fn new(expected: ExpectedLinks) -> Self {
        let builder = Builder::new(expected, Limits { lead_frames: 2048, buffer_bytes: 8 << 20 });
        Self {
            builder,
            now: Instant::now(),
            content: 1,
            runs: vec![],
            ends: vec![],
            strays: vec![],
            max_held_bytes: 0,
        }
    }

    fn links(count: usize) -> Self {
        Self::new(ExpectedLinks::Count(count))
    }

    fn send(&mut self, roc: u16, number: u64) {
        let slice = NumberedSlice::new(number, number << 8 | self.content, 100, false, (roc, number));
        self.builder.push(roc.into(), LinkKey { id: LinkId { roc, mask: 1 }, twin: 0 }, slice);
        self.max_held_bytes = self.max_held_bytes.max(self.builder.account.held_bytes());
        self.run_steps();
    }

    /// Sends each frame on each link, and advances the clock by a frame's length each time.
    fn stream(&mut self, rocs: &[u16], numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            self.now += Duration::from_nanos(65_536);
            for &roc in rocs {
                self.send(roc, number);
            }
        }
    }

    fn control(&mut self, roc: u16, control: Control) {
        self.builder.on_control(roc.into(), control, Some(roc));
        self.run_steps();
    }

    fn run_steps(&mut self) {
        while let Some(step) = self.builder.step(Some(self.now)) {
            self.strays.append(&mut self.builder.account.strays);
            match step {
                Step::RunStart(_) => self.runs.push(vec![]),
                Step::Frame { number, complete } => {
                    assert!(self.builder.built.drain(..).all(|slice| slice.1 == number));
                    self.runs.last_mut().unwrap().push((number, complete));
                }
                Step::RunEnd(sent) => self.ends.push(sent),
                Step::TakeStrays => {}
            }
        }
        self.strays.append(&mut self.builder.account.strays);
    }

    fn finish(&mut self) -> &[Vec<(u64, bool)>] {
        self.builder.end_run();
        self.run_steps();
        assert_eq!((self.builder.account.held_bytes(), self.ends.len()), (0, self.runs.len()));
        &self.runs
    }

    fn count(&self, stray: StrayReason) -> usize {
        self.strays.iter().filter(|(cause, _)| *cause == stray).count()
    }
}

fn frames(numbers: impl IntoIterator<Item = u64>, complete: impl Fn(u64) -> bool) -> Vec<(u64, bool)> {
    numbers.into_iter().map(|number| (number, complete(number))).collect()
}

fn all_complete(numbers: impl IntoIterator<Item = u64>) -> Vec<(u64, bool)> {
    frames(numbers, |_| true)
}

#[test]
fn a_complete_frame_is_built_at_once() {
    let mut harness = Harness::links(2);
    harness.stream(&[1, 2], 0..3);
    assert_eq!(harness.runs, [all_complete(0..3)]);
}

#[test]
fn a_link_that_joins_while_another_is_awaited_is_not_called_stalled() {
    let mut harness = Harness::new(ExpectedLinks::Any);
    harness.stream(&[1, 2], 0..10_000);
    harness.stream(&[1], 10_000..15_000);
    harness.stream(&[1, 3], 15_000..20_000);
    let stalled = harness.builder.alarms.iter().filter_map(|alarm| match alarm {
        Alarm::GivenUp(link, _) => Some(link.roc),
        _ => None,
    });
    assert_eq!(Vec::from_iter(stalled), [2]);
}

#[test]
fn the_only_slice_of_a_replacing_link_is_built_if_a_filler_follows_it() {
    let mut harness = Harness::links(1);
    harness.stream(&[1], 0..10);
    harness.builder.on_close(1);
    harness.send(2, 10);
    harness.builder.on_listed_link(LinkKey { id: LinkId { roc: 2, mask: 1 }, twin: 0 });
    assert_eq!(harness.finish(), [all_complete(0..11)]);
}

#[test]
fn the_end_of_a_link_that_restarted_alone_and_rejoined_is_not_credited_to_the_next_run() {
    let mut harness = Harness::links(2);
    harness.stream(&[1, 2], 0..1000);
    harness.stream(&[1], 1000..1020);
    harness.content = 2;
    harness.stream(&[2], 0..20);
    harness.control(2, Control::End { run: 1, frames: 5000 });
    harness.stream(&[1, 2], 1020..1100);
    harness.content = 3;
    harness.stream(&[1, 2], 0..300);
    assert_eq!(harness.finish().len(), 2);
    assert_eq!(harness.ends, [None, None]);
}

#[test]
fn a_real_gap_is_accepted_and_a_wild_frame_is_set_aside() {
    let mut harness = Harness::links(1);
    harness.stream(&[1], [1 << 40, 0, 3, 1 << 30, 4, 214_160, 3, 214_161, 900_000]);
    assert_eq!(harness.finish(), [all_complete([0, 3, 4, 214_160, 214_161, 900_000])]);
    assert_eq!(
        harness.strays,
        [
            (StrayReason::Wild, (1, 1 << 40)),
            (StrayReason::Wild, (1, 1 << 30)),
            (StrayReason::Repeated, (1, 3))
        ]
    );
}

#[test]
fn a_stalled_link_is_given_up_and_rejoins_without_losing_a_slice() {
    let mut harness = Harness::links(2);
    harness.stream(&[1, 2], 0..100);
    harness.stream(&[1], 100..20_000);
    assert!(harness.runs[0].len() > 19_000 && harness.max_held_bytes < 6000 * 228);
    harness.stream(&[1, 2], 20_000..21_000);
    assert_eq!(harness.runs, [frames(0..21_000, |number| !(100..20_000).contains(&number))]);
    assert!(matches!(
        harness.builder.alarms[..],
        [Alarm::GivenUp(LinkId { roc: 2, .. }, 100), Alarm::Returned(..)]
    ));
    assert_eq!(harness.strays, []);
}

#[test]
fn memory_is_bounded_even_when_no_time_passes() {
    let mut harness = Harness::links(2);
    (0..100_000).for_each(|number| harness.send(1, number));
    assert!(harness.max_held_bytes <= (8 << 20) + 228);
    assert_eq!(harness.builder.alarms, [Alarm::Absent { seen: 1, expected: 2 }]);
    assert_eq!(harness.finish(), [frames(0..100_000, |_| false)]);
}

#[test]
fn slices_that_come_too_late_are_not_a_restart() {
    let mut harness = Harness::links(1);
    harness.stream(&[1], (0..100).chain(150..1000).chain(100..150).chain(1000..1100));
    assert_eq!(harness.finish(), [all_complete((0..100).chain(150..1100))]);
    assert_eq!(harness.count(StrayReason::Late), 50);
}

#[test]
fn when_every_link_restarts_a_new_run_opens() {
    let mut harness = Harness::links(2);
    harness.stream(&[1, 2], 0..50);
    harness.stream(&[1], 50..100);
    harness.content = 2;
    harness.stream(&[1], 0..500);
    harness.content = 1;
    harness.stream(&[2], 50..100);
    harness.content = 2;
    harness.stream(&[2], 0..500);
    assert_eq!(harness.finish(), [all_complete(0..100), all_complete(0..500)]);
    assert_eq!((harness.strays.len(), harness.builder.alarms.len()), (0, 0));
}

#[test]
fn a_lone_restart_is_alarmed_and_never_built_until_it_matches() {
    for rejoins in [false, true] {
        let mut harness = Harness::links(2);
        harness.stream(&[1, 2], 0..100);
        harness.content = 2;
        for number in 100..700 {
            harness.stream(&[1], [number]);
            harness.send(2, number - 100);
        }
        harness.stream(if rejoins { &[1, 2] } else { &[1] }, 700..800);
        assert_eq!(harness.finish(), [frames(0..800, |number| number < 100 || (rejoins && number >= 700))]);
        assert_eq!(harness.count(StrayReason::Unbuilt), 600);
        assert_eq!(harness.builder.alarms[0], Alarm::Restarted(LinkId { roc: 2, mask: 1 }, 100));
    }
}

#[test]
fn the_last_frames_of_a_run_never_go_into_the_next() {
    let mut harness = Harness::links(2);
    for roc in [1, 2] {
        for (run, frames) in [(7, 40), (8, 30)] {
            harness.control(roc, Control::Prestart { run });
            harness.stream(&[roc], 0..frames.into());
            harness.control(roc, Control::End { run, frames });
        }
    }
    assert!(harness.builder.have_all_ended(false));
    assert_eq!(harness.finish(), [all_complete(0..40), all_complete(0..30)]);
    assert_eq!(harness.ends, [Some(40), Some(30)]);
}

#[test]
fn an_end_that_overtakes_its_data_still_ends_the_run() {
    for overtaken in [3, 100] {
        let mut harness = Harness::links(1);
        harness.stream(&[1], 0..100 - overtaken);
        harness.control(1, Control::End { run: 1, frames: 100 });
        harness.stream(&[1], 100 - overtaken..100);
        assert!(harness.builder.have_all_ended(false));
        assert_eq!(harness.finish(), [all_complete(0..100)]);
    }
}

#[test]
fn a_wild_frame_may_point_back_or_only_a_little_ahead() {
    let mut harness = Harness::links(1);
    harness.stream(&[1], (5000..5010).chain([0]).chain(5011..5100));
    harness.content = 2;
    harness.stream(&[1], [5200]);
    harness.content = 1;
    harness.stream(&[1], 5101..5300);
    assert_eq!(
        harness.finish(),
        [all_complete((5000..5300).filter(|number| ![5010, 5100].contains(number)))]
    );
    assert_eq!(harness.strays, [(StrayReason::Wild, (1, 0)), (StrayReason::Wild, (1, 5200))]);
}

#[test]
fn a_new_link_replaces_a_closed_one_and_continues_its_count() {
    let mut harness = Harness::links(1);
    harness.stream(&[1], 50..100);
    harness.builder.on_close(1);
    harness.stream(&[2], 100..600);
    harness.control(2, Control::End { run: 1, frames: 550 });
    harness.finish();
    harness.content = 2;
    harness.stream(&[3], 0..100);
    assert_eq!(harness.finish(), [all_complete(50..600), all_complete(0..100)]);
    assert_eq!(harness.strays, []);
}

#[test]
fn a_link_that_closes_without_a_slice_counts_as_closed_but_not_as_ended() {
    let mut harness = Harness::links(1);
    harness.builder.on_close(1);
    assert!(harness.builder.have_all_ended(true) && !harness.builder.have_all_ended(false));
}

#[test]
fn the_tail_of_a_link_that_was_left_behind_stays_out_of_the_next_run() {
    let mut harness = Harness::links(2);
    for roc in [1, 2] {
        harness.control(roc, Control::Prestart { run: 7 });
    }
    harness.stream(&[1, 2], 0..900);
    for roc in [1, 2] {
        harness.stream(&[roc], 900..1000);
        harness.control(roc, Control::End { run: 7, frames: 1000 });
        harness.control(roc, Control::Prestart { run: 8 });
        harness.stream(&[roc], 0..2);
        if roc == 1 {
            harness.builder.flush();
            harness.run_steps();
        }
    }
    harness.stream(&[1, 2], 2..500);
    assert_eq!(harness.finish()[1][2..], all_complete(2..500));
    assert_eq!((harness.count(StrayReason::Unbuilt), &harness.ends), (100, &vec![Some(1000), None]));
}

#[test]
fn an_unexpected_link_becomes_no_member_and_ends_no_run() {
    for expected in [ExpectedLinks::Count(1), ExpectedLinks::Named(vec![LinkId { roc: 1, mask: 1 }])] {
        let mut harness = Harness::new(expected);
        harness.send(9, 5);
        harness.stream(&[1], 0..10);
        harness.stream(&[9], 10..20);
        harness.control(9, Control::End { run: 1, frames: 1000 });
        harness.control(8, Control::End { run: 1, frames: 1000 });
        assert!(!harness.builder.have_all_ended(true));
        assert_eq!(harness.finish(), [all_complete(0..10)]);
        assert_eq!((harness.count(StrayReason::Surplus), &harness.ends), (11, &vec![None]));
    }
}

#[test]
fn with_no_expected_links_those_that_send_one_after_the_other_are_found() {
    let mut harness = Harness::new(ExpectedLinks::Any);
    harness.stream(&[1], 0..1000);
    harness.stream(&[2], 0..900);
    assert_eq!(harness.finish(), [frames(0..1000, |number| number < 900)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 60, ..Default::default() })]

    #[test]
    fn loss_repeats_and_disorder_give_exactly_what_was_sent(
        links in prop_oneof![1..5usize, Just(64)],
        first in prop_oneof![Just(0u64), Just(214_160), Just((1 << 32) - 300)],
        fates in prop::collection::vec((0..30u8, 0..100u64), 997),
    ) {
        let mut sent = Vec::new();
        let mut expected = Vec::new();
        let mut fates = fates.into_iter().cycle();
        for number in first..first + 700 {
            let mut present = 0;
            for (roc, (fate, delay)) in (0..links as u16).zip(&mut fates) {
                let copies = u64::from(fate > 1) + u64::from(fate == 2);
                present += usize::from(copies > 0);
                for copy in 1..=copies {
                    let arrival = number + 20 * u64::from(roc % 8) + copy * delay;
                    sent.push((arrival, roc, number));
                }
            }
            expected.extend((present > 0).then_some((number, present == links)));
        }
        sent.sort_unstable();
        let mut harness = Harness::links(links);
        sent.iter().for_each(|&(_, roc, number)| harness.send(roc, number));
        prop_assert_eq!(harness.finish(), [expected]);
        prop_assert_eq!(harness.count(StrayReason::Repeated), harness.strays.len());
    }

    #[test]
    fn whatever_comes_every_slice_is_accounted_for_and_frames_rise(
        expects_any: bool,
        script in prop::collection::vec(
            (0..12u8, 0..4u16, prop_oneof![0..20u64, 0..5000u64], 1..400u64),
            0..40,
        ),
    ) {
        let expected = if expects_any { ExpectedLinks::Any } else { ExpectedLinks::Count(2) };
        let mut harness = Harness::new(expected);
        for (action, roc, number, count) in script {
            match action {
                0 => harness.control(roc, Control::Prestart { run: number as u32 % 2 }),
                1 => harness.control(roc, Control::End { run: 0, frames: count as u32 }),
                2 => harness.builder.on_close(roc.into()),
                3 => harness.builder.flush(),
                4 => harness.builder.end_run(),
                5 => harness.content += 1,
                6..9 => harness.stream(&[roc], [number]),
                _ => harness.stream(&[roc, roc / 2], number..number + count),
            }
            harness.run_steps();
        }
        prop_assert!(harness.finish().iter().all(|run| run.is_sorted_by(|a, b| a.0 < b.0)));
    }
}

#[test]
fn the_last_slices_of_a_surplus_link_open_no_run() {
    let mut harness = Harness::links(1);
    for roc in [1, 2] {
        harness.control(roc, Control::Prestart { run: 7 });
    }
    harness.stream(&[1, 2], 0..500);
    harness.stream(&[1], 500..510);
    harness.control(1, Control::End { run: 7, frames: 510 });
    harness.builder.on_close(1);
    harness.stream(&[2], 500..510);
    assert_eq!(harness.finish(), [all_complete(0..510)]);
    assert_eq!(harness.count(StrayReason::Surplus), 510);
}
