//! The totals of a graph: every actor's counters, with the sums that the summary gives.

mod json;
mod text;

use std::collections::BTreeMap;

use readout_api::counters::{self, CounterFamily, CounterName};
use readout_runtime::Counts;
use serde::{Deserialize, Serialize};

use crate::config::Config;

/// The groups of counters whose sums over all actors appear at the top level of the summary's JSON.
const SUMMED_GROUPS: [&str; 8] =
    ["frames", "slices", "udp", "kernel", "damage", "ignored", "dcrb", "recorded"];

/// The counters in the equation `expected = complete + partial + lost` for frames, in that order.
const FRAME_TERMS: [CounterName; 4] =
    [counters::FRAMES_EXPECTED, counters::FRAMES_COMPLETE, counters::FRAMES_PARTIAL, counters::FRAMES_LOST];

/// The counters in the equation `decoded = clustered + noise + masked + dropped` for hits, in that order.
const HIT_TERMS: [CounterName; 5] = [
    counters::HITS_DECODED,
    counters::HITS_CLUSTERED,
    counters::HITS_NOISE,
    counters::HITS_MASKED,
    counters::HITS_DROPPED,
];

/// A counter's value among one actor's counts, or `None` if the actor has no such counter.
fn value(counts: &Counts, counter: CounterName<'_>) -> Option<u64> {
    counts.get(&counter.to_string()).copied()
}

/// Adds to the loss counters any hits that were still in the fleet when the receiving actor stopped waiting
/// for them. That actor cannot know how many there were, so the number is worked out from the counts of the
/// sending actor, if the sender is in this graph.
fn count_abandoned_hits(counts: &mut BTreeMap<String, Counts>, config: &Config) {
    for receiver in config.names() {
        let get = |actor: &str, name| {
            counts.get(actor).and_then(|actor_counts| value(actor_counts, name)).unwrap_or(0)
        };
        let Some(sender) =
            config.sender_to(receiver).filter(|_| get(receiver, counters::FLEET_ABANDONED) > 0)
        else {
            continue;
        };
        let sent = get(&sender.name, counters::FLEET_HITS) + get(&sender.name, counters::MISSED_HITS);
        let missing = sent.saturating_sub(get(receiver, counters::FLEET_HITS));
        let actor_counts = counts.entry(receiver.to_owned()).or_default();
        for name in [counters::HITS_DECODED, counters::HITS_DROPPED, counters::FLEET_LOST_HITS] {
            *actor_counts.entry(name.to_string()).or_default() += missing;
        }
    }
}

/// Each actor's counts, in the graph's order.
#[derive(Default, Serialize, Deserialize)]
pub struct Totals(pub Vec<(String, Counts)>);

impl Totals {
    /// Sorts the actors' counts into the graph's order. Actors that are no longer in the graph come last.
    pub fn new(mut counts: BTreeMap<String, Counts>, config: &Config) -> Self {
        count_abandoned_hits(&mut counts, config);
        let mut actors = Vec::from_iter(counts);
        actors.sort_by_cached_key(|(name, _)| config.index(name).unwrap_or(usize::MAX));
        Self(actors)
    }

    /// Adds to one actor's counter.
    pub fn add(&mut self, actor: &str, name: String, count: u64) {
        let index = self.0.iter().position(|(known, _)| known == actor).unwrap_or_else(|| {
            self.0.push((actor.to_owned(), Counts::new()));
            self.0.len() - 1
        });
        let sum = self.0[index].1.entry(name).or_default();
        *sum = sum.saturating_add(count);
    }

    /// Returns a counter, summed over all actors.
    pub fn sum(&self, name: CounterName<'_>) -> u64 {
        self.0.iter().filter_map(|(_, counts)| value(counts, name)).sum()
    }

    /// Returns a counter of the first actor that has it, or `None` if no actor has it.
    pub fn first(&self, name: CounterName<'_>) -> Option<u64> {
        self.0.iter().find_map(|(_, counts)| value(counts, name))
    }

    /// Returns one actor's counter, or 0 if the actor has no such counter.
    pub fn of(&self, actor: &str, name: CounterName<'_>) -> u64 {
        self.counts_of(actor).and_then(|counts| value(counts, name)).unwrap_or(0)
    }

