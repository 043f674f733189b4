//! Builds the stations and rings for one version of a graph.
//!
//! An actor with one replica becomes one station. An actor with several becomes a distributor station, a
//! station for each replica, and a collector station. If the replicas run a preparer, the collector hosts
//! the actor's engine.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::core_claims::Claimant;
use crate::engine_instance_state::Instance;
use crate::input_junction::Junction;
use crate::item_ids::{FinishedFlag, Numberer};
use crate::reconfigure::GraphVersion;
use crate::replicas::{Collector, Distributor};
use crate::ring::{DEPTH, LIVE_DEPTH, Receiver, RingConfig, SOURCE_DEPTH, WakePolicy, ring};
use crate::station::{Context, EngineRole, Handoff, Role, SourceRole, Station};
use crate::station_inputs::Inputs;
use crate::station_outputs::Outputs;
use crate::station_reporter::Reporter;
use crate::worker::Worker;
use crate::{
    Actor, Counters, DataType, Inherit, Input, OpenedEngines, Overload, Result, RingMeter, Stopwatch, Tap,
    Thread,
};

/// An actor whose stations have been built, with the state that the graph shares with those stations.
pub(crate) struct WiredActor {
    pub actor: Actor,
    pub handoff: Arc<Handoff>,
    pub tap: Arc<Tap>,
    pub stopwatch: Arc<Stopwatch>,
    /// The meter of each input's ring.
    pub meters: Vec<Arc<RingMeter>>,
    /// Whether each replica is down and then, if the replicas are preparers, whether the collector is.
    pub down: Vec<Arc<AtomicBool>>,
    /// The counters that the runtime keeps for the actor. The actor's engines have separate ones.
    pub counters: Counters,
    /// For a source, what it does when a branch is too slow. Every other actor has [`Overload::Wait`].
    overload: Overload,
    /// The sources upstream of the actor, as indices into [`Wiring::wired`].
    sources: Vec<usize>,
    /// The station that sends the actor's output, as an index into [`Wiring::stations`].
    last_station: usize,
    /// If the actor gives ids to items, the flag that its last station sets after giving its last id.
    numbering_finished: Option<FinishedFlag>,
}

/// A request that a running actor hand its state to the actor of the same name in the next graph version.
struct HandoffRequest {
    handoff: Arc<Handoff>,
    wants_junction: bool,
    /// A new engine instance that is to take over the state of the running one. With `None`, the running
    /// instance is kept.
    replacement: Option<Instance>,
}

/// One version of a graph, from when it is built until its stations are given to workers.
pub(crate) struct Wiring<'a> {
    actors: &'a [Actor],
    /// The actors of the running version of the graph, which this version replaces.
    previous: &'a [WiredActor],
    workers: &'a [Arc<Worker>],
    pub version: Arc<GraphVersion>,
    pub wired: Vec<WiredActor>,
    stations: Vec<(Thread, Station)>,
    handoff_requests: Vec<HandoffRequest>,
    /// Every set of counters in this version, with the name of its actor.
    pub counters: Vec<(Arc<str>, Counters)>,
}

impl<'a> Wiring<'a> {
    /// Builds the stations and rings for `actors`. The running version, `previous`, is not yet affected.
    pub fn build(
        actors: &'a [Actor],
        engines: OpenedEngines,
        previous: &'a [WiredActor],
        workers: &'a [Arc<Worker>],
        version: GraphVersion,
    ) -> Result<Self> {
        let mut wiring = Self {
            actors,
            previous,
            workers,
            version: Arc::new(version),
            wired: Vec::new(),
            stations: Vec::new(),
            handoff_requests: Vec::new(),
            counters: Vec::new(),
        };
        for (actor, instances) in actors.iter().zip(engines.0) {
            wiring.add_actor(actor, instances).map_err(|error| format!("{}: {error}", actor.name))?;
        }
        Ok(wiring)
    }

