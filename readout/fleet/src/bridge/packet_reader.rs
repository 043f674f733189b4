//! Unpacks the packets that a receiving bridge gets into batches for its graph.

use std::os::fd::RawFd;

use readout_api::{Context, counters};
use readout_codec::BatchType;
use readout_console::log::Level;
use readout_runtime::{AnyBatch, AnyEngine, Counts, Extent, Outlet, Poll, Result, Source};
use tokio::sync::mpsc::error::TryRecvError;

use super::event_ids::HopIds;
use super::nats_thread::{IoContext, IoThread};
use super::received_packet_channel::{self, Inbox, InboxReceiver};
use super::reorder_packets::OrderedPacket;
use super::runs_and_lost_packets::RunOutput;
use crate::Servers;
use crate::automaton::CompiledAutomaton;
use crate::packet::Packet;

/// When a receiving bridge ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopCondition {
    /// The bridge serves one job (all the packets of one sender) after another, and ends when the graph
    /// stops.
    GraphStops,
    /// The bridge ends after its sender's last packet. It ignores a stop request, because that request also
    /// stops the sender, which then sends its last packet.
    JobEnds,
    /// The bridge ends when its I/O thread runs out of packets or the graph stops, whichever is first.
    InputEndsOrGraphStops,
}

/// A packet whose batches are being passed to the graph, one at each poll.
struct Delivery {
    /// Each copy of the packet, with its unread batches and its event ids. Placeholders, which stand for
    /// copies that could not be processed, are omitted.
    copies: Vec<(Packet, HopIds)>,
    extent: Extent,
    /// The total counts of frames and hits in the batches that have been passed on so far.
    delivered: Extent,
    /// The counts that the fleet's functions made while they processed this packet.
    counts: Counts,
    /// Whether any copy of the packet was set aside, lost or unreadable.
    is_incomplete: bool,
    ends_run: bool,
}

/// The source that a receiving bridge adds to the graph.
pub struct PacketReader {
    batch_type: BatchType,
    stop_condition: StopCondition,
    inbox: InboxReceiver,
    delivery: Option<Delivery>,
    output: RunOutput,
    io_thread: IoThread,
}