    /// Returns the highest value that any actor has for a counter.
    pub(crate) fn most(&self, name: CounterName<'_>) -> u64 {
        self.0.iter().filter_map(|(_, counts)| value(counts, name)).max().unwrap_or(0)
    }

    /// Whether an actor has a counter.
    pub(crate) fn has(&self, actor: &str, name: CounterName<'_>) -> bool {
        self.counts_of(actor).is_some_and(|counts| value(counts, name).is_some())
    }

    /// Returns the label of each of an actor's counters that is in a family.
    pub(crate) fn labels<'a>(
        &'a self,
        actor: &str,
        family: CounterFamily,
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        self.counts_of(actor).into_iter().flat_map(Counts::keys).filter_map(move |name| family.label_in(name))
    }

    /// Returns a counter by its dotted name, or `None` if there is no such counter. With no actor, a counter
    /// of hits or events is the [main actor's](Self::of_main_actor), and any other is summed.
    pub(crate) fn named(&self, actor: Option<&str>, name: &str) -> Option<u64> {
        let counts = match actor {
            Some(actor) => self.counts_of(actor)?,
            None if name.starts_with("hits.") || name.starts_with("events.") => &self.main_actor()?.1,
            None => {
                return self
                    .0
                    .iter()
                    .filter_map(|(_, counts)| counts.get(name))
                    .copied()
                    .reduce(|a, b| a + b);
            }
        };
        counts.get(name).copied()
    }

    fn counts_of(&self, actor: &str) -> Option<&Counts> {
        self.0.iter().find(|(other, _)| other == actor).map(|(_, counts)| counts)
    }

    /// Sums each counter of a family over all actors, and returns the sums that are not 0, by the counter's
    /// label.
    pub fn family(&self, family: CounterFamily) -> Counts {
        self.sum_by_key(|name| family.label_in(name))
    }

    /// Sums each counter named `GROUP.REST` over all actors, and returns the sums that are not 0, by `REST`.
    fn group(&self, group: &str) -> Counts {
        self.sum_by_key(|name| name.strip_prefix(group)?.strip_prefix('.'))
    }

    /// Groups the non-zero counters of all actors by the key that `key_of` gives for each counter's name, and
    /// sums each group.
    fn sum_by_key(&self, key_of: impl Fn(&str) -> Option<&str>) -> Counts {
        let mut sums = Counts::new();
        for (name, &count) in self.0.iter().flat_map(|(_, counts)| counts).filter(|(_, count)| **count > 0) {
            if let Some(key) = key_of(name) {
                *sums.entry(key.to_owned()).or_default() += count;
            }
        }
        sums
    }

    fn actors_with<'a>(&'a self, name: CounterName<'a>) -> impl Iterator<Item = &'a (String, Counts)> {
        self.0.iter().filter(move |(_, counts)| value(counts, name).is_some())
    }

    /// Returns the actor whose counts of hits and events stand for the whole graph. That is the first actor
    /// that finds events; or else the first bridge that has lost hits in the fleet; or else the first
    /// decoder.
    fn main_actor(&self) -> Option<&(String, Counts)> {
        let has_lost = |(actor, _): &&(String, Counts)| self.of(actor, counters::FLEET_LOST_HITS) > 0;
        let decoders = self
            .actors_with(counters::HITS_DECODED)
            .filter(has_lost)
            .chain(self.actors_with(counters::HITS_DECODED));
        self.actors_with(counters::EVENTS_FOUND).chain(decoders).next()
    }

    /// Returns a counter of the graph's main actor: the first actor that finds events or, if none does, a
    /// decoder or a bridge to the fleet. Use this for hits: several actors count the same hits, so a sum over
    /// actors would be too high.
    pub fn of_main_actor(&self, name: CounterName<'_>) -> u64 {
        self.main_actor().and_then(|(_, counts)| value(counts, name)).unwrap_or(0)
    }

    /// Returns the receive backend that carried the most bytes or, if none carried any, the fastest that was
    /// opened.
    pub fn backend(&self) -> &'static str {
        let opened = ["file", "socket", "io_uring", "af_xdp"].into_iter().filter_map(|backend| {
            let name = counters::BYTES.member(backend);
            self.actors_with(name).next().map(|_| (backend, self.sum(name)))
        });
        opened.max_by_key(|&(_, bytes)| bytes).map_or("file", |(backend, _)| backend)
    }
}
