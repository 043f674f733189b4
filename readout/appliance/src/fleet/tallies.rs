//! What an appliance tells its group of each run: how it stands every few seconds, and all of it at its end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use readout_console::log;
use readout_console::log::Level;
use readout_fleet::{Tally, Teller};
use readout_runtime::{Counts, Report, RunId};

use crate::config::{Actor, Fleet};
use crate::session::Session;
use crate::totals::Totals;

const PERIOD: Duration = Duration::from_secs(2);

pub struct Tallies {
    teller: Teller,
    /// Each open run's source, and its tally with nothing in it.
    open: BTreeMap<RunId, (String, Tally)>,
    /// What each actor has counted in the runs that have closed.
    settled: BTreeMap<String, Counts>,
    posted: Instant,
}

impl Tallies {
    pub fn start(fleet: &Fleet) -> Result<Option<Self>> {
        let Some(group) = fleet.group.clone() else { return Ok(None) };
        let teller = Teller::start(fleet.nats.clone(), group, super::voice("fleet: "))?;
        Ok(Some(Self { teller, open: BTreeMap::new(), settled: BTreeMap::new(), posted: Instant::now() }))
    }

    /// Takes a report, before the books have it.
    pub fn follow(&mut self, session: &Session, report: Option<&Report>) {
        match report {
            Some(Report::Opened(source, run)) => {
                let share = session.config().actor(source).and_then(|source| source.plan.values.get("share"));
                let share =
                    share.and_then(|share| serde_json::from_value(share.clone()).ok()).unwrap_or_default();
                let id = format!("{:032x}", readout_fleet::unique());
                let tally = Tally { id, run: run.number.unwrap_or(0), share, ..Tally::default() };
                self.open.insert(run.id, (source.to_string(), tally));
            }
            Some(Report::Closed(run, counts)) => self.close(session, *run, counts),
            _ if self.posted.elapsed() >= PERIOD => {
                self.open
                    .values()
                    .for_each(|(source, blank)| self.teller.post(self.so_far(session, source, blank)));
                self.posted = Instant::now();
            }
            _ => {}
        }
    }

    fn so_far(&self, session: &Session, source: &str, blank: &Tally) -> Tally {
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
        Tally { counts, histograms, ..blank.clone() }
    }

    fn close(&mut self, session: &Session, run: RunId, counts: &BTreeMap<String, Counts>) {
        for (actor, own) in counts {
            let settled = self.settled.entry(actor.clone()).or_default();
            own.iter().for_each(|(name, count)| *settled.entry(name.clone()).or_default() += count);
        }
        let Some((_, blank)) = self.open.remove(&run) else { return };
        let mut tables = session.store().take_cached_tables(run);
        tables.retain(|(name, _)| histograms(session).any(|actor| actor.name == *name));
        let Totals(counts) = Totals::new(counts.clone(), session.config());
        self.teller.post(Tally { is_final: true, counts, histograms: tables, ..blank });
    }

    pub fn finish(self) {
        if let Err(error) = self.teller.finish() {
            log::say(Level::Warning, error);
        }
    }
}

fn histograms(session: &Session) -> impl Iterator<Item = &Actor> {
    session.config().actors.iter().filter(|actor| ["histogram", "hit-histogram"].contains(&actor.kind.name))
}
