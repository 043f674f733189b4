//! The graph that the models run: a source of two numbers, and an engine that lists what it receives.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use crate::engine_instance_state::Instance;
use crate::graph::wiring::{WiredActor, Wiring};
use crate::reconfigure::GraphVersion;
use crate::station::{Station, Step};
use crate::worker::Worker;
use crate::{
    Actor, AnyEngine, Control, Counters, DataType, Draft, Engine, Inherit, Input, OpenedEngines, Outlet,
    Poll, Report, Result, Run, RunId, Shared, Source, Stop, Thread, lock,
};

pub const SOURCE_THREAD: Thread = Thread::Floating(0);
/// The engine runs on a cold thread, which sleeps as soon as it has no work. The models thus do not depend on
/// the clock.
pub const ENGINE_THREAD: Thread = Thread::Cold(String::new(), None);

/// A source that sends 0 and then 1, each in its own batch, in one run.
struct TwoNumbers {
    next: i64,
}

impl Source for TwoNumbers {
    type Output = Vec<i64>;

    fn poll(&mut self, outlet: &mut Outlet<Vec<i64>>, _stopping: bool) -> Result<Poll> {
        if self.next == 0 {
            outlet.start_run(Run { id: RunId::unique(), number: None, frame_ns: 1, under_way: false });
        }
        let mut batch = outlet.draft();
        batch.push(self.next);
        batch.extent_mut().time_ns = self.next..self.next + 1;
        outlet.send(batch);
        self.next += 1;
        Ok(if self.next == 2 { Poll::Done } else { Poll::Busy })
    }
}

/// An engine that lists the numbers and control messages that it receives. When it finishes, it adds the list
/// to `finished`.
struct Lister {
    received: Vec<String>,
    finished: Arc<Mutex<Vec<String>>>,
}

impl Engine for Lister {
    type Input = Vec<i64>;
    type Output = ();

    fn process(&mut self, input: &Shared<Vec<i64>>, _: &mut Draft<()>) -> Result {
        self.received.extend(input.iter().map(i64::to_string));
        Ok(())
    }

    fn control(&mut self, control: Control, _: &mut Draft<()>) -> Result {
        self.received.push(match control {
            Control::RunStart(_) => "RunStart".to_owned(),
            other => format!("{other:?}"),
        });
        Ok(())
    }

    fn finish(&mut self) -> Result {
        lock(&self.finished).push(self.received.join(" "));
        Ok(())
    }

    fn take_over(&mut self, old: &mut Self) -> bool {
        self.received = std::mem::take(&mut old.received);
        true
    }
}

/// A graph of one source and one engine, with the results of running it.
pub struct TestGraph {
    pub source: Actor,
    pub engine: Actor,
    finished: Arc<Mutex<Vec<String>>>,
    report_sender: Sender<Report>,
    reports: Receiver<Report>,
}

/// One version of a [`TestGraph`], wired as `Graph::install` would wire it.
pub struct Version {
    pub source: Vec<Station>,
    pub engine: Vec<Station>,
    wired: Vec<WiredActor>,
    shared: Arc<GraphVersion>,
}

impl TestGraph {
    pub fn new() -> Self {
        let numbers = DataType::of::<Vec<i64>>();
        let open_source = |_: &Counters| Ok(AnyEngine::source(TwoNumbers { next: 0 }));
        let source = Actor {
            output: Some(numbers),
            inherit: Inherit::Engine,
            ..Actor::new("source", Arc::new(open_source), SOURCE_THREAD)
        };
        let finished = Arc::default();
        let engine_finished = Arc::clone(&finished);
        let open_engine = move |_: &Counters| {
            Ok(AnyEngine::engine(Lister { received: Vec::new(), finished: Arc::clone(&engine_finished) }))
        };
        let engine = Actor {
            ports: vec![numbers],
            inputs: vec![Input { from: "source".into(), state: None }],
            inherit: Inherit::Engine,
            ..Actor::new("engine", Arc::new(open_engine), ENGINE_THREAD)
        };
        let (report_sender, reports) = mpsc::channel();
        Self { source, engine, finished, report_sender, reports }
    }

    /// Builds a version of the graph, and asks the `running` version, if any, to switch to it. Returns `None`
    /// if the switch is refused. A ring wakes its receiving thread only if that thread is in `workers`.
    pub fn wire(&self, running: Option<&Version>, workers: &[Arc<Worker>]) -> Option<Version> {
        let actors = [self.source.clone(), self.engine.clone()];
        let open = |actor: &Actor| {
            let counters = Counters::default();
            let is_inherited = running.is_some() && actor.inherit == Inherit::Engine;
            let engine = (!is_inherited).then(|| (actor.open)(&counters).unwrap());
            vec![Instance::new(engine, counters)]
        };
        let engines = OpenedEngines(actors.iter().map(open).collect());
        let previous = running.map_or(&[][..], |running| &running.wired);
        let version = GraphVersion::new(Stop::default(), self.report_sender.clone());
        let mut wiring = Wiring::build(&actors, engines, previous, workers, version).unwrap();
        if running.is_some_and(|running| !wiring.switch_from(&running.shared)) {
            return None;
        }
        let source = wiring.take_stations(&SOURCE_THREAD);
        let engine = wiring.take_stations(&ENGINE_THREAD);
        Some(Version { source, engine, wired: wiring.wired, shared: wiring.version })
    }

    /// Asserts that the engine's work was finished once, after the whole run had arrived in order, and that
    /// the run was closed once with no failure. Returns the graph's reports.
    pub fn assert_run_is_complete(&self) -> Vec<Report> {
        assert_eq!(*lock(&self.finished), ["RunStart 0 1 RunEnd"]);
        let reports: Vec<_> = self.reports.try_iter().collect();
        assert!(!reports.iter().any(|report| matches!(report, Report::Failed(..))), "{reports:?}");
        assert_eq!(reports.iter().filter(|report| matches!(report, Report::Closed(..))).count(), 1);
        reports
    }
}

/// Steps `stations` until none has work, and removes those that finish. This replaces a worker's real loop,
/// which polls for as long as a station is blocked, and so would give loom endless executions to check.
pub fn run_until_idle(stations: &mut Vec<Station>) {
    let mut is_busy = true;
    while std::mem::take(&mut is_busy) {
        stations.retain_mut(|station| {
            match station.step() {
                Step::Idle => return true,
                Step::Done => return false,
                Step::Busy => {}
                Step::Call(mut call) => {
                    let result = call.run();
                    station.resume(call, result);
                }
            }
            is_busy = true;
            true
        });
    }
}