impl PacketReader {
    /// Returns a source that unpacks the packets that `collect` puts in the inbox. `collect` runs on the I/O
    /// thread.
    pub fn open(
        batch_type: BatchType,
        stop_condition: StopCondition,
        compiled: Option<&CompiledAutomaton>,
        servers: &Servers,
        context: &Context,
        collect: impl AsyncFnOnce(&IoContext, Inbox) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<AnyEngine> {
        let (sender, inbox) = received_packet_channel::channel()?;
        let output =
            RunOutput::new(batch_type, compiled, stop_condition == StopCondition::GraphStops, context);
        let io_thread = IoThread::start(servers, context, async move |io| collect(io, sender).await)?;
        Ok(AnyEngine::source(Self { batch_type, stop_condition, inbox, delivery: None, output, io_thread }))
    }

    /// Accounts for any data lost before the packet `ordered`, and then starts delivering that packet.
    fn begin_packet(&mut self, out: &mut Outlet<'_, ()>, ordered: OrderedPacket<Packet>) {
        let OrderedPacket { copies, is_new_job, lost, lost_copies } = ordered;
        let Some(first) = copies.first() else { return };
        if is_new_job {
            if self.output.reached_ns.is_some() {
                let text = "another sender has taken over in the middle of a run";
                self.output.counters.report(Level::Alarm, text);
            }
            self.output.end_run(out);
            self.output.position = None;
        }
        if lost > 0 {
            let packets = if lost == 1 { "a packet is".to_owned() } else { format!("{lost} packets are") };
            let text = format!("{packets} missing, and none is on its way");
            self.output.counters.count_fault(counters::FLEET_LOST, lost, &text);
        }
        self.output.catch_up(out, first, lost > lost_copies);
        let Some(run) = first.header.run else { return };
        if lost_copies > 0 {
            self.output.numbers.skip(true);
        }

        let mut delivery = Delivery {
            copies: Vec::new(),
            extent: first.extent.clone(),
            delivered: Extent::default(),
            counts: Counts::new(),
            is_incomplete: lost_copies > 0,
            ends_run: run.ends_here,
        };
        for (ids, copy) in self.output.numbers.reserve(&copies).into_iter().zip(copies) {
            if let Some(why) = &copy.header.set_aside_reason {
                let text = format!("a packet was set aside, and its data is missing: {why}");
                self.output.counters.count_fault(counters::FLEET_SET_ASIDE, 1, &text);
                delivery.is_incomplete = true;
                continue;
            }
            for (level, text) in copy.header.messages() {
                self.output.counters.report(level, text);
            }
            // Copies of a packet carry the same counts from before their paths forked. So a count replaces an
            // earlier one of the same name, and is not added to it.
            delivery.counts.extend(copy.header.counts.clone());
            delivery.copies.push((copy, ids));
        }
        self.delivery = Some(delivery);
    }

    /// Passes on the packet's next batch, or finishes the packet if it has no more.
    fn deliver_next_batch(&mut self, out: &mut Outlet<'_, ()>, mut delivery: Delivery) {
        if delivery.copies.iter().all(|(copy, _)| copy.batches.is_empty()) {
            return self.finish_packet(out, delivery);
        }
        match self.next_batch(&mut delivery) {
            Ok(batch) if batch.extent().time_ns.is_empty() && batch.count(None) == 0 => {}
            Ok(batch) => {
                if delivery.is_incomplete {
                    self.output.gap_flagger.mark(&batch.extent().time_ns, &mut self.output.unpacker);
                }
                delivery.delivered.add(batch.extent());
                self.output.forward(out, batch);
            }
            Err(why) => {
                let text = format!("skipped the rest of a packet, since a batch in it is wrong: {why}");
                self.output.counters.count_fault(counters::FLEET_LOST, 1, &text);
                delivery.copies.clear();
                delivery.is_incomplete = true;
            }
        }
        self.delivery = Some(delivery);
    }

    /// Returns the packet's next batch. If the packet has several copies or has lost one, all the batches of
    /// its copies are merged into one batch instead.
    fn next_batch(&mut self, delivery: &mut Delivery) -> Result<AnyBatch> {
        let batch = if let ([(copy, ids)], false) = (&mut delivery.copies[..], delivery.is_incomplete) {
            self.unpack(copy, ids)?
        } else {
            // If a copy is missing, an empty input stands in for it, so that the merged frames are not marked
            // intact.
            let mut inputs = vec![Vec::new(); usize::from(delivery.is_incomplete)];
            for (copy, ids) in &mut delivery.copies {
                let batches =
                    std::iter::from_fn(|| (!copy.batches.is_empty()).then(|| self.unpack(copy, ids)));
                inputs.push(batches.collect::<Result<_>>()?);
            }
            let extent =
                if delivery.is_incomplete { delivery.extent.dropped() } else { delivery.extent.clone() };
            self.output.splicer.splice(extent, inputs)
        };
        let time_ns = &batch.extent().time_ns;
        if self.output.reached_ns > Some(time_ns.start) && !(time_ns.is_empty() && batch.count(None) == 0) {
            return Err("it goes back in time".into());
        }
        Ok(batch)
    }

    fn unpack(&mut self, copy: &mut Packet, ids: &HopIds) -> Result<AnyBatch> {
        let mut rest = &copy.batches[..];
        let batch = self.output.unpacker.unpack(self.batch_type, copy.layout, &mut rest)?;
        copy.batches = copy.batches.slice(copy.batches.len() - rest.len()..);
        self.output.unpacker.renumber(batch, |id| self.output.numbers.id(id, ids))
    }

    /// Adds a delivered packet to the counters, passes on an empty batch for any data that it lacked, and
    /// ends the run if this was the run's last packet.
    fn finish_packet(&mut self, out: &mut Outlet<'_, ()>, delivery: Delivery) {
        let Delivery { extent, delivered, mut counts, is_incomplete, ends_run, .. } = delivery;
        let all = extent.dropped();
        let delivered = delivered.dropped();
        self.output.counters.add(counters::FLEET_HITS, all.dropped_hits);
        if is_incomplete {
            // At least one path through the automaton lost these hits, so they count as dropped, whatever the
            // other paths counted.
            counts.retain(|name, _| !name.starts_with("hits."));
            let rest = Extent {
                time_ns: self.output.reached_ns.unwrap_or(0).max(all.time_ns.start)..all.time_ns.end,
                dropped_frames: all.dropped_frames.saturating_sub(delivered.dropped_frames),
                dropped_hits: all.dropped_hits.saturating_sub(delivered.dropped_hits),
                ..Extent::default()
            };
            self.output.forward_empty(out, rest);
            self.output.counters.count_loss(out, all);
        } else if !counts.keys().any(|name| counters::HITS_DECODED.is(name)) {
            self.output.counters.count_hits(&extent);
        }
        self.output.counters.add_function_counts(&counts);
        if ends_run {
            self.output.end_run(out);
        }
    }

    /// Joins the I/O thread and ends the source. If the thread gave up before the sender's last packet came,
    /// one packet is counted as lost, though more may be.
    fn close(&mut self, out: &mut Outlet<'_, ()>) -> Result<Poll> {
        let result = self.io_thread.join();
        if result.is_err() && self.stop_condition == StopCondition::JobEnds {
            self.output.counters.add(counters::FLEET_LOST, 1);
            self.output.counters.add(counters::FLEET_ABANDONED, 1);
        }
        self.output.end_run(out);
        result.map(|()| Poll::Done)
    }
}

impl Source for PacketReader {
    /// The source needs no pool of its own, because its batches come from the unpacker's pools.
    type Output = ();

    fn poll(&mut self, out: &mut Outlet<'_, ()>, stopping: bool) -> Result<Poll> {
        if stopping && self.stop_condition != StopCondition::JobEnds {
            self.inbox.close();
        }
        if let Some(delivery) = self.delivery.take() {
            self.deliver_next_batch(out, delivery);
            return Ok(Poll::Busy);
        }
        match self.inbox.try_recv() {
            Ok(ordered) => self.begin_packet(out, ordered),
            Err(TryRecvError::Empty) => return Ok(Poll::Idle),
            Err(TryRecvError::Disconnected) => return self.close(out),
        }
        Ok(Poll::Busy)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        watch(self.inbox.descriptor());
    }
}
