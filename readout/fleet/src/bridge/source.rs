//! `fleet-source`: where packets arrive.
//!
//! A packet that is ahead of its turn stays in its queue, and so in the backlog that holds the sender back.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use futures_util::StreamExt;
use readout_api::counters;
use readout_api::{Context, EngineKind, Plan, SettingError, Settings, nearest};
use readout_codec::BatchType;
use readout_console::sanitize::short_line;
use readout_runtime::{AnyEngine, Counter, DataType, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ferry::Crossing;
use super::sequencer::{Sequencer, Turn};
use super::unloader::{Inbox, Term, Unloader};
use super::{Itinerary, queues};
use crate::Servers;
use crate::automaton::Course;
use crate::nats::{Application, Aside, Bookmark, Member, Queue, Reason, Role, Taken, Tap};
use crate::packet::Packet;

/// The packets that it asks for at once.
const PULL: usize = 16;
/// A missing packet is given up when two looks this far apart have found nothing on its way.
const CERTAINTY: Duration = Duration::from_secs(5);

/// Gives what has come through the fleet to a final state: in order, and each packet once.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SourceSettings {
    /// The servers, such as `nats://host:4222`, with commas between.
    nats: Servers,
    /// The automaton's file, which counts from the graph's own; or its table.
    #[schemars(extend("anchored" = true))]
    automaton: Itinerary,
    /// A name in place of the automaton's own.
    application: Option<String>,
    /// The final state, if there are several. Each has one receiver at a time.
    state: Option<String>,
    /// The states that events were in before they set out, if this graph is to route by them.
    #[serde(default)]
    event_states: Vec<String>,
    /// Whether to stop when a sender has stopped, rather than wait for the next.
    #[serde(default)]
    stop_at_end: bool,
    #[serde(skip)]
    course: Option<Arc<Course>>,
}

impl SourceSettings {
    fn arrival(&self) -> std::result::Result<(&Arc<Course>, &str), SettingError> {
        let course = self.course.as_ref().ok_or_else(|| SettingError::new("automaton", "is missing"))?;
        let why = match (&self.state, course.automaton.finals()) {
            (None, [only]) => return Ok((course, only)),
            (Some(state), finals) if finals.contains(state) => return Ok((course, state)),
            (Some(state), finals) => {
                format!("`{state}` is not a final state{}", nearest(state, finals.iter().map(String::as_str)))
            }
            (None, finals) => format!("must say which of {} it takes", finals.join(", ")),
        };
        Err(SettingError::new("state", why))
    }
}

impl Settings for SourceSettings {
    const ENGINE: &str = "fleet-source";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;

    fn resolve(&mut self, engines: &[EngineKind]) -> std::result::Result<(), SettingError> {
        self.automaton.resolve(self.application.as_ref(), engines).map(|course| self.course = Some(course))
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.fleet_servers = Some(self.nats.urls());
        let (course, state) = self.arrival()?;
        let earlier = readout_api::declare_states("event_states", &self.event_states)?;
        let content = &course.contents[state];
        (plan.gives, plan.detector) = (Some(content.freight.data()), course.detector.clone());
        plan.routes = Some(course.routes(&self.nats, state));
        plan.is_endless = !self.stop_at_end;
        plan.states.clone_from(&content.labels);
        earlier.into_iter().for_each(|state| plan.states.get_or_insert_default().push(state));
        SettingError::unless(
            plan.states.is_none() || content.freight == BatchType::Events,
            "event_states",
            "it gives no events",
        )
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let (course, state) = self.arrival()?;
        let repeats = context.counter(counters::FLEET_REPEATS);
        let (course, queue, freight) =
            (Arc::clone(course), Queue::of_final(state), course.contents[state].freight);
        // It stands for a finder in the totals, even if every packet should be set aside.
        if (course.contents[&course.automaton.start].freight, freight) == (BatchType::Hits, BatchType::Events)
        {
            context.counter(counters::EVENTS_FOUND);
        }
        let term = if self.stop_at_end { Term::Job } else { Term::Service };
        Unloader::open(
            (freight, term),
            Some(&Arc::clone(&course)),
            &self.nats,
            context,
            async move |crossing, inbox| {
                let name = &course.automaton.application;
                let member = Member::new(None, Role::Receiver, vec![format!("{name}:{}", queue.state)]);
                let broker = tokio::select! {
                    broker = crossing.connect() => broker,
                    () = inbox.closed() => return Ok(()),
                };
                let application = Application::new(&broker, name);
                let mut collector = Collector {
                    application: &application,
                    node: &member.name,
                    queue,
                    freight,
                    sequencer: Sequencer::default(),
                    held: HashSet::new(),
                    barren_since: None,
                    repeats,
                };
                crossing
                    .attend(&application, &queues(&course), &member, collector.run(term, crossing, &inbox))
                    .await;
                Ok(())
            },
        )
    }
}

type Copy = (Packet, Taken);

struct Collector<'a> {
    application: &'a Application,
    node: &'a str,
    queue: Queue,
    freight: BatchType,
    sequencer: Sequencer<Copy>,
    /// The places in the stream of the packets that the sequencer has.
    held: HashSet<u64>,
    /// When, since the last packet had its turn, nothing was first seen on its way here.
    barren_since: Option<Instant>,
    repeats: Counter,
}

