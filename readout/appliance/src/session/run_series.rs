//! Applies the conditions and the stop count of an operator's start to a *series*: the run that the start
//! opens, and the runs that continue it after rollovers and restarts.
//!
//! A series ends with a stop, another start, its stop count, or the end of the links' own run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use readout_api::{EndCause, RunRequest, counters};
use readout_console::log::Level;
use readout_runtime::{Counts, Report, RunId};

use super::Session;
use super::event_limit::{EventCounter, EventLimit, add_closed_run};
use crate::runs::{Break, ControlFile, RunConditions, RunDescription, SavedSeries, StopCount};
use crate::status::AwaitedRun;
use crate::totals::Totals;

/// How often the progress towards a stop count is written to disk.
const SAVE_PERIOD: Duration = Duration::from_secs(1);

/// How far the series has got on one live source.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The source's next run joins the series, and continues the previous one if there was a break.
    Waiting(Option<Break>),
    /// This run is the source's newest in the series.
    Running(RunId),
}

#[derive(Default)]
pub struct RunSeries {
    conditions: RunConditions,
    /// The live sources on which the series is in progress.
    stages: BTreeMap<String, Stage>,
    /// The runs of the series that have not closed.
    members: BTreeSet<RunId>,
    /// Each source's newest run, in the series or not, and what its manifest was last told.
    newest: BTreeMap<String, (RunId, RunDescription)>,
    /// The sources that have just ended a run for a rollover, each with whether that run is in the series.
    rolling_over: BTreeMap<String, bool>,
    /// The causes that the sources have given for ends that have not been reported yet.
    end_causes: BTreeMap<RunId, EndCause>,
    /// The counts of events in all the runs that have closed.
    closed_counts: Totals,
    saved: Option<SavedSeries>,
    saved_at: Option<Instant>,
}

impl Session {
    /// Takes up the notes and the series that an earlier process has saved for the graph in `graph_file`, and
    /// saves them from now on. Also starts `runs.on_close`. Call this before the session runs.
    pub fn manage_runs(&mut self, graph_file: &Path) -> Result<()> {
        self.manifests.allow_commands(&self.compiled.config, &self.resources.stop)?;
        if self.run_requests().is_empty() {
            return Ok(());
        }
        let file = ControlFile::new(&self.config().runs.directory, graph_file)?;
        let saved = file.read().unwrap_or_else(|error| {
            self.log(Level::Warning, &format!("{error:#}"));
            None
        });
        if let Some(series) = saved.as_ref().and_then(|saved| saved.series.clone()) {
            let sources =
                series.sources.iter().filter(|(source, _)| self.run_requests().contains_key(*source));
            let stage = |has_begun: bool| Stage::Waiting(has_begun.then_some(Break::Restart));
            self.series.stages =
                sources.map(|(source, &has_begun)| (source.clone(), stage(has_begun))).collect();
            let follows_restart = series.sources.values().any(|&has_begun| has_begun);
            self.awaited_run = Some(AwaitedRun { since: Duration::ZERO, follows_restart });
            self.series.conditions = series.conditions.clone();
            self.event_limit = series.events.map(|events| EventLimit::new(events, series.reached));
            self.series.saved = Some(series);
            self.log(Level::Info, "the conditions and any stop count from before the restart carry on");
        }
        self.manifests.resume(file, saved);
        self.save_series();
        Ok(())
    }

    /// Begins a series with each live source's next run. Call this just after requesting that run.
    pub(crate) fn begin_series(&mut self, conditions: RunConditions, events: Option<u64>) {
        self.series.conditions = conditions;
        let sources = self.run_requests().keys();
        self.series.stages = sources.map(|source| (source.clone(), Stage::Waiting(None))).collect();
        self.event_limit = events.map(|events| EventLimit::new(events, 0));
        self.save_series();
    }

    pub(super) fn end_series(&mut self) {
        self.series.stages.clear();
        self.series.members.clear();
        self.series.rolling_over.values_mut().for_each(|is_member| *is_member = false);
        self.event_limit = None;
        self.save_series();
    }

    /// Whether a series is waiting for the first frame of its next run.
    pub(crate) fn is_start_pending(&self) -> bool {
        self.series.stages.values().any(|stage| matches!(stage, Stage::Waiting(_)))
    }

