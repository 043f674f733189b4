//! Publishes each run's totals and histograms to the appliance's group in the fleet: every few seconds while
//! the run is open, and once more when it closes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use readout_api::Contents;
use readout_console::log;
use readout_runtime::{Counts, Report, RunId};

use super::Session;
use crate::config::{Actor, Config, FleetSettings};
use crate::supplied_components::{GroupPublisher, RunResults};
use crate::totals::Totals;

const PUBLISH_PERIOD: Duration = Duration::from_secs(2);

pub struct GroupResults {
    publisher: Box<dyn GroupPublisher>,
    /// For each open run: the name of its source, and a template of its results, with no counts or
    /// histograms.
    open: BTreeMap<RunId, (String, RunResults)>,
    /// What each actor has counted in the runs that have closed.
    closed_counts: BTreeMap<String, Counts>,
    published_at: Instant,
}

impl GroupResults {
    /// Joins the group of appliances that the graph's `[fleet]` table names. Returns `None` if it names no
    /// group.
    pub fn start(config: &Config) -> Result<Option<Self>> {
        let Some(FleetSettings { nats, group: Some(group) }) = &config.fleet else { return Ok(None) };
        let publisher = config.components.fleet_client()?.join_group(nats, group)?;
        Ok(Some(Self {
            publisher,
            open: BTreeMap::new(),
            closed_counts: BTreeMap::new(),
            published_at: Instant::now(),
        }))
    }

    /// Handles the graph's report, if there is one, and publishes the open runs' results when that is due.
    /// Call this before the report goes to the manifest thread, which releases a closed run's tables.
    pub fn update(&mut self, session: &Session, report: Option<&Report>) {
        match report {
            Some(Report::Opened(source, run)) => {
                let framing = session.config().actor(source).and_then(|source| source.plan.framing.as_ref());
                let share = framing.and_then(|framing| framing.share).unwrap_or_default();
                let id = self.publisher.new_id();
                let empty = RunResults { id, run: run.number.unwrap_or(0), share, ..RunResults::default() };
                self.open.insert(run.id, (source.to_string(), empty));
            }
            Some(Report::Closed(run, counts)) => self.close(session, *run, counts),
            _ if self.published_at.elapsed() >= PUBLISH_PERIOD => {
                for (run, (source, empty)) in &self.open {
                    let frames = session.frames_had.get(*run);
                    self.publisher
                        .publish(RunResults { frames, ..self.results_so_far(session, source, empty) });
                }
                self.published_at = Instant::now();
            }
            _ => {}
        }
    }

    fn results_so_far(&self, session: &Session, source: &str, empty: &RunResults) -> RunResults {
        let is_fed_by_source =
            |name: &str| session.config().actor(name).is_some_and(|actor| actor.sources[0] == source);
        let Totals(mut counts) = session.totals();
        counts.retain(|(actor, _)| is_fed_by_source(actor));
        for (actor, actor_counts) in &mut counts {
            for (name, earlier) in self.closed_counts.get(actor).into_iter().flatten() {
                actor_counts.entry(name.clone()).and_modify(|count| *count = count.saturating_sub(*earlier));
            }
        }
        let table = |actor: &Actor| {
            Some((actor.name.clone(), session.monitors().find(&actor.name)?.lock().table_of_run()?))
        };
        let histograms =
            histograms(session).filter(|actor| is_fed_by_source(&actor.name)).filter_map(table).collect();
        RunResults { counts, histograms, ..empty.clone() }
    }

    fn close(&mut self, session: &Session, run: RunId, counts: &BTreeMap<String, Counts>) {
        for (actor, actor_counts) in counts {
            let closed_counts = self.closed_counts.entry(actor.clone()).or_default();
            for (name, count) in actor_counts {
                *closed_counts.entry(name.clone()).or_default() += count;
            }
        }
        let Some((_, empty)) = self.open.remove(&run) else { return };
        let mut tables = session.resources.store.take_cached_tables(run);
        tables.retain(|(name, _)| histograms(session).any(|actor| actor.name == *name));
        let Totals(counts) = Totals::new(counts.clone(), session.config());
        let frames = session.frames_had.get(run);
        self.publisher.publish(RunResults { is_final: true, frames, counts, histograms: tables, ..empty });
    }

    pub fn finish(self) {
        if let Err(error) = self.publisher.finish() {
            log::warn!("{error}");
        }
    }
}

fn histograms(session: &Session) -> impl Iterator<Item = &Actor> {
    session.config().actors.iter().filter(|actor| actor.plan.contents == Some(Contents::Histograms))
}
