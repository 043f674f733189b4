//! Tests of whole graphs on real threads: placement, merges, shedding, failures and reconfiguration.

use std::sync::Mutex;

use super::*;
use crate::*;

/// In these tests a batch is a list of numbers. Each number also serves as its own time in ns.
impl Batch for Vec<i64> {
    fn clear(&mut self) {
        Vec::clear(self);
    }

    fn count(&self, _: Option<&str>) -> u64 {
        self.len() as u64
    }
}

impl Data for Vec<i64> {
    const NAME: &str = "numbers";

    fn splice(&mut self, inputs: &[SpliceInput]) {
        for (numbers, wanted) in inputs.iter().flat_map(SpliceInput::pieces::<Self>) {
            self.extend(numbers.iter().filter(|number| wanted.contains(number)));
        }
        self.sort_unstable();
    }
}

const NUMBERS: DataType = DataType::of::<Vec<i64>>();

/// A source that sends the numbers below `end` in one run, in batches of `step` numbers.
struct Count {
    sent: Counter,
    step: i64,
    end: i64,
    overload: Overload,
}

impl Source for Count {
    type Output = Vec<i64>;

    fn poll(&mut self, outlet: &mut Outlet<Vec<i64>>, stopping: bool) -> Result<Poll> {
        let next = self.sent.get() as i64;
        if next == 0 {
            outlet.start_run(Run { id: RunId::unique(), number: None, frame_ns: 1, under_way: false });
        }
        if next == self.end || stopping {
            return Ok(Poll::Done);
        }
        let mut batch = outlet.draft();
        let time_ns = next..self.end.min(next + self.step);
        batch.extend(time_ns.clone());
        self.sent.add(batch.len() as u64);
        *batch.extent_mut() = Extent { time_ns, frames: 1, hits: batch.len() as u64, ..Extent::default() };
        outlet.send(batch);
        Ok(Poll::Busy)
    }

    fn overload(&self) -> Overload {
        self.overload
    }
}

fn count(name: &str, step: i64, end: i64, overload: Overload) -> Actor {
    let open = move |counters: &Counters| {
        Ok(AnyEngine::source(Count { sent: counters.counter_by_text("sent"), step, end, overload }))
    };
    Actor {
        output: Some(NUMBERS),
        inherit: Inherit::Engine,
        ..Actor::new(name, Arc::new(open), Thread::Floating(0))
    }
}

/// What a [`Filter`] has received.
#[derive(Debug, Default)]
struct Seen {
    numbers: Vec<i64>,
    dropped: u64,
    run_starts: u32,
    run_ends: u32,
}

/// An engine that outputs the numbers for which `keep` returns true, and stores its input in `seen`.
struct Filter<F> {
    keep: F,
    seen: Arc<Mutex<Seen>>,
}

impl<F: Fn(i64) -> bool + Send + 'static> Engine for Filter<F> {
    type Input = Vec<i64>;
    type Output = Vec<i64>;

    fn process(&mut self, input: &Shared<Vec<i64>>, output: &mut Draft<Vec<i64>>) -> Result {
        output.extend(input.iter().filter(|&&number| (self.keep)(number)));
        let mut seen = lock(&self.seen);
        seen.numbers.extend(input.iter());
        seen.dropped += input.extent().dropped_hits;
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<Vec<i64>>) -> Result {
        match control {
            Control::RunStart(_) => lock(&self.seen).run_starts += 1,
            Control::RunEnd => lock(&self.seen).run_ends += 1,
            Control::NextReplica => {}
        }
        Ok(())
    }
}

