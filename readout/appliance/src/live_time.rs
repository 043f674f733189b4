//! The live time of a running graph. That of a closed run comes from its journal, in `runs::assess_losses`.

use readout_api::counters::{self, CounterName};
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::recent_counts::{RATE_TIME, RecentCounts};
use crate::totals::Totals;

/// The fraction of the frames that were complete, times the fraction of the data that no actor missed. Each
/// is `None` if there were no frames.
#[derive(Default, Serialize, Deserialize)]
pub struct LiveTime {
    /// Over the time of the recent rates.
    recent: Option<f64>,
    /// Since the session was opened.
    total: Option<f64>,
}

/// A count that is worked out from the totals.
type Count<'a> = &'a dyn Fn(&Totals) -> u64;

impl LiveTime {
    pub(crate) fn new(config: &Config, totals: &Totals, recent: &RecentCounts) -> Self {
        Self {
            recent: live_time(config, &|count| recent.rise(RATE_TIME, count)),
            total: live_time(config, &|count| count(totals)),
        }
    }
}

/// `measure` gives either a count's recent rise or its total.
fn live_time(config: &Config, measure: &dyn Fn(Count<'_>) -> u64) -> Option<f64> {
    let share = |part: Count<'_>, whole: Count<'_>| {
        let whole = measure(whole);
        (whole > 0).then(|| (measure(part) as f64 / whole as f64).min(1.0))
    };
    let sum = |name: CounterName<'static>| move |totals: &Totals| totals.sum(name);
    let main = |name: CounterName<'static>| move |totals: &Totals| totals.of_main_actor(name);
    // The counters are not all read at one instant, so the losses are measured and not what is left.
    let incomplete =
        |totals: &Totals| totals.sum(counters::FRAMES_PARTIAL) + totals.sum(counters::FRAMES_LOST);
    let complete = 1.0 - share(&incomplete, &sum(counters::FRAMES_EXPECTED))?;
    let dead_times = config.actors.iter().filter_map(|actor| {
        let expected = |totals: &Totals| {
            actor.sources.iter().map(|source| totals.of(source, counters::FRAMES_EXPECTED)).sum()
        };
        share(&|totals| frames_missed_by(totals, &actor.name), &expected)
    });
    // This covers what the fleet has lost.
    let dropped_hits = share(&main(counters::HITS_DROPPED), &main(counters::HITS_DECODED));
    Some(complete * (1.0 - dead_times.chain(dropped_hits).fold(0.0, f64::max)))
}

/// Returns the frames that an actor has missed or, if it is a recorder, could not write. A recorder counts
/// the frames that it missed a second time, when it has worked through those that were queued before them.
pub(crate) fn frames_missed_by(totals: &Totals, actor: &str) -> u64 {
    totals.of(actor, counters::DEAD_FRAMES).max(totals.of(actor, counters::RECORDED_MISSED_FRAMES))
}
