//! The rates that a shift watches. The page's table and its strip charts both show them.

use std::collections::BTreeSet;

use readout_api::counters::{self, CounterName};
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::recent_counts::RecentCounts;
use crate::totals::Totals;

/// The kind of a quantity, which decides where the page shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Events of one trigger, state or finder.
    Events,
    /// Frames or hits that pass in ordinary running.
    Flow,
    /// Something that should stay at 0.
    Loss,
    /// Firings of a trigger line.
    Line,
    /// Free space on the disk of the runs. It is a level in bytes, and all other kinds are rates.
    Disk,
}

/// A count that is worked out from the totals.
pub(crate) struct Quantity {
    pub kind: Kind,
    pub label: String,
    pub count: Box<dyn Fn(&Totals) -> u64>,
}

/// A quantity's present value.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    kind: Kind,
    label: String,
    /// The recent rise per second.
    rate: Option<f64>,
    /// The count since the session was opened.
    total: u64,
}

impl Quantity {
    fn new(kind: Kind, label: impl Into<String>, count: impl Fn(&Totals) -> u64 + 'static) -> Self {
        Self { kind, label: label.into(), count: Box::new(count) }
    }

    pub fn read(self, totals: &Totals, recent: &RecentCounts) -> Reading {
        let Self { kind, label, count } = self;
        Reading { kind, label, rate: recent.rate(&count), total: count(totals) }
    }
}

/// Returns the graph's quantities, in the order in which they are shown.
pub(crate) fn quantities(config: &Config, totals: &Totals) -> Vec<Quantity> {
    let sum = |name: CounterName<'static>| move |totals: &Totals| totals.sum(name);
    // Several actors count the same hits, and two recorders the same frames.
    let most = |name: CounterName<'static>| move |totals: &Totals| totals.most(name);
    // A finder that takes one detector counts the hits of the others as masked, so a map's count comes first.
    let map = config.actors.iter().find(|actor| actor.own_map().is_some()).map(|map| map.name.clone());
    let masked = move |totals: &Totals| match &map {
        Some(map) => totals.of(map, counters::HITS_MASKED),
        None => totals.of_main_actor(counters::HITS_MASKED),
    };
    let mut all = event_quantities(config, totals);
    all.extend([
        Quantity::new(Kind::Flow, "hits", |totals| totals.of_main_actor(counters::HITS_DECODED)),
        Quantity::new(Kind::Flow, "hits masked", masked),
        Quantity::new(Kind::Loss, "hits dropped", |totals| {
            totals.most(counters::HITS_DROPPED).max(totals.most(counters::MISSED_HITS))
        }),
        Quantity::new(Kind::Flow, "frames complete", sum(counters::FRAMES_COMPLETE)),
        Quantity::new(Kind::Loss, "frames partial", sum(counters::FRAMES_PARTIAL)),
        Quantity::new(Kind::Loss, "frames lost", sum(counters::FRAMES_LOST)),
        Quantity::new(Kind::Flow, "frames recorded", most(counters::RECORDED_FRAMES)),
        Quantity::new(Kind::Loss, "frames not recorded", most(counters::RECORDED_MISSED_FRAMES)),
        Quantity::new(Kind::Loss, "dead frames", most(counters::DEAD_FRAMES)),
        Quantity::new(Kind::Loss, "packets dropped", sum(counters::KERNEL_DROPS)),
        Quantity::new(Kind::Loss, "damaged input", |totals| totals.family(counters::DAMAGE).values().sum()),
    ]);
    for trigger in config.actors.iter().filter(|actor| actor.plan.is_trigger) {
        for line in totals.labels(&trigger.name, counters::LINES_FIRED) {
            let actor = trigger.name.clone();
            let line = line.to_owned();
            all.push(Quantity::new(Kind::Line, format!("{actor}:{line}"), move |totals| {
                totals.of(&actor, counters::LINES_FIRED.member(&line))
            }));
        }
    }
    all
}

/// Returns a quantity for each trigger; or with none, for each state of events; or with none, for each actor
/// that finds events.
fn event_quantities(config: &Config, totals: &Totals) -> Vec<Quantity> {
    let for_each_actor_with = |name: CounterName<'static>| {
        let actors = config.names().filter(|actor| totals.has(actor, name)).map(str::to_owned);
        Vec::from_iter(actors.map(|actor| {
            Quantity::new(Kind::Events, format!("{actor} events"), move |totals| totals.of(&actor, name))
        }))
    };
    let states: BTreeSet<_> = config.names().flat_map(|name| totals.labels(name, counters::STATES)).collect();
    let for_each_state = states.into_iter().map(str::to_owned).map(|state| {
        let label = format!("{state} events");
        Quantity::new(Kind::Events, label, move |totals| totals.sum(counters::STATES.member(&state)))
    });
    [
        for_each_actor_with(counters::TRIGGERS),
        for_each_state.collect(),
        for_each_actor_with(counters::EVENTS_FOUND),
    ]
    .into_iter()
    .find(|list| !list.is_empty())
    .unwrap_or_default()
}
