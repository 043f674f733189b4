//! Runs one actor of a command's graph on the fleet, for `cluster --nats` and `image --nats`.

use anyhow::Result;
use readout_appliance::config::{ConfigTable, config_table};
use readout_appliance::exit_codes::UsageError;
use readout_console::log;
use readout_fleet::Servers;
use serde_json::json;

/// A temporary application on the fleet that serves one command. It has a unique name, and is deleted from
/// the servers when this value is dropped.
pub struct Job {
    url: String,
    servers: Servers,
    application: String,
}

impl Job {
    /// Names a new application after `command`. If no server answers at `url`, this fails at once instead of
    /// waiting.
    pub fn new(url: &str, command: &str) -> Result<Self> {
        let servers = url.parse().map_err(|why| UsageError(format!("--nats: {why}")))?;
        readout_fleet::probe(&servers)?;
        Ok(Self {
            url: url.to_owned(),
            servers,
            application: format!("{command}-{:012x}", readout_fleet::unique_id() % (1 << 48)),
        })
    }

    /// Edits `actors` so that the fleet's workers do the work of the actor `name`. The actor becomes the only
    /// function of an automaton that leads from `states[0]` to `states[1]`. The `fleet-source` that receives
    /// the results takes over the actor's name, and so its place in the graph and in the totals.
    pub fn move_to_fleet(&self, actors: &mut ConfigTable, name: &str, states: [&str; 2], escort: &str) {
        let mut function = config_table(actors[name].take());
        let [start, end] = states;
        let inputs = function.shift_remove("inputs");
        let automaton = json!({
            "application": self.application, "states": states, "start": start, "final": end, "escort": escort,
            "functions": { name: function }, "transitions": [{ "from": start, "by": name, "to": end }],
        });
        let nats = &self.url;
        actors[name] =
            json!({ "engine": "fleet-source", "nats": nats, "automaton": automaton, "stop_at_end": true });
        let sink = json!({
            "engine": "fleet-sink", "inputs": inputs, "nats": nats, "automaton": automaton, "sheds": false,
        });
        actors.insert("sender".to_owned(), sink);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Err(error) = readout_fleet::delete_streams(&self.servers, &self.application) {
            let remedy = format!("remove it with `readout fleet drop {}`", self.application);
            log::warn!("the job's queues are left on the servers ({error:#}); {remedy}");
        }
    }
}
