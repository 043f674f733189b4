//! Chooses the first event id of each event finder, and whether its ids start again with each run.
//!
//! A finder is an engine that finds events, and a series is a block of 10^13 ids. Finders whose events reach
//! the same actor get different series. So do finders that write to one table at different times, as the
//! graph changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use readout_api::Contents;
use readout_api::data_lineage::Origin;
use readout_api::event_id_ranges::{EventIds, MAX_SERIES, SERIES_IDS};
use readout_data::EVENTS;
use readout_runtime::{ItemCount, Numbering};

use super::{Actor, ConfigError};

/// How many series (blocks of event ids) are reserved for the events that another, unknown graph sends
/// through the fleet.
const SENDER_SERIES: u64 = 10;

/// Something that finds events, and so needs one or more series (blocks of event ids) to itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Finder {
    /// An actor of this graph.
    Actor(String),
    /// All the event-finding functions of the fleet application with this name.
    Application(String),
    /// All the event finders in the graph that sends data to the fleet application with this name.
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

/// An event finder, and the actors that its events reach in one version of the graph.
struct FinderUse<'a> {
    finder: Finder,
    /// The first actor that gives the finder's events.
    actor: &'a Actor,
    /// Every actor that the finder's events reach.
    reached: Vec<&'a Actor>,
}

impl FinderUse<'_> {
    fn series_from(&self, first: u64) -> Range<u64> {
        let count = match &self.finder {
            Finder::Actor(_) => 1,
            Finder::Application(_) => self.actor.plan.routes.as_ref().map_or(1, |routes| routes.finders),
            Finder::Sender(_) => SENDER_SERIES,
        };
        first..first + count
    }

    /// Whether the finder's event ids start again with each run. They do if a table in the run's directory
    /// holds them, or if a source may give a run again, because that run alone must then give the same ids.
    /// They also do if no output holds them. Otherwise they count on, because every other kind of output
    /// holds several runs.
    fn is_per_run(&self, actors: &[Actor]) -> bool {
        let outputs = || self.reached.iter().filter(|actor| writes_ids(actor));
        outputs().any(|actor| actor.path().is_none() && !actor.plan.exports)
            || actors
                .iter()
                .any(|source| source.plan.repeats_runs && self.actor.sources.contains(&source.name))
            || outputs().next().is_none()
    }
}

fn writes_ids(actor: &Actor) -> bool {
    actor.plan.contents == Some(Contents::Events) || (actor.plan.exports && !actor.plan.takes_source_frames)
}

/// The series of event ids that the versions of one graph have used so far.
#[derive(Clone, Default)]
pub struct EventSeries {
    /// The number of the first series (block of event ids) that each event finder was given.
    first: BTreeMap<Finder, u64>,
    /// Records which event finder has used each series of ids at each actor. The key is the actor's name and
    /// the series' number.
    used: BTreeMap<(String, u64), Finder>,
    /// How many events each actor has given ids to. The counts carry over when the graph is changed.
    counts: BTreeMap<String, Arc<ItemCount>>,
}

impl EventSeries {
    /// Fills in the actors' `numbering` and `event_ids`, for the next version of the graph.
    pub fn assign(&mut self, actors: &mut [Actor]) -> Result<(), ConfigError> {
        let finder_uses = finder_uses(actors);
        let mut unassigned = Vec::new();
        for usage in &finder_uses {
            // A source cannot change while the graph runs, so it must keep its present series of event ids.
            let previous = self.first.get(&usage.finder).copied().filter(|_| usage.actor.is_source());
            let Some(first) = usage.actor.event_series().or(previous) else {
                unassigned.push(usage);
                continue;
            };
            if let Some(name) = self.find_clash(usage, first) {
                let why = format!("its events would get ids that another finder's have in `{name}`");
                let (key, remedy) = match previous {
                    Some(_) => ("", "give them a new actor"),
                    None => ("event_series", "choose another, or leave this key out"),
                };
                return Err(usage.actor.config_error(key, format!("{why}; {remedy}")));
            }
            self.reserve(usage, first);
        }
        // Event finders that had a series of ids in an earlier version of the graph choose first, so that
        // they can keep that series.
        unassigned.sort_by_key(|usage| !self.first.contains_key(&usage.finder));
        for usage in unassigned {
            let previous = self.first.get(&usage.finder).copied();
            let fits = |&first: &u64| usage.series_from(first).end <= MAX_SERIES;
            let mut candidates = previous.into_iter().chain(0..MAX_SERIES).filter(fits);
            let first = candidates.find(|&first| self.find_clash(usage, first).is_none());
            let why = "too many finders' events meet for each to have ids of its own";
            self.reserve(usage, first.ok_or_else(|| usage.actor.config_error("", why))?);
        }

        let per_run = finder_uses.iter().filter(|usage| usage.is_per_run(actors));
        let per_run = BTreeSet::from_iter(per_run.map(|usage| usage.finder.clone()));
        // Forget the series that were used at actors that write no event ids: only ids that have been written
        // out can clash with those of a later version of the graph.
        let forgets_ids = |name: &str| actors.iter().any(|actor| actor.name == name && !writes_ids(actor));
        self.used.retain(|(name, _), _| !forgets_ids(name));
        for actor in actors {
            self.fill_in(actor, &per_run);
        }
        Ok(())
    }

    /// Returns the name of an actor that would get the same event ids from two finders, if the finder in
    /// `usage` took the series of ids that start at `first`.
    fn find_clash<'a>(&self, usage: &FinderUse<'a>, first: u64) -> Option<&'a str> {
        let is_taken = |name: &&str| {
            let Range { start, end } = usage.series_from(first);
            let mut used = self.used.range(((*name).to_owned(), start)..((*name).to_owned(), end));
            used.any(|(_, finder)| *finder != usage.finder)
        };
        usage.reached.iter().map(|actor| actor.name.as_str()).find(is_taken)
    }

    fn reserve(&mut self, usage: &FinderUse<'_>, first: u64) {
        self.first.insert(usage.finder.clone(), first);
        for actor in &usage.reached {
            for series in usage.series_from(first) {
                self.used.insert((actor.name.clone(), series), usage.finder.clone());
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
        let finder = Finder::Actor(actor.name.clone());
        actor.numbering = actor.makes_events().then(|| Numbering {
            first: first(&finder) * SERIES_IDS,
            per_run: per_run.contains(&finder),
            count: Arc::clone(self.counts.entry(actor.name.clone()).or_default()),
        });
    }
}

/// Returns each finder with the actors that its events reach, in the graph's order.
fn finder_uses(actors: &[Actor]) -> Vec<FinderUse<'_>> {
    let has_events = |actor: &&Actor| actor.plan.gives.or(actor.plan.takes.first().copied()) == Some(EVENTS);
    let mut finder_uses: Vec<FinderUse<'_>> = Vec::new();
    for actor in actors.iter().filter(has_events) {
        for finder in BTreeSet::from_iter(actor.lineage.origins().filter_map(Finder::of)) {
            match finder_uses.iter_mut().find(|usage| usage.finder == finder) {
                Some(usage) => usage.reached.push(actor),
                None => finder_uses.push(FinderUse { finder, actor, reached: vec![actor] }),
            }
        }
    }
    // If the finder is an actor of this graph, make `usage.actor` that actor. The loop above may have chosen
    // an earlier one: a source that receives the finder's events back from the fleet.
    for usage in &mut finder_uses {
        let is_the_finder =
            |actor: &&Actor| matches!(&usage.finder, Finder::Actor(name) if *name == actor.name);
        usage.actor = actors.iter().find(is_the_finder).unwrap_or(usage.actor);
    }
    finder_uses
}
