//! A receiving bridge's counters: what the fleet's functions counted, and what was lost in the fleet.

use std::collections::BTreeSet;

use readout_api::counters::{self, CounterName};
use readout_api::{Context, is_name};
use readout_console::log::Level;
use readout_runtime::{Counts, Extent, Outlet};

use crate::rate_limited_log::Reporter;

/// The counter groups that functions can add to. Other counter names in a packet are ignored.
const FUNCTION_COUNTER_GROUPS: [&str; 5] = ["hits", "events", "states", "refreshes", "own"];
/// The most counters that packets can create, so that a faulty node cannot use up our memory.
const MAX_COUNTERS: usize = 1024;

pub struct ReceiveCounters {
    context: Context,
    reporter: Reporter,
    /// The level at which lost and set-aside packets are reported.
    fault_level: Level,
    /// The names of the counters that packets have created.
    function_counters: BTreeSet<String>,
}

impl ReceiveCounters {
    /// Registers the counters of losses, so that they are shown even while they are zero.
    pub fn new(context: &Context, fault_level: Level) -> Self {
        for name in [
            counters::FLEET_LOST,
            counters::FLEET_SET_ASIDE,
            counters::FLEET_LOST_FRAMES,
            counters::FLEET_LOST_HITS,
        ] {
            context.counter(name);
        }
        Self {
            context: context.clone(),
            reporter: Reporter::to_notices(context),
            fault_level,
            function_counters: BTreeSet::new(),
        }
    }

    pub fn add(&self, counter: CounterName<'_>, amount: u64) {
        self.context.counter(counter).add(amount);
    }

    /// Posts a notice in the bridge's name, unless the same text was posted in the last minute.
    pub fn report(&self, level: Level, text: &str) {
        self.reporter.report(level, text);
    }

    /// Adds to a fault counter, and reports `text`.
    pub fn count_fault(&self, counter: CounterName<'_>, amount: u64, text: &str) {
        self.context.counter(counter).add(amount);
        self.reporter.report(self.fault_level, text);
    }

    /// Adds the counts that a packet's functions made.
    pub fn add_function_counts(&mut self, counts: &Counts) {
        for (name, &count) in counts {
            let is_valid = name
                .split_once('.')
                .is_some_and(|(group, member)| FUNCTION_COUNTER_GROUPS.contains(&group) && is_name(member));
            if is_valid
                && (self.function_counters.len() < MAX_COUNTERS || self.function_counters.contains(name))
            {
                self.function_counters.insert(name.clone());
                self.context.counters.counter_by_text(name).add(count.min(1 << 56));
            }
        }
    }

    /// Adds the hits in `extent` to the counters of decoded and dropped hits. This is for data whose hits no
    /// function has counted.
    pub fn count_hits(&self, extent: &Extent) {
        if extent.hits + extent.dropped_hits > 0 {
            self.context.counter(counters::HITS_DECODED).add(extent.hits + extent.dropped_hits);
            self.context.counter(counters::HITS_DROPPED).add(extent.dropped_hits);
        }
    }

    /// Counts the dropped frames and hits of `extent` as lost in the fleet, and reports them for the run's
    /// journal.
    pub fn count_loss(&self, out: &mut Outlet<'_, ()>, extent: Extent) {
        self.count_hits(&extent);
        self.context.counter(counters::FLEET_LOST_FRAMES).add(extent.dropped_frames);
        self.context.counter(counters::FLEET_LOST_HITS).add(extent.dropped_hits);
        out.report_missing(extent);
    }
}