fn filter(
    name: &str,
    inputs: &[&str],
    thread: Thread,
    keep: impl Fn(i64) -> bool + Clone + Send + Sync + 'static,
) -> (Actor, Arc<Mutex<Seen>>) {
    let seen = Arc::default();
    let engine_seen = Arc::clone(&seen);
    let open = move |_: &Counters| {
        Ok(AnyEngine::engine(Filter { keep: keep.clone(), seen: Arc::clone(&engine_seen) }))
    };
    let inputs = inputs.iter().map(|&from| Input { from: from.into(), state: None }).collect();
    let actor = Actor::new(name, Arc::new(open), thread);
    (Actor { ports: vec![NUMBERS], output: Some(NUMBERS), inputs, inherit: Inherit::Engine, ..actor }, seen)
}

fn cold(name: &str) -> Thread {
    Thread::Cold(name.to_owned(), None)
}

/// The reports that a test has taken from its graph.
#[derive(Default)]
struct Reports {
    failures: Vec<String>,
    missed: Vec<Missed>,
    closed: Vec<BTreeMap<String, Counts>>,
}

impl Reports {
    fn collect_until(&mut self, graph: &mut Graph, condition: impl Fn(&Graph) -> bool) {
        let start = Instant::now();
        while !condition(graph) {
            assert!(start.elapsed() < Duration::from_secs(60), "the graph has hung");
            match graph.next_report(Duration::from_millis(5)) {
                Some(Report::Failed(actor, error, action)) => {
                    self.failures.push(format!("{actor}: {error}: {action:?}"))
                }
                Some(Report::Missed(_, _, missed)) => self.missed.push(missed),
                Some(Report::Closed(_, counts)) => self.closed.push(counts),
                _ => {}
            }
        }
    }
}

fn run(actors: &[Actor]) -> Reports {
    let mut graph = Graph::new(Waiting::Adaptive, &Stop::default());
    let mut reports = Reports::default();
    graph.change(actors).unwrap();
    reports.collect_until(&mut graph, Graph::is_done);
    reports
}

/// Asserts that a filter received exactly `numbers`, within one run.
#[track_caller]
fn assert_saw(seen: &Mutex<Seen>, numbers: impl Iterator<Item = i64>) {
    let seen = lock(seen);
    assert!(
        seen.numbers.iter().copied().eq(numbers),
        "{} numbers, and not the right ones",
        seen.numbers.len()
    );
    assert_eq!((seen.run_starts, seen.run_ends), (1, 1));
}

#[test]
fn every_placement_of_a_diamond_with_replicas_gives_the_same_output() {
    let threads = [Thread::Floating(0), Thread::Pinned(allowed_cores()[0]), cold("a")];
    for code in 0..27 {
        let place = |actor: u32| threads[code / 3_usize.pow(actor) % 3].clone();
        let (odd, _) = filter("odd", &["count"], place(0), |number| number % 2 == 1);
        let (tens, _) = filter("tens", &["count"], place(1), |number| number % 10 == 0);
        let (both, seen) = filter("both", &["odd", "tens"], place(2), |_| true);
        let odd = Actor { threads: vec![place(0), place(1), place(2)], ..odd };
        let reports = run(&[count("count", 3, 2000, Overload::Wait), odd, tens, both]);
        assert_saw(&seen, (0..2000).filter(|number| number % 2 == 1 || number % 10 == 0));
        assert!(reports.failures.is_empty() && reports.closed[0]["count"]["sent"] == 2000);
    }
}

#[test]
fn sources_of_any_pace_and_length_merge_in_order() {
    let (merged, seen) = filter("merged", &["short", "long"], cold("a"), |_| true);
    let long = Actor { threads: vec![Thread::Floating(1)], ..count("long", 7, 5000, Overload::Wait) };
    assert_eq!(run(&[count("short", 100, 3000, Overload::Wait), long, merged]).closed.len(), 2);
    assert_saw(&seen, (0..3000).flat_map(|number| [number; 2]).chain(3000..5000));
}

