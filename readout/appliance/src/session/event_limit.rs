//! Counts the events towards the number at which `ctl start --events` asked to stop.

use std::collections::BTreeMap;

use readout_api::counters::{self, CounterName};
use readout_runtime::Counts;

use crate::config::Config;
use crate::runs::StopCount;
use crate::totals::Totals;

/// The counters that a limit can apply to. The first that any actor has is used.
fn countable() -> [CounterName<'static>; 2] {
    [counters::STATES.member("beam"), counters::EVENTS_FOUND]
}

/// The counter that a limit applies to.
pub struct EventCounter {
    pub actor: String,
    /// The source whose runs the actor is in.
    pub source: String,
    name: CounterName<'static>,
}

impl EventCounter {
    /// Returns `None` if no actor of the graph finds events.
    pub fn find(totals: &Totals, config: &Config) -> Option<Self> {
        countable().into_iter().find_map(|name| {
            let counting = totals.0.iter().filter(|(_, counts)| counts.contains_key(&name.to_string()));
            let actor = counting.into_iter().find_map(|(actor, _)| config.actor(actor))?;
            Some(Self { actor: actor.name.clone(), source: actor.sources[0].clone(), name })
        })
    }

    /// Returns the count in the runs that are open. `closed` has the counts of all the others.
    pub fn in_open_runs(&self, totals: &Totals, closed: &Totals) -> u64 {
        totals.of(&self.actor, self.name).saturating_sub(closed.of(&self.actor, self.name))
    }

    /// Returns the count in the totals of one run.
    pub fn in_run(&self, counts: &BTreeMap<String, Counts>) -> u64 {
        counts.get(&self.actor).and_then(|counts| counts.get(&self.name.to_string())).copied().unwrap_or(0)
    }
}

/// Adds a closed run's counts of events to `closed`.
pub fn add_closed_run(closed: &mut Totals, counts: &BTreeMap<String, Counts>) {
    for (actor, counts) in counts {
        for name in countable().map(|name| name.to_string()) {
            if let Some(&count) = counts.get(&name) {
                closed.add(actor, name, count);
            }
        }
    }
}

/// The number of events at which a series of runs is to stop, and the progress towards it.
pub struct EventLimit {
    pub events: u64,
    pub reached: u64,
    /// The events in those runs of the series that have closed.
    pub in_closed_runs: u64,
}

impl EventLimit {
    pub fn new(events: u64, reached: u64) -> Self {
        Self { events, reached, in_closed_runs: reached }
    }

    /// Returns the progress, as the manifest of the series' open run gives it.
    pub fn to_stop_count(&self, counter: &EventCounter) -> StopCount {
        StopCount {
            events: self.events,
            actor: counter.actor.clone(),
            counter: counter.name.to_string(),
            earlier: self.in_closed_runs,
            counted: self.reached.saturating_sub(self.in_closed_runs),
        }
    }
}