    /// Asks the `running` version of the graph to switch to this version. Returns false if a source of the
    /// running version has already ended.
    pub fn switch_from(&mut self, running: &GraphVersion) -> bool {
        running.try_switch(|| {
            for HandoffRequest { handoff, wants_junction, replacement } in self.handoff_requests.drain(..) {
                handoff.instance.request(replacement);
                if wants_junction {
                    handoff.junction.request(None);
                }
            }
        })
    }

    /// Removes and returns the stations that are placed on `thread`.
    pub fn take_stations(&mut self, thread: &Thread) -> Vec<Station> {
        let stations = self.stations.extract_if(.., |(placed_on, _)| placed_on == thread);
        stations.map(|(_, station)| station).collect()
    }

    /// Builds the stations that host one actor. `instances` has one engine instance for each replica.
    fn add_actor(&mut self, actor: &Actor, mut instances: Vec<Instance>) -> Result {
        let same_name = self.previous.iter().find(|old| old.actor.name == actor.name);
        let predecessor = same_name.filter(|_| actor.inherit != Inherit::Nothing);
        for instance in &instances {
            self.counters.push((Arc::clone(&actor.name), instance.counters.clone()));
        }
        let overload = instances[0].engine.as_ref().map(|engine| engine.0.overload());
        let mut wired = WiredActor {
            actor: actor.clone(),
            handoff: Arc::default(),
            tap: same_name.map(|old| Arc::clone(&old.tap)).unwrap_or_default(),
            stopwatch: same_name.map(|old| Arc::clone(&old.stopwatch)).unwrap_or_default(),
            meters: Vec::new(),
            down: Vec::new(),
            counters: self.new_counters(actor),
            overload: overload.or(predecessor.map(|old| old.overload)).unwrap_or(Overload::Wait),
            sources: Vec::new(),
            last_station: 0,
            numbering_finished: actor.numbering.as_ref().map(|_| FinishedFlag::default()),
        };
        let wants_junction = predecessor.is_some_and(|old| {
            old.actor.inputs == actor.inputs && Junction::is_needed(&old.actor) && Junction::is_needed(actor)
        });
        if let Some(old) = predecessor {
            let Instance { engine, counters, .. } = &mut instances[0];
            let replacement = engine.take().map(|engine| Instance::new(Some(engine), counters.clone()));
            let handoff = Arc::clone(&old.handoff);
            self.handoff_requests.push(HandoffRequest { handoff, wants_junction, replacement });
        }

        let first_station = self.stations.len();
        if actor.inputs.is_empty() {
            wired.sources.push(self.wired.len());
            let worker = self.workers.iter().find(|worker| worker.thread == actor.threads[0]);
            let feeder_host = worker.map(|worker| worker.feeder_host());
            let role = Role::Source(SourceRole { feeder_host, ..SourceRole::default() });
            self.add_station(&wired, &actor.threads[0], None, role, instances.pop());
        } else {
            self.add_engine_stations(&mut wired, instances)?;
        }
        if let Some(old) = predecessor {
            self.station(first_station).awaited_junction = wants_junction.then(|| Arc::clone(&old.handoff));
            let heir = match actor.used_preparer() {
                Some(_) => self.stations.len() - 1,
                // With several replicas, the first station is the distributor, and the first replica is next.
                None => first_station + usize::from(actor.threads.len() > 1),
            };
            self.station(heir).awaited_instance = Some(Arc::clone(&old.handoff));
        }
        wired.last_station = self.stations.len() - 1;
        let outputs = &mut self.station(wired.last_station).context.outputs;
        outputs.tap = Some(Arc::clone(&wired.tap));
        if let Some((numbering, finished)) = actor.numbering.clone().zip(wired.numbering_finished.clone()) {
            let previous_finished = same_name.and_then(|old| old.numbering_finished.clone());
            outputs.numberer = Some(Numberer::new(numbering, previous_finished, finished));
        }
        self.wired.push(wired);
        Ok(())
    }

