//! Searches for the highest hit rate at which no frame is lost. A VTP's frame rate is fixed, so the search
//! varies the hits in each frame.

use std::time::Duration;

use anyhow::Result;
use hw_sim::Workload;
use readout_api::counters;
use readout_console::log;
use serde::Serialize;

use crate::receive_path_choice::ReceivePath;
use crate::sender::Load;
use crate::trial::{FileTotals, Shortfall, Trial};
use crate::trial_setup::Setup;

/// The number of hit rates (steps) that the search can try. They are evenly spaced up to the rate that
/// `--ceiling` sets.
pub const STEPS: u32 = 20;

/// The result of the search for the highest loss-free hit rate on one receive path.
#[derive(Serialize)]
pub struct Rate {
    /// The first trial that passed at the highest loss-free hit rate. `None` if no rate was loss-free.
    pub(crate) highest: Option<TrialResult>,
    /// Why the next higher hit rate failed. It is `None` if that rate would be above `--ceiling`.
    pub(crate) limit: Option<Shortfall>,
    trials: Vec<TrialResult>,
}

/// The result of one trial of the search.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct TrialResult {
    pub hits_per_frame: u32,
    /// The hits that were received, divided by the nominal duration of the frames.
    pub hits_per_second: f64,
    /// The bits that were received, divided by the nominal duration of the frames.
    pub bits_per_second: f64,
    pub shortfall: Option<Shortfall>,
}

/// Finds the highest loss-free hit rate of each receive path, trying up to `ceiling` hits a frame. Each trial
/// lasts for `time`.
pub fn measure(setup: &Setup, paths: &[ReceivePath], time: Duration, ceiling: u32) -> Result<Vec<Rate>> {
    let mut references = FileTotals::default();
    let hits = |step| ceiling * step / STEPS;
    let rate = |&path: &ReceivePath| {
        let mut trials = Vec::new();
        let step = search(|step| {
            let load = Load { hits: hits(step), ..Load::new(Workload::LineRate, time) };
            let trial = Trial::run(setup, path, load)?;
            let shortfall = trial.shortfall(|| references.hit_and_event_totals(setup, load))?;
            let verdict = shortfall.map_or("no frame lost".to_owned(), |shortfall| shortfall.to_string());
            log::info!("{path}: {} hits a frame: {verdict}", load.hits);
            let rate = |count: u64| (count as f64 / load.time().as_secs_f64()).round();
            trials.push(TrialResult {
                hits_per_frame: load.hits,
                hits_per_second: rate(trial.totals.of_main_actor(counters::HITS_DECODED)),
                bits_per_second: rate(8 * trial.totals.family(counters::BYTES).values().sum::<u64>()),
                shortfall,
            });
            Ok(shortfall.is_none())
        })?;
        let at = |step| trials.iter().filter(move |trial| trial.hits_per_frame == hits(step));
        let highest = at(step).find(|trial| trial.shortfall.is_none()).copied();
        Ok(Rate { highest, limit: at(step + 1).find_map(|trial| trial.shortfall), trials })
    };
    paths.iter().map(rate).collect()
}

/// Returns the highest step of the hit rate, from 1 to [`STEPS`], at which three of five trials pass, or 0 if
/// there is none.
fn search(mut passes: impl FnMut(u32) -> Result<bool>) -> Result<u32> {
    // A binary search finds the step roughly. Each step gets two tries, so that one pause of the host cannot
    // halve the result.
    let mut good = 0;
    let mut bad = STEPS + 1;
    let mut step = STEPS;
    while bad - good > 1 {
        if passes(step)? || passes(step)? {
            good = step;
        } else {
            bad = step;
        }
        step = good.midpoint(bad);
    }
    // Confirm with new trials only. The binary search chose its step because trials passed there, so counting
    // those would bias the result.
    for step in (1..=good).rev() {
        let mut passed = 0;
        let mut failed = 0;
        while passed < 3 && failed < 3 {
            if passes(step)? {
                passed += 1;
            } else {
                failed += 1;
            }
        }
        if passed == 3 {
            return Ok(step);
        }
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_limit_despite_stray_failures_and_passes() {
        for limit in 0..=STEPS {
            let mut trials = 0..;
            let mut is_rare = || trials.next().is_some_and(|trial| trial % 3 == 0);
            assert_eq!(search(|step| Ok(step <= limit)).unwrap(), limit);
            assert_eq!(search(|step| Ok(!is_rare() && step <= limit)).unwrap(), limit);
            assert_eq!(search(|step| Ok(is_rare() || step <= limit)).unwrap(), limit);
        }
    }
}