impl Collector<'_> {
    async fn run(&mut self, term: Term, crossing: &Crossing, inbox: &Inbox) {
        let bookmark =
            Bookmark::new(&self.application.shelf.broker, &self.application.name, &self.queue.state);
        self.sequencer.due = crossing.wait(bookmark.read()).await;
        if let Some(due) = self.collect(term, crossing, inbox).await {
            crossing.wait(bookmark.write(&due)).await;
        }
    }

    /// If the graph stops first, returns how far that has had each job.
    async fn collect(
        &mut self,
        term: Term,
        crossing: &Crossing,
        inbox: &Inbox,
    ) -> Option<BTreeMap<u128, u64>> {
        let tap = crossing.wait(self.application.tap(&self.queue)).await;
        let mut arrivals = pin!(arrivals(&tap));
        loop {
            let due = self.sequencer.due.clone();
            let Turn { copies, is_new_job, lost, lost_copies } = tokio::select! {
                turn = crossing.wait(self.next(&mut arrivals)) => turn,
                () = inbox.closed() => return Some(due),
            };
            let (copies, receipts): (Vec<Packet>, Vec<Taken>) = copies.into_iter().unzip();
            let is_last = copies.iter().any(|copy| copy.header.is_last);
            copies.iter().for_each(|copy| crossing.count(copy.batches.len()));
            if !inbox.give(Turn { copies, is_new_job, lost, lost_copies }).await {
                return Some(due);
            }
            for taken in receipts {
                self.held.remove(&taken.history().0);
                crossing.wait(taken.finish()).await;
            }
            match (is_last, term) {
                (true, Term::Job) => return None,
                (true, _) => self.sequencer.end_job(),
                (false, _) => {}
            }
        }
    }

    async fn next(&mut self, arrivals: &mut (impl StreamExt<Item = Option<Taken>> + Unpin)) -> Turn<Copy> {
        let mut nothing_is_coming = false;
        loop {
            if let Some(turn) = self.sequencer.next(nothing_is_coming) {
                self.barren_since = None;
                return turn;
            }
            match arrivals.next().await.flatten() {
                Some(taken) => self.take(taken).await,
                None => nothing_is_coming = self.is_barren().await,
            }
        }
    }

    async fn take(&mut self, taken: Taken) {
        let place = taken.history().0;
        let broker = &self.application.shelf.broker;
        if self.held.contains(&place) {
            return;
        }
        let Some(bytes) = taken.bytes().await else { return taken.finish().await };
        let unwanted = match self.read(&bytes) {
            Ok((packet, paths)) => {
                let repeat =
                    self.sequencer.offer(packet.header.id, packet.header.path(), paths, (packet, taken));
                self.repeats.add(repeat.is_some().into());
                repeat.map(|(_, taken)| taken)
            }
            Err(why) => {
                let application = self.application.name.clone();
                let state = self.queue.state.clone();
                let reason = Reason {
                    application,
                    state,
                    function: None,
                    node: self.node.to_owned(),
                    why: short_line(why),
                };
                Aside::new(broker).put(&reason, bytes).await;
                Some(taken)
            }
        };
        match unwanted {
            Some(taken) => taken.finish().await,
            None => drop(self.held.insert(place)),
        }
    }

    /// The packet, if it belongs here, and the number of its copies that do.
    fn read(&self, bytes: &Bytes) -> anyhow::Result<(Packet, u64)> {
        let packet = Packet::read(bytes)?;
        let header = &packet.header;
        let automaton = packet.header.check()?;
        let has_arrived = header.state == self.queue.state && automaton.is_final(&header.state);
        ensure!(
            has_arrived && header.application == self.application.name,
            "its automaton does not send it here"
        );
        ensure!(
            header.fault.is_some() || header.freight == self.freight,
            "it holds {}",
            header.freight.data().name
        );
        let paths = automaton
            .paths()
            .into_iter()
            .find(|(state, _)| *state == header.state)
            .map_or(1, |(_, paths)| paths);
        Ok((packet, paths))
    }

    /// Whether packets wait here for one that is nowhere. A packet leaves a queue only after it has entered
    /// the next, and the sender lets none overtake, so one look at all the queues cannot miss it.
    async fn is_barren(&mut self) -> bool {
        let backlog =
            if self.held.is_empty() { None } else { self.application.backlog().await.ok().flatten() };
        let is_coming = |(queue, &count): (&Queue, &u64)| {
            queue.function.is_some() || (*queue == self.queue && count > self.held.len() as u64)
        };
        backlog.is_some_and(|backlog| !backlog.packets.iter().any(is_coming))
            && self.barren_since.get_or_insert_with(Instant::now).elapsed() >= CERTAINTY
    }
}

/// A queue's packets for ever, with a `None` after each pull.
fn arrivals(tap: &Tap) -> impl StreamExt<Item = Option<Taken>> {
    let pull = async |()| tap.pull(PULL).await.map(Some).chain(futures_util::stream::iter([None]));
    futures_util::stream::repeat(()).then(pull).flatten()
}
