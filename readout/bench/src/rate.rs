//! The highest rate at which no frame is lost. A VTP's frame rate is fixed, so it is the hits that vary.

use std::time::Duration;

use anyhow::Result;
use hw_sim::Workload;
use readout_api::counters;
use readout_console::log;
use serde::Serialize;

use super::trial::{Files, Shortfall, Trial};
use super::{Load, Path, Rig};

/// The rates that can be tried are this many even steps up to the ceiling.
pub const STEPS: u32 = 20;

#[derive(Serialize)]
pub struct Rate {
    /// The first trial that passed at the highest step that holds, if any does.
    pub highest: Option<Attempt>,
    /// What went wrong at the step above, unless that would be beyond the ceiling.
    pub limit: Option<Shortfall>,
    pub trials: Vec<Attempt>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Attempt {
    pub hits_per_frame: u32,
    /// These two are of what was received, over the time that the frames stand for.
    pub hits_per_second: f64,
    pub bits_per_second: f64,
    pub shortfall: Option<Shortfall>,
}

/// Measures each path up to `ceiling` hits a frame, in trials of `time`.
pub fn measure(rig: &Rig, paths: &[Path], time: Duration, ceiling: u32) -> Result<Vec<Rate>> {
    let mut files = Files::default();
    let hits = |step| ceiling * step / STEPS;
    let rate = |&path: &Path| {
        let mut trials = Vec::new();
        let step = search(|step| {
            let load = Load { hits: hits(step), ..Load::new(Workload::LineRate, time) };
            let trial = Trial::run(rig, path, load)?;
            let shortfall = trial.shortfall(|| files.physics(rig, load))?;
            let verdict = shortfall.map_or("no frame lost".to_owned(), |shortfall| shortfall.to_string());
            log::info!("{path}: {} hits a frame: {verdict}", load.hits);
            let rate = |count: u64| (count as f64 / load.time().as_secs_f64()).round();
            trials.push(Attempt {
                hits_per_frame: load.hits,
                hits_per_second: rate(trial.totals.lead(counters::HITS_DECODED)),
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

/// The highest step at which three trials of five pass, or 0.
fn search(mut passes: impl FnMut(u32) -> Result<bool>) -> Result<u32> {
    // Halving finds it roughly. A step has two chances, so that one pause of the host's cannot halve the result.
    let mut good = 0;
    let mut bad = STEPS + 1;
    let mut step = STEPS;
    while bad - good > 1 {
        *if passes(step)? || passes(step)? { &mut good } else { &mut bad } = step;
        step = good.midpoint(bad);
    }
    // Only fresh trials count, since those above were chosen for having passed.
    for step in (1..=good).rev() {
        let mut outcomes = [0; 2];
        while !outcomes.contains(&3) {
            outcomes[usize::from(passes(step)?)] += 1;
        }
        if outcomes[1] == 3 {
            return Ok(step);
        }
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_limit_in_spite_of_bad_luck_and_of_good() {
        for limit in 0..=STEPS {
            let mut trials = 0..;
            let mut is_rare = || trials.next().is_some_and(|trial| trial % 3 == 0);
            assert_eq!(search(|step| Ok(step <= limit)).unwrap(), limit);
            assert_eq!(search(|step| Ok(!is_rare() && step <= limit)).unwrap(), limit);
            assert_eq!(search(|step| Ok(is_rare() || step <= limit)).unwrap(), limit);
        }
    }
}
