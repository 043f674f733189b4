//! Chooses a thread for each actor.

use readout_runtime::Thread;

use crate::Wrong;
use crate::config::Config;

/// An actor with no `core` runs where its input does, with these exceptions. A live source takes a core,
/// and so does each branch off it while more than one core would still be left for the rest of the host.
/// Cores are taken from the highest down, since core 0 has most of a host's interrupts. Work on files is
/// left to the scheduler, so that many jobs can share a machine.
pub fn place(config: &Config, allowed: &[usize]) -> Result<Vec<Thread>, Wrong> {
    let mut free: Vec<usize> = allowed
        .iter()
        .copied()
        .filter(|&core| config.actors.iter().all(|actor| actor.core != Some(core)))
        .collect();
    let mut threads: Vec<Thread> = Vec::new();
    for actor in &config.actors {
        if let Some(core) = actor.core.filter(|core| !allowed.contains(core)) {
            return Err(Wrong(format!(
                "`actors.{}.core`: this process may use cores {allowed:?}, and not {core}",
                actor.name
            )));
        }
        let input = actor.inputs.first().and_then(|input| config.index(input));
        threads.push(match (actor.core, input) {
            (core, _) if actor.kind.cold => Thread::Cold(actor.name.clone(), core),
            (Some(core), _) => Thread::Pinned(core),
            (None, None) if actor.is_live() => {
                free.pop().or(allowed.last().copied()).map_or(Thread::Floating, Thread::Pinned)
            }
            (None, None) => Thread::Floating,
            (None, Some(input)) if config.actors[input].is_live() && free.len() > 2 => {
                free.pop().map_or(Thread::Floating, Thread::Pinned)
            }
            (None, Some(input)) => threads[input].clone(),
        });
    }
    Ok(threads)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::table;

    #[test]
    fn cores_are_spread_only_where_there_are_some_to_spare() {
        let graph = table(json!({ "actors": {
            "vtp": { "engine": "vtp-source", "listen": "udp://127.0.0.1:1" },
            "hits": { "engine": "fadc-decoder", "inputs": ["vtp"] },
            "beam": { "engine": "acwec", "inputs": ["hits"] },
            "raw": { "engine": "recorder", "inputs": ["vtp"] },
        }}));
        let config = Config::new(&graph, &readout_engines::built_in()).unwrap();
        let (raw, pinned) = (Thread::Cold("raw".into(), None), Thread::Pinned);
        assert_eq!(place(&config, &[0, 1]).unwrap(), [pinned(1), pinned(1), pinned(1), raw.clone()]);
        assert_eq!(place(&config, &[0, 1, 6, 7]).unwrap(), [pinned(7), pinned(6), pinned(6), raw]);
    }
}
