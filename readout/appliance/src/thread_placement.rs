//! Chooses the threads and cores on which each actor runs.

use readout_api::Hosting;
use readout_runtime::Thread;

use crate::config::{Config, ConfigError};

/// Where one actor runs.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The thread of each replica.
    pub threads: Vec<Thread>,
    /// The non-blocking (hot) thread that carries this branch of the graph. It distributes the batches among
    /// the actor's replicas, and never runs a user's code.
    pub branch_thread: Thread,
}

/// Returns the placement of each actor on the `allowed` cores, by the rules under "Cores" in docs/graphs.md.
///
/// Cores are taken from the highest down, since core 0 handles most of a host's interrupts.
/// `running_source_thread` gives the thread of a source that is already running, which must not move.
pub fn place(
    config: &Config,
    allowed: &[usize],
    running_source_thread: impl Fn(&str) -> Option<Thread>,
) -> Result<Vec<Placement>, ConfigError> {
    let mut free_cores = allowed.to_vec();
    for actor in &config.actors {
        if let Some(core) = actor.cores().iter().find(|core| !allowed.contains(core)) {
            return Err(
                actor.config_error("core", format!("this process may use cores {allowed:?}, and not {core}"))
            );
        }
        let source_core = running_source_thread(&actor.name).and_then(|thread| thread.core());
        free_cores.retain(|core| !actor.cores().contains(core) && source_core != Some(*core));
    }
    let mut placements = Vec::<Placement>::new();
    let mut floating_numbers = 1..;
    for actor in &config.actors {
        let input = actor.inputs.first().and_then(|input| config.index(&input.from));
        let replicas = actor.replicas();
        let hosting = actor.plan.hosting;
        let mut thread = |replica: usize| {
            let name = if replicas > 1 { format!("{}.{replica}", actor.name) } else { actor.name.clone() };
            match (hosting, actor.cores().get(replica).copied(), input) {
                (Hosting::Hot, Some(core), _) => Thread::Pinned(core),
                (Hosting::Hot, None, None) if actor.is_live => running_source_thread(&actor.name)
                    .or_else(|| free_cores.pop().or(allowed.last().copied()).map(Thread::Pinned))
                    .unwrap_or(Thread::Floating(0)),
                (Hosting::Hot, None, None) => Thread::Floating(0),
                (Hosting::Hot, None, Some(input)) => {
                    let wants_own_core =
                        replicas > 1 || actor.plan.is_own_branch || config.actors[input].is_source();
                    let is_spare = wants_own_core && actor.is_live && free_cores.len() > 2;
                    match free_cores.pop_if(|_| is_spare) {
                        Some(core) => Thread::Pinned(core),
                        None if replicas > 1 => Thread::Floating(floating_numbers.next().unwrap_or(0)),
                        None => placements[input].branch_thread.clone(),
                    }
                }
                (Hosting::Plugin, Some(core), _) => Thread::Plugin(core),
                (_, core, _) => Thread::Cold(name, core),
            }
        };
        let threads: Vec<_> = (0..replicas).map(&mut thread).collect();
        let input = input.filter(|_| hosting != Hosting::Hot || replicas > 1);
        placements.push(Placement {
            branch_thread: input.map_or(&threads[0], |input| &placements[input].branch_thread).clone(),
            threads,
        });
    }
    Ok(placements)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::config_table;
    use crate::supplied_components::Components;

    fn thread_names(replicas: usize, allowed: &[usize], source: Option<Thread>) -> String {
        let graph = config_table(json!({ "actors": {
            "vtp": { "engine": "vtp-source", "listen": "udp://127.0.0.1:1" },
            "hits": { "engine": "fadc-decoder", "inputs": ["vtp"] },
            "cut": { "engine": "process", "inputs": ["hits"], "command": ["cut"], "takes": "hits" },
            "beam": { "engine": "acwec", "inputs": ["cut"], "replicas": replicas },
            "raw": { "engine": "recorder", "inputs": ["vtp"] },
        }}));
        let engines = [
            readout_receive::engines(),
            readout_physics::engines(),
            readout_plugin::engines(),
            readout_output::engines(),
        ];
        let components = Components {
            engines: engines.concat(),
            repair_table: readout_output::repair_table,
            batch_as_csv: readout_output::batch_as_csv,
            fleet: None,
        };
        let config = Config::new(&graph, &components).unwrap();
        let placements = place(&config, allowed, |name| source.clone().filter(|_| name == "vtp")).unwrap();
        placements
            .iter()
            .flat_map(|placement| &placement.threads)
            .map(Thread::name)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn cores_are_spread_only_where_there_are_some_to_spare() {
        assert_eq!(thread_names(1, &[0, 1], None), "hot-1 hot-1 cold-cut hot-1 cold-raw");
        assert_eq!(thread_names(1, &[0, 1, 6, 7], None), "hot-7 hot-6 cold-cut hot-6 cold-raw");
        assert_eq!(thread_names(2, &[0, 1, 5, 6, 7], None), "hot-7 hot-6 cold-cut hot-5 free-1 cold-raw");
    }

    #[test]
    fn a_running_source_stays_where_it_is() {
        assert_eq!(
            thread_names(1, &[0, 1, 6, 7], Some(Thread::Pinned(6))),
            "hot-6 hot-7 cold-cut hot-7 cold-raw"
        );
    }
}
