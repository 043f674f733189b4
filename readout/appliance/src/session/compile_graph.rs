//! Compiles a validated configuration into the runtime's actors, and works out what each inherits from the
//! previous version of the graph.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use readout_api::{
    AfterResults, Context, FinishedOutputs, Hosting, Monitors, Notices, RunRequests, SplitPoints,
};
use readout_data::EVENTS;
use readout_runtime::{BlocksOn, Counters, Inherit, Missed, Stop, allowed_cores};
use readout_store::Store;

use super::check_change_limits::{self, must_start_afresh};
use crate::config::{Actor, Config, ConfigError, EventSeries, config_table};
use crate::thread_placement::{Placement, place};

/// The resources that all the versions of one graph share.
pub struct GraphResources {
    pub notices: Notices,
    pub store: Arc<Store>,
    pub monitors: Monitors,
    /// Each live source's queue of requests to start or stop a run, by the source's name.
    pub run_requests: BTreeMap<String, RunRequests>,
    /// In a replay, the data that each actor is to miss because it missed that data live.
    pub misses_to_replay: BTreeMap<String, Vec<Missed>>,
    /// The files outside the runs' directories that tables have been written to.
    pub written_paths: BTreeSet<String>,
    pub outputs: FinishedOutputs,
    pub after_results: AfterResults,
    pub stop: Stop,
}

/// One version of a graph, ready for the runtime. `placements` and `actors` are in the order of
/// `config.actors`.
pub struct CompiledGraph {
    pub config: Config,
    pub placements: Vec<Placement>,
    pub actors: Vec<readout_runtime::Actor>,
    series: EventSeries,
}

impl CompiledGraph {
    /// Compiles `config` as the next version of the graph. `previous` is the running version, if there is
    /// one. The actors in `renewed` get new engines even if their settings are unchanged.
    pub fn new(
        mut config: Config,
        previous: Option<&Self>,
        renewed: &[String],
        resources: &GraphResources,
    ) -> Result<Self, ConfigError> {
        if let Some(previous) = previous {
            check_change(&previous.config, &config, renewed)?;
        }
        crate::output_files::check_graph(&config)?;
        let mut series = previous.map(|previous| previous.series.clone()).unwrap_or_default();
        series.assign(&mut config.actors)?;
        let running_source = |name: &str| {
            let index = previous?.config.actors.iter().position(|old| old.name == name && old.is_source())?;
            Some(previous?.placements[index].clone())
        };
        let placements = place(&config, &allowed_cores(), running_source)?;
        let mut actors = Vec::new();
        for (actor, placement) in config.actors.iter().zip(&placements) {
            let old = previous.and_then(|previous| previous.config.actor(&actor.name));
            let inherit = match previous.zip(old) {
                Some((previous, old)) if !must_start_afresh(&previous.config, &config, actor)? => {
                    inheritance(old, actor, renewed)
                }
                _ => Inherit::Nothing,
            };
            if let Some(previous) = previous {
                check_change_limits::check(&previous.config, &config, actor, inherit == Inherit::Engine)?;
            }
            if let Some(path) = actor
                .path()
                .filter(|&path| inherit != Inherit::Engine && resources.written_paths.contains(path))
            {
                let why = format!(
                    "a new table would overwrite {path}, which holds this job's rows; choose another"
                );
                return Err(actor.config_error("path", why));
            }
            actors.push(readout_runtime::Actor {
                inherit,
                ..runtime_actor(actor, placement, &config, resources)
            });
        }
        Ok(Self { config, placements, actors, series })
    }

    pub fn writes_to_pipe(&self, name: &str) -> bool {
        self.actors.iter().any(|actor| *actor.name == *name && actor.blocks_on == BlocksOn::Pipe)
    }

