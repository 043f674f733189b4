//! The status as the JSON of `ctl status --json` and `/api/status`, which docs/control.md describes.

use serde_json::{Value, json};

use super::{ActorStatus, RunStatus, Status};
use crate::graph_file::GraphFileStatus;

impl Status {
    /// Returns the totals as JSON, with more keys for the open runs and for the state of each actor.
    pub fn to_json(&self) -> Value {
        let mut json = self.totals.to_json();
        json["open_runs"] = self.open_runs.iter().map(run_to_json).collect();
        json["opening"] = json!(self.opening);
        json["goal"] = match &self.event_limit {
            Some(limit) => json!({ "events": limit.events, "reached": limit.reached }),
            None => Value::Null,
        };
        json["alarms"] = json!(Vec::from_iter(self.current_alarms()));
        json["live_time"] = json!(self.live_time);
        json["disk"] = json!(self.disk);
        json["graph_file"] = self.graph_file.as_ref().map(graph_file_to_json).into();
        for actor in &self.actors {
            json["graph"][&actor.name] = actor_to_json(actor);
        }
        for (thread, time) in &self.busy_times {
            json["busy_seconds"][thread] = time.as_secs_f64().into();
        }
        json
    }
}

fn graph_file_to_json(file: &GraphFileStatus) -> Value {
    let mut json = json!(file);
    json["remarks"] = file.remarks().into();
    json
}

fn run_to_json(run: &RunStatus) -> Value {
    json!({
        "run": run.number,
        "coda_run": run.coda_number,
        "source": run.source,
        "seconds": run.open_for.as_secs(),
    })
}

fn actor_to_json(actor: &ActorStatus) -> Value {
    let inputs = actor.arcs.iter().map(|arc| {
        json!({ "from": arc.from, "waiting": arc.waiting, "capacity": arc.capacity, "items": arc.items })
    });
    json!({
        "engine": actor.engine,
        "threads": actor.threads,
        "receive_threads": actor.receive_threads,
        "down": actor.down,
        "inputs": inputs.collect::<Value>(),
    })
}
