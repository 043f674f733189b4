//! Packets into batches and runs: the half of a receiving bridge that is in the graph.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};
use readout_api::counters::{self, CounterName};
use readout_api::{Context, is_name};
use readout_codec::{BatchType, Unpacker};
use readout_console::log::Level;
use readout_runtime::{
    AnyBatch, AnyEngine, Counts, Extent, Outlet, Poll, Result, Run, RunId, Source, Splicer,
};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{self};

use super::event_ids::{EventNumbers, HopIds};
use super::ferry::{Crossing, Ferry};
use super::near_gap::NearGap;
use super::sequencer::Turn;
use crate::Servers;
use crate::automaton::Course;
use crate::packet::{self, Packet, Progress, Sent};
use crate::reporter::Reporter;

/// The groups of counters that come from functions. No other name from the network is taken up.
const GROUPS: [&str; 5] = ["hits", "events", "states", "refreshes", "own"];
const MAX_COUNTERS: usize = 1024;
/// For a run of which no packet has come.
const USUAL_FRAME_NS: u32 = 65_536;

/// Where the other thread puts packets.
pub struct Inbox {
    turns: mpsc::Sender<Turn<Packet>>,
    bell: Arc<EventFd>,
}

impl Inbox {
    /// Says whether the graph has taken it, as it does until it stops.
    pub async fn give(&self, turn: Turn<Packet>) -> bool {
        self.turns.send(turn).await.is_ok() && self.bell.write(1).is_ok()
    }

    pub async fn closed(&self) {
        self.turns.closed().await;
    }
}

/// When a receiving bridge is done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Term {
    /// When the graph stops. Until then it serves one job after another.
    Service,
    /// When its other thread says so. A stop does not cut that short, since it is the sender that stops.
    Job,
    /// Whichever comes first.
    Replay,
}

/// A packet whose batches are being given.
struct Delivery {
    /// What is left of each copy that is not blank.
    copies: Vec<(Packet, HopIds)>,
    extent: Extent,
    /// That of the batches so far.
    given: Extent,
    /// What its functions have counted.
    counts: Counts,
    /// Whether a copy is blank, lost or unreadable.
    is_short: bool,
    ends_run: bool,
}

pub struct Unloader {
    freight: BatchType,
    term: Term,
    turns: mpsc::Receiver<Turn<Packet>>,
    bell: Arc<EventFd>,
    delivery: Option<Delivery>,
    /// That of the job's last packet.
    sent: Option<Sent>,
    numbers: EventNumbers,
    near_gap: NearGap,
    /// The end of what has been given of the open run.
    reached_ns: Option<i64>,
    unpacker: Unpacker,
    splicer: Splicer,
    counters: std::collections::BTreeSet<String>,
    context: Context,
    reporter: Reporter,
    ferry: Ferry,
}

