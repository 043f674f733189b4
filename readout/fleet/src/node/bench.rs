//! One transition: a packet goes through an engine, as a small run of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow, ensure};
use bytes::Bytes;
use readout_api::Context;
use readout_codec::Unpacker;
use readout_console::log::Level;
use readout_data::State;
use readout_runtime::{AnyBatch, AnyEngine, Control, Extent};
use readout_store::Store;

use super::OfferedFunctions;
use crate::automaton::{self, Automaton, Function, Step};
use crate::nats::Queue;
use crate::packet::{self, Header, Hop, Packet};
use crate::{code, sha256};

/// How long a user's program may take over one batch.
const PROGRAM_DEADLINE: Duration = Duration::from_secs(30);
const MAX_REMARKS: usize = 16;

pub type Packets = Vec<(Header, Bytes)>;

pub enum Failure {
    /// No other try could go better.
    Refused(Error),
    /// The engine has failed, perhaps only this once.
    Failed(Error),
}

/// A packet that its automaton lets go through the function of the queue that it was in.
pub struct Job {
    packet: Packet,
    pub automaton: Automaton,
    function: String,
}

/// An engine that is kept from one packet to the next, for as long as they ask for the same.
pub struct Bench {
    made_for: (String, Vec<String>),
    step: Step,
    context: Context,
    logic: AnyEngine,
    unpacker: Unpacker,
}

impl Job {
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

    pub fn is_blank(&self) -> bool {
        self.packet.header.fault.is_some()
    }

    /// What goes on in place of a packet that has been set aside, so that no bridge waits for it.
    pub fn blanks(&self, node: &str, why: Option<&str>) -> Packets {
        let mut header = Header { counts: Default::default(), ..self.packet.header.clone() };
        header.fault = header.fault.or(why.map(|why| format!("`{}` on {node}: {why}", self.function)));
        self.targets()
            .iter()
            .map(|state| self.next(&header, state, (node, None), &self.packet.extent.dropped(), &[]))
            .collect()
    }

    /// A packet for each state that the transition leads to. After a failure the engine is not used again.
    pub fn advance(
        &self,
        bench: &mut Option<Bench>,
        offers: &OfferedFunctions,
        node: &str,
    ) -> Result<Packets, Failure> {
        let header = &self.packet.header;
        let kept = bench.take().filter(|Bench { made_for, .. }| {
            (&made_for.0, &made_for.1) == (&header.automaton, &header.labels)
        });
        let mut own = kept.map_or_else(|| self.prepare(offers), Ok)?;
        let packets = self.work(&mut own, node)?;
        *bench = Some(own);
        Ok(packets)
    }

    fn targets(&self) -> &[String] {
        self.automaton.targets(&self.packet.header.state, &self.function)
    }

    fn next(
        &self,
        header: &Header,
        state: &str,
        (node, events): (&str, Option<u64>),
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
        header.code.retain(|_| !self.automaton.is_final(state));
        let bytes = header.write(extent, batches);
        (header, bytes)
    }

    fn prepare(&self, offers: &OfferedFunctions) -> Result<Bench, Failure> {
        let (step, context) = self.plan(offers).map_err(Failure::Refused)?;
        let logic = (step.plan.open)(&context).map_err(|error| Failure::Failed(Error::from_boxed(error)))?;
        let made_for = (self.packet.header.automaton.clone(), self.packet.header.labels.clone());
        Ok(Bench { made_for, step, context, logic, unpacker: Unpacker::default() })
    }

