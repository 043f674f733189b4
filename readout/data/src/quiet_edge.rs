//! Finds the edges between batches of hits at which the work can be divided.

use readout_runtime::Shared;
use readout_wire::Words;
use readout_wire::hit::{HitWord, TICK_NS};

use crate::Hits;

/// Whether nothing on one side of the edge between two batches bears on an event or a flag on the other.
pub fn is_quiet_edge(before: &Shared<Hits>, after: &Shared<Hits>, window_ns: i64) -> bool {
    let (Some(last), Some(first)) = (before.frames.last(), after.frames.first()) else { return false };
    let edge_ns = first.time_ns.start;
    let frame_ns = first.time_ns.end - first.time_ns.start;
    if last.time_ns.end != edge_ns || last.is_intact != first.is_intact || frame_ns <= window_ns {
        return false;
    }
    let ticks = |(_, words): (_, Words<'_>)| {
        words
            .iter()
            .map(|word| HitWord(word).tick())
            .fold((u32::MAX, 0), |(low, high), tick| (low.min(tick), high.max(tick)))
    };
    let last_tick = before.banks(last).map(ticks).map(|(_, high)| high).max().unwrap_or(0);
    let first_tick = after.banks(first).map(ticks).map(|(low, _)| low).min().unwrap_or(u32::MAX);
    frame_ns + (i64::from(first_tick) - i64::from(last_tick)) * i64::from(TICK_NS) > window_ns
}