impl Unloader {
    /// A source of what `collect` finds on another thread.
    pub fn open(
        (freight, term): (BatchType, Term),
        course: Option<&Course>,
        servers: &Servers,
        context: &Context,
        collect: impl AsyncFnOnce(&Crossing, Inbox) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<AnyEngine> {
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
        let (sender, turns) = mpsc::channel(2);
        let inbox = Inbox { turns: sender, bell: Arc::clone(&bell) };
        for name in [
            counters::FLEET_LOST,
            counters::FLEET_SET_ASIDE,
            counters::FLEET_LOST_FRAMES,
            counters::FLEET_LOST_HITS,
        ] {
            context.counter(name);
        }
        Ok(AnyEngine::source(Self {
            freight,
            term,
            turns,
            bell,
            delivery: None,
            sent: None,
            numbers: course.map(|course| EventNumbers::new(course, context.event_ids)).unwrap_or_default(),
            near_gap: NearGap::new(course.and_then(|course| course.window_ns)),
            reached_ns: None,
            unpacker: Unpacker::default(),
            splicer: Splicer::new(freight.data()),
            counters: Default::default(),
            context: context.clone(),
            reporter: Reporter::to_notices(context),
            ferry: Ferry::start(servers, context, async move |crossing| collect(crossing, inbox).await)?,
        }))
    }

    /// A job with a hole in it has failed, but a service goes on.
    fn count_fault(&self, counter: CounterName<'_>, amount: u64, text: &str) {
        self.context.counter(counter).add(amount);
        self.reporter.report(if self.term == Term::Service { Level::Alarm } else { Level::Error }, text);
    }

    fn count(&mut self, counts: &Counts) {
        for (name, &count) in counts {
            let is_sound =
                name.split_once('.').is_some_and(|(group, own)| GROUPS.contains(&group) && is_name(own));
            if is_sound && (self.counters.len() < MAX_COUNTERS || self.counters.contains(name)) {
                self.counters.insert(name.clone());
                self.context.counters.counter_by_text(name).add(count.min(1 << 56));
            }
        }
    }

    /// Counts the hits of a stretch for which no function has.
    fn count_hits(&self, extent: &Extent) {
        if extent.hits + extent.dropped_hits > 0 {
            self.context.counter(counters::HITS_DECODED).add(extent.hits + extent.dropped_hits);
            self.context.counter(counters::HITS_DROPPED).add(extent.dropped_hits);
        }
    }

    /// Counts the data of a blank extent as lost, and has it written in the run's journal.
    fn count_loss(&self, out: &mut Outlet<'_, ()>, extent: Extent) {
        self.count_hits(&extent);
        self.context.counter(counters::FLEET_LOST_FRAMES).add(extent.dropped_frames);
        self.context.counter(counters::FLEET_LOST_HITS).add(extent.dropped_hits);
        out.report_missing(extent);
    }

    fn begin(&mut self, out: &mut Outlet<'_, ()>, turn: Turn<Packet>) {
        let Turn { copies, is_new_job, lost, lost_copies } = turn;
        let Some(first) = copies.first() else { return };
        if is_new_job {
            if self.reached_ns.is_some() {
                self.reporter.report(Level::Alarm, "another sender has taken over in the middle of a run");
            }
            self.end_run(out);
            self.sent = None;
        }
        if lost > 0 {
            let packets = if lost == 1 { "a packet is".to_owned() } else { format!("{lost} packets are") };
            self.count_fault(
                counters::FLEET_LOST,
                lost,
                &format!("{packets} missing, and none is on its way"),
            );
        }
        self.catch_up(out, first, lost > lost_copies);
        let Some(run) = first.header.run else { return };
        if lost_copies > 0 {
            self.numbers.skip(true);
        }

        let mut delivery = Delivery {
            copies: Vec::new(),
            extent: first.extent.clone(),
            given: Extent::default(),
            counts: Counts::new(),
            is_short: lost_copies > 0,
            ends_run: run.ends_here,
        };
        for (ids, copy) in self.numbers.reserve(&copies).into_iter().zip(copies) {
            if let Some(why) = &copy.header.fault {
                let text = format!("a packet was set aside, and its data is missing: {why}");
                self.count_fault(counters::FLEET_SET_ASIDE, 1, &text);
                delivery.is_short = true;
                continue;
            }
            copy.header.remarks().for_each(|(level, text)| self.reporter.report(level, text));
            // The copies have had the same hops up to some fork, and those count once.
            delivery.counts.extend(copy.header.counts.clone());
            delivery.copies.push((copy, ids));
        }
        self.delivery = Some(delivery);
    }

    /// Opens and closes runs up to a packet's. If packets before it `are_lost`, blanks stand for their data.
    fn catch_up(&mut self, out: &mut Outlet<'_, ()>, packet: &Packet, are_lost: bool) {
        let run = packet.header.run.map(packet::Run::local);
        let last = std::mem::replace(&mut self.sent, packet.header.sent);
        let Some(sent) = packet.header.sent else {
            // A run's end may have been among what was lost.
            if run.is_none() || (are_lost && self.reached_ns > Some(packet.extent.time_ns.start)) {
                self.end_run(out);
            }
            return run.into_iter().for_each(|run| self.start_run(out, run));
        };
        let mut seen = last.map(|last| last.after).unwrap_or_default();
        if seen.hits < sent.before_run.hits {
            self.numbers.skip(false);
        }
        if run.is_none() || last.is_none_or(|last| last.runs != sent.runs) {
            // A service may have had the job's earlier runs before it was last started.
            if are_lost && (last.is_some() || self.term != Term::Service) {
                self.lose_earlier_runs(out, seen, sent.before_run, run);
            }
            self.end_run(out);
            seen = Progress { time_ns: sent.run_start_ns, ..sent.before_run };
        }
        let Some(run) = run else { return };
        if self.reached_ns.is_none() {
            self.context.store.inherit_number(&self.context.source, run.id, sent.run);
        }
        self.start_run(out, run);
        if seen.hits < sent.before.hits {
            self.numbers.skip(true);
        }
        if are_lost {
            let from_ns = self.reached_ns.unwrap_or(0).max(sent.run_start_ns);
            self.lose(out, Progress { time_ns: from_ns, ..seen }, sent.before);
        }
    }

    /// What was lost before a run is put in the open one or, if there is none, in a run of its own.
    fn lose_earlier_runs(
        &mut self,
        out: &mut Outlet<'_, ()>,
        from: Progress,
        to: Progress,
        next: Option<Run>,
    ) {
        if to.frames <= from.frames {
            return;
        }
        let frame_ns = next.map_or(USUAL_FRAME_NS, |run| run.frame_ns);
        let span_ns = ((to.frames - from.frames) as i64).saturating_mul(frame_ns.into());
        let time_ns = self.reached_ns.filter(|&reached_ns| reached_ns > 0);
        let time_ns = time_ns.unwrap_or((to.time_ns - span_ns).max(0));
        self.start_run(out, Run { id: RunId::unique(), number: None, frame_ns, under_way: false });
        self.lose(out, Progress { time_ns, ..from }, to);
    }

    /// Gives a blank for the data between two points of the job.
    fn lose(&mut self, out: &mut Outlet<'_, ()>, from: Progress, to: Progress) {
        let extent = Extent {
            time_ns: from.time_ns..to.time_ns.max(from.time_ns),
            dropped_frames: to.frames.saturating_sub(from.frames),
            dropped_hits: to.hits.saturating_sub(from.hits),
            ..Extent::default()
        };
        if extent.dropped_frames + extent.dropped_hits > 0 {
            self.context.counter(counters::FLEET_HITS).add(extent.dropped_hits);
            self.count_loss(out, extent.clone());
            self.give_blank(out, extent);
        }
    }

    fn give_blank(&mut self, out: &mut Outlet<'_, ()>, extent: Extent) {
        if !extent.time_ns.is_empty() {
            self.near_gap.mark(&extent.time_ns, &mut self.unpacker);
            let blank = self.splicer.splice(extent, Vec::new());
            self.forward(out, blank);
        }
    }

    /// Gives the packet's next batch, or else finishes with it.
    fn go_on(&mut self, out: &mut Outlet<'_, ()>, mut delivery: Delivery) {
        if delivery.copies.iter().all(|(copy, _)| copy.batches.is_empty()) {
            return self.finish(out, delivery);
        }
        match self.next_batch(&mut delivery) {
            Ok(batch) if batch.extent().time_ns.is_empty() && batch.count(None) == 0 => {}
            Ok(batch) => {
                if delivery.is_short {
                    self.near_gap.mark(&batch.extent().time_ns, &mut self.unpacker);
                }
                delivery.given.add(batch.extent());
                self.forward(out, batch);
            }
            Err(why) => {
                let text = format!("skipped the rest of a packet, since a batch in it is wrong: {why}");
                self.count_fault(counters::FLEET_LOST, 1, &text);
                delivery.copies.clear();
                delivery.is_short = true;
            }
        }
        self.delivery = Some(delivery);
    }

    /// The next batch of a single copy, or one batch for all that there are of several.
    fn next_batch(&mut self, delivery: &mut Delivery) -> Result<AnyBatch> {
        let batch = if let ([(copy, ids)], false) = (&mut delivery.copies[..], delivery.is_short) {
            self.unpack(copy, ids)?
        } else {
            // A copy that is missing has no frames, so those of the others are not whole.
            let mut lanes = vec![Vec::new(); usize::from(delivery.is_short)];
            for (copy, ids) in &mut delivery.copies {
                let batches =
                    std::iter::from_fn(|| (!copy.batches.is_empty()).then(|| self.unpack(copy, ids)));
                lanes.push(batches.collect::<Result<_>>()?);
            }
            let extent = if delivery.is_short { delivery.extent.dropped() } else { delivery.extent.clone() };
            self.splicer.splice(extent, lanes)
        };
        let time_ns = &batch.extent().time_ns;
        if self.reached_ns > Some(time_ns.start) && !(time_ns.is_empty() && batch.count(None) == 0) {
            return Err("it goes back in time".into());
        }
        Ok(batch)
    }

    fn unpack(&mut self, copy: &mut Packet, ids: &HopIds) -> Result<AnyBatch> {
        let mut rest = &copy.batches[..];
        let batch = self.unpacker.unpack(self.freight, copy.layout, &mut rest)?;
        copy.batches = copy.batches.slice(copy.batches.len() - rest.len()..);
        self.unpacker.renumber(batch, |own| self.numbers.id(own, ids))
    }

    fn finish(&mut self, out: &mut Outlet<'_, ()>, delivery: Delivery) {
        let Delivery { extent, given, mut counts, is_short, ends_run, .. } = delivery;
        let all = extent.dropped();
        let given = given.dropped();
        self.context.counter(counters::FLEET_HITS).add(all.dropped_hits);
        if is_short {
            // Some path has not had its hits, whatever the others have made of them.
            counts.retain(|name, _| !name.starts_with("hits."));
            let rest = Extent {
                time_ns: self.reached_ns.unwrap_or(0).max(all.time_ns.start)..all.time_ns.end,
                dropped_frames: all.dropped_frames.saturating_sub(given.dropped_frames),
                dropped_hits: all.dropped_hits.saturating_sub(given.dropped_hits),
                ..Extent::default()
            };
            self.give_blank(out, rest);
            self.count_loss(out, all);
        } else if !counts.keys().any(|name| counters::HITS_DECODED.is(name)) {
            self.count_hits(&extent);
        }
        self.count(&counts);
        if ends_run {
            self.end_run(out);
        }
    }

    fn forward(&mut self, out: &mut Outlet<'_, ()>, batch: AnyBatch) {
        let end_ns = batch.extent().time_ns.end;
        self.reached_ns = Some(end_ns);
        self.near_gap.push(batch, &mut self.unpacker);
        while let Some(batch) = self.near_gap.pop(end_ns) {
            out.forward(batch);
        }
    }

    /// Does nothing if a run is open.
    fn start_run(&mut self, out: &mut Outlet<'_, ()>, run: Run) {
        if self.reached_ns.is_none() {
            self.reached_ns = Some(0);
            self.context.counter(counters::FLEET_RUNS).add(1);
            self.numbers.start_run();
            out.start_run(run);
        }
    }

    fn end_run(&mut self, out: &mut Outlet<'_, ()>) {
        if self.reached_ns.take().is_some() {
            self.near_gap.finish().for_each(|batch| out.forward(batch));
            out.end_run();
        }
    }

    /// Ends when the other thread has. If that has given up on a job, at least its last packet is missing.
    fn close(&mut self, out: &mut Outlet<'_, ()>) -> Result<Poll> {
        let result = self.ferry.join();
        if result.is_err() && self.term == Term::Job {
            self.context.counter(counters::FLEET_LOST).add(1);
            self.context.counter(counters::FLEET_ABANDONED).add(1);
        }
        self.end_run(out);
        result.map(|()| Poll::Done)
    }
}

impl Source for Unloader {
    /// The batches come from the unpacker's pools.
    type Output = ();

    fn poll(&mut self, out: &mut Outlet<'_, ()>, stopping: bool) -> Result<Poll> {
        if stopping && self.term != Term::Job {
            self.turns.close();
        }
        if let Some(delivery) = self.delivery.take() {
            self.go_on(out, delivery);
            return Ok(Poll::Busy);
        }
        // It has nothing to read unless it has rung.
        let _ = self.bell.read();
        match self.turns.try_recv() {
            Ok(turn) => self.begin(out, turn),
            Err(TryRecvError::Empty) => return Ok(Poll::Idle),
            Err(TryRecvError::Disconnected) => return self.close(out),
        }
        Ok(Poll::Busy)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        watch(self.bell.as_raw_fd());
    }
}
