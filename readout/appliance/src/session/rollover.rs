//! Decides when a live source's run has reached `runs.max_seconds` or `runs.max_gib`, and asks the source to
//! roll it over. The source does that between two frames.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use readout_api::Rollover;
use readout_runtime::{Report, RunId};

use super::Session;
use crate::config::Config;

/// Sources whose data is combined roll over at one time on the crate's clock. It lies this far ahead of them
/// all, so that each gets the request in time.
const COMMON_TIME_MARGIN_NS: i64 = 100_000_000;
/// Sources that are further apart than this have no common time, and each rolls over at its next frame.
const MAX_SPREAD_NS: i64 = 5_000_000_000;

/// The run that a source is taking.
struct CurrentRun {
    run: RunId,
    /// When the run was first seen to have a frame. A Prestart may open it long before that.
    data_since: Option<Instant>,
    is_requested: bool,
}

/// Each source's run, from the report of its start to that of its end.
#[derive(Default)]
pub struct Rollovers(BTreeMap<String, CurrentRun>);

impl Rollovers {
    pub fn update(&mut self, report: &Report) {
        match report {
            Report::Opened(source, run) => {
                let current = CurrentRun { run: run.id, data_since: None, is_requested: false };
                self.0.insert(source.to_string(), current);
            }
            Report::Ended(run) => self.0.retain(|_, current| current.run != *run),
            _ => {}
        }
    }
}

impl Session {
    pub(super) fn check_rollovers(&mut self) {
        let Rollovers(current) = &mut self.rollovers;
        let requests = &self.resources.run_requests;
        let config = &self.compiled.config;
        let mut due = Vec::new();
        for (source, CurrentRun { run, data_since, is_requested }) in current.iter_mut() {
            if *is_requested || requests.get(source).is_none_or(|requests| requests.reached_ns() == 0) {
                continue;
            }
            let seconds = data_since.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
            if config.runs.max_seconds.is_some_and(|limit| seconds >= limit)
                || config.runs.max_bytes().is_some_and(|limit| self.manifests.run_bytes(*run) >= limit)
            {
                due.push(source.clone());
            }
        }
        for source in &due {
            let mut group = combined_sources(source, config);
            group.retain(|source| requests.contains_key(*source));
            // A merge or a join pairs the nth runs of its sources, so none may get ahead of the others.
            if !group.iter().all(|source| current.get(*source).is_some_and(|run| !run.is_requested)) {
                continue;
            }
            let reached = group.iter().map(|source| requests[*source].reached_ns());
            let earliest = reached.clone().min().unwrap_or(0);
            let latest = reached.max().unwrap_or(0);
            let has_common_time = group.len() > 1 && latest - earliest <= MAX_SPREAD_NS;
            let from_ns = if has_common_time { latest + COMMON_TIME_MARGIN_NS } else { 0 };
            for (source, run) in current.iter_mut().filter(|(source, _)| group.contains(source.as_str())) {
                run.is_requested = true;
                requests[source].submit_rollover(Rollover { run: run.run, from_ns });
            }
        }
    }
}

/// Returns `source`, and every source whose data is combined with its own, directly or by way of others.
fn combined_sources<'a>(source: &'a str, config: &'a Config) -> BTreeSet<&'a str> {
    let mut group = BTreeSet::from([source]);
    loop {
        let size = group.len();
        for actor in &config.actors {
            if actor.sources.iter().any(|source| group.contains(source.as_str())) {
                group.extend(actor.sources.iter().map(String::as_str));
            }
        }
        if group.len() == size {
            return group;
        }
    }
}
