//! What the actor framework costs: a chain that does nothing, and an engine in Python.

use std::sync::Arc;
use std::time::Duration;

use readout_runtime::{
    Actor, AnyEngine, Batch, Counter, Counters, Data, DataType, Draft, Engine, Extent, Graph, Input, Outlet,
    Overload, Poll, Result, Run, RunId, Shared, Source, SpliceInput, Stop, Thread, Waiting, allowed_cores,
};

use crate::process::Dir;
use crate::{FRAMES_PER_SECOND, Spread, TRIALS, pins, timed, verdict};

const ACTORS: usize = 10;
const BATCHES: u64 = 20_000_000;

/// A batch of one frame, which is its number.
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

struct Frames(u64);

impl Source for Frames {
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
        (batch.0, self.0) = (self.0, self.0 + 1);
        outlet.send(batch);
        Ok(Poll::Busy)
    }

    fn overload(&self) -> Overload {
        Overload::Wait
    }
}

/// Gives a batch for each that it takes, and counts those that come in order.
struct Empty {
    next: u64,
    in_order: Counter,
}

impl Engine for Empty {
    type Input = Frame;
    type Output = Frame;

    fn process(&mut self, input: &Shared<Frame>, output: &mut Draft<Frame>) -> Result {
        (output.0, self.next) = (input.0, self.next + u64::from(input.0 == self.next));
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.in_order.add(self.next);
        Ok(())
    }
}

pub fn chain() -> bool {
    println!(
        "\nSingle-frame batches through {ACTORS} empty actors on one core: median (range) of {TRIALS}\n"
    );
    let core = Thread::Pinned(*allowed_cores().last().unwrap());
    let frame = DataType::of::<Frame>();
    let source = Actor::new("0", Arc::new(|_: &Counters| Ok(AnyEngine::source(Frames(0)))), core.clone());
    let empty = |number: usize| {
        let open = |counters: &Counters| {
            Ok(AnyEngine::engine(Empty { next: 0, in_order: counters.counter_by_text("in_order") }))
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
    verdict("5 million a second", rate.median() >= 5.0)
}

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
            actors.cut = {{ engine = 'process', inputs = ['hits'], takes = 'hits', command = ['python3', '-c', {cut:?}] }}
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
    let mut outcomes = [0; 2];
    while outcomes.iter().all(|&count| count < 3) {
        let mut readout =
            start("engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 2, stop_at_end = true");
        dir.run(&format!("{} hw-sim --to {} {workload}", pins()[0], readout.url()));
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
        outcomes[usize::from(complete == sent && dropped == 0 && same && is_paced)] += 1;
    }
    verdict("no frame lost in three runs of five", outcomes[1] == 3)
}
