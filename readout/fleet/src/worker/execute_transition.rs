//! Executes one transition of an automaton: passes a packet's batches through the function's engine. The
//! engine sees each packet as a short run of its own.

use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow, ensure};
use bytes::Bytes;
use readout_api::Context;
use readout_codec::Unpacker;
use readout_console::log::Level;
use readout_data::{Column, State};
use readout_runtime::{AnyBatch, AnyEngine, Control, Extent};

use super::OfferedFunctions;
use crate::automaton::{self, Automaton, Function, PlannedFunction};
use crate::nats::Queue;
use crate::packet::{self, Header, Hop, Packet};
use crate::{sha256, wasm};

/// How long a user's program may take on one batch.
const PROGRAM_DEADLINE: Duration = Duration::from_secs(30);
/// The most log messages that a packet carries back from its functions.
const MAX_MESSAGES: usize = 16;

/// Encoded packets, each with its header.
pub type Packets = Vec<(Header, Bytes)>;

pub enum Failure {
    /// The packet cannot be processed, and a retry would not help.
    Refused(Error),
    /// The engine failed, and a retry might succeed.
    Failed(Error),
}

/// A packet with the function to apply to it. The packet's automaton has been checked to allow that function.
pub struct PacketTask {
    packet: Packet,
    pub automaton: Automaton,
    function: String,
}

/// An open engine, which is reused for as long as packets have the same automaton and event states.
pub struct CachedEngine {
    automaton: String,
    event_states: Vec<String>,
    /// The added columns of the engine's output.
    columns: Vec<Column>,
    planned: PlannedFunction,
    context: Context,
    engine: AnyEngine,
    unpacker: Unpacker,
}

impl PacketTask {
    pub fn read(bytes: &Bytes, application: &str, queue: &Queue) -> Result<Self> {
        let packet = Packet::read(bytes)?;
        let function = queue.function.clone().unwrap_or_default();
        let automaton = packet.header.check()?;
        let Header { state, needs, .. } = &packet.header;
        let belongs =
            automaton.application == application && Queue::after(state, &automaton, needs).contains(queue);
        ensure!(belongs, "its automaton does not send it to `{function}` of {application}");
        Ok(Self { packet, automaton, function })
    }

    pub fn is_placeholder(&self) -> bool {
        self.packet.header.set_aside_reason.is_some()
    }

    /// Makes empty placeholder packets to send on in place of a packet that could not be processed, so that
    /// no receiver waits for the original.
    pub fn placeholders(&self, node: &str, why: Option<&str>) -> Packets {
        let mut header = Header { counts: Default::default(), ..self.packet.header.clone() };
        header.set_aside_reason =
            header.set_aside_reason.or(why.map(|why| format!("`{}` on {node}: {why}", self.function)));
        self.targets()
            .iter()
            .map(|state| self.encode_for(&header, state, node, None, &self.packet.extent.dropped(), &[]))
            .collect()
    }

    /// Runs the function, and returns a packet for each of the transition's target states. After a failure,
    /// the engine is removed from `cache`.
    pub fn advance(
        &self,
        cache: &mut Option<CachedEngine>,
        offers: &OfferedFunctions,
        node: &str,
    ) -> Result<Packets, Failure> {
        let header = &self.packet.header;
        let reusable = cache.take().filter(|cached| {
            cached.automaton == header.automaton
                && cached.event_states == header.event_states
                && cached.context.upstream.columns == header.event_columns
        });
        let mut cached = reusable.map_or_else(|| self.open_engine(offers), Ok)?;
        let packets = self.run_engine(&mut cached, node)?;
        *cache = Some(cached);
        Ok(packets)
    }

    fn targets(&self) -> &[String] {
        self.automaton.targets(&self.packet.header.state, &self.function)
    }

    /// Encodes the packet that goes to `state`, with this transition added to its hops.
    fn encode_for(
        &self,
        header: &Header,
        state: &str,
        node: &str,
        events: Option<u64>,
        extent: &Extent,
        batches: &[u8],
    ) -> (Header, Bytes) {
        let mut header = Header { state: state.to_owned(), ..header.clone() };
        header.hops.push(Hop {
            function: self.function.clone(),
            state: state.to_owned(),
            node: node.to_owned(),
            events,
        });
        if self.automaton.is_final(state) {
            header.modules.clear();
        }
        let bytes = header.write(extent, batches);
        (header, bytes)
    }