    /// Describes how this version of the graph differs from `previous`, actor by actor, as in "added monitor,
    /// changed beam (min_hits)".
    pub fn describe_changes(&self, previous: &Self) -> String {
        let phrase = |(actor, compiled): (&Actor, &readout_runtime::Actor)| {
            let name = &actor.name;
            let Some(old) = previous.config.actor(name) else { return Some(format!("added {name}")) };
            let old = config_table(old.to_value());
            let new = config_table(actor.to_value());
            let keys: BTreeSet<_> =
                old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).cloned().collect();
            match keys.is_empty() {
                true => (compiled.inherit != Inherit::Engine).then(|| format!("restarted {name}")),
                false => Some(format!("changed {name} ({})", Vec::from_iter(keys).join(", "))),
            }
        };
        let removed = previous.config.names().filter(|name| self.config.actor(name).is_none());
        let present = self.config.actors.iter().zip(&self.actors).filter_map(phrase);
        let phrases: Vec<_> = present.chain(removed.map(|name| format!("removed {name}"))).collect();
        if phrases.is_empty() { "no actor differs".to_owned() } else { phrases.join(", ") }
    }
}

/// Refuses a change to anything that cannot change while the graph runs.
fn check_change(old: &Config, new: &Config, renewed: &[String]) -> Result<(), ConfigError> {
    const NEEDS_RESTART: &str = "cannot change while the graph runs; stop it, and start it again";
    if old.waiting != new.waiting {
        return Err(ConfigError::new(&["waiting"], NEEDS_RESTART));
    }
    if old.http != new.http {
        return Err(ConfigError::new(&["http"], NEEDS_RESTART));
    }
    if old.fleet != new.fleet {
        return Err(ConfigError::new(&["fleet"], NEEDS_RESTART));
    }
    if old.runs.directory != new.runs.directory {
        return Err(ConfigError::new(&["runs", "directory"], NEEDS_RESTART));
    }
    for actor in old.actors.iter().chain(&new.actors) {
        let both = old.actor(&actor.name).zip(new.actor(&actor.name));
        let is_same =
            |(old, new): (&Actor, &Actor)| old.plan.values == new.plan.values && old.cores() == new.cores();
        if actor.is_source() && (!both.is_some_and(is_same) || renewed.contains(&actor.name)) {
            return Err(actor.config_error("", format!("a source {NEEDS_RESTART}")));
        }
        // Moving the recorder to another core would end its thread, and the kernel cancels the pending writes
        // of a thread that ends.
        if actor.plan.recorder.is_some() && both.is_some_and(|(old, new)| old.cores() != new.cores()) {
            return Err(actor.config_error("core", format!("the recorder's core {NEEDS_RESTART}")));
        }
    }
    Ok(())
}

/// Decides what an actor takes over from the previous version's actor of the same name: the whole engine,
/// only the engine's state, or nothing.
fn inheritance(old: &Actor, new: &Actor, renewed: &[String]) -> Inherit {
    let are_ports_same = old.plan.takes == new.plan.takes || new.plan.repeats_last_port;
    if old.kind.name != new.kind.name || old.sources != new.sources || !are_ports_same {
        return Inherit::Nothing;
    }
    let is_context_same = match new.plan.hosting {
        Hosting::Plugin => old.states == new.states,
        Hosting::Program => old.states == new.states && old.deadline() == new.deadline(),
        Hosting::Writer if new.plan.takes == [EVENTS] => old.states.is_empty() == new.states.is_empty(),
        Hosting::Hot if new.plan.repeats_last_port => old.inputs == new.inputs,
        Hosting::Hot | Hosting::Writer | Hosting::Shedding => true,
    };
    let map_of = |Actor { upstream, .. }: &Actor| {
        (upstream.channel_map.clone(), upstream.are_hits_mapped, upstream.module_kinds.clone())
    };
    let is_input_same =
        old.column_use == new.column_use && (!new.plan.uses_channel_map || map_of(old) == map_of(new));
    let is_same = is_context_same
        && is_input_same
        && old.plan.values == new.plan.values
        && !renewed.contains(&new.name);
    if is_same { Inherit::Engine } else { Inherit::State }
}