#[test]
fn a_stuck_branch_sheds_and_a_replay_sheds_the_same_data() {
    let (quick, all) = filter("quick", &["count"], Thread::Floating(0), |_| true);
    let wait = move |_| {
        while lock(&all).numbers.len() < 5000 {
            std::thread::yield_now();
        }
        true
    };
    let (stuck, seen) = filter("stuck", &["count"], cold("a"), wait);
    let missed = run(&[count("count", 1, 5000, Overload::ShedIfShared), quick, stuck]).missed;
    let is_seen = |number: &i64| Missed::find(&missed, *number).is_none();
    assert_saw(&seen, (0..5000).filter(is_seen));
    let dropped = lock(&seen).dropped;
    assert!(dropped > 3900 && dropped == missed.iter().map(|missed| missed.items).sum());

    let (again, seen) = filter("stuck", &["count"], cold("a"), |_| true);
    run(&[count("count", 64, 5000, Overload::Wait), Actor { misses_to_replay: missed.clone(), ..again }]);
    assert_saw(&seen, (0..5000).filter(is_seen));
    assert_eq!(lock(&seen).dropped, dropped);
}

#[test]
fn a_panic_is_reported_and_handled_as_configured() {
    for (on_failure, after) in [
        (OnFailure::Restart, (102..200).step_by(2).collect()),
        (OnFailure::Bypass, (100..200).collect()),
        (OnFailure::Shed, Vec::new()),
    ] {
        let even = |number| if number == 100 { panic!("too round") } else { number % 2 == 0 };
        let (even, _) = filter("even", &["count"], cold("a"), even);
        let (end, seen) = filter("end", &["even"], cold("a"), |_| true);
        let reports = run(&[count("count", 1, 200, Overload::Wait), Actor { on_failure, ..even }, end]);
        assert_eq!(reports.failures, [format!("even: panicked: too round: {on_failure:?}")]);
        assert_saw(&seen, (0..100).step_by(2).chain(after));
        let lost = if on_failure == OnFailure::Restart { 100..101 } else { 100..200 };
        assert_eq!(
            reports.missed.iter().map(|missed| missed.extent.time_ns.clone()).collect::<Vec<_>>(),
            [lost]
        );
    }
}

#[test]
fn a_failure_that_stops_the_graph_costs_the_other_branches_nothing() {
    let (bad, _) = filter("bad", &["count"], cold("a"), |number| number < 100 || panic!("too big"));
    let (other, seen) = filter("other", &["count"], Thread::Floating(0), |_| true);
    let reports = run(&[count("count", 1, i64::MAX / 2, Overload::Wait), bad, other]);
    assert_eq!(reports.failures, ["bad: panicked: too big: Stop"]);
    assert_saw(&seen, 0..reports.closed[0]["count"]["sent"] as i64);
}

#[test]
fn the_neighbours_of_an_engine_that_hangs_get_a_new_thread() {
    let hang = |number| {
        if number == 50 {
            loop {
                std::thread::park();
            }
        }
        true
    };
    let (hangs, _) = filter("hangs", &["count"], cold("shared"), hang);
    let hangs = Actor { deadline: Some(Duration::from_millis(200)), on_failure: OnFailure::Restart, ..hangs };
    let (after, before_hang) = filter("after", &["hangs"], cold("shared"), |_| true);
    let (beside, all) = filter("beside", &["count"], cold("shared"), |_| true);
    let reports = run(&[count("count", 1, 500, Overload::Wait), hangs, after, beside]);
    assert_eq!(reports.failures, ["hangs: has hung: a call has taken more than 200ms: Shed"]);
    assert_saw(&before_hang, 0..50);
    assert_saw(&all, 0..500);
    assert_eq!((reports.closed[0]["hangs"]["missed.numbers"], lock(&before_hang).dropped), (450, 450));
}

