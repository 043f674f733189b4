use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A builder whose slices are their link and number, with everything that it has decided.
struct Bench {
    builder: Builder<(u16, u64)>,
    now: Instant,
    /// What makes the slices of one run differ from another's.
    content: u64,
    runs: Vec<Vec<(u64, bool)>>,
    ends: Vec<Option<u32>>,
    strays: Vec<(StrayReason, (u16, u64))>,
    most_held: usize,
}

impl Bench {
    fn new(roster: Roster) -> Self {
        let builder = Builder::new(roster, Limits { lead: 2048, bytes: 8 << 20 });
        Self {
            builder,
            now: Instant::now(),
            content: 1,
            runs: vec![],
            ends: vec![],
            strays: vec![],
            most_held: 0,
        }
    }

    fn links(count: usize) -> Self {
        Self::new(Roster::Count(count))
    }

    fn send(&mut self, roc: u16, number: u64) {
        let item = Item::new(number, number << 8 | self.content, 100, false, (roc, number));
        self.builder.push(roc.into(), Key { id: LinkId { roc, mask: 1 }, twin: 0 }, item);
        self.most_held = self.most_held.max(self.builder.aside.held_bytes);
        self.pump();
    }

    /// Sends each frame on each link, in real time.
    fn stream(&mut self, rocs: &[u16], numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            self.now += Duration::from_nanos(65_536);
            rocs.iter().for_each(|&roc| self.send(roc, number));
        }
    }

    fn control(&mut self, roc: u16, control: Control) {
        self.builder.control(roc.into(), control, Some(roc));
        self.pump();
    }

    fn pump(&mut self) {
        while let Some(step) = self.builder.step(Some(self.now)) {
            self.strays.append(&mut self.builder.aside.strays);
            match step {
                Step::RunStart(_) => self.runs.push(vec![]),
                Step::Frame { number, complete } => {
                    assert!(self.builder.built.drain(..).all(|slice| slice.1 == number));
                    self.runs.last_mut().unwrap().push((number, complete));
                }
                Step::RunEnd(sent) => self.ends.push(sent),
                Step::Strays => {}
            }
        }
        self.strays.append(&mut self.builder.aside.strays);
    }

    fn finish(&mut self) -> &[Vec<(u64, bool)>] {
        self.builder.end_run();
        self.pump();
        assert_eq!((self.builder.aside.held_bytes, self.ends.len()), (0, self.runs.len()));
        &self.runs
    }

    fn count(&self, stray: StrayReason) -> usize {
        self.strays.iter().filter(|(cause, _)| *cause == stray).count()
    }
}

fn frames(numbers: impl IntoIterator<Item = u64>, complete: impl Fn(u64) -> bool) -> Vec<(u64, bool)> {
    numbers.into_iter().map(|number| (number, complete(number))).collect()
}

fn whole(numbers: impl IntoIterator<Item = u64>) -> Vec<(u64, bool)> {
    frames(numbers, |_| true)
}

#[test]
fn a_complete_frame_is_built_at_once() {
    let mut bench = Bench::links(2);
    bench.stream(&[1, 2], 0..3);
    assert_eq!(bench.runs, [whole(0..3)]);
}

#[test]
fn a_link_that_joins_while_another_is_awaited_is_not_called_stalled() {
    let mut bench = Bench::new(Roster::Open);
    bench.stream(&[1, 2], 0..10_000);
    bench.stream(&[1], 10_000..15_000);
    bench.stream(&[1, 3], 15_000..20_000);
    let stalled = bench.builder.alarms.iter().filter_map(|alarm| match alarm {
        Alarm::GivenUp(link, _) => Some(link.roc),
        _ => None,
    });
    assert_eq!(Vec::from_iter(stalled), [2]);
}

#[test]
fn a_real_gap_passes_and_a_wild_frame_does_not() {
    let mut bench = Bench::links(1);
    bench.stream(&[1], [1 << 40, 0, 3, 1 << 30, 4, 214_160, 3, 214_161, 900_000]);
    assert_eq!(bench.finish(), [whole([0, 3, 4, 214_160, 214_161, 900_000])]);
    assert_eq!(
        bench.strays,
        [
            (StrayReason::Wild, (1, 1 << 40)),
            (StrayReason::Wild, (1, 1 << 30)),
            (StrayReason::Repeated, (1, 3))
        ]
    );
}

