//! Chooses where each finder's event ids start, and whether they start again with each run.
//!
//! Finders whose events reach one actor get different series of ids. So do those that write to one table at
//! different times, as the graph changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use readout_api::Contents;
use readout_api::lineage::{EventIds, MAX_SERIES, Origin, SERIES_IDS};
use readout_data::EVENTS;
use readout_runtime::{ItemCount, Numbering};

use super::{Actor, ConfigError};

/// The series that are kept for the events of a sender whose graph is not known.
const SENDER_SERIES: u64 = 10;

/// Whatever needs series of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Finder {
    Actor(String),
    /// The functions of an application of the fleet.
    Application(String),
    /// The finders in the graph that sends to one.
    Sender(String),
}

impl Finder {
    fn of(origin: &Origin) -> Option<Self> {
        match origin {
            Origin::Finder(name) => Some(match name.rsplit_once('/') {
                Some((application, _)) => Self::Application(application.to_owned()),
                None => Self::Actor(name.clone()),
            }),
            Origin::Source(application) => Some(Self::Sender(application.clone())),
            Origin::File { .. } => None,
        }
    }
}

/// One finder in one version of the graph.
struct Demand<'a> {
    finder: Finder,
    /// The first actor that gives its events.
    actor: &'a Actor,
    /// Every actor that has them.
    reached: Vec<&'a Actor>,
}

impl Demand<'_> {
    fn series_from(&self, first: u64) -> Range<u64> {
        let count = match &self.finder {
            Finder::Actor(_) => 1,
            Finder::Application(_) => self.actor.plan.routes.as_ref().map_or(1, |routes| routes.finders),
            Finder::Sender(_) => SENDER_SERIES,
        };
        first..first + count
    }

    /// A run's own table must be the same in a replay of that run alone. Any other holds several runs.
    fn is_per_run(&self) -> bool {
        let outputs = || self.reached.iter().filter(|actor| writes_ids(actor));
        outputs().any(|actor| actor.path().is_none() && !actor.plan.exports) || outputs().next().is_none()
    }
}

fn writes_ids(actor: &Actor) -> bool {
    actor.plan.contents == Some(Contents::Events) || actor.plan.exports
}

/// The series that the versions of one graph have used.
#[derive(Clone, Default)]
pub struct EventSeries {
    first: BTreeMap<Finder, u64>,
    /// Whose events each actor has had in each series.
    used: BTreeMap<(String, u64), Finder>,
    counts: BTreeMap<String, Arc<ItemCount>>,
}

impl EventSeries {
    /// Fills in the actors' `numbering` and `event_ids`, for the next version of the graph.
    pub fn assign(&mut self, actors: &mut [Actor]) -> Result<(), ConfigError> {
        let demands = demands(actors);
        let mut open = Vec::new();
        for demand in &demands {
            // A source cannot change while the graph runs.
            let kept = self.first.get(&demand.finder).copied().filter(|_| demand.actor.is_source());
            let Some(first) = demand.actor.event_series().or(kept) else {
                open.push(demand);
                continue;
            };
            if let Some(name) = self.clash(demand, first) {
                let why = format!("its events would get ids that another finder's have in `{name}`");
                let (key, remedy) = match kept {
                    Some(_) => ("", "give them a new actor"),
                    None => ("event_series", "choose another, or leave this key out"),
                };
                return Err(demand.actor.config_error(key, format!("{why}; {remedy}")));
            }
            self.take(demand, first);
        }
        open.sort_by_key(|demand| !self.first.contains_key(&demand.finder));
        for demand in open {
            let kept = self.first.get(&demand.finder).copied();
            let fits = |&first: &u64| demand.series_from(first).end <= MAX_SERIES;
            let mut candidates = kept.into_iter().chain(0..MAX_SERIES).filter(fits);
            let first = candidates.find(|&first| self.clash(demand, first).is_none());
            let why = "too many finders' events meet for each to have ids of its own";
            self.take(demand, first.ok_or_else(|| demand.actor.config_error("", why))?);
        }

        let per_run = demands.iter().filter(|demand| demand.is_per_run());
        let per_run = BTreeSet::from_iter(per_run.map(|demand| demand.finder.clone()));
        // Only what has been written stands in the way of a later version.
        let has_ended = |name: &str| actors.iter().any(|actor| actor.name == name && !writes_ids(actor));
        self.used.retain(|(name, _), _| !has_ended(name));
        actors.iter_mut().for_each(|actor| self.fill_in(actor, &per_run));
        Ok(())
    }

    /// An actor that has another finder's events in one of the series from `first`.
    fn clash<'a>(&self, demand: &Demand<'a>, first: u64) -> Option<&'a str> {
        let is_taken = |name: &&str| {
            let Range { start, end } = demand.series_from(first);
            let mut used = self.used.range(((*name).to_owned(), start)..((*name).to_owned(), end));
            used.any(|(_, finder)| *finder != demand.finder)
        };
        demand.reached.iter().map(|actor| actor.name.as_str()).find(is_taken)
    }

    fn take(&mut self, demand: &Demand<'_>, first: u64) {
        self.first.insert(demand.finder.clone(), first);
        for actor in &demand.reached {
            for series in demand.series_from(first) {
                self.used.insert((actor.name.clone(), series), demand.finder.clone());
            }
        }
    }

    fn fill_in(&mut self, actor: &mut Actor, per_run: &BTreeSet<Finder>) {
        let first = |finder: &Finder| self.first.get(finder).copied().unwrap_or(0);
        if let Some(routes) = &actor.plan.routes {
            let functions = Finder::Application(routes.application.clone());
            actor.event_ids = EventIds {
                series: first(&functions),
                per_run: per_run.contains(&functions),
                sender_series: first(&Finder::Sender(routes.application.clone())),
            };
        }
        let own = Finder::Actor(actor.name.clone());
        actor.numbering = actor.makes_events().then(|| Numbering {
            first: first(&own) * SERIES_IDS,
            per_run: per_run.contains(&own),
            count: Arc::clone(self.counts.entry(actor.name.clone()).or_default()),
        });
    }
}

/// In the order of the graph.
fn demands(actors: &[Actor]) -> Vec<Demand<'_>> {
    let has_events = |actor: &&Actor| actor.plan.gives.or(actor.plan.takes.first().copied()) == Some(EVENTS);
    let mut demands: Vec<Demand<'_>> = Vec::new();
    for actor in actors.iter().filter(has_events) {
        for finder in BTreeSet::from_iter(actor.lineage.origins().filter_map(Finder::of)) {
            match demands.iter_mut().find(|demand| demand.finder == finder) {
                Some(demand) => demand.reached.push(actor),
                None => demands.push(Demand { finder, actor, reached: vec![actor] }),
            }
        }
    }
    // A source may come before the finder whose events it gets back from the fleet.
    for demand in &mut demands {
        let is_own = |actor: &&Actor| matches!(&demand.finder, Finder::Actor(name) if *name == actor.name);
        demand.actor = actors.iter().find(is_own).unwrap_or(demand.actor);
    }
    demands
}
