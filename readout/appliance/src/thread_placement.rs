//! Chooses the threads and cores on which each actor runs.

use readout_api::{Cards, Hosting};
use readout_runtime::Thread;

use crate::config::{Actor, Config, ConfigError};

/// A live graph takes more cores than its sources' only while it leaves this many to the host and to the cold
/// threads.
const HOST_CORES: usize = 2;
/// The most replicas that an actor gets by default from live data. Two keep up with a full crate.
const MAX_LIVE_REPLICAS: usize = 4;
/// The most replicas that an actor gets by default from files. More would wait for the source.
const MAX_FILE_REPLICAS: usize = 8;
/// The most threads that read files ahead of one source.
const MAX_READ_AHEAD_THREADS: usize = 3;
/// If a graph that reads files has replicas, one in this many cores reads ahead for them.
const CORES_PER_READ_AHEAD_THREAD: usize = 4;

/// Where one actor runs.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The thread of each replica.
    pub threads: Vec<Thread>,
    /// The non-blocking (hot) thread that carries this branch of the graph. It distributes the batches among
    /// the actor's replicas, and never runs a user's code.
    pub branch_thread: Thread,
    /// For a source, the threads that receive or read its input. They may include its own.
    pub input_threads: Vec<Thread>,
}

/// The allowed cores that nothing is pinned to yet, in ascending order.
struct FreeCores(Vec<usize>);

impl FreeCores {
    /// Takes the highest core that is near the `cards`, or else the highest of all. Core 0 comes last because
    /// it handles most of a host's interrupts.
    fn take(&mut self, cards: &Cards) -> Option<usize> {
        let local = self.0.iter().rposition(|&core| core != 0 && cards.local_cores.contains(&core));
        local.or(self.0.len().checked_sub(1)).map(|index| self.0.remove(index))
    }

    /// Takes up to `most` cores that the host can spare, or none if there are fewer than `least`.
    fn take_spare(&mut self, least: usize, most: usize, cards: &Cards) -> Vec<usize> {
        let count = self.0.len().saturating_sub(HOST_CORES).min(most);
        (0..if count < least { 0 } else { count }).filter_map(|_| self.take(cards)).collect()
    }
}

/// Returns the placement of each actor on the `allowed` cores, by the rules under "Cores" in docs/graphs.md.
///
/// `running_source` gives the placement of a source that is already running, which must not move.
pub fn place(
    config: &Config,
    allowed: &[usize],
    running_source: impl Fn(&str) -> Option<Placement>,
) -> Result<Vec<Placement>, ConfigError> {
    let mut free = FreeCores(allowed.to_vec());
    let mut cards = Vec::<Cards>::new();
    for actor in &config.actors {
        let listener = actor.plan.listener.as_ref();
        let receive_cores = listener.and_then(|listener| listener.receive_cores.as_deref());
        for (key, cores) in [("core", actor.cores()), ("receive_cores", receive_cores.unwrap_or_default())] {
            if let Some(core) = cores.iter().find(|core| !allowed.contains(core)) {
                let why = format!("this process may use cores {allowed:?}, and not {core}");
                return Err(actor.config_error(key, why));
            }
            free.0.retain(|core| !cores.contains(core));
        }
        if let Some(Placement { threads, input_threads, .. }) = running_source(&actor.name) {
            free.0.retain(|&core| threads.iter().chain(&input_threads).all(|used| used.core() != Some(core)));
        }
        cards.push(match (listener, first_input(config, actor)) {
            (Some(listener), _) => (listener.look_up_cards)(),
            (None, Some(input)) => cards[input].clone(),
            (None, None) => Cards::default(),
        });
    }

    // Spare cores go first to the branches, then to receive threads, and last to default replicas.
    let mut placements = Vec::new();
    for (actor, cards) in config.actors.iter().zip(&cards) {
        placements.push(running_source(&actor.name).unwrap_or_else(|| {
            let input = first_input(config, actor).map(|input| (&config.actors[input], &placements[input]));
            place_as_asked(actor, input, cards, allowed, &mut free)
        }));
    }
    let is_replicated = config.actors.iter().any(Actor::has_default_replicas);
    let read_ahead_threads = MAX_READ_AHEAD_THREADS.min(match is_replicated {
        true => allowed.len() / CORES_PER_READ_AHEAD_THREAD,
        false => allowed.len().saturating_sub(1),
    });
    for ((actor, cards), placement) in config.actors.iter().zip(&cards).zip(&mut placements) {
        if running_source(&actor.name).is_some() {
            continue;
        }
        if let Some(listener) = &actor.plan.listener {
            let cores = listener.receive_cores.clone();
            let cores = cores.unwrap_or_else(|| free.take_spare(2, cards.useful_threads, cards));
            let own = &placement.branch_thread;
            let thread = |core| if own.core() == Some(core) { own.clone() } else { Thread::Receive(core) };
            placement.input_threads = cores.into_iter().map(thread).collect();
        } else if actor.plan.reads_ahead {
            placement.input_threads = vec![Thread::Cold("read".to_owned(), None); read_ahead_threads];
        }
    }
    for ((actor, cards), placement) in config.actors.iter().zip(&cards).zip(&mut placements) {
        let threads: Vec<_> = match (actor.has_default_replicas(), actor.is_live) {
            (false, _) => continue,
            (true, true) => {
                free.take_spare(2, MAX_LIVE_REPLICAS, cards).into_iter().map(Thread::Pinned).collect()
            }
            (true, false) => {
                let replicas = allowed.len().saturating_sub(read_ahead_threads).min(MAX_FILE_REPLICAS);
                (0..replicas).map(|replica| file_thread(replica, &placement.branch_thread)).collect()
            }
        };
        if threads.len() > 1 {
            placement.threads = threads;
        }
    }
    Ok(placements)
}