#[test]
fn a_stalled_link_is_given_up_and_rejoins_without_losing_a_slice() {
    let mut bench = Bench::links(2);
    bench.stream(&[1, 2], 0..100);
    bench.stream(&[1], 100..20_000);
    assert!(bench.runs[0].len() > 19_000 && bench.most_held < 6000 * 228);
    bench.stream(&[1, 2], 20_000..21_000);
    assert_eq!(bench.runs, [frames(0..21_000, |number| !(100..20_000).contains(&number))]);
    assert!(matches!(
        bench.builder.alarms[..],
        [Alarm::GivenUp(LinkId { roc: 2, .. }, 100), Alarm::Returned(..)]
    ));
    assert_eq!(bench.strays, []);
}

#[test]
fn memory_is_bounded_even_when_no_time_passes() {
    let mut bench = Bench::links(2);
    (0..100_000).for_each(|number| bench.send(1, number));
    assert!(bench.most_held <= (8 << 20) + 228);
    assert_eq!(bench.builder.alarms, [Alarm::Absent { seen: 1, expected: 2 }]);
    assert_eq!(bench.finish(), [frames(0..100_000, |_| false)]);
}

#[test]
fn slices_that_come_too_late_are_not_a_restart() {
    let mut bench = Bench::links(1);
    bench.stream(&[1], (0..100).chain(150..1000).chain(100..150).chain(1000..1100));
    assert_eq!(bench.finish(), [whole((0..100).chain(150..1100))]);
    assert_eq!(bench.count(StrayReason::Late), 50);
}

#[test]
fn when_every_link_restarts_a_new_run_opens() {
    let mut bench = Bench::links(2);
    bench.stream(&[1, 2], 0..50);
    bench.stream(&[1], 50..100);
    bench.content = 2;
    bench.stream(&[1], 0..500);
    bench.content = 1;
    bench.stream(&[2], 50..100);
    bench.content = 2;
    bench.stream(&[2], 0..500);
    assert_eq!(bench.finish(), [whole(0..100), whole(0..500)]);
    assert_eq!((bench.strays.len(), bench.builder.alarms.len()), (0, 0));
}

#[test]
fn a_lone_restart_is_alarmed_and_never_built_until_it_matches() {
    for rejoins in [false, true] {
        let mut bench = Bench::links(2);
        bench.stream(&[1, 2], 0..100);
        bench.content = 2;
        for number in 100..700 {
            bench.stream(&[1], [number]);
            bench.send(2, number - 100);
        }
        bench.stream(if rejoins { &[1, 2] } else { &[1] }, 700..800);
        assert_eq!(bench.finish(), [frames(0..800, |number| number < 100 || (rejoins && number >= 700))]);
        assert_eq!(bench.count(StrayReason::Unbuilt), 600);
        assert_eq!(bench.builder.alarms[0], Alarm::Restarted(LinkId { roc: 2, mask: 1 }, 100));
    }
}

#[test]
fn one_run_s_tail_never_lands_in_the_next() {
    let mut bench = Bench::links(2);
    for roc in [1, 2] {
        for (run, frames) in [(7, 40), (8, 30)] {
            bench.control(roc, Control::Prestart { run });
            bench.stream(&[roc], 0..frames.into());
            bench.control(roc, Control::End { run, frames });
        }
    }
    assert!(bench.builder.is_over(false));
    assert_eq!(bench.finish(), [whole(0..40), whole(0..30)]);
    assert_eq!(bench.ends, [Some(40), Some(30)]);
}

#[test]
fn an_end_that_overtakes_its_data_still_ends_the_run() {
    for overtaken in [3, 100] {
        let mut bench = Bench::links(1);
        bench.stream(&[1], 0..100 - overtaken);
        bench.control(1, Control::End { run: 1, frames: 100 });
        bench.stream(&[1], 100 - overtaken..100);
        assert!(bench.builder.is_over(false));
        assert_eq!(bench.finish(), [whole(0..100)]);
    }
}

#[test]
fn a_wild_frame_may_point_back_or_only_a_little_ahead() {
    let mut bench = Bench::links(1);
    bench.stream(&[1], (5000..5010).chain([0]).chain(5011..5100));
    bench.content = 2;
    bench.stream(&[1], [5200]);
    bench.content = 1;
    bench.stream(&[1], 5101..5300);
    assert_eq!(bench.finish(), [whole((5000..5300).filter(|number| ![5010, 5100].contains(number)))]);
    assert_eq!(bench.strays, [(StrayReason::Wild, (1, 0)), (StrayReason::Wild, (1, 5200))]);
}

#[test]
fn a_link_that_has_gone_yields_its_seat_and_its_count() {
    let mut bench = Bench::links(1);
    bench.stream(&[1], 50..100);
    bench.builder.close(1);
    bench.stream(&[2], 100..600);
    bench.control(2, Control::End { run: 1, frames: 550 });
    bench.finish();
    bench.content = 2;
    bench.stream(&[3], 0..100);
    assert_eq!(bench.finish(), [whole(50..600), whole(0..100)]);
    assert_eq!(bench.strays, []);
}

