use std::sync::Mutex;

use super::*;
use crate::{
    Control, Counter, Draft, Engine, Extent, Outlet, Overload, Poll, Result, RunId, Shared, Source,
    allowed_cores,
};

/// Sends the numbers below `end`, one to a batch, within one run.
struct Count {
    sent: Counter,
    end: u64,
    overload: Overload,
}

impl Source for Count {
    type Output = Vec<u64>;

    fn poll(&mut self, outlet: &mut Outlet<Vec<u64>>, stopping: bool) -> Result<Poll> {
        let next = self.sent.get();
        if next == 0 {
            outlet.start_run(RunId::unique(), Some(7));
        }
        if next == self.end || stopping {
            outlet.end_run();
            return Ok(Poll::Done);
        }
        let mut batch = outlet.draft();
        batch.push(next);
        *batch.extent_mut() = Extent { time_ns: next as i64..next as i64 + 1, frames: 1, hits: 2 };
        outlet.send(batch);
        self.sent.add(1);
        Ok(Poll::Busy)
    }

    fn overload(&self) -> Overload {
        self.overload
    }
}

#[derive(Debug, Default)]
struct Seen {
    numbers: Vec<u64>,
    shed: Vec<Extent>,
    ended: bool,
}

/// Maps each number, and notes what it saw.
struct Map<F>(F, Arc<Mutex<Seen>>);

impl<F: FnMut(u64) -> u64 + Send + 'static> Engine for Map<F> {
    type Input = Vec<u64>;
    type Output = Vec<u64>;

    fn process(&mut self, input: &Shared<Vec<u64>>, output: &mut Draft<Vec<u64>>) -> Result {
        output.extend(input.iter().copied().map(&mut self.0));
        self.1.lock().unwrap().numbers.extend(input.iter());
        Ok(())
    }

    fn control(&mut self, control: &Control, _: &mut Draft<Vec<u64>>) -> Result {
        let mut seen = self.1.lock().unwrap();
        seen.ended = matches!(control, Control::RunEnd);
        if let Control::Shed(extent) = control {
            seen.shed.push(extent.clone());
        }
        Ok(())
    }
}

impl Graph {
    fn counting(end: u64, overload: Overload, thread: Thread) -> (Self, Counter) {
        let counters = Counters::default();
        let sent = counters.counter("sent");
        let station = Station::source(Count { sent: sent.clone(), end, overload });
        (
            Self {
                actors: vec![Actor { name: "count".into(), station, counters, input: None, thread }],
                ..Self::default()
            },
            sent,
        )
    }

    fn map(
        &mut self,
        input: usize,
        thread: Thread,
        map: impl FnMut(u64) -> u64 + Send + 'static,
    ) -> Arc<Mutex<Seen>> {
        let (name, seen) = (format!("map{}", self.actors.len()), Arc::default());
        self.actors.push(Actor {
            name,
            station: Station::engine(Map(map, Arc::clone(&seen))),
            counters: Counters::default(),
            input: Some(input),
            thread,
        });
        seen
    }

    /// The failures, and then how many numbers the run's totals say were sent.
    fn finish(self) -> Vec<String> {
        let told = self.start(&Stop::default()).unwrap().into_iter().filter_map(|report| match report {
            Report::Failed(actor, error) => Some(format!("{actor}: {error}")),
            Report::Closed(_, totals) => Some(totals["count"]["sent"].to_string()),
            Report::Opened(..) | Report::Shed(..) => None,
        });
        told.collect()
    }
}

#[test]
fn every_placement_gives_the_same_output() {
    let threads = [Thread::Floating, Thread::Pinned(allowed_cores()[0]), Thread::Cold("a".into(), None)];
    for code in 0..27 {
        let place = |actor: u32| threads[code / 3_usize.pow(actor) % 3].clone();
        let (mut graph, _) = Graph::counting(500, Overload::Wait, place(0));
        graph.map(0, place(1), |number| 3 * number);
        let seen = [graph.map(1, place(2), |number| number), graph.map(1, place(0), |number| number)];
        assert_eq!(graph.finish(), ["500"]);
        for seen in seen.iter().map(|seen| seen.lock().unwrap()) {
            assert!(seen.numbers.iter().copied().eq((0..500).map(|number| 3 * number)));
            assert!(seen.ended && seen.shed.is_empty());
        }
    }
}

#[test]
fn a_stuck_branch_sheds_and_is_told_exactly_what_it_missed() {
    let (mut graph, sent) = Graph::counting(5000, Overload::ShedIfShared, Thread::Floating);
    let quick = graph.map(0, Thread::Floating, |number| number);
    let stuck = graph.map(0, Thread::Cold("stuck".into(), None), move |number| {
        while sent.get() < 5000 {
            std::thread::yield_now();
        }
        number
    });
    assert_eq!(graph.finish(), ["5000"]);
    assert_eq!(quick.lock().unwrap().numbers.len(), 5000);

    let stuck = stuck.lock().unwrap();
    let mut all = stuck.numbers.clone();
    for Extent { time_ns, frames, hits } in &stuck.shed {
        assert_eq!((*frames, *hits), (time_ns.clone().count() as u64, 2 * frames));
        all.extend(time_ns.clone().map(|time| time as u64));
    }
    all.sort_unstable();
    assert!(stuck.ended && stuck.numbers.len() < 300 && all.into_iter().eq(0..5000));
}

#[test]
fn a_panic_is_named_and_stops_an_endless_source() {
    let (mut graph, sent) = Graph::counting(u64::MAX, Overload::Wait, Thread::Floating);
    graph.map(
        0,
        Thread::Cold("a".into(), None),
        |number| if number < 100 { number } else { panic!("too big") },
    );
    let other = graph.map(0, Thread::Floating, |number| number);
    assert_eq!(graph.finish(), ["map1: panicked: too big".to_owned(), sent.get().to_string()]);
    assert_eq!(other.lock().unwrap().numbers.len() as u64, sent.get());
}
