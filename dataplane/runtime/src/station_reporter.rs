//! How a station, the host of one engine, sends reports to the graph's owner and adds its counts to the
//! totals of the current run.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use crate::counter_names::{BYPASSED, DEAD_FRAMES, MISSED};
use crate::{Counter, CounterName, Counters, Counts, DataType, Missed, Report, Run, Stopwatch, lock};

/// A run in progress. Each station holds a reference from the run's start to its end. Dropping the last
/// reference sends [`Report::Closed`].
pub(crate) type OpenRun = Arc<MergedRuns>;

/// The run that some data belongs to, and the runs of other sources that were merged into it.
pub(crate) struct MergedRuns {
    totals: Arc<RunTotals>,
    _others: Vec<OpenRun>,
}

impl MergedRuns {
    /// Returns a reference to `first` that also keeps `others` open.
    pub fn of(first: OpenRun, mut others: Vec<OpenRun>) -> OpenRun {
        let totals = Arc::clone(&first.totals);
        others.push(first);
        Arc::new(Self { totals, _others: others })
    }
}

impl std::ops::Deref for MergedRuns {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.totals.run
    }
}

/// A run, and what each actor has counted in it so far.
struct RunTotals {
    run: Run,
    by_actor: Mutex<BTreeMap<String, Counts>>,
    reports: Sender<Report>,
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
        let totals = Arc::new(RunTotals { run, by_actor: Mutex::default(), reports: self.reports.clone() });
        Arc::clone(self.run.insert(Arc::new(MergedRuns { totals, _others: Vec::new() })))
    }

    /// Adds to one of the actor's counters, and to the current run's totals.
    pub fn count(&self, name: CounterName<'_>, amount: u64) {
        self.counters.counter(name).add(amount);
        self.add_to_run([(name.to_string(), amount)]);
    }

    /// Counts data of type `data` that the engine did not see because it was down.
    pub fn count_missed(&self, missed: &Missed, data: DataType) {
        for (name, amount) in counts_of(missed, data) {
            self.count(name, amount);
        }
    }

    /// Adds a span that a ring has shed to the current run's totals, and reports it. The ring's
    /// [`MissedCounters`] have counted it already.
    pub fn report_shed(&self, missed: Missed, data: DataType) {
        self.add_to_run(counts_of(&missed, data).map(|(name, amount)| (name.to_string(), amount)));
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
            let mut by_actor = lock(&run.totals.by_actor);
            let totals = by_actor.entry(self.actor.to_string()).or_default();
            for (name, count) in counts {
                *totals.entry(name).or_default() += count;
            }
        }
    }
}

/// Returns the counters that a missed span adds to, with the amounts.
fn counts_of(missed: &Missed, data: DataType) -> impl Iterator<Item = (CounterName<'static>, u64)> + use<> {
    let family = if missed.bypassed { BYPASSED } else { MISSED };
    let items = (family.member(data.name), missed.items);
    std::iter::once(items).chain((!missed.bypassed).then_some((DEAD_FRAMES, missed.extent.dropped_frames)))
}

/// Lets the sender of a ring count what it sheds, in the name of the receiving actor. That actor learns of
/// the loss only after all that was queued before it, and a stuck actor never does.
pub(crate) struct MissedCounters {
    all: Counters,
    data: DataType,
    /// Those that [`counts_of`] names. They are created when the first batch is shed.
    created: Vec<Counter>,
}

impl MissedCounters {
    pub fn new(receiver: &Reporter, data: DataType) -> Self {
        Self { all: receiver.counters.clone(), data, created: Vec::new() }
    }

    pub fn add(&mut self, missed: &Missed) {
        if self.created.is_empty() {
            self.created.extend(counts_of(missed, self.data).map(|(name, _)| self.all.counter(name)));
        }
        for (counter, (_, amount)) in self.created.iter().zip(counts_of(missed, self.data)) {
            counter.add(amount);
        }
    }
}