#[test]
fn a_link_that_closes_without_a_slice_is_over() {
    let mut bench = Bench::links(1);
    bench.builder.close(1);
    assert!(bench.builder.is_over(true) && !bench.builder.is_over(false));
}

#[test]
fn the_tail_of_a_link_that_was_left_behind_stays_out_of_the_next_run() {
    let mut bench = Bench::links(2);
    [1, 2].into_iter().for_each(|roc| bench.control(roc, Control::Prestart { run: 7 }));
    bench.stream(&[1, 2], 0..900);
    for roc in [1, 2] {
        bench.stream(&[roc], 900..1000);
        bench.control(roc, Control::End { run: 7, frames: 1000 });
        bench.control(roc, Control::Prestart { run: 8 });
        bench.stream(&[roc], 0..2);
        if roc == 1 {
            bench.builder.flush();
            bench.pump();
        }
    }
    bench.stream(&[1, 2], 2..500);
    assert_eq!(bench.finish()[1][2..], whole(2..500));
    assert_eq!((bench.count(StrayReason::Unbuilt), &bench.ends), (100, &vec![Some(1000), None]));
}

#[test]
fn a_stranger_takes_no_seat_and_ends_no_run() {
    for roster in [Roster::Count(1), Roster::Named(vec![LinkId { roc: 1, mask: 1 }])] {
        let mut bench = Bench::new(roster);
        bench.send(9, 5);
        bench.stream(&[1], 0..10);
        bench.stream(&[9], 10..20);
        bench.control(9, Control::End { run: 1, frames: 1000 });
        bench.control(8, Control::End { run: 1, frames: 1000 });
        assert!(!bench.builder.is_over(true));
        assert_eq!(bench.finish(), [whole(0..10)]);
        assert_eq!((bench.count(StrayReason::Surplus), &bench.ends), (11, &vec![None]));
    }
}

#[test]
fn an_open_roster_finds_links_that_come_one_after_the_other() {
    let mut bench = Bench::new(Roster::Open);
    bench.stream(&[1], 0..1000);
    bench.stream(&[2], 0..900);
    assert_eq!(bench.finish(), [frames(0..1000, |number| number < 900)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 60, ..ProptestConfig::default() })]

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
                sent.extend((1..=copies).map(|copy| (number + 20 * u64::from(roc % 8) + copy * delay, roc, number)));
            }
            expected.extend((present > 0).then_some((number, present == links)));
        }
        sent.sort_unstable();
        let mut bench = Bench::links(links);
        sent.iter().for_each(|&(_, roc, number)| bench.send(roc, number));
        prop_assert_eq!(bench.finish(), [expected]);
        prop_assert_eq!(bench.count(StrayReason::Repeated), bench.strays.len());
    }

    #[test]
    fn whatever_comes_every_slice_is_accounted_for_and_frames_rise(
        open: bool,
        script in prop::collection::vec((0..12u8, 0..4u16, prop_oneof![0..20u64, 0..5000u64], 1..400u64), 0..40),
    ) {
        let mut bench = Bench::new(if open { Roster::Open } else { Roster::Count(2) });
        for (action, roc, number, count) in script {
            match action {
                0 => bench.control(roc, Control::Prestart { run: number as u32 % 2 }),
                1 => bench.control(roc, Control::End { run: 0, frames: count as u32 }),
                2 => bench.builder.close(roc.into()),
                3 => bench.builder.flush(),
                4 => bench.builder.end_run(),
                5 => bench.content += 1,
                6..9 => bench.stream(&[roc], [number]),
                _ => bench.stream(&[roc, roc / 2], number..number + count),
            }
            bench.pump();
        }
        prop_assert!(bench.finish().iter().all(|run| run.is_sorted_by(|a, b| a.0 < b.0)));
    }
}

#[test]
fn the_last_slices_of_a_surplus_link_open_no_run() {
    let mut bench = Bench::links(1);
    for roc in [1, 2] {
        bench.control(roc, Control::Prestart { run: 7 });
    }
    bench.stream(&[1, 2], 0..500);
    bench.stream(&[1], 500..510);
    bench.control(1, Control::End { run: 7, frames: 510 });
    bench.builder.close(1);
    bench.stream(&[2], 500..510);
    assert_eq!(bench.finish(), [whole(0..510)]);
    assert_eq!(bench.count(StrayReason::Surplus), 510);
}
