//! From a checked graph to the runtime's actors: the difference between one version and the next.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use readout_api::{Context, FinishedOutputs, Hosting, Monitors, Notices, RunRequests, SplitPoints};
use readout_data::EVENTS;
use readout_runtime::{BlocksOn, Counters, Inherit, Missed, Stop, allowed_cores};
use readout_store::Store;

use crate::config::{Actor, Config, ConfigError, EventSeries, config_table};
use crate::placement::{Placement, place};

/// What all the versions of one graph share.
pub struct Stage {
    pub notices: Notices,
    pub store: Arc<Store>,
    pub monitors: Monitors,
    /// For each live source.
    pub run_requests: BTreeMap<String, RunRequests>,
    /// In a replay, what each actor is to miss.
    pub scripts: BTreeMap<String, Vec<Missed>>,
    /// The files outside the runs' directories that tables have been written to.
    pub written: BTreeSet<String>,
    pub outputs: FinishedOutputs,
    pub stop: Stop,
}

/// One version of a graph.
pub struct Cast {
    pub config: Config,
    pub placements: Vec<Placement>,
    pub actors: Vec<readout_runtime::Actor>,
    series: EventSeries,
}

impl Cast {
    /// The version that follows `before`. The actors in `renewed` get new engines even if nothing else
    /// differs.
    pub fn new(
        mut config: Config,
        before: Option<&Self>,
        renewed: &[String],
        stage: &Stage,
    ) -> Result<Self, ConfigError> {
        before.map_or(Ok(()), |before| check_change(&before.config, &config, renewed))?;
        crate::output_files::check_graph(&config)?;
        let mut series = before.map(|before| before.series.clone()).unwrap_or_default();
        series.assign(&mut config.actors)?;
        let settled = |name: &str| {
            let index = before?.config.actors.iter().position(|old| old.name == name && old.is_source())?;
            Some(before?.placements[index].branch_thread.clone())
        };
        let placements = place(&config, &allowed_cores(), settled)?;
        let mut actors = Vec::new();
        for (actor, placement) in config.actors.iter().zip(&placements) {
            let old = before.and_then(|before| before.config.actor(&actor.name));
            let inherit = old.map_or(Inherit::Nothing, |old| inheritance(old, actor, renewed));
            if let Some(path) =
                actor.path().filter(|&path| inherit != Inherit::Engine && stage.written.contains(path))
            {
                let why = format!(
                    "a new table would overwrite {path}, which holds this job's rows; choose another"
                );
                return Err(actor.config_error("path", why));
            }
            actors.push(readout_runtime::Actor { inherit, ..assemble(actor, placement, &config, stage) });
        }
        Ok(Self { config, placements, actors, series })
    }

    pub fn writes_to_pipe(&self, name: &str) -> bool {
        self.actors.iter().any(|actor| *actor.name == *name && actor.blocks_on == BlocksOn::Pipe)
    }

    /// What this version changes, in a few words.
    pub fn difference(&self, before: &Self) -> String {
        let phrase = |(actor, cast): (&Actor, &readout_runtime::Actor)| {
            let name = &actor.name;
            let Some(old) = before.config.actor(name) else { return Some(format!("added {name}")) };
            let old = config_table(old.to_value());
            let new = config_table(actor.to_value());
            let keys: BTreeSet<_> =
                old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).cloned().collect();
            match keys.is_empty() {
                true => (cast.inherit != Inherit::Engine).then(|| format!("restarted {name}")),
                false => Some(format!("changed {name} ({})", Vec::from_iter(keys).join(", "))),
            }
        };
        let removed = before.config.names().filter(|name| self.config.actor(name).is_none());
        let present = self.config.actors.iter().zip(&self.actors).filter_map(phrase);
        let phrases: Vec<_> = present.chain(removed.map(|name| format!("removed {name}"))).collect();
        if phrases.is_empty() { "no actor differs".to_owned() } else { phrases.join(", ") }
    }
}