    /// Builds the stations of an actor that is not a source, and the rings into them.
    fn add_engine_stations(&mut self, wired: &mut WiredActor, mut instances: Vec<Instance>) -> Result {
        let actor = wired.actor.clone();
        let input_thread = if instances.len() > 1 { &actor.distributor_thread } else { &actor.threads[0] };
        let receivers = actor.inputs.iter().map(|input| self.connect_input(wired, input, input_thread));
        let mut receivers = receivers.collect::<Result<Vec<_>>>()?;
        let inputs = if Junction::is_needed(&actor) {
            Inputs::Junction(receivers, Box::new(Junction::new(&actor)))
        } else {
            Inputs::Direct(Box::new(receivers.remove(0)))
        };
        let is_live = self.is_any_live(&wired.sources);
        if instances.len() > 1 {
            self.add_replica_stations(wired, inputs, instances, is_live);
            return Ok(());
        }
        let role = engine_role(wired, &actor, 0, is_live);
        let station = self.add_station(wired, input_thread, Some(inputs), role, instances.pop());
        self.station(station).claimant = (actor.keeps_raw_data && is_live).then(Claimant::default);
        Ok(())
    }

    /// Builds the distributor, the replicas and the collector of an actor, and the rings between them.
    fn add_replica_stations(
        &mut self,
        wired: &mut WiredActor,
        inputs: Inputs,
        mut instances: Vec<Instance>,
        is_live: bool,
    ) {
        let actor = wired.actor.clone();
        let input_thread = &actor.distributor_thread;
        // A preparer that is down passes on empty batches of the actor's input type.
        let preparer = actor.used_preparer().map(|open| Actor {
            open: Arc::clone(open),
            output: Some(actor.ports[0]),
            can_split: None,
            misses_to_replay: Vec::new(),
            ..actor.clone()
        });
        let collector_instance = preparer.is_some().then(|| instances.remove(0));
        let replicated = preparer.as_ref().unwrap_or(&actor);
        let distributor = self.add_station(wired, input_thread, Some(inputs), Role::Relay, None);
        let internal = Input { from: Arc::clone(&actor.name), state: None };
        let mut from_replicas = Vec::new();
        for (index, (thread, instance)) in actor.threads.iter().zip(instances).enumerate() {
            let config = self.ring_config(wired, &internal, actor.ports[0]);
            let inputs = Inputs::Direct(Box::new(self.connect(distributor, thread, config)));
            let role = engine_role(wired, replicated, index, is_live);
            let replica = self.add_station(wired, thread, Some(inputs), role, Some(instance));
            if preparer.is_some() {
                // A preparer has no state to hand over, and the actor's latency is that of its last station.
                let context = &mut self.station(replica).context;
                context.handoff = Arc::default();
                context.reporter.stopwatch = Arc::default();
            }
            let config = self.ring_config(wired, &internal, replicated.output.unwrap_or(actor.ports[0]));
            from_replicas.push(self.connect(replica, input_thread, config));
        }
        self.station(distributor).context.outputs.distributor =
            Some(Distributor::new(replicated.can_split.clone(), &actor.threads, wired.down.clone()));
        let collector = Inputs::Collector(Collector::new(from_replicas));
        let role = if preparer.is_some() { engine_role(wired, &actor, 0, is_live) } else { Role::Relay };
        self.add_station(wired, input_thread, Some(collector), role, collector_instance);
    }

