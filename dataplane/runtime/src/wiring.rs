//! Turns actors into stations and arcs. An actor with replicas becomes a dealer, the replicas and a
//! collector.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::fan::{Dealer, Fan};
use crate::inlet::{Collector, Inlet};
use crate::instance::Instance;
use crate::junction::Junction;
use crate::numbering::{Finished, Numberer};
use crate::reconfigure::{Generation, Handoff};
use crate::ring::{Course, DEPTH, LIVE_DEPTH, Receiver, arc};
use crate::run::Ledger;
use crate::station::{Fittings, Host, Role, SourceStation, Station};
use crate::worker::Worker;
use crate::{Actor, Counters, DataType, Inherit, Input, Overload, Result, RingMeter, Stopwatch, Tap, Thread};

/// An actor that has been wired.
pub(crate) struct Member {
    pub actor: Actor,
    pub handoff: Arc<Handoff>,
    pub tap: Arc<Tap>,
    pub stopwatch: Arc<Stopwatch>,
    /// For each input.
    pub meters: Vec<Arc<RingMeter>>,
    /// For each replica.
    pub down: Vec<Arc<AtomicBool>>,
    /// See [`Ledger::counters`].
    pub counters: Counters,
    /// A source's own.
    overload: Overload,
    /// The sources that feed it, as indices of members.
    sources: Vec<usize>,
    /// The station that gives its output.
    last: usize,
    /// That station's, if it numbers items.
    numbered: Option<Finished>,
}

/// What an heir asks of a will: its junction, if the flag is set, and its tenant. With a tenant of its own it
/// asks only for the state.
pub(crate) type Claim = (Arc<Handoff>, bool, Option<Instance>);

pub(crate) struct Wiring<'a> {
    pub actors: &'a [Actor],
    pub before: &'a [Member],
    pub workers: &'a [Arc<Worker>],
    pub generation: Arc<Generation>,
    pub members: Vec<Member>,
    pub stations: Vec<(Thread, Station)>,
    pub claims: Vec<Claim>,
    /// Every set of counters that has been made.
    pub counters: Vec<(Arc<str>, Counters)>,
}

