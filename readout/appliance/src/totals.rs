//! The actors' counters, as one account.

use std::collections::BTreeMap;
use std::fmt;

use readout_api::counters::{self, CounterFamily, CounterName};
use readout_runtime::Counts;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::Config;

/// The version of the summary's layout.
const VERSION: u32 = 1;

/// The groups of counters that the top level sums over all actors.
const SUMMED: [&str; 8] = ["frames", "slices", "udp", "kernel", "damage", "ignored", "dcrb", "recorded"];

/// The counters of the group `fleet` that the top level also sums.
const FLEET_LOSSES: [CounterName; 4] =
    [counters::FLEET_LOST, counters::FLEET_SET_ASIDE, counters::FLEET_LOST_FRAMES, counters::FLEET_LOST_HITS];

/// The terms of the equation for frames, with their sum first.
const FRAME_TERMS: [CounterName; 4] =
    [counters::FRAMES_EXPECTED, counters::FRAMES_COMPLETE, counters::FRAMES_PARTIAL, counters::FRAMES_LOST];

/// The terms of the equation for hits, with their sum first.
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

/// A JSON object with the last part of each counter's name as a key.
fn json_group(members: &[CounterName<'_>], get: impl Fn(CounterName<'_>) -> u64) -> Value {
    members.iter().map(|&member| (member.last_part(), get(member))).collect()
}

/// A receiver that has stopped waiting cannot know what was still on its way, but a sender in the same graph
/// does.
fn count_abandoned_hits(counts: &mut BTreeMap<String, Counts>, config: &Config) {
    for receiver in config.names() {
        let get = |actor: &str, name| counts.get(actor).and_then(|own| value(own, name)).unwrap_or(0);
        let Some(sender) =
            config.sender_to(receiver).filter(|_| get(receiver, counters::FLEET_ABANDONED) > 0)
        else {
            continue;
        };
        let sent = get(&sender.name, counters::FLEET_HITS) + get(&sender.name, counters::MISSED_HITS);
        let missing = sent.saturating_sub(get(receiver, counters::FLEET_HITS));
        let own = counts.entry(receiver.to_owned()).or_default();
        for name in [counters::HITS_DECODED, counters::HITS_DROPPED, counters::FLEET_LOST_HITS] {
            *own.entry(name.to_string()).or_default() += missing;
        }
    }
}

/// Each actor's counts, in the graph's order.
#[derive(Default, Serialize, Deserialize)]
pub struct Totals(pub Vec<(String, Counts)>);

impl Totals {
    /// Actors that are no longer in the graph come last.
    pub fn new(mut counts: BTreeMap<String, Counts>, config: &Config) -> Self {
        count_abandoned_hits(&mut counts, config);
        let mut actors = Vec::from_iter(counts);
        actors.sort_by_cached_key(|(name, _)| config.index(name).unwrap_or(usize::MAX));
        Self(actors)
    }

    /// A counter, summed over all actors.
    pub fn sum(&self, name: CounterName<'_>) -> u64 {
        self.0.iter().filter_map(|(_, counts)| value(counts, name)).sum()
    }

    /// A counter of the first actor that has it.
    pub fn first(&self, name: CounterName<'_>) -> Option<u64> {
        self.0.iter().find_map(|(_, counts)| value(counts, name))
    }

    /// One actor's counter.
    pub fn of(&self, actor: &str, name: CounterName<'_>) -> u64 {
        self.0.iter().filter(|(own, _)| own == actor).filter_map(|(_, counts)| value(counts, name)).sum()
    }

    /// The members of a family that are not 0, by label, summed over all actors.
    pub fn family(&self, family: CounterFamily) -> Counts {
        self.sum_by_key(|name| family.label_in(name))
    }

    /// The counters of a group that are not 0, by the rest of their names, summed over all actors.
    fn group(&self, group: &str) -> Counts {
        self.sum_by_key(|name| name.strip_prefix(group)?.strip_prefix('.'))
    }

