//! Turns the ids that workers give within a packet into those of the whole stream.
//!
//! Every copy of a packet says how many events each function made of it, whichever of those the copy holds.
//! So the receivers of different final states count alike, as long as each sees every packet. One that has
//! not cannot know the count. It moves to the upper half of the series, where a packet's first id follows
//! from the hits that were sent before it. Its ids then agree with those of any other that has moved, and
//! equal none of one that has not.

use std::collections::{BTreeMap, BTreeSet};

use readout_api::lineage::{EventIds, MAX_SERIES, SERIES_IDS};
use readout_runtime::Result;

use crate::automaton::Course;
use crate::packet::{Header, Packet, split_event_id};

/// The ids of the events that each hop of one copy has made.
pub type HopIds = Vec<std::ops::Range<u64>>;

#[derive(Default)]
pub struct EventNumbers {
    ids: EventIds,
    /// See [`Paths::series`](crate::automaton::Paths::series).
    series: BTreeMap<String, u64>,
    /// Whether other receivers get events of the same packets.
    is_shared: bool,
    /// Where events that come with no id are numbered.
    default_series: u64,
    /// The next id of each series, from its start.
    next: BTreeMap<u64, u64>,
    /// The series whose count is not known.
    uncounted: BTreeSet<u64>,
}

impl EventNumbers {
    pub fn new(course: &Course, ids: EventIds) -> Self {
        Self {
            ids,
            series: course.paths.series.clone(),
            is_shared: course.automaton.finals().len() > 1,
            default_series: if course.takes_events() { ids.sender_series } else { ids.series },
            ..Self::default()
        }
    }

    pub fn start_run(&mut self) {
        if self.ids.per_run {
            self.next.clear();
            self.uncounted.clear();
        }
    }

    /// Notes that some data went unseen: in the open run, or else before it.
    pub fn skip(&mut self, is_in_run: bool) {
        if is_in_run || !self.ids.per_run {
            self.uncounted.extend(self.series.values().map(|series| self.ids.series + series));
        }
    }

    /// Takes the ids for one packet, and returns them for each of its copies.
    pub fn reserve(&mut self, copies: &[Packet]) -> Vec<HopIds> {
        let series = Vec::from_iter(copies.iter().map(|copy| self.series_of_hops(&copy.header)));
        let mut made = BTreeMap::<u64, Option<u64>>::new();
        for (copy, series) in copies.iter().zip(&series) {
            for (hop, series) in copy.header.hops.iter().zip(series) {
                if let Some(series) = series {
                    let most = made.entry(*series).or_default();
                    *most = hop.events.max(*most);
                }
            }
        }
        let sent = copies.first().and_then(|copy| copy.header.sent).filter(|_| self.is_shared);
        let mut first = BTreeMap::new();
        for (series, count) in made {
            let next = self.next.entry(series).or_default();
            if let Some(sent) = sent {
                self.uncounted.extend(count.is_none().then_some(series));
                let skipped = if self.ids.per_run { sent.before_run.hits } else { 0 };
                if self.uncounted.contains(&series) {
                    *next = (SERIES_IDS / 2 + sent.before.hits.saturating_sub(skipped)).max(*next);
                }
            }
            first.insert(series, next.saturating_add(series * SERIES_IDS));
            *next = next.saturating_add(count.unwrap_or(0));
        }
        let of_copy = |(copy, series): (&Packet, &Vec<Option<u64>>)| {
            let ids = copy.header.hops.iter().zip(series).map(|(hop, series)| {
                let first = series.map_or(0, |series| first[&series]);
                first..first.saturating_add(hop.events.unwrap_or(0))
            });
            ids.collect()
        };
        copies.iter().zip(&series).map(of_copy).collect()
    }

    /// A packet may follow another automaton than the receiver's, whose finders then get the next series.
    fn series_of_hops(&mut self, header: &Header) -> Vec<Option<u64>> {
        let mut path = String::new();
        let mut all = Vec::new();
        for hop in &header.hops {
            path += &hop.function;
            if hop.events > Some(0) && !self.series.contains_key(&path) {
                let next = self.series.values().max().map_or(0, |last| last + 1);
                self.series.extend((next < MAX_SERIES).then(|| (path.clone(), next)));
            }
            all.push(self.series.get(&path).map(|series| self.ids.series + series));
            path += &format!(" {} ", hop.state);
        }
        all
    }

    /// The id of an event that has `own` in a copy of a packet. In version 1 it has none.
    pub fn id(&mut self, own: Option<u64>, hops: &HopIds) -> Result<u64> {
        let id = match own.map(split_event_id) {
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
