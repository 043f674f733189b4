//! Decides whether two consecutive batches of hits can be processed independently of each other.

use readout_runtime::Shared;
use readout_wire::Words;
use readout_wire::hit_word::{HitWord, TICK_NS};

use crate::Hits;

/// Whether events can be found in two consecutive batches separately, because no hit or missing data in one
/// can affect an event in the other. That holds if the batches adjoin, the two frames at the boundary are
/// both intact or both not, and the nearest hits on its two sides are more than `window_ns` apart.
pub fn is_quiet_edge(before: &Shared<Hits>, after: &Shared<Hits>, window_ns: i64) -> bool {
    let (Some(last), Some(first)) = (before.frames.last(), after.frames.first()) else { return false };
    let edge_ns = first.time_ns.start;
    let frame_ns = first.time_ns.end - first.time_ns.start;
    if last.time_ns.end != edge_ns || last.is_intact != first.is_intact || frame_ns <= window_ns {
        return false;
    }
    let tick_range = |(_, words): (_, Words<'_>)| {
        words
            .iter()
            .map(|word| HitWord(word).tick())
            .fold((u32::MAX, 0), |(low, high), tick| (low.min(tick), high.max(tick)))
    };
    let last_tick = before.banks(last).map(tick_range).map(|(_, high)| high).max().unwrap_or(0);
    let first_tick = after.banks(first).map(tick_range).map(|(low, _)| low).min().unwrap_or(u32::MAX);
    frame_ns + (i64::from(first_tick) - i64::from(last_tick)) * i64::from(TICK_NS) > window_ns
}