    /// Sums the counters that are not 0 under the keys that `key_of` gives for their names.
    fn sum_by_key(&self, key_of: impl Fn(&str) -> Option<&str>) -> Counts {
        let mut sums = Counts::new();
        for (name, &count) in self.0.iter().flat_map(|(_, counts)| counts).filter(|(_, count)| **count > 0) {
            if let Some(key) = key_of(name) {
                *sums.entry(key.to_owned()).or_default() += count;
            }
        }
        sums
    }

    fn having<'a>(&'a self, name: CounterName<'a>) -> impl Iterator<Item = &'a (String, Counts)> {
        self.0.iter().filter(move |(_, counts)| value(counts, name).is_some())
    }

    /// The first clustering actor or, if there is none, the first decoder, or a bridge after it that has lost
    /// hits.
    fn leading(&self) -> Option<&(String, Counts)> {
        let has_lost = |(actor, _): &&(String, Counts)| self.of(actor, counters::FLEET_LOST_HITS) > 0;
        let decoders =
            self.having(counters::HITS_DECODED).filter(has_lost).chain(self.having(counters::HITS_DECODED));
        self.having(counters::EVENTS_FOUND).chain(decoders).next()
    }

    /// One of that actor's counters.
    pub fn of_main_actor(&self, name: CounterName<'_>) -> u64 {
        self.leading().and_then(|(_, counts)| value(counts, name)).unwrap_or(0)
    }

    /// The backend that carried the most bytes or, if none did, the best that was opened.
    pub fn backend(&self) -> &'static str {
        let opened = ["file", "socket", "io_uring", "af_xdp"].into_iter().filter_map(|backend| {
            let name = counters::BYTES.member(backend);
            self.having(name).next().map(|_| (backend, self.sum(name)))
        });
        opened.max_by_key(|&(_, bytes)| bytes).map_or("file", |(backend, _)| backend)
    }

    /// The summary, as docs/counters.md describes it.
    pub fn to_json(&self) -> Value {
        let mut top = json!({
            "version": VERSION,
            "backend": self.backend(),
            "runs": self.sum(counters::RUNS),
            "frames": json_group(&FRAME_TERMS, |_| 0),
        });
        let physics = |counts: Option<&Counts>| {
            let get = |name: CounterName<'_>| counts.and_then(|counts| value(counts, name)).unwrap_or(0);
            (json_group(&HIT_TERMS, get), json_group(&[counters::EVENTS_FOUND, counters::EVENTS_CHARGE], get))
        };
        (top["hits"], top["events"]) = physics(self.leading().map(|(_, counts)| counts));
        let mut actors = json!({});
        for (actor, counts) in &self.0 {
            actors[actor] = json!({});
            for (name, &count) in counts {
                *name.split('.').fold(&mut actors[actor], |table, key| &mut table[key]) = count.into();
                if let Some((group, member)) =
                    name.split_once('.').filter(|(group, _)| SUMMED.contains(group))
                {
                    top[group][member] =
                        self.0.iter().filter_map(|(_, counts)| counts.get(name)).sum::<u64>().into();
                }
            }
            if value(counts, counters::EVENTS_FOUND).is_some() {
                (actors[actor]["hits"], actors[actor]["events"]) = physics(Some(counts));
            }
        }
        if self.having(counters::FLEET_LOST).next().is_some() {
            top["fleet"] = json_group(&FLEET_LOSSES, |name| self.sum(name));
        }
        top["actors"] = actors;
        top
    }
}

/// The account in a few lines, leaving out whatever is 0 and should be.
impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = String::new();
        self.write_lines(&mut lines).and_then(|()| f.write_str(lines.trim_start()))
    }
}

