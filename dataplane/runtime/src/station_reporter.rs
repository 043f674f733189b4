//! How a station, the host of one engine, sends reports to the graph's owner and adds its counts to the
//! totals of the current run.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use crate::counter_names::{BYPASSED, MISSED};
use crate::{CounterName, Counters, Counts, DataType, Missed, Report, Run, Stopwatch, lock};

/// A run in progress. Each station holds a reference from the run's start to its end. Dropping the last
/// reference sends [`Report::Closed`].
pub(crate) type OpenRun = Arc<RunTotals>;

/// A run, and what each actor has counted in it so far.
pub(crate) struct RunTotals {
    run: Run,
    by_actor: Mutex<BTreeMap<String, Counts>>,
    reports: Sender<Report>,
}

impl std::ops::Deref for RunTotals {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Drop for RunTotals {
    fn drop(&mut self) {
        let _ = self.reports.send(Report::Closed(self.run.id, std::mem::take(&mut lock(&self.by_actor))));
    }
}

/// Sends one station's reports, and adds its counts to the current run's totals. It allocates, but only when
/// a run starts or ends, or data is missed.
#[derive(Clone)]
pub(crate) struct Reporter {
    pub actor: Arc<str>,
    /// The counters that the runtime keeps for the actor. The actor's engines have separate ones.
    pub counters: Counters,
    pub stopwatch: Arc<Stopwatch>,
    pub reports: Sender<Report>,
    pub run: Option<OpenRun>,
}

impl Reporter {
    /// Sends the report that `make` builds from the actor's name.
    pub fn report(&self, make: impl FnOnce(Arc<str>) -> Report) {
        // Sending fails only if the graph has been dropped, and then nobody needs the report.
        let _ = self.reports.send(make(Arc::clone(&self.actor)));
    }

    /// Reports that a source has begun `run`, and makes it the current run.
    pub fn open_run(&mut self, run: Run) -> OpenRun {
        self.report(|source| Report::Opened(source, run));
        let totals = RunTotals { run, by_actor: Mutex::default(), reports: self.reports.clone() };
        Arc::clone(self.run.insert(Arc::new(totals)))
    }

    /// Adds to one of the actor's counters, and to the current run's totals.
    pub fn count(&self, name: CounterName<'_>, amount: u64) {
        self.counters.counter(name).add(amount);
        self.add_to_run([(name.to_string(), amount)]);
    }

    /// The name of the counter for items of type `data` that an engine did not see: `bypassed.DATA` or
    /// `missed.DATA`.
    pub fn name_of_missed(bypassed: bool, data: DataType) -> CounterName<'static> {
        if bypassed { BYPASSED.member(data.name) } else { MISSED.member(data.name) }
    }

    /// Counts the items in `missed` and, during a run, reports the span.
    pub fn report_missed(&self, missed: Missed, data: DataType) {
        self.count(Self::name_of_missed(missed.bypassed, data), missed.items);
        if let Some(run) = &self.run {
            self.report(|actor| Report::Missed(actor, run.id, missed));
        }
    }

    /// Adds to the current run's totals how much the engine's `counters` have risen since the engine last
    /// left a run. Then drops this reporter's reference to the run.
    pub fn leave_run(&mut self, counters: &Counters) {
        if self.run.is_some() {
            self.add_to_run(counters.take_increments());
        }
        self.run = None;
    }

    fn add_to_run(&self, counts: impl IntoIterator<Item = (String, u64)>) {
        if let Some(run) = &self.run {
            let mut by_actor = lock(&run.by_actor);
            let totals = by_actor.entry(self.actor.to_string()).or_default();
            for (name, count) in counts {
                *totals.entry(name).or_default() += count;
            }
        }
    }
}
