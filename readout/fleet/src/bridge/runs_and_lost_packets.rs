//! A receiving bridge's output to its graph. It starts and ends runs, and passes on empty batches in place of
//! lost packets.

use readout_api::{Context, counters};
use readout_codec::{BatchType, Unpacker};
use readout_console::log::Level;
use readout_runtime::{AnyBatch, Extent, Outlet, Run, RunId, Splicer};
use readout_wire::FRAME_NS;

use super::event_ids::EventNumbers;
use super::flag_events_near_gaps::GapFlagger;
use super::receive_counters::ReceiveCounters;
use crate::automaton::CompiledAutomaton;
use crate::packet::{self, Packet, SentTotals, StreamPosition};

/// Passes a receiving bridge's batches to its graph, and tracks the open run and how far its data has got.
pub struct RunOutput {
    context: Context,
    /// Whether the bridge keeps running after a sender has finished, to serve the next sender.
    is_service: bool,
    /// The previous packet's position within its sender's data.
    pub position: Option<StreamPosition>,
    /// The end time of the data passed on in the open run. `None` if no run is open.
    pub reached_ns: Option<i64>,
    pub numbers: EventNumbers,
    pub gap_flagger: GapFlagger,
    pub unpacker: Unpacker,
    pub splicer: Splicer,
    pub counters: ReceiveCounters,
}

impl RunOutput {
    /// `compiled` is `None` for the replay of an archive, which has no functions.
    pub fn new(
        batch_type: BatchType,
        compiled: Option<&CompiledAutomaton>,
        is_service: bool,
        context: &Context,
    ) -> Self {
        // Lost data is an error for a bridge that serves only one sender. A service keeps running, so it
        // raises an alarm.
        let fault_level = if is_service { Level::Alarm } else { Level::Error };
        Self {
            context: context.clone(),
            is_service,
            position: None,
            reached_ns: None,
            numbers: compiled
                .map(|compiled| EventNumbers::new(compiled, context.event_ids))
                .unwrap_or_default(),
            gap_flagger: GapFlagger::new(compiled.and_then(|compiled| compiled.window_ns)),
            unpacker: Unpacker::default(),
            splicer: Splicer::new(batch_type.data()),
            counters: ReceiveCounters::new(context, fault_level),
        }
    }

    /// Ends and starts runs as needed to reach the run of `packet`. `are_lost` says that earlier packets were
    /// lost, in which case empty batches are passed on in place of their data.
    pub fn catch_up(&mut self, out: &mut Outlet<'_, ()>, packet: &Packet, are_lost: bool) {
        let run = packet.header.run.map(packet::Run::local);
        let last = std::mem::replace(&mut self.position, packet.header.position);
        let Some(position) = packet.header.position else {
            // A version 1 packet has no position. So if time goes backwards after a loss, assume that the
            // packet that ended the run was among those lost.
            if run.is_none() || (are_lost && self.reached_ns > Some(packet.extent.time_ns.start)) {
                self.end_run(out);
            }
            if let Some(run) = run {
                self.start_run(out, run);
            }
            return;
        };
        let mut seen = last.map(|last| last.after).unwrap_or_default();
        if seen.hits < position.before_run.hits {
            self.numbers.skip(false);
        }
        if run.is_none() || last.is_none_or(|last| last.runs != position.runs) {
            // A service that has just started reports no earlier runs as lost, because it may have received
            // them before it was restarted.
            if are_lost && (last.is_some() || !self.is_service) {
                self.report_lost_runs(out, seen, position.before_run, run);
            }
            self.end_run(out);
            seen = SentTotals { time_ns: position.run_start_ns, ..position.before_run };
        }
        let Some(run) = run else { return };
        if self.reached_ns.is_none() {
            self.context.store.inherit_number(&self.context.source, run.id, position.run);
        }
        self.start_run(out, run);
        if seen.hits < position.before.hits {
            self.numbers.skip(true);
        }
        if are_lost {
            let from_ns = self.reached_ns.unwrap_or(0).max(position.run_start_ns);
            self.report_lost_range(out, SentTotals { time_ns: from_ns, ..seen }, position.before);
        }
    }

    /// Reports the data that was lost from earlier runs. The loss is attributed to the open run or, if none
    /// is open, to a run that is started for the purpose.
    fn report_lost_runs(
        &mut self,
        out: &mut Outlet<'_, ()>,
        from: SentTotals,
        to: SentTotals,
        next: Option<Run>,
    ) {
        if to.frames <= from.frames {
            return;
        }
        // The lost runs' frame length is unknown, so that of the next run is assumed, or else the usual one.
        let frame_ns = next.map_or(FRAME_NS, |run| run.frame_ns);
        let span_ns = ((to.frames - from.frames) as i64).saturating_mul(frame_ns.into());
        let time_ns = self.reached_ns.filter(|&reached_ns| reached_ns > 0);
        let time_ns = time_ns.unwrap_or((to.time_ns - span_ns).max(0));
        self.start_run(out, Run { id: RunId::unique(), number: None, frame_ns, under_way: false });
        self.report_lost_range(out, SentTotals { time_ns, ..from }, to);
    }

    /// Counts the data sent between `from` and `to` as lost, and passes on an empty batch in its place.
    fn report_lost_range(&mut self, out: &mut Outlet<'_, ()>, from: SentTotals, to: SentTotals) {
        let extent = Extent {
            time_ns: from.time_ns..to.time_ns.max(from.time_ns),
            dropped_frames: to.frames.saturating_sub(from.frames),
            dropped_hits: to.hits.saturating_sub(from.hits),
            ..Extent::default()
        };
        if extent.dropped_frames + extent.dropped_hits > 0 {
            self.counters.add(counters::FLEET_HITS, extent.dropped_hits);
            self.counters.count_loss(out, extent.clone());
            self.forward_empty(out, extent);
        }
    }

    /// Passes on an empty batch for missing data, and flags the events near it.
    pub fn forward_empty(&mut self, out: &mut Outlet<'_, ()>, mut extent: Extent) {
        if !extent.time_ns.is_empty() {
            extent.gaps.insert(extent.time_ns.clone());
            self.gap_flagger.mark(&extent.time_ns, &mut self.unpacker);
            let empty = self.splicer.splice(extent, Vec::new());
            self.forward(out, empty);
        }
    }

    /// Queues a batch, and passes on each queued batch whose events are too old to be near any future gap.
    pub fn forward(&mut self, out: &mut Outlet<'_, ()>, batch: AnyBatch) {
        let end_ns = batch.extent().time_ns.end;
        self.reached_ns = Some(end_ns);
        self.gap_flagger.push(batch, &mut self.unpacker);
        while let Some(batch) = self.gap_flagger.pop(end_ns) {
            out.forward(batch);
        }
    }

    /// Starts `run`, unless a run is already open.
    fn start_run(&mut self, out: &mut Outlet<'_, ()>, run: Run) {
        if self.reached_ns.is_none() {
            self.reached_ns = Some(readout_codec::MIN_TIME_NS);
            self.counters.add(counters::FLEET_RUNS, 1);
            self.numbers.start_run();
            out.start_run(run);
        }
    }

    pub fn end_run(&mut self, out: &mut Outlet<'_, ()>) {
        if self.reached_ns.take().is_some() {
            self.gap_flagger.finish().for_each(|batch| out.forward(batch));
            out.end_run();
        }
    }
}