    /// Nothing in the packet is acted on before it is known to be what the operator has allowed.
    fn plan(&self, offers: &OfferedFunctions) -> Result<(Step, Context)> {
        let header = &self.packet.header;
        let map = self.automaton.detector.as_ref();
        let function = Function::new(&self.automaton.functions[&self.function], &offers.engines)?;
        ensure!(offers.has(&function.need()), "it needs {}, which is not allowed here", function.need());
        ensure!(map.is_none_or(|map| !map.contains_key("file")), "its `detector` names a file");
        let checked_map = map.map(|map| automaton::detector(map, &offers.engines)).transpose()?;
        let detector = checked_map.and_then(|(detector, _)| detector);
        let mut step = function.plan(detector.as_deref())?;
        if let Some(hash) = function.code() {
            let module =
                offers.modules.get(hash).or(header.code.iter().find(|module| sha256(module) == hash));
            let module = module.context("its code is not in it, and this node was not given the file")?;
            code::supply(&mut step.plan, module, offers.limits).map_err(Error::from_boxed)?;
        }
        ensure!(header.labels.len() <= 4096, "it lists too many states of events");
        let mut states = readout_api::declare_states("labels", &header.labels)?;
        let own = step.plan.states.iter().flat_map(|own| own.iter().chain([&State::NONE]));
        states.extend(Vec::from_iter(own.filter(|state| !states.contains(state))));
        let context = Context {
            name: self.function.as_str().into(),
            counters: Default::default(),
            notices: Default::default(),
            store: Arc::new(Store::new(Default::default())),
            keeps_runs: false,
            source: "".into(),
            is_run_kept: false,
            is_service: false,
            outputs: Default::default(),
            is_live: false,
            states,
            detector,
            monitors: Default::default(),
            deadline: PROGRAM_DEADLINE,
            run_requests: Default::default(),
            stop: Default::default(),
            event_ids: Default::default(),
        };
        Ok((step, context))
    }

    fn work(&self, bench: &mut Bench, node: &str) -> Result<Packets, Failure> {
        let Bench { step, context, logic, unpacker, .. } = bench;
        let Step { takes, gives, .. } = &*step;
        let mut header = self.packet.header.clone();
        let mut rest = &self.packet.batches[..];
        if header.freight != *takes {
            return Err(Failure::Refused(anyhow!(
                "it holds {}, which its function does not take",
                header.freight.data().name
            )));
        }
        let first_id = packet::first_event_id(header.hops.len());
        let mut events = 0;
        let mut extent = Extent::default();
        let mut loads = vec![Vec::new(); self.targets().len()];
        let mut give = |output: readout_runtime::Result<Option<AnyBatch>>| {
            let output = output.map_err(|error| Failure::Failed(Error::from_boxed(error)))?;
            if let Some(batch) = output.as_ref().filter(|_| step.makes_events()) {
                events += batch.number(first_id + events);
            }
            for (batch, (state, load)) in output.iter().cycle().zip(self.targets().iter().zip(&mut loads)) {
                readout_codec::pack(batch, step.label(state), self.automaton.escort(state), load);
                if load.len() > packet::MAX_LOAD_BYTES {
                    return Err(Failure::Refused(anyhow!("what comes of it is too large for a packet")));
                }
            }
            output.iter().for_each(|batch| packet::extend(&mut extent, batch.extent()));
            Ok(())
        };
        if let Some(run) = header.run {
            give(logic.control(Control::RunStart(run.local())))?;
            while !rest.is_empty() {
                let batch = unpacker.unpack(*takes, self.packet.layout, &mut rest);
                let batch =
                    batch.map_err(|why| Failure::Refused(anyhow!("a batch in it is wrong: {why}")))?;
                give(logic.process(&batch).map(Some))?;
            }
            give(logic.control(Control::RunEnd))?;
        }

        header.freight = *gives;
        header.labels = context.states.iter().map(|state| state.as_str().to_owned()).collect();
        header.counts.extend(context.counters.settle());
        let remarks = std::iter::from_fn(|| context.notices.take());
        header.remarks.extend(remarks.map(|notice| (notice.level > Level::Info, notice.text)));
        header.remarks.truncate(MAX_REMARKS);
        Ok(self
            .targets()
            .iter()
            .zip(loads)
            .map(|(state, load)| self.next(&header, state, (node, Some(events)), &extent, &load))
            .collect())
    }
}