impl Totals {
    /// Each line starts with a break.
    fn write_lines(&self, f: &mut impl fmt::Write) -> fmt::Result {
        let [expected, complete, partial, lost] = FRAME_TERMS.map(|name| self.sum(name));
        let has_visibilities = self.having(counters::VISIBILITIES_READ).next().is_some();
        if has_visibilities {
            let [read, used, flagged, own] = [
                counters::VISIBILITIES_READ,
                counters::VISIBILITIES_USED,
                counters::VISIBILITIES_FLAGGED,
                counters::VISIBILITIES_AUTOCORRELATIONS,
            ]
            .map(|name| self.sum(name));
            write!(
                f,
                "\nvisibilities {read} read = {used} used + {flagged} flagged + {own} autocorrelations"
            )?;
        }
        if expected > 0 || (!has_visibilities && self.having(counters::FRAMES_EXPECTED).next().is_some()) {
            write!(
                f,
                "\nframes   {expected} expected = {complete} complete + {partial} partial + {lost} lost"
            )?;
        }
        let several = self.having(counters::EVENTS_FOUND).count() > 1;
        for (actor, counts) in self.having(counters::EVENTS_FOUND) {
            let [decoded, clustered, noise, masked, dropped] =
                HIT_TERMS.map(|name| value(counts, name).unwrap_or(0));
            let whose = if several { format!(" ({actor})") } else { String::new() };
            write!(
                f,
                "\nhits     {decoded} decoded = {clustered} clustered + {noise} noise + \
                 {masked} masked + {dropped} dropped{whose}"
            )?;
            write!(
                f,
                "\nevents   {} found, with a charge of {}{whose}",
                self.of(actor, counters::EVENTS_FOUND),
                self.of(actor, counters::EVENTS_CHARGE)
            )?;
        }
        if self.having(counters::EVENTS_FOUND).next().is_none() && self.leading().is_some() {
            write!(
                f,
                "\nhits     {} decoded, {} dropped",
                self.of_main_actor(counters::HITS_DECODED),
                self.of_main_actor(counters::HITS_DROPPED)
            )?;
        }
        for group in &SUMMED[1..] {
            let members: Vec<_> =
                self.group(group).iter().map(|(name, count)| format!("{count} {name}")).collect();
            if !members.is_empty() {
                write!(f, "\n{group:8} {}", members.join(", "))?;
            }
        }
        for (actor, counts) in self.having(counters::FLEET_PACKETS) {
            let mut members = Vec::new();
            for name in [
                counters::FLEET_BYTES,
                counters::FLEET_LOST,
                counters::FLEET_PACKETS,
                counters::FLEET_REPEATS,
                counters::FLEET_RUNS,
                counters::FLEET_SET_ASIDE,
            ] {
                let count = value(counts, name).unwrap_or(0);
                if count > 0 || name == counters::FLEET_PACKETS {
                    members.push(format!("{count} {}", name.last_part()));
                }
            }
            write!(f, "\nfleet    {} ({actor})", members.join(", "))?;
            if let hits @ 1.. = self.of(actor, counters::FLEET_LOST_HITS) {
                write!(f, "\nmissing  {hits} hits did not come back from the fleet ({actor})")?;
            }
        }
        for (actor, counts) in &self.0 {
            let is_mishap = |name: &str| {
                [counters::FAILURES, counters::RESTARTS].iter().any(|counter| counter.is(name))
                    || [counters::MISSED, counters::BYPASSED]
                        .iter()
                        .any(|family| family.label_in(name).is_some())
            };
            let word = |(name, count): (&String, &u64)| match name.split_once('.') {
                Some((fate, items)) => format!("{count} {items} {fate}"),
                None => format!("{count} {name}"),
            };
            let mishaps: Vec<_> =
                counts.iter().filter(|(name, count)| **count > 0 && is_mishap(name)).map(word).collect();
            if !mishaps.is_empty() {
                write!(f, "\nactor    {actor}: {}", mishaps.join(", "))?;
            }
        }
        Ok(())
    }
}