impl Wiring<'_> {
    /// `tenants` are its replicas' engines.
    pub fn add(&mut self, actor: &Actor, mut instances: Vec<Instance>) -> Result {
        let namesake = self.before.iter().find(|old| old.actor.name == actor.name);
        let old = namesake.filter(|_| actor.inherit != Inherit::Nothing);
        self.counters
            .extend(instances.iter().map(|instance| (Arc::clone(&actor.name), instance.counters.clone())));
        let overload = instances[0].logic.as_ref().map(|logic| logic.0.overload());
        let mut member = Member {
            actor: actor.clone(),
            handoff: Arc::default(),
            tap: namesake.map(|old| Arc::clone(&old.tap)).unwrap_or_default(),
            stopwatch: namesake.map(|old| Arc::clone(&old.stopwatch)).unwrap_or_default(),
            meters: Vec::new(),
            down: Vec::new(),
            counters: self.new_counters(actor),
            overload: overload.or(old.map(|old| old.overload)).unwrap_or(Overload::Wait),
            sources: Vec::new(),
            last: 0,
            numbered: actor.numbering.as_ref().map(|_| Finished::default()),
        };
        let keeps_junction = old.is_some_and(|old| {
            old.actor.inputs == actor.inputs && [&old.actor, actor].into_iter().all(Junction::is_needed)
        });
        if let Some(old) = old {
            let own = Instance::new(instances[0].logic.take(), instances[0].counters.clone());
            self.claims.push((Arc::clone(&old.handoff), keeps_junction, own.logic.is_some().then_some(own)));
        }

        let front = self.stations.len();
        if actor.inputs.is_empty() {
            member.sources.push(self.members.len());
            self.place(
                &member,
                &actor.threads[0],
                None,
                Role::Source(SourceStation::default()),
                instances.pop(),
            );
        } else {
            self.add_engines(&mut member, instances)?;
        }
        if let Some(old) = old {
            self.stations[front].1.awaited[0] = keeps_junction.then(|| Arc::clone(&old.handoff));
            self.stations[front + usize::from(actor.threads.len() > 1)].1.awaited[1] =
                Some(Arc::clone(&old.handoff));
        }
        member.last = self.stations.len() - 1;
        self.stations[member.last].1.fittings.fan.tap = Some(Arc::clone(&member.tap));
        if let Some((numbering, finished)) = actor.numbering.clone().zip(member.numbered.clone()) {
            let earlier = namesake.and_then(|old| old.numbered.clone());
            self.stations[member.last].1.fittings.fan.numberer =
                Some(Numberer::new(numbering, earlier, finished));
        }
        self.members.push(member);
        Ok(())
    }

    fn add_engines(&mut self, member: &mut Member, mut instances: Vec<Instance>) -> Result {
        let actor = member.actor.clone();
        let front = if instances.len() > 1 { &actor.distributor_thread } else { &actor.threads[0] };
        let receivers = actor.inputs.iter().map(|input| self.feed(member, input, front));
        let mut receivers = receivers.collect::<Result<Vec<_>>>()?;
        let inlet = match Junction::is_needed(&actor) {
            true => Inlet::Junction(receivers, Box::new(Junction::new(&actor))),
            false => Inlet::Direct(Box::new(receivers.remove(0))),
        };
        let is_live = self.is_live(&member.sources);
        let mut hosts: Vec<_> =
            (0..instances.len()).map(|replica| Box::new(Host::new(&actor, replica, is_live))).collect();
        member.down = hosts.iter().map(|host| Arc::clone(&host.is_down)).collect();
        if hosts.len() == 1 {
            self.place(member, front, Some(inlet), Role::Engine(hosts.remove(0)), instances.pop());
            return Ok(());
        }

        let dealer = self.place(member, front, Some(inlet), Role::Relay, None);
        self.stations[dealer].1.fittings.fan.dealer =
            Some(Dealer::new(actor.can_split.clone(), member.down.clone()));
        let within = Input { from: Arc::clone(&actor.name), state: None };
        let mut outputs = Vec::new();
        for ((thread, host), instance) in actor.threads.iter().zip(hosts).zip(instances) {
            let input = self.connect(dealer, thread, self.course(member, &within, actor.ports[0]));
            let inlet = Inlet::Direct(Box::new(input));
            let replica = self.place(member, thread, Some(inlet), Role::Engine(host), Some(instance));
            let data = actor.output.unwrap_or(actor.ports[0]);
            outputs.push(self.connect(replica, front, self.course(member, &within, data)));
        }
        self.place(member, front, Some(Inlet::Collector(Collector::new(outputs))), Role::Relay, None);
        Ok(())
    }

    /// Makes the arc for one of a member's inputs.
    fn feed(&mut self, member: &mut Member, input: &Input, thread: &Thread) -> Result<Receiver> {
        let from = self.members.iter().find(|from| from.actor.name == input.from).ok_or("no such input")?;
        let mut course = self.course(member, input, from.actor.output.ok_or("its input gives nothing")?);
        let branches =
            self.actors.iter().flat_map(|actor| &actor.inputs).filter(|arc| arc.from == input.from);
        course.sheds = from.overload == Overload::Shed
            || (from.overload == Overload::ShedIfShared && branches.count() > 1)
            || (member.actor.sheds && self.is_live(&from.sources));
        if course.sheds || from.overload != Overload::Wait {
            course.depth = LIVE_DEPTH;
        }
        let is_watched = course.sheds || from.actor.inputs.is_empty();
        let sources = from.sources.clone();
        let receiver = self.connect(from.last, thread, course);
        for source in sources {
            if let (Role::Source(spring), true) =
                (&mut self.stations[self.members[source].last].1.role, is_watched)
            {
                spring.watched.push(Arc::clone(&receiver.meter));
            }
            member.sources.extend(Some(source).filter(|source| !member.sources.contains(source)));
        }
        member.meters.push(Arc::clone(&receiver.meter));
        Ok(receiver)
    }

    fn is_live(&self, sources: &[usize]) -> bool {
        sources.iter().any(|&source| self.members[source].overload != Overload::Wait)
    }

    fn course(&self, to: &Member, input: &Input, data: DataType) -> Course {
        Course { input: input.clone(), data, depth: DEPTH, sheds: false, bell: None, ledger: self.ledger(to) }
    }

    fn connect(&mut self, from: usize, to: &Thread, mut course: Course) -> Receiver {
        let (thread, station) = &mut self.stations[from];
        // Waking a thread costs the waker microseconds, so a cold one is left to its timer if it can be.
        let threshold = if to.is_cold() { DEPTH as u64 / 2 } else { 1 };
        let worker = self.workers.iter().find(|worker| worker.thread == *to && thread != to);
        course.bell = worker.map(|worker| (Arc::clone(&worker.bell), threshold));
        let (sender, receiver) = arc(course);
        station.fittings.fan.senders.push(sender);
        receiver
    }

    /// Adds a station, and returns its index.
    fn place(
        &mut self,
        member: &Member,
        thread: &Thread,
        inlet: Option<Inlet>,
        role: Role,
        instance: Option<Instance>,
    ) -> usize {
        let fittings = Fittings {
            fan: Fan::default(),
            ledger: self.ledger(member),
            instance: instance.unwrap_or_else(|| Instance::new(None, Counters::default())),
            handoff: Arc::clone(&member.handoff),
            is_closed: false,
            generation: Arc::clone(&self.generation),
        };
        self.stations.push((thread.clone(), Station { inlet, role, awaited: [None, None], fittings }));
        self.stations.len() - 1
    }

    fn ledger(&self, member: &Member) -> Ledger {
        let actor = Arc::clone(&member.actor.name);
        let counters = member.counters.clone();
        let stopwatch = Arc::clone(&member.stopwatch);
        Ledger { actor, counters, stopwatch, reports: self.generation.reports.clone(), run: None }
    }

    fn new_counters(&mut self, actor: &Actor) -> Counters {
        let counters = Counters::default();
        self.counters.push((Arc::clone(&actor.name), counters.clone()));
        counters
    }
}