    /// Returns the conditions and the stop count of the series or, if there is none, of the newest run.
    pub(crate) fn latest_conditions(&self) -> (RunConditions, Option<u64>) {
        if !self.series.stages.is_empty() {
            return (self.series.conditions.clone(), self.event_limit.as_ref().map(|limit| limit.events));
        }
        let newest = self.series.newest.values().max_by_key(|(run, _)| *run);
        let description = newest.map(|(_, description)| description.clone()).unwrap_or_default();
        (description.conditions, description.stop_count.map(|count| count.events))
    }

    /// Returns the counter that a stop count applies to.
    pub(crate) fn event_counter(&self) -> Option<EventCounter> {
        EventCounter::find(&self.totals(), self.config())
    }

    /// Call this before the report changes the session's list of open runs, or reaches the manifest thread.
    pub(super) fn update_series(&mut self, report: &Report) {
        match report {
            Report::Opened(source, run) => self.series_run_opened(source, run.id),
            Report::Ended(run) => self.series_run_ended(*run),
            Report::Closed(run, counts) => self.series_run_closed(*run, counts),
            _ => return,
        }
        self.save_series();
    }

    /// Returns the live source whose data `source` gets back from the fleet, or else `source` itself.
    fn origin_of(&self, source: &str) -> String {
        self.config().sender_to(source).map_or(source, |sender| &sender.sources[0]).to_owned()
    }

    fn series_run_opened(&mut self, source: &str, run: RunId) {
        let origin = self.origin_of(source);
        let newest = self.series.newest.get(&origin);
        let previous = newest.map(|(_, description)| description.clone()).unwrap_or_default();
        let stage = self.series.stages.get(&origin).copied();
        match (self.series.rolling_over.remove(source), stage) {
            (Some(true), _) => self.join_series(source, run, Some(Break::Rollover)),
            (Some(false), _) => {
                // There is a stop count if its series ended while the source was rolling over.
                let stop_count = previous.stop_count.filter(|_| origin == source);
                let stop_count =
                    stop_count.map(|it| StopCount { earlier: it.earlier + it.counted, counted: 0, ..it });
                let continues_after = Some(Break::Rollover);
                self.describe(source, run, RunDescription { stop_count, continues_after, ..previous });
            }
            (None, Some(_)) if origin != source => self.join_series(source, run, None),
            (None, Some(Stage::Waiting(after))) => self.join_series(source, run, after),
            (None, _) => self.describe(source, run, RunDescription::default()),
        }
    }

    fn join_series(&mut self, source: &str, run: RunId, continues_after: Option<Break>) {
        self.series.members.insert(run);
        if let Some(stage) = self.series.stages.get_mut(source) {
            *stage = Stage::Running(run);
        }
        let counter = self.event_counter().filter(|counter| counter.source == source);
        let limit = self.event_limit.as_ref().zip(counter);
        let stop_count =
            limit.map(|(limit, counter)| StopCount { counted: 0, ..limit.to_stop_count(&counter) });
        let conditions = self.series.conditions.clone();
        self.describe(source, run, RunDescription { conditions, stop_count, continues_after });
    }

    fn describe(&mut self, source: &str, run: RunId, description: RunDescription) {
        self.manifests.describe_run(run, description.clone());
        self.series.newest.insert(source.to_owned(), (run, description));
    }

    fn series_run_ended(&mut self, run: RunId) {
        let Some(source) = self.runs.get(&run).map(|open| open.source.to_string()) else { return };
        let Some(requests) = self.resources.run_requests.get(&source) else { return };
        self.series.end_causes.extend(std::iter::from_fn(|| requests.take_end()));
        let cause = self.series.end_causes.remove(&run);
        // The links' End may be for a run that an operator's stop kept from opening.
        self.series.end_causes.retain(|other, _| *other > run);
        let is_member = self.series.stages.get(&source) == Some(&Stage::Running(run));
        match cause {
            Some(EndCause::Rollover) => drop(self.series.rolling_over.insert(source, is_member)),
            None if is_member && self.is_stopping() => {
                self.series.stages.insert(source, Stage::Waiting(Some(Break::Restart)));
            }
            None | Some(EndCause::EndEvent) => {}
        }
    }