/// Returns what a call to the actor's engine may block on indefinitely: a pipe, a server or nothing.
fn blocks_on(actor: &Actor) -> BlocksOn {
    match actor.path() {
        Some(path) if is_pipe(path) => BlocksOn::Pipe,
        _ if actor.plan.exports && actor.plan.hosting == Hosting::Shedding => BlocksOn::Server,
        _ => BlocksOn::Nothing,
    }
}

/// Whether writing to `path` can block until someone reads: true for a pipe, a socket or a terminal.
fn is_pipe(path: &str) -> bool {
    let kind = std::fs::metadata(if path == "-" { "/dev/stdout" } else { path })
        .map(|metadata| metadata.file_type());
    kind.is_ok_and(|kind| kind.is_fifo() || kind.is_socket() || kind.is_char_device())
}

fn runtime_actor(
    actor: &Actor,
    placement: &Placement,
    config: &Config,
    resources: &GraphResources,
) -> readout_runtime::Actor {
    let keeps_runs = config.keeps_runs();
    let blocks_on = blocks_on(actor);
    let plan = actor.plan.clone();
    let hosting = actor.plan.hosting;
    let context = Context {
        name: actor.name.as_str().into(),
        counters: Counters::default(),
        notices: resources.notices.clone(),
        store: Arc::clone(&resources.store),
        keeps_runs,
        source: actor.sources[0].as_str().into(),
        merged_sources: config.sources_merged_with(&actor.name),
        is_run_kept: config.keeps_runs_of(&actor.sources[0]),
        is_service: config.is_endless(actor),
        outputs: resources.outputs.clone(),
        after_results: resources.after_results.clone(),
        is_live: actor.is_live,
        states: actor.states.clone(),
        upstream: actor.upstream.clone(),
        monitors: resources.monitors.clone(),
        deadline: actor.deadline(),
        run_requests: resources.run_requests.get(&actor.name).cloned().unwrap_or_default(),
        input_threads: placement.input_threads.clone(),
        stop: resources.stop.clone(),
        event_ids: actor.event_ids,
    };
    let opener = |open: Arc<readout_api::Opener>| -> readout_runtime::Opener {
        let context = context.clone();
        Arc::new(move |counters| open(&Context { counters: counters.clone(), ..context.clone() }))
    };
    readout_runtime::Actor {
        name: Arc::clone(&context.name),
        open: opener(plan.open),
        preparer: plan.preparer.map(opener),
        keeps_raw_data: actor.is_raw_recorder(),
        always_joins: plan.repeats_last_port,
        ports: plan.takes,
        output: plan.gives,
        inputs: actor.inputs.clone(),
        threads: placement.threads.clone(),
        distributor_thread: placement.branch_thread.clone(),
        can_split: if let SplitPoints::Where(cuts) = plan.split { Some(cuts) } else { None },
        coalesces: hosting == Hosting::Program,
        // A live source's run must close when it ends, however long another source's goes on.
        holds_merged_runs: !actor.is_live,
        // Users' engines and monitors drop batches when they are too slow, so that they cannot delay other
        // branches. If runs are kept on disk, a table that writes to a pipe does the same, so that an unread
        // pipe cannot hold up the run's other tables.
        sheds: actor.is_user_engine()
            || hosting == Hosting::Shedding
            || plan.is_own_branch
            || (keeps_runs && blocks_on == BlocksOn::Pipe),
        on_failure: actor.on_failure(keeps_runs),
        // A user's external program needs no deadline here: the engine that runs the program enforces the
        // deadline itself, and can kill the program.
        deadline: (hosting == Hosting::Plugin).then(|| actor.deadline()),
        blocks_on,
        inherit: Inherit::Nothing,
        misses_to_replay: resources.misses_to_replay.get(&actor.name).cloned().unwrap_or_default(),
        numbering: actor.numbering.clone(),
    }
}
