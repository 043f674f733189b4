//! Runs, and what stations report of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Control, Counters, Counts, Error, Extent};

/// Tells this process's runs apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(u64);

impl RunId {
    /// An id that has not been used.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What a graph tells whoever started it.
#[derive(Debug)]
pub enum Report {
    /// The named source has begun a run, to which its senders may have given a number.
    Opened(RunId, Arc<str>, Option<u32>),
    /// The branch that starts at the named actor missed part of a run.
    Shed(RunId, Arc<str>, Extent),
    /// Every station has finished with a run. These are each actor's counts for that run alone.
    Closed(RunId, BTreeMap<String, Counts>),
    /// The named actor returned an error or panicked. This stops the graph.
    Failed(Arc<str>, Error),
}

/// A run in progress. Each station holds it from its start to its end, and the last to let go closes it.
#[derive(Clone, Debug)]
pub struct Run(Arc<Open>);

#[derive(Debug)]
struct Open {
    id: RunId,
    number: Option<u32>,
    totals: Mutex<BTreeMap<String, Counts>>,
    reports: Sender<Report>,
}

impl Run {
    /// Which run this is.
    pub fn id(&self) -> RunId {
        self.0.id
    }

    /// The number that its senders gave it.
    pub fn number(&self) -> Option<u32> {
        self.0.number
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        let totals = std::mem::take(self.totals.get_mut().unwrap_or_else(PoisonError::into_inner));
        let _ = self.reports.send(Report::Closed(self.id, totals));
    }
}

/// One station's account of the run that it is in. It allocates, but only as runs change or branches shed.
pub(crate) struct Ledger {
    pub actor: Arc<str>,
    pub counters: Counters,
    pub reports: Sender<Report>,
    /// Whether the station is fed by a source, so that what is shed is its own loss and not its input's.
    pub heads_branch: bool,
    pub run: Option<Run>,
    /// The counts as the last run ended.
    pub settled: Counts,
}

impl Ledger {
    pub fn report(&self, report: Report) {
        // Nobody is left to tell only if the graph has been abandoned.
        let _ = self.reports.send(report);
    }

    pub fn open(&self, id: RunId, number: Option<u32>) -> Run {
        self.report(Report::Opened(id, Arc::clone(&self.actor), number));
        Run(Arc::new(Open { id, number, totals: Mutex::default(), reports: self.reports.clone() }))
    }

    /// Notes a control message that the station has dealt with.
    pub fn note(&mut self, control: &Control) {
        match (control, &self.run) {
            (Control::RunStart(run), _) => self.run = Some(run.clone()),
            (Control::RunEnd, _) => self.leave_run(),
            (Control::Shed(extent), Some(run)) if self.heads_branch => {
                self.report(Report::Shed(run.id(), Arc::clone(&self.actor), extent.clone()));
            }
            (Control::Shed(_), _) => {}
        }
    }

    fn leave_run(&mut self) {
        let Some(run) = self.run.take() else { return };
        let before = std::mem::replace(&mut self.settled, self.counters.snapshot());
        let counts =
            self.settled.iter().map(|(name, now)| (name.clone(), now - before.get(name).unwrap_or(&0)));
        run.0
            .totals
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(self.actor.to_string(), counts.collect());
    }
}
