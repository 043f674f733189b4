//! Packets into batches and runs: the half of a receiving bridge that is in the graph.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};
use readout_engines::freight::{Freight, Unpacker};
use readout_engines::{Context, Level, is_name};
use readout_runtime::{AnyBatch, Counts, Extent, Logic, Outlet, Poll, Result, Source, Splicer};
use tokio::sync::mpsc::{self, error::TryRecvError};

use super::ferry::{self, Crossing, Ferry};
use super::sequencer::Turn;
use crate::packet::Packet;
use crate::{Servers, Voice};

/// The groups of counters that come from functions. No other name from the network is taken up.
const GROUPS: [&str; 5] = ["hits", "events", "states", "refreshes", "own"];
const MAX_COUNTERS: usize = 1024;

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

pub struct Unloader {
    freight: Freight,
    term: Term,
    turns: mpsc::Receiver<Turn<Packet>>,
    bell: Arc<EventFd>,
    /// What is left of the packet that is being unloaded.
    packet: Option<Packet>,
    /// The end of what has been given of the open run.
    reached_ns: Option<i64>,
    unpacker: Unpacker,
    splicer: Splicer,
    counters: std::collections::BTreeSet<String>,
    context: Context,
    voice: Voice,
    ferry: Ferry,
}

impl Unloader {
    /// A source of what `collect` finds on another thread.
    pub fn open(
        (freight, term): (Freight, Term),
        servers: &Servers,
        context: &Context,
        collect: impl AsyncFnOnce(&Crossing, Inbox) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Logic> {
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
        let (sender, turns) = mpsc::channel(2);
        let inbox = Inbox { turns: sender, bell: Arc::clone(&bell) };
        for name in ["fleet.lost", "fleet.set_aside"] {
            context.counter(name);
        }
        Ok(Logic::source(Self {
            freight,
            term,
            turns,
            bell,
            packet: None,
            reached_ns: None,
            unpacker: Unpacker::default(),
            splicer: Splicer::new(freight.data()),
            counters: Default::default(),
            context: context.clone(),
            voice: ferry::voice(context),
            ferry: Ferry::start(servers, context, async move |crossing| collect(crossing, inbox).await)?,
        }))
    }

    /// A job with a hole in it has failed, but a service goes on.
    fn complain(&self, counter: &str, amount: u64, text: &str) {
        self.context.counter(counter).add(amount);
        self.voice.say(if self.term == Term::Service { Level::Alarm } else { Level::Error }, text);
    }

    fn count(&mut self, counts: &Counts) {
        for (name, &count) in counts {
            let is_sound =
                name.split_once('.').is_some_and(|(group, own)| GROUPS.contains(&group) && is_name(own));
            if is_sound && (self.counters.len() < MAX_COUNTERS || self.counters.contains(name)) {
                self.counters.insert(name.clone());
                self.context.counter(name).add(count.min(1 << 56));
            }
        }
    }

    fn begin(&mut self, out: &mut Outlet<'_, ()>, Turn { copies, is_new_job, lost }: Turn<Packet>) -> Result {
        let Some(mut first) = copies.first().cloned() else { return Ok(()) };
        if lost > 0 {
            self.complain("fleet.lost", lost, &format!("{lost} packets are missing, and none is on its way"));
        }
        if is_new_job && self.reached_ns.is_some() {
            self.voice.say(Level::Alarm, "another sender has taken over in the middle of a run");
        }
        // A run's end may have been among what was lost.
        if is_new_job
            || (lost > 0 && self.reached_ns > Some(first.extent.time_ns.start))
            || first.header.run.is_none()
        {
            self.end_run(out);
        }
        let Some(run) = first.header.run else { return Ok(()) };
        if self.reached_ns.is_none() {
            self.reached_ns = Some(0);
            self.context.counter("fleet.runs").add(1);
            out.start_run(run.local());
        }

        let (blanks, sound): (Vec<_>, Vec<_>) =
            copies.into_iter().partition(|copy| copy.header.fault.is_some());
        for why in blanks.iter().flat_map(|blank| &blank.header.fault) {
            self.complain(
                "fleet.set_aside",
                1,
                &format!("a packet was set aside, and its data is missing: {why}"),
            );
        }
        for (level, text) in sound.iter().flat_map(|copy| copy.header.remarks()) {
            self.voice.say(level, text);
        }
        // The copies have had the same hops up to some fork, and those count once.
        self.count(&sound.iter().flat_map(|copy| copy.header.counts.clone()).collect());
        if sound.is_empty() {
            let dropped = |name: &str| (format!("hits.{name}"), first.extent.dropped_hits);
            self.count(&["decoded", "dropped"].map(dropped).into());
        }
        if let [only] = &sound[..] {
            self.packet = Some(only.clone());
            return Ok(());
        }
        let extent = sound.first().unwrap_or(&first).extent.clone();
        first.batches.clear();
        self.packet = Some(first);
        self.merge(out, extent, &sound)
    }

    /// Gives one batch for all the copies, which is blank if there are none.
    fn merge(&mut self, out: &mut Outlet<'_, ()>, extent: Extent, copies: &[Packet]) -> Result {
        let mut lanes = Vec::new();
        for mut rest in copies.iter().map(|copy| &copy.batches[..]) {
            let batches = std::iter::from_fn(|| {
                (!rest.is_empty()).then(|| self.unpacker.unpack(self.freight, &mut rest))
            });
            lanes.push(batches.collect::<Result<_>>()?);
        }
        let batch = self.splicer.splice(extent, lanes);
        self.give(out, batch)
    }

    /// Gives the packet's next batch, or else finishes with it.
    fn go_on(&mut self, out: &mut Outlet<'_, ()>, mut packet: Packet) -> Result {
        if packet.batches.is_empty() {
            if packet.header.run.is_some_and(|run| run.ends_here) {
                self.end_run(out);
            }
            return Ok(());
        }
        let all = std::mem::take(&mut packet.batches);
        let (packet, mut rest) = (self.packet.insert(packet), &all[..]);
        let batch = self.unpacker.unpack(self.freight, &mut rest)?;
        packet.batches = all.slice_ref(rest);
        self.give(out, batch)
    }

    fn give(&mut self, out: &mut Outlet<'_, ()>, batch: AnyBatch) -> Result {
        let time_ns = &batch.extent().time_ns;
        match &mut self.reached_ns {
            _ if time_ns.is_empty() && batch.count(None) == 0 => return Ok(()),
            Some(reached_ns) if *reached_ns <= time_ns.start => *reached_ns = time_ns.end,
            _ => return Err("it goes back in time".into()),
        }
        out.forward(batch);
        Ok(())
    }

    fn end_run(&mut self, out: &mut Outlet<'_, ()>) {
        if self.reached_ns.take().is_some() {
            out.end_run();
        }
    }
}

impl Source for Unloader {
    /// The batches come from the unpacker's pools.
    type Output = ();

    fn poll(&mut self, out: &mut Outlet<'_, ()>, stopping: bool) -> Result<Poll> {
        if stopping && self.term != Term::Job {
            self.turns.close();
        }
        let result = if let Some(packet) = self.packet.take() {
            self.go_on(out, packet)
        } else {
            // It has nothing to read unless it has rung.
            let _ = self.bell.read();
            match self.turns.try_recv() {
                Ok(turn) => self.begin(out, turn),
                Err(TryRecvError::Empty) => return Ok(Poll::Idle),
                Err(TryRecvError::Disconnected) => return self.ferry.join().map(|()| Poll::Done),
            }
        };
        if let Err(why) = result {
            self.complain(
                "fleet.lost",
                1,
                &format!("skipped the rest of a packet, since a batch in it is wrong: {why}"),
            );
        }
        Ok(Poll::Busy)
    }

    fn descriptors(&self, watch: &mut dyn FnMut(RawFd)) {
        watch(self.bell.as_raw_fd());
    }
}
