//! The `fleet-source` engine, which receives the packets that reach one final state.
//!
//! A packet that arrives early is not acknowledged until the earlier packets have been delivered. So it still
//! counts towards the application's backlog, which slows the sender down.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use futures_util::StreamExt;
use readout_api::{ColumnUse, Context, EngineKind, Plan, SettingError, Settings, counters, nearest};
use readout_codec::BatchType;
use readout_console::strip_control_characters::short_line;
use readout_runtime::{AnyEngine, Counter, DataType, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::nats_thread::IoContext;
use super::packet_reader::{PacketReader, StopCondition};
use super::received_packet_channel::Inbox;
use super::reorder_packets::{OrderedPacket, Sequencer};
use super::{AutomatonSetting, queues};
use crate::Servers;
use crate::automaton::CompiledAutomaton;
use crate::nats::{
    Application, Checkpoint, DeadLetters, LeasedPacket, Member, Queue, QueueConsumer, Role, SetAsideReason,
};
use crate::packet::Packet;

/// The most packets that are requested from the server at once.
const PULL_PACKETS: usize = 16;
/// A missing packet is given up as lost when two checks this far apart find no packet in transit.
const LOSS_CONFIRMATION_TIME: Duration = Duration::from_secs(5);

/// Receives the packets that reach a final state of an automaton, in order and without duplicates.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SourceSettings {
    /// The NATS servers' URLs, such as `nats://host:4222`, separated by commas.
    nats: Servers,
    /// The automaton: the path of its file, relative to the graph's file, or its table.
    #[schemars(extend("anchored" = true))]
    automaton: AutomatonSetting,
    /// Overrides the automaton's `application`.
    application: Option<String>,
    /// The final state to receive, if the automaton has several. Each can have one receiver at a time.
    state: Option<String>,
    /// The states that events had before they were sent to the fleet, if this graph routes events by them.
    #[serde(default)]
    event_states: Vec<String>,
    /// Whether to stop when a sender has stopped, rather than wait for the next.
    #[serde(default)]
    stop_at_end: bool,
    #[serde(skip)]
    compiled: Option<Arc<CompiledAutomaton>>,
}

impl SourceSettings {
    fn final_state(&self) -> std::result::Result<(&Arc<CompiledAutomaton>, &str), SettingError> {
        let compiled = self.compiled.as_ref().ok_or_else(|| SettingError::new("automaton", "is missing"))?;
        let why = match (&self.state, compiled.automaton.finals()) {
            (None, [only]) => return Ok((compiled, only)),
            (Some(state), finals) if finals.contains(state) => return Ok((compiled, state)),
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
        self.compiled = Some(self.automaton.resolve(self.application.as_ref(), engines)?);
        Ok(())
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.fleet_servers = Some(self.nats.urls());
        let (compiled, state) = self.final_state()?;
        let earlier = readout_api::declare_states("event_states", &self.event_states)?;
        let content = &compiled.contents[state];
        plan.gives = Some(content.batch_type.data());
        plan.channel_map = compiled.channel_map.clone();
        plan.routes = Some(compiled.routes(&self.nats, state));
        plan.is_endless = !self.stop_at_end;
        plan.states.clone_from(&content.event_states);
        let adds = content.columns.clone();
        plan.check_input = Some(Arc::new(move |_| Ok(ColumnUse { reads: Vec::new(), adds: adds.clone() })));
        for state in earlier {
            plan.states.get_or_insert_default().push(state);
        }
        SettingError::unless(
            plan.states.is_none() || content.batch_type == BatchType::Events,
            "event_states",
            "it gives no events",
        )
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let (compiled, state) = self.final_state()?;
        let repeats = context.counter(counters::FLEET_REPEATS);
        let queue = Queue::of_final(state);
        let batch_type = compiled.contents[state].batch_type;
        let compiled = Arc::clone(compiled);
        let sent_type = compiled.contents[&compiled.automaton.start].batch_type;
        // Registering this counter makes the totals list the actor as an event finder, even if every packet
        // is set aside and no event arrives.
        if sent_type == BatchType::Hits && batch_type == BatchType::Events {
            context.counter(counters::EVENTS_FOUND);
        }
        let stop_condition =
            if self.stop_at_end { StopCondition::JobEnds } else { StopCondition::GraphStops };
        PacketReader::open(
            batch_type,
            stop_condition,
            Some(&Arc::clone(&compiled)),
            &self.nats,
            context,
            async move |io, inbox| {
                let name = &compiled.automaton.application;
                let member = Member::new(None, Role::Receiver, vec![format!("{name}:{}", queue.state)]);
                let broker = tokio::select! {
                    broker = io.connect() => broker,
                    () = inbox.closed() => return Ok(()),
                };
                let application = Application::new(&broker, name);
                let mut collector = Collector {
                    application: &application,
                    node: &member.name,
                    queue,
                    batch_type,
                    sequencer: Sequencer::default(),
                    held: HashSet::new(),
                    nothing_in_transit_since: None,
                    repeats,
                };
                io.run_as_member(
                    &application,
                    &queues(&compiled),
                    &member,
                    collector.run(stop_condition, io, &inbox),
                )
                .await;
                Ok(())
            },
        )
    }
}

/// One copy of a packet, with the handle that acknowledges it to the NATS server.
type LeasedCopy = (Packet, LeasedPacket);

/// Runs on the I/O thread: takes packets from a final state's queue, and passes them to the graph in order.
struct Collector<'a> {
    application: &'a Application,
    node: &'a str,
    queue: Queue,
    batch_type: BatchType,
    sequencer: Sequencer<LeasedCopy>,
    /// The JetStream sequence numbers of the packets that the sequencer holds.
    held: HashSet<u64>,
    /// When a check first found no packet in transit. It is reset each time a packet is delivered.
    nothing_in_transit_since: Option<Instant>,
    repeats: Counter,
}

