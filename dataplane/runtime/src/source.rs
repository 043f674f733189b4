//! The trait that sources implement, and the outlet through which they send batches into the graph.

use std::os::fd::RawFd;
use std::sync::Arc;

use crate::feeder::{Feeder, FeederHost, FeederThread};
use crate::ring::{Message, RingMeter};
use crate::station_outputs::Outputs;
use crate::station_reporter::Reporter;
use crate::{AnyBatch, Batch, Counters, Draft, Extent, Missed, Poll, Pool, Report, Result, Run, Thread};

/// A ring counts as congested when more than this many messages are waiting in it.
const CONGESTION_THRESHOLD: u64 = 8;

/// What a source does when a branch of the graph has no room for the next batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overload {
    /// The source waits. This suits data that is not lost by waiting, such as a file's.
    Wait,
    /// The batch is dropped for that branch, which receives an empty batch for the same time in its place.
    Shed,
    /// If the source feeds several branches, batches are dropped for the slow one. If it feeds only one, the
    /// source waits, because the remote sender can be slowed and no other branch suffers.
    ShedIfShared,
}

/// Brings batches into the graph.
pub trait Source: Send + 'static {
    /// The type of the batches.
    type Output: Batch + Default;

    /// Does a bounded amount of work without waiting. Once `stopping` is set, the source should send what it
    /// holds and soon return [`Poll::Done`].
    fn poll(&mut self, outlet: &mut Outlet<'_, Self::Output>, stopping: bool) -> Result<Poll>;

    /// What the source does when a branch of the graph has no room for the next batch.
    fn overload(&self) -> Overload {
        Overload::Wait
    }

    /// Calls `watch` with each file descriptor that becomes readable when the source has work. The thread
    /// polls these descriptors while it sleeps.
    fn descriptors(&self, _watch: &mut dyn FnMut(RawFd)) {}
}

/// The part of an [`Outlet`] that does not depend on the type of batch. It borrows from the source's station.
pub(crate) struct AnyOutlet<'a> {
    pub outputs: &'a mut Outputs,
    pub reporter: &'a mut Reporter,
    pub counters: &'a Counters,
    /// The rings that are checked for congestion: the source's output rings, and the rings further downstream
    /// that may drop batches.
    pub watched_rings: &'a [Arc<RingMeter>],
    /// The end time of the last batch that the source has sent in the current run.
    pub reached_ns: &'a mut i64,
    pub feeder_host: Option<&'a FeederHost>,
}

impl AnyOutlet<'_> {
    pub fn end_run(&mut self) {
        if let Some(run) = &self.reporter.run {
            self.reporter.report(|_| Report::Ended(run.id));
        }
        self.reporter.leave_run(self.counters);
        self.outputs.send_control(Message::RunEnd);
        *self.reached_ns = 0;
    }
}

/// What a source uses to start and end runs, and to send batches into the graph.
pub struct Outlet<'a, T> {
    pub(crate) pool: &'a mut Pool<T>,
    pub(crate) station: AnyOutlet<'a>,
}

impl<T: Batch + Default> Outlet<'_, T> {
    /// Takes an empty batch from the source's pool.
    #[inline]
    pub fn draft(&mut self) -> Draft<T> {
        self.pool.draft()
    }

    /// Sends a batch to every branch.
    #[inline]
    pub fn send(&mut self, batch: Draft<T>) {
        self.forward(batch.share().0);
    }

    /// Sends a finished batch, which may come from any pool, to every branch.
    #[inline]
    pub fn forward(&mut self, batch: AnyBatch) {
        *self.station.reached_ns = batch.extent().time_ns.end;
        self.station.reporter.stopwatch.measure(batch.extent());
        self.station.outputs.send_data(batch);
    }

    /// Reports a span of the current run that never reached the source. `extent` gives the span's times, and
    /// counts its frames and hits as dropped.
    pub fn report_missing(&mut self, extent: Extent) {
        let reporter = &*self.station.reporter;
        if let Some(run) = &reporter.run {
            let missed = Missed { input: None, bypassed: false, items: extent.dropped_hits, extent };
            reporter.report(|actor| Report::Missed(actor, run.id, missed));
        }
    }

    /// Begins a run. A source must send batches only within a run.
    pub fn start_run(&mut self, run: Run) {
        let run = self.station.reporter.open_run(run);
        self.station.outputs.send_control(Message::RunStart { run, under_way: false });
    }

    /// Ends the run. The source must first bring its counters up to date.
    pub fn end_run(&mut self) {
        self.station.end_run();
    }

    /// Starts a thread that receives data for this source. The source must keep the result for as long as it
    /// wants the data.
    pub fn start_feeder(&self, thread: Thread, feeder: impl Feeder) -> Result<FeederThread> {
        Ok(self.station.feeder_host.ok_or("the source is on no thread")?.spawn(thread, feeder)?)
    }

    /// The fill of the fullest ring in any branch, from 0 to 1.
    pub fn fill(&self) -> f32 {
        let fills =
            self.station.watched_rings.iter().map(|meter| meter.waiting() as f32 / meter.capacity() as f32);
        fills.fold(0.0, f32::max)
    }

    /// Whether some branch is falling behind. The source should then send larger batches, less often.
    pub fn is_congested(&self) -> bool {
        self.station.watched_rings.iter().any(|meter| meter.waiting() > CONGESTION_THRESHOLD)
    }
}