#[test]
fn a_thread_that_is_stuck_has_stalled_and_one_with_no_work_has_not() {
    let gate = Arc::new(Mutex::new(()));
    let engine_gate = Arc::clone(&gate);
    let closed = lock(&gate);
    let (stuck, _) = filter("stuck", &["count"], cold("stuck"), move |_| engine_gate.lock().is_ok());
    let (idle, _) = filter("idle", &["stuck"], Thread::Floating(1), |_| true);
    let mut graph = Graph::new(Waiting::Adaptive, &Stop::default());
    let mut reports = Reports::default();
    graph.change(&[count("count", 1, 500, Overload::Wait), stuck, idle]).unwrap();
    reports.collect_until(&mut graph, |graph| !graph.heartbeats().stalled().is_empty());
    assert_eq!(graph.heartbeats().stalled(), [cold("stuck")]);
    drop(closed);
    reports.collect_until(&mut graph, |graph| graph.is_done() && graph.heartbeats().stalled().is_empty());
}

#[test]
fn an_engine_that_was_blocked_rejoins_and_learns_all_that_it_missed() {
    let gate = Arc::new(Mutex::new(()));
    let closed = lock(&gate);
    let engine_gate = Arc::clone(&gate);
    let (stuck, seen) = filter("stuck", &["count"], cold("stuck"), move |_| engine_gate.lock().is_ok());
    let stuck = Actor { blocks_on: BlocksOn::Pipe, output: None, ..stuck };
    let stop = Stop::default();
    let mut graph = Graph::new(Waiting::Adaptive, &stop);
    let mut reports = Reports::default();
    graph.change(&[count("count", 1, i64::MAX / 2, Overload::Shed), stuck]).unwrap();
    graph.limit_blocked_calls(Some(Duration::from_millis(200)));
    reports.collect_until(&mut graph, |graph| graph.replicas_down("stuck") == 1);
    let missed = |graph: &Graph| graph.counts()["stuck"].get("missed.numbers").copied().unwrap_or(0);
    let before = missed(&graph);
    reports.collect_until(&mut graph, |graph| missed(graph) > before + 1000);
    graph.limit_blocked_calls(None);
    drop(closed);
    reports.collect_until(&mut graph, |graph| graph.replicas_down("stuck") == 0);
    stop.request();
    reports.collect_until(&mut graph, Graph::is_done);

    assert_eq!(reports.failures, ["stuck: its output is not being read: Shed"]);
    let seen = lock(&seen);
    assert_eq!(seen.numbers.len() as u64 + seen.dropped, reports.closed[0]["count"]["sent"]);
    assert_eq!((seen.run_starts, seen.run_ends), (1, 1));
}

#[test]
fn a_graph_is_rewired_again_and_again_with_nothing_lost_or_doubled() {
    let stop = Stop::default();
    let mut reports = Reports::default();
    let mut graph = Graph::new(Waiting::Adaptive, &stop);
    let source = count("count", 2, i64::MAX / 2, Overload::Wait);
    let (odd, _) = filter("odd", &["count"], cold("a"), |number| number % 2 == 1);
    let (even, _) = filter("even", &["count"], Thread::Floating(0), |number| number % 2 == 0);
    let (end, seen) = filter("end", &["odd", "even"], cold("b"), |_| true);
    for round in 0..200 {
        let odd = Actor {
            threads: (0..1 + round % 3).map(|replica| Thread::Floating(replica + round % 2)).collect(),
            inherit: [Inherit::Engine, Inherit::State, Inherit::Nothing, Inherit::Engine][round % 4],
            ..odd.clone()
        };
        let mut end = end.clone();
        if round % 5 == 0 {
            end.inputs.reverse();
        }
        let mut actors = vec![source.clone(), odd, even.clone(), end];
        actors.extend((round % 7 < 3).then(|| filter("extra", &["end"], cold("c"), |_| true).0));
        graph.change(&actors).unwrap();
        reports.collect_until(&mut graph, |graph| !graph.is_changing());

        actors[2] = Actor { open: Arc::new(|_| Err("no".into())), inherit: Inherit::State, ..even.clone() };
        assert_eq!(graph.change(&actors).unwrap_err().to_string(), "even: no");
        reports.collect_until(&mut graph, |graph| !graph.is_changing());
    }
    stop.request();
    reports.collect_until(&mut graph, Graph::is_done);
    assert!(reports.failures.is_empty() && reports.missed.is_empty() && reports.closed.len() == 1);
    assert_saw(&seen, 0..reports.closed[0]["count"]["sent"] as i64);
}