impl Collector<'_> {
    async fn run(&mut self, stop_condition: StopCondition, io: &IoContext, inbox: &Inbox) {
        let checkpoint =
            Checkpoint::new(&self.application.store.broker, &self.application.name, &self.queue.state);
        self.sequencer.next_sequence = io.wait(checkpoint.read()).await;
        if let Some(next_sequence) = self.collect(stop_condition, io, inbox).await {
            io.wait(checkpoint.write(&next_sequence)).await;
        }
    }

    /// Delivers packets to the graph. If the graph stops before the job ends, returns the sequence number of
    /// each job's next undelivered packet.
    async fn collect(
        &mut self,
        stop_condition: StopCondition,
        io: &IoContext,
        inbox: &Inbox,
    ) -> Option<BTreeMap<u128, u64>> {
        let consumer = io.wait(self.application.consumer(&self.queue)).await;
        let mut arrivals = pin!(arrivals(&consumer));
        loop {
            let next_sequence = self.sequencer.next_sequence.clone();
            let OrderedPacket { copies, is_new_job, lost, lost_copies } = tokio::select! {
                ordered = io.wait(self.next(&mut arrivals)) => ordered,
                () = inbox.closed() => return Some(next_sequence),
            };
            let (copies, leases): (Vec<Packet>, Vec<LeasedPacket>) = copies.into_iter().unzip();
            let is_last = copies.iter().any(|copy| copy.header.is_last);
            copies.iter().for_each(|copy| io.count(copy.batches.len()));
            if !inbox.send(OrderedPacket { copies, is_new_job, lost, lost_copies }).await {
                return Some(next_sequence);
            }
            for leased in leases {
                self.held.remove(&leased.stream_sequence());
                io.wait(leased.acknowledge()).await;
            }
            match (is_last, stop_condition) {
                (true, StopCondition::JobEnds) => return None,
                (true, _) => self.sequencer.end_job(),
                (false, _) => {}
            }
        }
    }

    async fn next(
        &mut self,
        arrivals: &mut (impl StreamExt<Item = Option<LeasedPacket>> + Unpin),
    ) -> OrderedPacket<LeasedCopy> {
        let mut nothing_is_coming = false;
        loop {
            if let Some(ordered) = self.sequencer.next(nothing_is_coming) {
                self.nothing_in_transit_since = None;
                return ordered;
            }
            match arrivals.next().await.flatten() {
                Some(leased) => self.accept(leased).await,
                None => nothing_is_coming = self.is_awaited_packet_lost().await,
            }
        }
    }

    async fn accept(&mut self, leased: LeasedPacket) {
        let stream_sequence = leased.stream_sequence();
        let broker = &self.application.store.broker;
        if self.held.contains(&stream_sequence) {
            return;
        }
        let Some(bytes) = leased.bytes().await else { return leased.acknowledge().await };
        let unwanted = match self.read(&bytes) {
            Ok((packet, paths)) => {
                let repeat =
                    self.sequencer.insert(packet.header.id, packet.header.path(), paths, (packet, leased));
                self.repeats.add(repeat.is_some().into());
                repeat.map(|(_, leased)| leased)
            }
            Err(why) => {
                let application = self.application.name.clone();
                let state = self.queue.state.clone();
                let reason = SetAsideReason {
                    application,
                    state,
                    function: None,
                    node: self.node.to_owned(),
                    why: short_line(why),
                };
                DeadLetters::new(broker).put(&reason, bytes).await;
                Some(leased)
            }
        };
        match unwanted {
            Some(leased) => leased.acknowledge().await,
            None => drop(self.held.insert(stream_sequence)),
        }
    }

    /// Parses a packet, and checks that it belongs in this queue. Also returns how many copies of it should
    /// arrive.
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
            header.set_aside_reason.is_some() || header.batch_type == self.batch_type,
            "it holds {}",
            header.batch_type.data().name
        );
        let paths = automaton
            .paths()
            .into_iter()
            .find(|(state, _)| *state == header.state)
            .map_or(1, |(_, paths)| paths);
        Ok((packet, paths))
    }

    /// Whether the packet that the held packets are waiting for is lost, which means that it is in no queue.
    /// A packet leaves a queue only after it has entered the next one, and the sender stores packets in
    /// order, so one snapshot of all the queues cannot miss a packet in transit.
    async fn is_awaited_packet_lost(&mut self) -> bool {
        let backlog =
            if self.held.is_empty() { None } else { self.application.backlog().await.ok().flatten() };
        let is_coming = |(queue, &count): (&Queue, &u64)| {
            queue.function.is_some() || (*queue == self.queue && count > self.held.len() as u64)
        };
        backlog.is_some_and(|backlog| !backlog.packets.iter().any(is_coming))
            && self.nothing_in_transit_since.get_or_insert_with(Instant::now).elapsed()
                >= LOSS_CONFIRMATION_TIME
    }
}

/// An endless stream of a queue's packets, with a `None` at the end of each pull request.
fn arrivals(consumer: &QueueConsumer) -> impl StreamExt<Item = Option<LeasedPacket>> {
    let pull =
        async |()| consumer.pull(PULL_PACKETS).await.map(Some).chain(futures_util::stream::iter([None]));
    futures_util::stream::repeat(()).then(pull).flatten()
}
