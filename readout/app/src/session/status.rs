//! What a running session shows of itself. docs/control.md describes it.

use readout_runtime::{RunId, Thread};
use serde_json::{Value, json};

use super::{OpenRun, Session};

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
                "down": self.graph.down(&actor.name),
                "inputs": arcs.collect::<Vec<_>>(),
            });
        }
        status
    }

    /// The status, for a person.
    pub fn describe(&self) -> String {
        let run = |(id, open): (&RunId, &OpenRun)| {
            let number = self.books.number(*id).map_or("not kept".to_owned(), |number| number.to_string());
            let coda = open.run.number.map(|number| format!(" (CODA run {number})")).unwrap_or_default();
            format!(
                "run      {number}{coda} of {}, open for {} s",
                open.source,
                open.since.elapsed().as_secs()
            )
        };
        let mut lines: Vec<_> = self.runs.iter().map(run).collect();
        lines.extend(self.runs.is_empty().then(|| "run      none is open".to_owned()));
        lines.push(format!("{}\n", self.totals()));

        let mut rows =
            vec![["ACTOR", "ENGINE", "STATE", "THREADS", "INPUTS (batches waiting)"].map(str::to_owned)];
        for (actor, seat) in self.config().actors.iter().zip(&self.cast.seats) {
            let state = match self.graph.down(&actor.name) {
                0 => "up".to_owned(),
                down if down < actor.replicas() => format!("{down} DOWN"),
                _ => "DOWN".to_owned(),
            };
            let threads: Vec<_> = seat.threads.iter().map(Thread::name).collect();
            let arcs = self.graph.arcs(&actor.name);
            let arcs: Vec<_> = arcs
                .map(|(input, meter)| format!("{input} ({} of {})", meter.waiting(), meter.capacity()))
                .collect();
            rows.push([
                actor.name.clone(),
                actor.kind.name.to_owned(),
                state,
                threads.join(" "),
                arcs.join(", "),
            ]);
        }
        lines.push(readout_engines::columns(&rows));
        lines.join("\n")
    }
}