    fn open_engine(&self, offers: &OfferedFunctions) -> Result<CachedEngine, Failure> {
        let (planned, context) = self.plan(offers).map_err(Failure::Refused)?;
        let (_, columns) =
            planned.plan.connect(&context.upstream).map_err(|error| Failure::Refused(error.into()))?;
        let engine =
            (planned.plan.open)(&context).map_err(|error| Failure::Failed(Error::from_boxed(error)))?;
        let automaton = self.packet.header.automaton.clone();
        let event_states = self.packet.header.event_states.clone();
        Ok(CachedEngine {
            automaton,
            event_states,
            columns,
            planned,
            context,
            engine,
            unpacker: Unpacker::default(),
        })
    }

    /// Checks the function's settings, and builds the context for opening its engine. No setting in the
    /// packet is acted on until the function is known to be one that the operator allows.
    fn plan(&self, offers: &OfferedFunctions) -> Result<(PlannedFunction, Context)> {
        let header = &self.packet.header;
        let map = self.automaton.detector.as_ref();
        let function = Function::new(&self.automaton.functions[&self.function], &offers.engines)?;
        ensure!(offers.has(&function.need()), "it needs {}, which is not allowed here", function.need());
        ensure!(map.is_none_or(|map| !map.contains_key("file")), "its `detector` names a file");
        let checked_map = map.map(|map| automaton::detector(map, &offers.engines)).transpose()?;
        let channel_map = checked_map.and_then(|(channel_map, _)| channel_map);
        let mut planned = function.plan()?;
        if let Some(hash) = function.module_hash() {
            let module =
                offers.modules.get(hash).or(header.modules.iter().find(|module| sha256(module) == hash));
            let module = module.context("its code is not in it, and this node was not given the file")?;
            wasm::supply_module(&mut planned.plan, module, offers.limits).map_err(Error::from_boxed)?;
        }
        ensure!(header.event_states.len() <= 4096, "it lists too many states of events");
        let mut states = readout_api::declare_states("labels", &header.event_states)?;
        let upstream = automaton::function_input(channel_map, &states, &header.event_columns);
        let assigned = planned.plan.states.iter().flat_map(|states| states.iter().chain([&State::NONE]));
        let added: Vec<_> = assigned.filter(|state| !states.contains(state)).collect();
        states.extend(added);
        let context =
            Context { states, upstream, deadline: PROGRAM_DEADLINE, ..Context::detached(&self.function) };
        Ok((planned, context))
    }

    fn run_engine(&self, cached: &mut CachedEngine, node: &str) -> Result<Packets, Failure> {
        let CachedEngine { columns, planned, context, engine, unpacker, .. } = cached;
        let PlannedFunction { takes, gives, .. } = &*planned;
        let mut header = self.packet.header.clone();
        let mut rest = &self.packet.batches[..];
        if header.batch_type != *takes {
            return Err(Failure::Refused(anyhow!(
                "it holds {}, which its function does not take",
                header.batch_type.data().name
            )));
        }
        let first_id = packet::first_event_id(header.hops.len());
        let mut events = 0;
        let mut extent = Extent::default();
        let mut payloads = vec![Vec::new(); self.targets().len()];
        let mut add_output = |output: readout_runtime::Result<Option<AnyBatch>>| {
            let output = output.map_err(|error| Failure::Failed(Error::from_boxed(error)))?;
            let Some(batch) = &output else { return Ok(()) };
            if planned.makes_events() {
                events += batch.number(first_id + events);
            }
            for (state, payload) in self.targets().iter().zip(&mut payloads) {
                readout_codec::pack(batch, planned.event_state(state), self.automaton.escort(state), payload);
                if payload.len() > packet::MAX_PAYLOAD_BYTES {
                    return Err(Failure::Refused(anyhow!("its function's output is too large for a packet")));
                }
            }
            packet::extend_extent(&mut extent, batch.extent());
            Ok(())
        };
        if let Some(run) = header.run {
            add_output(engine.control(Control::RunStart(run.local())))?;
            while !rest.is_empty() {
                let batch = unpacker.unpack(*takes, self.packet.layout, &mut rest);
                let batch =
                    batch.map_err(|why| Failure::Refused(anyhow!("a batch in it is wrong: {why}")))?;
                add_output(engine.process(&batch).map(Some))?;
            }
            add_output(engine.control(Control::RunEnd))?;
        }

        header.batch_type = *gives;
        header.event_states = context.states.iter().map(|state| state.as_str().to_owned()).collect();
        header.event_columns.clone_from(columns);
        header.counts.extend(context.counters.take_increments());
        let messages = std::iter::from_fn(|| context.notices.take());
        header.messages.extend(messages.map(|notice| (notice.level > Level::Info, notice.text)));
        header.messages.truncate(MAX_MESSAGES);
        Ok(self
            .targets()
            .iter()
            .zip(payloads)
            .map(|(state, payload)| self.encode_for(&header, state, node, Some(events), &extent, &payload))
            .collect())
    }
}
