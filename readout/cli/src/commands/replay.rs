//! `readout replay`: processes recorded runs again, each with the graph that took it or with another graph.

mod histogram_sums;
mod one_run;
mod recording;
mod user_engine_checks;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use clap::Args;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::session::{SessionResult, SummaryFile, stop_on_signals};
use readout_appliance::supplied_components::Components;
use readout_appliance::totals::Totals;
use readout_console::log;
use readout_runtime::{allowed_cores, lock, on_cores};

use self::histogram_sums::HistogramSums;
use self::one_run::{OneRun, Prepared, ReplayFlags};

#[derive(Args)]
pub struct Replay {
    /// The runs' directories, such as runs/run-000042. Several runs are replayed side by side
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Add up each histogram over the runs, and write it as DIR/ACTOR.csv
    #[arg(long, value_name = "DIR")]
    sum: Option<PathBuf>,
    /// Write the totals of all the runs as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    flags: ReplayFlags,
}

/// A replay that has ended, with its exit code.
type Outcome = (SessionResult, Exit);

impl Replay {
    pub fn run(self, components: &Components) -> Result<Exit> {
        let mut seen = BTreeSet::new();
        if let Some(run) =
            self.runs.iter().find(|run| run.canonicalize().is_ok_and(|path| !seen.insert(path)))
        {
            return Err(UsageError(format!("{} is named twice", run.display())).into());
        }
        // Every run is checked before any is replayed, so that a mistake does not show only after hours.
        let is_alone = self.runs.len() == 1;
        let prepare = |run: &&Path| {
            let prepared = OneRun { run, flags: &self.flags }.prepare(components);
            if is_alone { prepared } else { prepared.with_context(|| run.display().to_string()) }
        };
        let runs = Vec::from_iter(self.runs.iter().map(PathBuf::as_path));
        let prepared =
            on_all_cores(runs.clone(), |run| prepare(&run)).into_iter().collect::<Result<Vec<_>>>()?;
        let graphs = || prepared.iter().flat_map(Prepared::graphs);
        let sums =
            self.sum.as_deref().map(|directory| HistogramSums::new(directory, graphs())).transpose()?;
        let summary =
            SummaryFile::new(self.summary.clone(), graphs().next().context("the run has no graph")?)?;

        let outcomes = if is_alone {
            let replay = |prepared: Prepared| {
                let is_unchanged = prepared.is_unchanged;
                report(prepared.run(false)?, is_unchanged, &summary).map(Some)
            };
            prepared.into_iter().map(replay).collect::<Result<_>>()?
        } else {
            replay_many(runs.into_iter().zip(prepared).collect())?
        };
        let has_failed =
            |outcome: &Option<Outcome>| outcome.as_ref().is_none_or(|(_, exit)| *exit == Exit::Failed);
        if let failed @ 1.. = outcomes.iter().filter(|outcome| has_failed(outcome)).count() {
            if !is_alone {
                log::error!("{failed} of {} runs were not replayed, so nothing is added up", outcomes.len());
            }
            return Ok(Exit::Failed);
        }
        let outcomes = Vec::from_iter(outcomes.into_iter().flatten());
        if let Some((mut sums, directory)) = sums.zip(self.sum) {
            let mut directories = outcomes.iter().filter_map(|(result, _)| result.run_directory.as_deref());
            directories.try_for_each(|directory| sums.add(directory))?;
            sums.write()?;
            log::info!("the sums of the histograms are in {}", directory.display());
        }
        if !is_alone {
            summary.write(&add_totals(&outcomes))?;
        }
        Ok(outcomes.iter().map(|(_, exit)| *exit).find(|exit| *exit != Exit::Done).unwrap_or(Exit::Done))
    }
}

fn report(result: SessionResult, is_unchanged: bool, summary: &SummaryFile) -> Result<Outcome> {
    let exit = result.report(summary, true)?;
    Ok((result, if exit == Exit::Done && !is_unchanged { Exit::Damaged } else { exit }))
}

/// Replays runs side by side. A run that fails, or is not finished because of a signal, has no outcome.
fn replay_many(runs: Vec<(&Path, Prepared)>) -> Result<Vec<Option<Outcome>>> {
    let stop = stop_on_signals(false)?;
    let reporting = Mutex::new(());
    Ok(on_all_cores(runs, |(run, prepared)| {
        let is_unchanged = prepared.is_unchanged;
        let result = (!stop.is_requested()).then(|| prepared.run(true))?;
        let _alone = lock(&reporting);
        log::info!("the replay of {} has ended", run.display());
        let outcome = result.and_then(|result| report(result, is_unchanged, &SummaryFile::default()));
        outcome
            .inspect_err(|error| log::error!("{}: {error:#}", run.display()))
            .ok()
            .filter(|_| !stop.is_requested())
    }))
}

/// Returns the result of `work` for each job, in order. As many jobs run at once as there are cores, and each
/// is confined to its share of them.
fn on_all_cores<J: Send, R: Send>(jobs: Vec<J>, work: impl Fn(J) -> R + Sync) -> Vec<R> {
    let cores = allowed_cores();
    let threads = jobs.len().min(cores.len()).max(1);
    let waiting = Mutex::new(jobs.into_iter().enumerate());
    let results = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let share = &cores[thread * cores.len() / threads..(thread + 1) * cores.len() / threads];
            let take_jobs = || {
                while let Some((index, job)) = { lock(&waiting).next() } {
                    let result = work(job);
                    lock(&results).push((index, result));
                }
            };
            scope.spawn(move || on_cores(share, take_jobs));
        }
    });
    let mut results = std::mem::take(&mut *lock(&results));
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn add_totals(outcomes: &[Outcome]) -> Totals {
    let mut sums = Totals::default();
    for (actor, counts) in outcomes.iter().flat_map(|(result, _)| &result.totals.0) {
        counts.iter().for_each(|(name, &count)| sums.add(actor, name.clone(), count));
    }
    sums
}
