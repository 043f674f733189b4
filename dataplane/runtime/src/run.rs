//! Runs, and what stations report of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use crate::counter_names::{BYPASSED, MISSED};
use crate::{CounterName, Counters, Counts, DataType, Error, Missed, OnFailure, Stopwatch, lock};

/// Tells this process's runs apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(pub(crate) u64);

impl RunId {
    /// An id that has not been used.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What an engine knows of a run.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// Which run this is.
    pub id: RunId,
    /// The number that its senders gave it.
    pub number: Option<u32>,
    /// The length of its frames.
    pub frame_ns: u32,
    /// Whether the engine has missed its beginning.
    pub under_way: bool,
}

/// What a graph tells whoever started it. Each names the actor that it is about.
#[derive(Debug)]
pub enum Report {
    /// A source has begun a run.
    Opened(Arc<str>, Run),
    /// An actor has missed part of a run.
    Missed(Arc<str>, RunId, Missed),
    /// A source has ended a run, which other stations may still have.
    Ended(RunId),
    /// Every station has finished with a run. These are each actor's counts for that run alone.
    Closed(RunId, BTreeMap<String, Counts>),
    /// An engine has returned an error, panicked or hung, and this is what follows.
    Failed(Arc<str>, Error, OnFailure),
    /// An engine that had failed is running again.
    Restarted(Arc<str>),
    /// A source [waits](crate::Poll::AwaitingChange) for the graph to change.
    AwaitingChange(Arc<str>),
    /// A source has gone over to the new graph: between runs, or at this time within one.
    Switched(Arc<str>, Option<(Run, i64)>),
    /// The last station of one version of the graph has finished.
    Drained,
}

/// A run in progress. Each station holds it from its start to its end, and the last to let go closes it.
pub(crate) type OpenRun = Arc<Account>;

pub(crate) struct Account {
    run: Run,
    totals: Mutex<BTreeMap<String, Counts>>,
    reports: Sender<Report>,
}

impl std::ops::Deref for Account {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let _ = self.reports.send(Report::Closed(self.run.id, std::mem::take(&mut lock(&self.totals))));
    }
}

/// One station's account of the run that it is in. It allocates, but only as runs change or data is missed.
#[derive(Clone)]
pub(crate) struct Ledger {
    pub actor: Arc<str>,
    /// The actor's counters that are not its engines'.
    pub counters: Counters,
    pub stopwatch: Arc<Stopwatch>,
    pub reports: Sender<Report>,
    pub run: Option<OpenRun>,
}

impl Ledger {
    pub fn report(&self, report: impl FnOnce(Arc<str>) -> Report) {
        // Nobody is left to tell only if the graph has been abandoned.
        let _ = self.reports.send(report(Arc::clone(&self.actor)));
    }

    pub fn open(&mut self, run: Run) -> OpenRun {
        self.report(|source| Report::Opened(source, run));
        let account = Account { run, totals: Mutex::default(), reports: self.reports.clone() };
        Arc::clone(self.run.insert(Arc::new(account)))
    }

    /// Adds to one of the actor's counters.
    pub fn count(&self, name: CounterName<'_>, amount: u64) {
        self.counters.counter(name).add(amount);
        self.credit([(name.to_string(), amount)]);
    }

    /// The counter for the `data` that an engine has not seen.
    pub fn name_of_missed(bypassed: bool, data: DataType) -> CounterName<'static> {
        if bypassed { BYPASSED.member(data.name) } else { MISSED.member(data.name) }
    }

    pub fn miss(&self, missed: Missed, data: DataType) {
        self.count(Self::name_of_missed(missed.bypassed, data), missed.items);
        if let Some(run) = &self.run {
            self.report(|actor| Report::Missed(actor, run.id, missed));
        }
    }

    /// Lets go of the run, and gives it what an engine has counted since it last left one.
    pub fn leave(&mut self, counters: &Counters) {
        if self.run.is_some() {
            self.credit(counters.settle());
        }
        self.run = None;
    }

    fn credit(&self, counts: impl IntoIterator<Item = (String, u64)>) {
        if let Some(run) = &self.run {
            let mut totals = lock(&run.totals);
            let own = totals.entry(self.actor.to_string()).or_default();
            counts.into_iter().for_each(|(name, count)| *own.entry(name).or_default() += count);
        }
    }
}
