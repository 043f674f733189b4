//! Publishes each run's totals and histograms to the appliance's group in the fleet: every few seconds while
//! the run is open, and once more when it closes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use readout_api::Contents;
use readout_console::log;
use readout_runtime::{Counts, Report, RunId};

use super::Session;
use crate::components::{GroupPublisher, RunResults};
use crate::config::{Actor, Config, Fleet};
use crate::totals::Totals;

const PERIOD: Duration = Duration::from_secs(2);

pub struct GroupResults {
    publisher: Box<dyn GroupPublisher>,
    /// Each open run's source, and its results with no counts or histograms yet.
    open: BTreeMap<RunId, (String, RunResults)>,
    /// What each actor has counted in the runs that have closed.
    settled: BTreeMap<String, Counts>,
    posted: Instant,
}

impl GroupResults {
    /// Returns `None` if the graph names no group.
    pub fn start(config: &Config) -> Result<Option<Self>> {
        let Some(Fleet { nats, group: Some(group) }) = &config.fleet else { return Ok(None) };
        let publisher = config.components.fleet_client()?.join_group(nats, group)?;
        Ok(Some(Self { publisher, open: BTreeMap::new(), settled: BTreeMap::new(), posted: Instant::now() }))
    }

    /// Takes a report, before the books have it.
    pub fn follow(&mut self, session: &Session, report: Option<&Report>) {
        match report {
            Some(Report::Opened(source, run)) => {
                let framing = session.config().actor(source).and_then(|source| source.plan.framing.as_ref());
                let share = framing.and_then(|framing| framing.share).unwrap_or_default();
                let id = self.publisher.new_id();
                let blank = RunResults { id, run: run.number.unwrap_or(0), share, ..RunResults::default() };
                self.open.insert(run.id, (source.to_string(), blank));
            }
            Some(Report::Closed(run, counts)) => self.close(session, *run, counts),
            _ if self.posted.elapsed() >= PERIOD => {
                self.open
                    .values()
                    .for_each(|(source, blank)| self.publisher.publish(self.so_far(session, source, blank)));
                self.posted = Instant::now();
            }
            _ => {}
        }
    }

    fn so_far(&self, session: &Session, source: &str, blank: &RunResults) -> RunResults {
        let is_fed =
            |name: &str| session.config().actor(name).is_some_and(|actor| actor.sources[0] == source);
        let Totals(mut counts) = session.totals();
        counts.retain(|(actor, _)| is_fed(actor));
        for (actor, own) in &mut counts {
            for (name, earlier) in self.settled.get(actor).into_iter().flatten() {
                own.entry(name.clone()).and_modify(|count| *count = count.saturating_sub(*earlier));
            }
        }
        let table =
            |actor: &Actor| Some((actor.name.clone(), session.monitors().find(&actor.name)?.lock().table()?));
        let histograms = histograms(session).filter(|actor| is_fed(&actor.name)).filter_map(table).collect();
        RunResults { counts, histograms, ..blank.clone() }
    }

    fn close(&mut self, session: &Session, run: RunId, counts: &BTreeMap<String, Counts>) {
        for (actor, own) in counts {
            let settled = self.settled.entry(actor.clone()).or_default();
            own.iter().for_each(|(name, count)| *settled.entry(name.clone()).or_default() += count);
        }
        let Some((_, blank)) = self.open.remove(&run) else { return };
        let mut tables = session.stage.store.take_cached_tables(run);
        tables.retain(|(name, _)| histograms(session).any(|actor| actor.name == *name));
        let Totals(counts) = Totals::new(counts.clone(), session.config());
        self.publisher.publish(RunResults { is_final: true, counts, histograms: tables, ..blank });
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