/// Refuses what cannot change while data flows.
fn check_change(old: &Config, new: &Config, renewed: &[String]) -> Result<(), ConfigError> {
    const WHY: &str = "cannot change while the graph runs; stop it, and start it again";
    if old.waiting != new.waiting {
        return Err(ConfigError::new(&["waiting"], WHY));
    }
    if old.http != new.http {
        return Err(ConfigError::new(&["http"], WHY));
    }
    if old.fleet != new.fleet {
        return Err(ConfigError::new(&["fleet"], WHY));
    }
    if old.runs.directory != new.runs.directory {
        return Err(ConfigError::new(&["runs", "directory"], WHY));
    }
    for actor in old.actors.iter().chain(&new.actors) {
        let both = old.actor(&actor.name).zip(new.actor(&actor.name));
        let is_same =
            |(old, new): (&Actor, &Actor)| old.plan.values == new.plan.values && old.cores() == new.cores();
        if actor.is_source() && (!both.is_some_and(is_same) || renewed.contains(&actor.name)) {
            return Err(actor.config_error("", format!("a source {WHY}")));
        }
        // The kernel cancels the writes of a thread that ends.
        if actor.is_recorder() && both.is_some_and(|(old, new)| old.cores() != new.cores()) {
            return Err(actor.config_error("core", format!("the recorder's core {WHY}")));
        }
    }
    Ok(())
}

fn inheritance(old: &Actor, new: &Actor, renewed: &[String]) -> Inherit {
    if old.kind.name != new.kind.name || old.sources != new.sources || old.plan.takes != new.plan.takes {
        return Inherit::Nothing;
    }
    let is_context_same = match new.plan.hosting {
        Hosting::Plugin => old.states == new.states,
        Hosting::Program => old.states == new.states && old.deadline() == new.deadline(),
        Hosting::Writer if new.plan.takes == [EVENTS] => old.states.is_empty() == new.states.is_empty(),
        Hosting::Hot | Hosting::Writer | Hosting::Shedding => true,
    };
    let is_map_same = new.plan.check_detector.is_none() || old.detector == new.detector;
    let is_same =
        is_context_same && is_map_same && old.plan.values == new.plan.values && !renewed.contains(&new.name);
    if is_same { Inherit::Engine } else { Inherit::State }
}

fn blocks_on(actor: &Actor) -> BlocksOn {
    match actor.path() {
        Some(path) if is_pipe(path) => BlocksOn::Pipe,
        _ if actor.plan.exports && actor.plan.hosting == Hosting::Shedding => BlocksOn::Server,
        _ => BlocksOn::Nothing,
    }
}

/// Whether an output depends on a reader: a pipe, a socket or a terminal.
fn is_pipe(path: &str) -> bool {
    let kind = std::fs::metadata(if path == "-" { "/dev/stdout" } else { path }).map(|it| it.file_type());
    kind.is_ok_and(|kind| kind.is_fifo() || kind.is_socket() || kind.is_char_device())
}

fn assemble(actor: &Actor, placement: &Placement, config: &Config, stage: &Stage) -> readout_runtime::Actor {
    let keeps_runs = config.keeps_runs();
    let blocks_on = blocks_on(actor);
    let plan = actor.plan.clone();
    let hosting = actor.plan.hosting;
    let context = Context {
        name: actor.name.as_str().into(),
        counters: Counters::default(),
        notices: stage.notices.clone(),
        store: Arc::clone(&stage.store),
        keeps_runs,
        source: actor.sources[0].as_str().into(),
        is_run_kept: config.keeps_runs_of(&actor.sources[0]),
        is_service: config.is_service(actor),
        outputs: stage.outputs.clone(),
        is_live: actor.is_live,
        states: actor.states.clone(),
        detector: actor.detector.clone(),
        monitors: stage.monitors.clone(),
        deadline: actor.deadline(),
        run_requests: stage.run_requests.get(&actor.name).cloned().unwrap_or_default(),
        stop: stage.stop.clone(),
        event_ids: actor.event_ids,
    };
    readout_runtime::Actor {
        name: Arc::clone(&context.name),
        open: Arc::new(move |counters| {
            (plan.open)(&Context { counters: counters.clone(), ..context.clone() })
        }),
        ports: plan.takes,
        output: plan.gives,
        inputs: actor.inputs.clone(),
        threads: placement.threads.clone(),
        distributor_thread: placement.branch_thread.clone(),
        can_split: if let SplitPoints::Where(cuts) = plan.split { Some(cuts) } else { None },
        coalesces: hosting == Hosting::Program,
        // Nor may an unread pipe cost a run the tables beside it.
        sheds: actor.is_user_engine()
            || hosting == Hosting::Shedding
            || (keeps_runs && blocks_on == BlocksOn::Pipe),
        on_failure: actor.on_failure(keeps_runs),
        // A program is held to its deadline by the engine that waits for it, and can be killed.
        deadline: (hosting == Hosting::Plugin).then(|| actor.deadline()),
        blocks_on,
        inherit: Inherit::Nothing,
        misses_to_replay: stage.scripts.get(&actor.name).cloned().unwrap_or_default(),
        numbering: actor.numbering.clone(),
    }
}