    /// Creates the ring for one input of the actor `to`, whose first station is on `thread`.
    fn connect_input(&mut self, to: &mut WiredActor, input: &Input, thread: &Thread) -> Result<Receiver> {
        let from = self.wired.iter().find(|from| from.actor.name == input.from).ok_or("no such input")?;
        let mut config = self.ring_config(to, input, from.actor.output.ok_or("its input gives nothing")?);
        let branches =
            self.actors.iter().flat_map(|actor| &actor.inputs).filter(|arc| arc.from == input.from);
        config.sheds = from.overload == Overload::Shed
            || (from.overload == Overload::ShedIfShared && branches.count() > 1)
            || (to.actor.sheds && self.is_any_live(&from.sources));
        let is_from_source = from.actor.inputs.is_empty();
        if config.sheds || from.overload != Overload::Wait {
            config.depth = if config.sheds && is_from_source { SOURCE_DEPTH } else { LIVE_DEPTH };
        }
        // A source that waits for its only branch gains nothing by pausing that branch.
        let source_comes_first = (config.sheds && is_from_source).then_some(from.last_station);
        let signals_congestion = config.sheds || is_from_source;
        let sources = from.sources.clone();
        let receiver = self.connect(from.last_station, thread, config);
        if let Some(station) = source_comes_first {
            self.station(station).claimant = Some(Claimant::default());
        }
        for source in sources {
            if signals_congestion
                && let Role::Source(role) = &mut self.station(self.wired[source].last_station).role
            {
                role.watched_rings.push(Arc::clone(&receiver.meter));
            }
            if !to.sources.contains(&source) {
                to.sources.push(source);
            }
        }
        to.meters.push(Arc::clone(&receiver.meter));
        Ok(receiver)
    }

    fn is_any_live(&self, sources: &[usize]) -> bool {
        sources.iter().any(|&source| self.wired[source].overload != Overload::Wait)
    }

    /// The default settings for a ring into the actor `to`: the usual capacity, and no dropping of batches.
    fn ring_config(&self, to: &WiredActor, input: &Input, data: DataType) -> RingConfig {
        let reporter = self.reporter(to);
        RingConfig { input: input.clone(), data, depth: DEPTH, sheds: false, wake: None, reporter }
    }

    /// Creates a ring out of the station at index `from`. Returns the ring's receiving end, which is for a
    /// station on thread `to`.
    fn connect(&mut self, from: usize, to: &Thread, mut config: RingConfig) -> Receiver {
        let (from_thread, station) = &mut self.stations[from];
        // Waking a thread costs the sender microseconds. So a cold thread is woken only when many batches are
        // waiting. Fewer batches wait until its sleep times out.
        let threshold = if to.is_cold() { DEPTH as u64 / 2 } else { 1 };
        let worker = self.workers.iter().find(|worker| worker.thread == *to && from_thread != to);
        config.wake = worker.map(|worker| WakePolicy { waker: Arc::clone(&worker.waker), threshold });
        let (sender, receiver) = ring(config);
        station.context.outputs.senders.push(sender);
        receiver
    }

    /// Adds a station, and returns its index.
    fn add_station(
        &mut self,
        wired: &WiredActor,
        thread: &Thread,
        inputs: Option<Inputs>,
        role: Role,
        instance: Option<Instance>,
    ) -> usize {
        let context = Context {
            outputs: Outputs::default(),
            reporter: self.reporter(wired),
            instance: instance.unwrap_or_else(|| Instance::new(None, Counters::default())),
            handoff: Arc::clone(&wired.handoff),
            is_closed: false,
            version: Arc::clone(&self.version),
        };
        let station =
            Station { inputs, role, awaited_junction: None, awaited_instance: None, claimant: None, context };
        self.stations.push((thread.clone(), station));
        self.stations.len() - 1
    }

    fn station(&mut self, index: usize) -> &mut Station {
        &mut self.stations[index].1
    }

    fn reporter(&self, wired: &WiredActor) -> Reporter {
        Reporter {
            actor: Arc::clone(&wired.actor.name),
            counters: wired.counters.clone(),
            stopwatch: Arc::clone(&wired.stopwatch),
            reports: self.version.reports.clone(),
            run: None,
        }
    }

    fn new_counters(&mut self, actor: &Actor) -> Counters {
        let counters = Counters::default();
        self.counters.push((Arc::clone(&actor.name), counters.clone()));
        counters
    }
}

/// Creates the role of a station that hosts an engine of `actor`, and adds its "down" flag to `wired`.
fn engine_role(wired: &mut WiredActor, actor: &Actor, replica: usize, is_live: bool) -> Role {
    let role = EngineRole::new(actor, replica, is_live);
    wired.down.push(Arc::clone(&role.is_down));
    Role::Engine(Box::new(role))
}