/// An engine that defers the work of one call until a flag is set. The work may then fail.
struct Deferring {
    /// The end time of the batch whose work is deferred, or `None` to defer the end of the run.
    batch_end: Option<i64>,
    is_waiting: bool,
    is_released: Arc<std::sync::atomic::AtomicBool>,
    fails: bool,
    taken: Counter,
    waits: Counter,
}

impl Engine for Deferring {
    type Input = Vec<i64>;
    type Output = ();
    const DEFERS_WORK: bool = true;

    fn process(&mut self, input: &Shared<Vec<i64>>, _: &mut Draft<()>) -> Result {
        assert!(!self.is_waiting);
        self.taken.add(input.len() as u64);
        self.is_waiting = self.batch_end == Some(input.extent().time_ns.end);
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        assert!(!self.is_waiting);
        self.is_waiting = self.batch_end.is_none() && matches!(control, Control::RunEnd);
        Ok(())
    }

    fn continue_work(&mut self) -> Result<bool> {
        self.waits.add(self.is_waiting.into());
        if self.is_waiting && self.is_released.load(Ordering::Relaxed) {
            self.is_waiting = false;
            return if self.fails { Err("has failed late".into()) } else { Ok(true) };
        }
        Ok(!self.is_waiting)
    }
}

#[test]
fn deferred_work_holds_back_input_and_the_end_of_the_run_but_not_the_thread() {
    for (batch_end, fails, is_removed) in
        [(Some(10), false, false), (None, false, false), (None, true, false), (None, false, true)]
    {
        let is_released = Arc::default();
        let engine_is_released = Arc::clone(&is_released);
        let open = move |counters: &Counters| {
            Ok(AnyEngine::engine(Deferring {
                batch_end,
                is_waiting: false,
                is_released: Arc::clone(&engine_is_released),
                fails,
                taken: counters.counter_by_text("taken"),
                waits: counters.counter_by_text("waits"),
            }))
        };
        let (other, seen) = filter("other", &["count"], Thread::Floating(0), |_| true);
        let late = Actor { name: "late".into(), open: Arc::new(open), output: None, ..other.clone() };
        let actors =
            [count("count", 1, if is_removed { i64::MAX } else { 100 }, Overload::Shed), other, late];
        let stop = Stop::default();
        let mut graph = Graph::new(Waiting::Adaptive, &stop);
        let mut reports = Reports::default();
        let count_of = |graph: &Graph, name| graph.counts()["late"].get(name).copied().unwrap_or(0);
        graph.change(&actors).unwrap();
        if is_removed {
            reports.collect_until(&mut graph, |graph| count_of(graph, "taken") > 0);
            graph.change(&actors[..2]).unwrap();
            stop.request();
        }
        reports.collect_until(&mut graph, |graph| count_of(graph, "waits") > 20 && lock(&seen).run_ends == 1);
        let waits = count_of(&graph, "waits");
        reports.collect_until(&mut graph, |graph| count_of(graph, "waits") > waits + 50);
        assert!(reports.closed.is_empty() && !graph.is_done());
        assert!(batch_end.is_none_or(|end| count_of(&graph, "taken") == end as u64));
        is_released.store(true, Ordering::Relaxed);
        reports.collect_until(&mut graph, Graph::is_done);
        assert_eq!((reports.closed.len(), reports.failures.len()), (1, fails.into()));
        assert!(is_removed || count_of(&graph, "taken") == 100);
    }
}
