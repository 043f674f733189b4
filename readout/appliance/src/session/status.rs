//! What a running session shows of itself. docs/control.md describes it.

use readout_runtime::{RunId, Thread};
use serde_json::{Value, json};

use super::{ActorState, OpenRun, Session, Snapshot};

impl Session {
    /// The totals, with the open runs and the state of each actor beside them.
    pub fn status(&self) -> Value {
        let mut status = self.totals().to_json();
        let runs = self.runs.iter().map(|(id, open)| {
            json!({
                "run": self.books.number(*id),
                "coda_run": open.run.number,
                "source": *open.source,
                "seconds": open.since.elapsed().as_secs(),
            })
        });
        status["open_runs"] = runs.collect();
        status["opening"] = json!(self.opening().as_deref());
        status["goal"] =
            json!(self.goal.as_ref().map(|goal| json!({ "events": goal.events, "reached": goal.reached })));
        for (actor, seat) in self.config().actors.iter().zip(&self.cast.seats) {
            let arcs = self.graph.arcs(&actor.name).map(|(input, meter)| {
                json!({
                    "from": input.to_string(),
                    "waiting": meter.waiting(),
                    "capacity": meter.capacity(),
                    "items": meter.items(),
                })
            });
            status["graph"][&actor.name] = json!({
                "engine": actor.kind.name,
                "threads": seat.threads.iter().map(Thread::name).collect::<Vec<_>>(),
                "down": self.graph.replicas_down(&actor.name),
                "inputs": arcs.collect::<Vec<_>>(),
            });
        }
        status
    }

    /// The status, for a person.
    pub fn describe(&self) -> String {
        let Snapshot { runs, actors, .. } = self.snapshot();
        let mut lines: Vec<_> = runs.iter().map(|run| format!("run      {run}")).collect();
        lines.extend(runs.is_empty().then(|| "run      none is open".to_owned()));
        lines.extend(
            self.opening().map(|name| format!("graph    has not started: `{name}` is still opening")),
        );
        lines.push(format!("{}\n", self.totals()));

        let row = |ActorState { name, engine, threads, down, arcs, .. }| {
            let state = match down {
                _ if self.opening.is_some() => "waiting".to_owned(),
                0 => "up".to_owned(),
                down if down < threads.len() => format!("{down} DOWN"),
                _ => "DOWN".to_owned(),
            };
            let arcs: Vec<_> = arcs
                .iter()
                .map(|arc| format!("{} ({} of {})", arc.from, arc.waiting, arc.capacity))
                .collect();
            [name, engine, state, threads.join(" "), arcs.join(", ")]
        };
        let head = ["ACTOR", "ENGINE", "STATE", "THREADS", "INPUTS (batches waiting)"];
        let rows = [head.map(str::to_owned)].into_iter().chain(actors.into_iter().map(row));
        lines.push(readout_console::text_table::columns(&Vec::from_iter(rows)));
        lines.join("\n")
    }

    pub(super) fn describe_run(&self, id: RunId, open: &OpenRun) -> String {
        let number = self.books.number(id).map_or("not kept".to_owned(), |number| number.to_string());
        let coda = open.run.number.map(|number| format!(" (CODA run {number})")).unwrap_or_default();
        format!("{number}{coda} of {}, open for {} s", open.source, open.since.elapsed().as_secs())
    }
}
