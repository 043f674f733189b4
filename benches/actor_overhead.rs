//! Benchmarks the actor framework's overhead: a chain of actors that do nothing, and an engine in Python.

use std::sync::Arc;
use std::time::Duration;

use readout_runtime::{
    Actor, AnyEngine, Batch, Counter, Counters, Data, DataType, Draft, Engine, Extent, Graph, Input, Outlet,
    Overload, Poll, Result, Run, RunId, Shared, Source, SpliceInput, Stop, Thread, Waiting, allowed_cores,
};

use crate::process::Dir;
use crate::timing_helpers::{FRAMES_PER_SECOND, Spread, TRIALS, on_sender_core, report_target, timed};

const ACTORS: usize = 10;
const BATCHES: u64 = 20_000_000;

/// A batch that holds only a frame number.
#[derive(Default)]
struct Frame(u64);

impl Batch for Frame {
    fn clear(&mut self) {}
}

impl Data for Frame {
    const NAME: &str = "frame";

    fn splice(&mut self, _: &[SpliceInput]) {
        unreachable!("a chain has no junction");
    }
}

/// A source of [`BATCHES`] single-frame batches. Its field is the frame number of the next batch.
struct FrameSource(u64);

impl Source for FrameSource {
    type Output = Frame;

    fn poll(&mut self, outlet: &mut Outlet<Frame>, _: bool) -> Result<Poll> {
        match self.0 {
            0 => outlet.start_run(Run { id: RunId::unique(), number: None, frame_ns: 1, under_way: false }),
            BATCHES => return Ok(Poll::Done),
            _ => {}
        }
        let mut batch = outlet.draft();
        let start_ns = self.0 as i64;
        *batch.extent_mut() = Extent { time_ns: start_ns..start_ns + 1, frames: 1, ..Extent::default() };
        batch.0 = self.0;
        self.0 += 1;
        outlet.send(batch);
        Ok(Poll::Busy)
    }

    fn overload(&self) -> Overload {
        Overload::Wait
    }
}

/// An engine that copies its input to its output, and counts the batches that arrive in order.
struct PassThrough {
    next: u64,
    in_order: Counter,
}

impl Engine for PassThrough {
    type Input = Frame;
    type Output = Frame;

    fn process(&mut self, input: &Shared<Frame>, output: &mut Draft<Frame>) -> Result {
        output.0 = input.0;
        self.next += u64::from(input.0 == self.next);
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.in_order.add(self.next);
        Ok(())
    }
}

/// Measures how many batches a second pass through a chain of actors on one core.
pub fn chain() -> bool {
    println!(
        "\nSingle-frame batches through {ACTORS} empty actors on one core: median (range) of {TRIALS}\n"
    );
    let core = Thread::Pinned(*allowed_cores().last().unwrap());
    let frame = DataType::of::<Frame>();
    let source =
        Actor::new("0", Arc::new(|_: &Counters| Ok(AnyEngine::source(FrameSource(0)))), core.clone());
    let empty = |number: usize| {
        let open = |counters: &Counters| {
            Ok(AnyEngine::engine(PassThrough { next: 0, in_order: counters.counter_by_text("in_order") }))
        };
        Actor {
            ports: vec![frame],
            inputs: vec![Input { from: (number - 1).to_string().into(), state: None }],
            ..Actor::new(&number.to_string(), Arc::new(open), core.clone())
        }
    };
    let actors = [source].into_iter().chain((1..=ACTORS).map(empty));
    let actors: Vec<_> = actors.map(|actor| Actor { output: Some(frame), ..actor }).collect();
    let rate = Spread::of((0..TRIALS).map(|_| {
        let mut graph = Graph::new(Waiting::Adaptive, &Stop::default());
        let (seconds, ()) = timed(|| {
            graph.change(&actors).unwrap();
            while !graph.is_done() {
                graph.next_report(Duration::from_millis(10));
            }
        });
        assert_eq!(graph.counts()[&ACTORS.to_string()]["in_order"], BATCHES);
        BATCHES as f64 / seconds / 1e6
    }));
    println!("{rate:.2} million a second, or {:.1} ns for each actor", 1e3 / rate.median() / ACTORS as f64);
    report_target("5 million a second", rate.median() >= 5.0)
}

/// Checks that a charge threshold written in Python keeps up with hw-sim's `busy` workload over TCP.
pub fn python() -> bool {
    const SECONDS: u32 = 20;
    println!("\nThe busy workload over TCP for {SECONDS} s, through a threshold in Python and then ACWEC\n");
    let dir = Dir::new();
    let workload = format!("--workload busy --seconds {SECONDS} --truth truth.json");
    dir.run("mkfifo data");
    let cut = "import readout\nfor batch in readout.batches(): batch.hits.keep = batch.hits.charge >= 100";
    let start = |source: &str| {
        let graph = format!(
            "actors.vtp = {{ {source} }}
            actors.hits = {{ engine = 'fadc-decoder', inputs = ['vtp'] }}
            actors.cut = {{ engine = 'process', inputs = ['hits'], takes = 'hits', \
                command = ['python3', '-c', {cut:?}] }}
            actors.beam = {{ engine = 'acwec', inputs = ['cut'] }}"
        );
        std::fs::write(dir.path("graph.toml"), graph).unwrap();
        dir.start("time -q -o cost -f %U,%S readout run graph.toml --summary summary.json")
    };
    let writer = dir.start(&format!("hw-sim --to data {workload}"));
    start("engine = 'file-source', files = ['data']").exits(0);
    writer.exits(0);
    let from_file = dir.json("summary.json");

    println!("| frames sent | complete | hits dropped | events as from a file | sender frames/s | CPU |");
    println!("|---|---|---|---|---|---|");
    let mut passed = 0;
    let mut failed = 0;
    while passed < 3 && failed < 3 {
        let mut readout =
            start("engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 2, stop_at_end = true");
        dir.run(&format!("{} hw-sim --to {} {workload}", on_sender_core(), readout.url()));
        readout.exits(0);
        let summary = dir.json("summary.json");
        let truth = dir.json("truth.json");
        let sent = &truth["frames"]["expected"];
        let rate = truth["frames_per_second"].as_f64().unwrap();
        let complete = &summary["frames"]["complete"];
        let dropped = &summary["hits"]["dropped"];
        let same = summary["events"] == from_file["events"] && summary["hits"] == from_file["hits"];
        let cpu: f64 = dir.text("cost").trim().split(',').map(|field| field.parse::<f64>().unwrap()).sum();
        println!(
            "| {sent} | {complete} | {dropped} | {same} | {rate:.0} | {:.0}% |",
            100.0 * cpu / f64::from(SECONDS)
        );
        let is_paced = (rate / FRAMES_PER_SECOND - 1.0).abs() < 0.01;
        if complete == sent && dropped == 0 && same && is_paced {
            passed += 1;
        } else {
            failed += 1;
        }
    }
    report_target("no frame lost in three runs of five", passed == 3)
}