    fn series_run_closed(&mut self, run: RunId, counts: &BTreeMap<String, Counts>) {
        add_closed_run(&mut self.series.closed_counts, counts);
        let Some(source) = self.runs.get(&run).map(|open| open.source.to_string()) else { return };
        let newest = self.series.newest.get_mut(&source).filter(|(newest, _)| *newest == run);
        if let Some(stop) = newest.and_then(|(_, description)| description.stop_count.as_mut()) {
            stop.update(counts);
        }
        if !self.series.members.remove(&run) {
            return;
        }
        let counter = self.event_counter();
        if let Some((limit, counter)) = self.event_limit.as_mut().zip(counter.as_ref()) {
            limit.in_closed_runs += counter.in_run(counts);
            limit.reached = limit.reached.max(limit.in_closed_runs);
        }
        if self.series.stages.get(&source) != Some(&Stage::Running(run))
            || self.series.rolling_over.contains_key(&source)
        {
            return;
        }
        let expected = counters::FRAMES_EXPECTED.to_string();
        if counts.values().all(|counts| counts.get(&expected).is_none_or(|&frames| frames == 0)) {
            return self.pass_series_on(&source, run);
        }
        self.series.stages.remove(&source);
        if counter.is_some_and(|counter| self.origin_of(&counter.source) == source) {
            self.event_limit = None;
        }
        if self.series.stages.is_empty() {
            self.end_series();
        }
    }

    /// Moves the series from a run that had no frames to the source's next run. A Prestart that arrives just
    /// after the operator's start leaves such a run, and the operator meant the one that follows.
    fn pass_series_on(&mut self, source: &str, empty: RunId) {
        self.manifests.describe_run(empty, RunDescription::default());
        match self.series.newest.get(source) {
            Some(&(next, _)) if next != empty && self.runs.contains_key(&next) => {
                self.join_series(source, next, None);
            }
            _ => drop(self.series.stages.insert(source.to_owned(), Stage::Waiting(None))),
        }
    }

    /// Updates the progress towards the stop count, and stops the run once that is reached.
    pub(super) fn check_event_limit(&mut self) {
        if self.event_limit.is_none() {
            return;
        }
        let totals = self.totals();
        let Some(counter) = EventCounter::find(&totals, self.config()) else { return };
        let open = self.runs.iter().filter(|(_, open)| *open.source == counter.source);
        let open = Vec::from_iter(open.map(|(&run, _)| run));
        // While a run from before the series is closing, its events cannot be told from those of the series.
        let is_counting = !open.is_empty() && open.iter().all(|run| self.series.members.contains(run));
        let Some(limit) = self.event_limit.as_mut().filter(|_| is_counting) else { return };
        limit.reached = limit.in_closed_runs + counter.in_open_runs(&totals, &self.series.closed_counts);
        let stop_count = limit.to_stop_count(&counter);
        let is_reached = limit.reached >= limit.events;
        if is_reached || self.series.saved_at.is_none_or(|at| at.elapsed() >= SAVE_PERIOD) {
            self.series.saved_at = Some(Instant::now());
            if let Some((run, old)) =
                self.series.newest.get(&counter.source).filter(|(run, _)| open == [*run])
                && old.stop_count.as_ref() != Some(&stop_count)
            {
                let description = RunDescription { stop_count: Some(stop_count.clone()), ..old.clone() };
                self.describe(&counter.source, *run, description);
            }
            self.save_series();
        }
        if is_reached {
            self.log(Level::Info, &format!("the run has its {} events, and is stopping", stop_count.events));
            self.request_run(RunRequest::Stop);
        }
    }

    /// Has the manifest thread save the series, if it has changed.
    fn save_series(&mut self) {
        let RunSeries { conditions, stages, saved, .. } = &mut self.series;
        let limit = self.event_limit.as_ref();
        let has_content = !stages.is_empty() && (limit.is_some() || *conditions != RunConditions::default());
        let has_begun = |(source, stage): (&String, &Stage)| (source.clone(), *stage != Stage::Waiting(None));
        let series = has_content.then(|| SavedSeries {
            conditions: conditions.clone(),
            events: limit.map(|limit| limit.events),
            reached: limit.map_or(0, |limit| limit.reached),
            sources: stages.iter().map(has_begun).collect(),
        });
        if series != *saved {
            saved.clone_from(&series);
            self.manifests.set_series(series);
        }
    }
}
