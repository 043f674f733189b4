//! The totals as the JSON of a summary, which docs/counters.md describes.

use readout_api::counters::{self, CounterName};
use readout_runtime::Counts;
use serde_json::{Value, json};

use super::{FRAME_TERMS, HIT_TERMS, SUMMED_GROUPS, Totals, value};

/// The version of the summary's layout.
const SUMMARY_VERSION: u32 = 1;

/// The counters of losses in the fleet. Their sums over all actors appear under `fleet` in the summary.
const FLEET_LOSSES: [CounterName; 4] =
    [counters::FLEET_LOST, counters::FLEET_SET_ASIDE, counters::FLEET_LOST_FRAMES, counters::FLEET_LOST_HITS];

/// Returns a JSON object with one entry for each counter in `members`. The key is the last part of the
/// counter's name, and `get` gives the value.
fn json_group(members: &[CounterName<'_>], get: impl Fn(CounterName<'_>) -> u64) -> Value {
    members.iter().map(|&member| (member.last_part(), get(member))).collect()
}

/// Sets the groups `hits` and `events` of a JSON object from one actor's counts, with 0 for each counter that
/// the actor lacks.
fn set_hits_and_events(object: &mut Value, counts: Option<&Counts>) {
    let get = |name: CounterName<'_>| counts.and_then(|counts| value(counts, name)).unwrap_or(0);
    object["hits"] = json_group(&HIT_TERMS, get);
    object["events"] = json_group(&[counters::EVENTS_FOUND, counters::EVENTS_CHARGE], get);
}

impl Totals {
    /// Returns the summary: the sums over the graph at the top level, and each actor's counters under
    /// `actors`.
    pub fn to_json(&self) -> Value {
        let mut summary = json!({
            "version": SUMMARY_VERSION,
            "backend": self.backend(),
            "runs": self.sum(counters::RUNS),
            "frames": json_group(&FRAME_TERMS, |_| 0),
        });
        set_hits_and_events(&mut summary, self.main_actor().map(|(_, counts)| counts));
        let mut actors = json!({});
        for (actor, counts) in &self.0 {
            actors[actor] = json!({});
            for (name, &count) in counts {
                // Each part of a dotted name is the key of a nested object.
                let mut nested = &mut actors[actor];
                for key in name.split('.') {
                    nested = &mut nested[key];
                }
                *nested = count.into();
                if let Some((group, member)) =
                    name.split_once('.').filter(|(group, _)| SUMMED_GROUPS.contains(group))
                {
                    summary[group][member] =
                        self.0.iter().filter_map(|(_, counts)| counts.get(name)).sum::<u64>().into();
                }
            }
            if value(counts, counters::EVENTS_FOUND).is_some() {
                set_hits_and_events(&mut actors[actor], Some(counts));
            }
        }
        if self.actors_with(counters::FLEET_LOST).next().is_some() {
            summary["fleet"] = json_group(&FLEET_LOSSES, |name| self.sum(name));
        }
        summary["actors"] = actors;
        summary
    }
}
