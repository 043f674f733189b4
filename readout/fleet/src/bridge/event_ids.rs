//! Converts the event ids that workers assign within one packet into ids that are unique across packets.
//!
//! Each event-finding function has its own *series*: a block of ids, used in order. Every copy of a packet
//! records how many events each function found in it, even if the copy holds only some of those events. So
//! the receivers of different final states keep the same count, as long as each sees every packet. A receiver
//! that has missed a packet cannot know the count. It switches to the upper half of the series, where a
//! packet's first id is derived from the number of hits sent before the packet. Its ids then match those of
//! any other receiver that has switched, and never those of one that has not.

use std::collections::{BTreeMap, BTreeSet};

use readout_api::event_id_ranges::{EventIds, MAX_SERIES, SERIES_IDS};
use readout_runtime::Result;

use crate::automaton::CompiledAutomaton;
use crate::packet::{Header, Packet, split_event_id};

/// The range of event ids for each hop (transition) that one copy of a packet has made. A range covers the
/// events that the hop's function created.
pub type HopIds = Vec<std::ops::Range<u64>>;

/// Assigns event ids for one receiver, by counting the ids used so far in each series (block of ids).
#[derive(Default)]
pub struct EventNumbers {
    ids: EventIds,
    /// The series of ids that each event-finding function uses. The keys are those of
    /// [`Paths::series`](crate::automaton::Paths::series).
    series: BTreeMap<String, u64>,
    /// Whether the automaton has several final states, so that other receivers get events from the same
    /// packets.
    is_shared: bool,
    /// The series of ids from which to number the events that arrive with no id.
    default_series: u64,
    /// The next id of each series, counted from the start of the series.
    next: BTreeMap<u64, u64>,
    /// The series in which this receiver has lost count of the ids used, because it has missed some data.
    uncounted: BTreeSet<u64>,
}

impl EventNumbers {
    pub fn new(compiled: &CompiledAutomaton, ids: EventIds) -> Self {
        Self {
            ids,
            series: compiled.paths.series.clone(),
            is_shared: compiled.automaton.finals().len() > 1,
            default_series: if compiled.takes_events() { ids.sender_series } else { ids.series },
            ..Self::default()
        }
    }

    pub fn start_run(&mut self) {
        if self.ids.per_run {
            self.next.clear();
            self.uncounted.clear();
        }
    }

    /// Notes that this receiver has missed some data. `is_in_run` is true if that data belonged to the open
    /// run, and false if it came before that run.
    pub fn skip(&mut self, is_in_run: bool) {
        if is_in_run || !self.ids.per_run {
            self.uncounted.extend(self.series.values().map(|series| self.ids.series + series));
        }
    }

    /// Reserves the ids for one packet's events, and returns the ranges of ids for each copy of the packet.
    pub fn reserve(&mut self, copies: &[Packet]) -> Vec<HopIds> {
        let series = Vec::from_iter(copies.iter().map(|copy| self.series_of_hops(&copy.header)));
        let mut event_counts = BTreeMap::<u64, Option<u64>>::new();
        for (copy, series) in copies.iter().zip(&series) {
            for (hop, series) in copy.header.hops.iter().zip(series) {
                if let Some(series) = series {
                    let largest = event_counts.entry(*series).or_default();
                    *largest = hop.events.max(*largest);
                }
            }
        }
        let position = copies.first().and_then(|copy| copy.header.position).filter(|_| self.is_shared);
        let mut first_ids = BTreeMap::new();
        for (series, count) in event_counts {
            let next = self.next.entry(series).or_default();
            if let Some(position) = position {
                if count.is_none() {
                    self.uncounted.insert(series);
                }
                let skipped = if self.ids.per_run { position.before_run.hits } else { 0 };
                if self.uncounted.contains(&series) {
                    *next = (SERIES_IDS / 2 + position.before.hits.saturating_sub(skipped)).max(*next);
                }
            }
            first_ids.insert(series, next.saturating_add(series * SERIES_IDS));
            *next = next.saturating_add(count.unwrap_or(0));
        }
        let ids_of_copy = |(copy, series): (&Packet, &Vec<Option<u64>>)| {
            let ids = copy.header.hops.iter().zip(series).map(|(hop, series)| {
                let first = series.map_or(0, |series| first_ids[&series]);
                first..first.saturating_add(hop.events.unwrap_or(0))
            });
            ids.collect()
        };
        copies.iter().zip(&series).map(ids_of_copy).collect()
    }

    /// Returns the series of event ids for each hop in `header`, or `None` for a hop that makes no events. A
    /// packet's automaton may differ from the receiver's, so an event-finding function that the receiver does
    /// not know is given the next free series.
    fn series_of_hops(&mut self, header: &Header) -> Vec<Option<u64>> {
        let mut path = String::new();
        let mut all = Vec::new();
        for hop in &header.hops {
            path += &hop.function;
            if hop.events > Some(0) && !self.series.contains_key(&path) {
                let next = self.series.values().max().map_or(0, |last| last + 1);
                if next < MAX_SERIES {
                    self.series.insert(path.clone(), next);
                }
            }
            all.push(self.series.get(&path).map(|series| self.ids.series + series));
            path += &format!(" {} ", hop.state);
        }
        all
    }

    /// Converts an event's id within its packet to its final id, which is unique across packets. Events in
    /// version 1 packets have no id, and are numbered as they arrive.
    pub fn id(&mut self, id_in_packet: Option<u64>, hops: &HopIds) -> Result<u64> {
        let id = match id_in_packet.map(split_event_id) {
            Some((Some(hop), index)) => hops.get(hop).and_then(|ids| ids.clone().nth(index as usize)),
            Some((None, id)) => Some(id + self.ids.sender_series * SERIES_IDS),
            None => {
                let next = self.next.entry(self.default_series).or_default();
                *next = next.saturating_add(1);
                Some((*next - 1).saturating_add(self.default_series * SERIES_IDS))
            }
        };
        id.filter(|&id| id < MAX_SERIES * SERIES_IDS).ok_or_else(|| "an event's id is impossible".into())
    }
}