fn first_input(config: &Config, actor: &Actor) -> Option<usize> {
    config.index(&actor.inputs.first()?.from)
}

/// The thread of a replica that works on data from files. All actors share these threads, so that there is
/// one for each core. The first is the branch's own.
fn file_thread(replica: usize, branch_thread: &Thread) -> Thread {
    if replica == 0 { branch_thread.clone() } else { Thread::Floating(replica) }
}

/// Places the replicas that the graph asks for. `input` is the actor's first input, with its placement.
fn place_as_asked(
    actor: &Actor,
    input: Option<(&Actor, &Placement)>,
    cards: &Cards,
    allowed: &[usize],
    free: &mut FreeCores,
) -> Placement {
    let replicas = actor.replicas();
    let hosting = actor.plan.hosting;
    let thread = |replica: usize| {
        let name = if replicas > 1 { format!("{}.{replica}", actor.name) } else { actor.name.clone() };
        match (hosting, actor.cores().get(replica).copied(), input) {
            (Hosting::Hot, Some(core), _) => Thread::Pinned(core),
            (Hosting::Hot, None, None) if actor.is_live => {
                free.take(cards).or(allowed.last().copied()).map_or(Thread::Floating(0), Thread::Pinned)
            }
            (Hosting::Hot, None, None) => Thread::Floating(0),
            (Hosting::Hot, None, Some((_, input))) if !actor.is_live => match actor.plan.is_own_branch {
                true if allowed.len() > 1 => Thread::Floating(1 + replica),
                _ => file_thread(replica, &input.branch_thread),
            },
            (Hosting::Hot, None, Some((from, input))) => {
                let wants_own_core = replicas > 1 || actor.plan.is_own_branch || from.is_source();
                match free.take_spare(1, wants_own_core.into(), cards).pop() {
                    Some(core) => Thread::Pinned(core),
                    None if replicas > 1 => Thread::Floating(replica + 1),
                    None => input.branch_thread.clone(),
                }
            }
            (Hosting::Plugin, Some(core), _) => Thread::Plugin(core),
            (_, core, _) => Thread::Cold(name, core),
        }
    };
    let threads: Vec<_> = (0..replicas).map(thread).collect();
    let input = input.filter(|_| hosting != Hosting::Hot || replicas > 1);
    let branch_thread = input.map_or(&threads[0], |(_, input)| &input.branch_thread).clone();
    Placement { threads, branch_thread, input_threads: Vec::new() }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::config::config_table;
    use crate::supplied_components::Components;

    fn config(actors: Value) -> Config {
        let engines = [
            readout_receive::engines(),
            readout_physics::engines(),
            readout_plugin::engines(),
            readout_output::engines(),
        ];
        let components = Components {
            engines: engines.concat(),
            repair_table: readout_output::repair_table,
            run_command: readout_plugin::run_to_end,
            batch_as_csv: readout_output::batch_as_csv,
            saved_files: crate::supplied_components::SavedFileReaders {
                histogram: readout_output::read_saved_histogram,
                table_page: readout_output::read_table_page,
                event_hits: readout_output::read_event_hits,
            },
            fleet: None,
        };
        Config::new(&config_table(json!({ "actors": actors })), &components).unwrap()
    }

    /// A graph with `source`, a decoder, a user's program, a finder with `replicas`, and a recorder.
    fn graph(source: Value, replicas: Option<usize>) -> Config {
        config(json!({
            "vtp": source,
            "hits": { "engine": "fadc-decoder", "inputs": ["vtp"] },
            "cut": { "engine": "process", "inputs": ["hits"], "command": ["cut"], "takes": "hits" },
            "beam": config_table(json!({ "engine": "acwec", "inputs": ["cut"], "replicas": replicas })),
            "raw": { "engine": "recorder", "inputs": ["vtp"] },
        }))
    }

    fn live(ports: &str) -> Value {
        json!({ "engine": "vtp-source", "listen": format!("udp://127.0.0.1:{ports}") })
    }

    /// The names of the threads of the source, its input, the decoder and the finder.
    fn names(placements: &[Placement]) -> String {
        let names = |threads: &[Thread]| threads.iter().map(Thread::name).collect::<Vec<_>>().join(" ");
        let [vtp, hits, _, beam, ..] = placements else { panic!("actors are missing") };
        [&vtp.threads, &vtp.input_threads, &hits.threads, &beam.threads].map(|list| names(list)).join("; ")
    }

    fn placed(config: &Config, cores: usize) -> String {
        names(&place(config, &Vec::from_iter(0..cores), |_| None).unwrap())
    }

    #[test]
    fn cores_are_spread_only_where_there_are_some_to_spare() {
        assert_eq!(placed(&graph(live("1-4"), None), 2), "hot-1; ; hot-1; hot-1");
        assert_eq!(placed(&graph(live("1-4"), None), 5), "hot-4; ; hot-3; hot-3");
        assert_eq!(placed(&graph(live("1"), Some(2)), 5), "hot-4; ; hot-3; hot-2 free-2");
        assert_eq!(placed(&graph(live("1"), None), 6), "hot-5; ; hot-4; hot-3 hot-2");
        assert_eq!(placed(&graph(live("1"), Some(1)), 6), "hot-5; ; hot-4; hot-4");
        assert_eq!(
            placed(&graph(live("1-4"), None), 10),
            "hot-9; hot-rx-7 hot-rx-6 hot-rx-5 hot-rx-4; hot-8; hot-3 hot-2"
        );
    }

    #[test]
    fn a_receive_core_that_is_the_source_s_own_gets_no_second_thread() {
        let mut source = live("1-4");
        source["receive_cores"] = json!([0, 1]);
        assert_eq!(placed(&graph(source.clone(), None), 2), "hot-1; hot-rx-0 hot-1; hot-1; hot-1");
        assert_eq!(placed(&graph(source.clone(), None), 3), "hot-2; hot-rx-0 hot-rx-1; hot-2; hot-2");
        let error = place(&graph(source, None), &[0], |_| None).unwrap_err();
        assert_eq!(error.path, ["actors", "vtp", "receive_cores"]);
    }

    #[test]
    fn cores_near_the_card_are_taken_first() {
        let mut config = graph(live("1-2"), None);
        config.actors[0].plan.listener.as_mut().unwrap().look_up_cards =
            Arc::new(|| Cards { useful_threads: 2, local_cores: vec![0, 1, 2, 3, 4, 5] });
        assert_eq!(placed(&config, 9), "hot-5; hot-rx-3 hot-rx-2; hot-4; hot-1 hot-8 hot-7");
    }

    #[test]
    fn files_use_every_core() {
        let files = || json!({ "engine": "file-source", "files": "data" });
        assert_eq!(placed(&graph(files(), None), 1), "free-0; ; free-0; free-0");
        assert_eq!(placed(&graph(files(), None), 2), "free-0; ; free-0; free-0 free-1");
        assert_eq!(placed(&graph(files(), Some(1)), 2), "free-0; cold-read; free-0; free-0");
        assert_eq!(placed(&graph(files(), None), 4), "free-0; cold-read; free-0; free-0 free-1 free-2");
    }

    #[test]
    fn a_running_source_stays_where_it_is() {
        let config = graph(live("1-2"), Some(1));
        let running = place(&config, &[0, 1, 2, 3, 4, 5], |_| None).unwrap();
        let source = |name: &str| (name == "vtp").then(|| running[0].clone());
        let changed = place(&config, &[0, 1, 2, 3, 4, 5, 6], source).unwrap();
        assert_eq!(names(&changed), "hot-5; hot-rx-3 hot-rx-2; hot-6; hot-6");
    }
}
