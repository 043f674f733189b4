//! The actors' counters, as one account.

use std::collections::BTreeMap;
use std::fmt;

use readout_runtime::Counts;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::Config;

/// The version of the summary's layout.
const VERSION: u32 = 1;

/// The groups of counters that the top level sums over all actors.
const SUMMED: [&str; 8] = ["frames", "slices", "udp", "kernel", "damage", "ignored", "dcrb", "recorded"];

/// The counters of `fleet` that it sums too.
const FLEET_LOSSES: [&str; 4] = ["lost", "set_aside", "lost_frames", "lost_hits"];

/// A receiver that has stopped waiting cannot know what was still on its way, but a sender in the same graph
/// does.
fn count_abandoned_hits(counts: &mut BTreeMap<String, Counts>, config: &Config) {
    for receiver in config.names() {
        let get = |actor: &str, name: &str| counts.get(actor).and_then(|own| own.get(name)).map_or(0, |&n| n);
        let Some(sender) = config.sender_to(receiver).filter(|_| get(receiver, "fleet.abandoned") > 0) else {
            continue;
        };
        let sent = get(&sender.name, "fleet.hits") + get(&sender.name, "missed.hits");
        let missing = sent.saturating_sub(get(receiver, "fleet.hits"));
        let own = counts.entry(receiver.to_owned()).or_default();
        for name in ["hits.decoded", "hits.dropped", "fleet.lost_hits"] {
            *own.entry(name.to_owned()).or_default() += missing;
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
    pub fn sum(&self, name: &str) -> u64 {
        self.0.iter().filter_map(|(_, counts)| counts.get(name)).sum()
    }

    /// A counter of the first actor that has it.
    pub fn first(&self, name: &str) -> Option<u64> {
        self.0.iter().find_map(|(_, counts)| counts.get(name).copied())
    }

    /// One actor's counter.
    pub fn of(&self, actor: &str, name: &str) -> u64 {
        self.0.iter().filter(|(own, _)| own == actor).filter_map(|(_, counts)| counts.get(name)).sum()
    }

    /// The counters of a group that are not 0, summed over all actors.
    pub fn group(&self, group: &str) -> Counts {
        let mut sums = Counts::new();
        for (name, &count) in self.0.iter().flat_map(|(_, counts)| counts).filter(|(_, count)| **count > 0) {
            if let Some((_, member)) = name.split_once('.').filter(|(prefix, _)| *prefix == group) {
                *sums.entry(member.to_owned()).or_default() += count;
            }
        }
        sums
    }

    fn having<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a (String, Counts)> {
        self.0.iter().filter(move |(_, counts)| counts.contains_key(name))
    }

    /// The first clustering actor or, if there is none, the first decoder, or a bridge after it that has lost
    /// hits.
    fn leading(&self) -> Option<&(String, Counts)> {
        let has_lost = |(actor, _): &&(String, Counts)| self.of(actor, "fleet.lost_hits") > 0;
        let decoders = self.having("hits.decoded").filter(has_lost).chain(self.having("hits.decoded"));
        self.having("events.found").chain(decoders).next()
    }

    /// One of that actor's counters.
    pub fn lead(&self, name: &str) -> u64 {
        self.leading().and_then(|(_, counts)| counts.get(name).copied()).unwrap_or(0)
    }

    /// The backend that carried the most bytes or, if none did, the best that was opened.
    pub fn backend(&self) -> &'static str {
        let opened = ["file", "socket", "io_uring", "af_xdp"].into_iter().filter_map(|backend| {
            let name = format!("bytes.{backend}");
            self.having(&name).next().map(|_| (backend, self.sum(&name)))
        });
        opened.max_by_key(|&(_, bytes)| bytes).map_or("file", |(backend, _)| backend)
    }

    /// The summary, as docs/counters.md describes it.
    pub fn to_json(&self) -> Value {
        let mut top = json!({
            "version": VERSION,
            "backend": self.backend(),
            "runs": self.sum("runs"),
            "frames": { "expected": 0, "complete": 0, "partial": 0, "lost": 0 },
        });
        let physics = |counts: Option<&Counts>| {
            let get = |name: &str| counts.and_then(|counts| counts.get(name).copied()).unwrap_or(0);
            let group = |group: &str, members: &[&str]| {
                Value::from_iter(members.iter().map(|member| (*member, get(&format!("{group}.{member}")))))
            };
            (
                group("hits", &["decoded", "clustered", "noise", "masked", "dropped"]),
                group("events", &["found", "charge"]),
            )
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
                    top[group][member] = self.sum(name).into();
                }
            }
            if counts.contains_key("events.found") {
                (actors[actor]["hits"], actors[actor]["events"]) = physics(Some(counts));
            }
        }
        if self.having("fleet.lost").next().is_some() {
            top["fleet"] =
                FLEET_LOSSES.iter().map(|name| (*name, self.sum(&format!("fleet.{name}")))).collect();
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
        let [expected, complete, partial, lost] =
            ["expected", "complete", "partial", "lost"].map(|name| self.sum(&format!("frames.{name}")));
        let has_visibilities = self.having("visibilities.read").next().is_some();
        if has_visibilities {
            let [read, used, flagged, own] = ["read", "used", "flagged", "autocorrelations"]
                .map(|name| self.sum(&format!("visibilities.{name}")));
            write!(
                f,
                "\nvisibilities {read} read = {used} used + {flagged} flagged + {own} autocorrelations"
            )?;
        }
        if expected > 0 || (!has_visibilities && self.having("frames.expected").next().is_some()) {
            write!(
                f,
                "\nframes   {expected} expected = {complete} complete + {partial} partial + {lost} lost"
            )?;
        }
        let several = self.having("events.found").count() > 1;
        for (actor, counts) in self.having("events.found") {
            let [decoded, clustered, noise, masked, dropped] =
                ["decoded", "clustered", "noise", "masked", "dropped"]
                    .map(|name| counts.get(&format!("hits.{name}")).copied().unwrap_or(0));
            let whose = if several { format!(" ({actor})") } else { String::new() };
            write!(
                f,
                "\nhits     {decoded} decoded = {clustered} clustered + {noise} noise + {masked} masked + {dropped} dropped{whose}"
            )?;
            write!(
                f,
                "\nevents   {} found, with a charge of {}{whose}",
                counts["events.found"],
                self.of(actor, "events.charge")
            )?;
        }
        if self.having("events.found").next().is_none() && self.leading().is_some() {
            write!(
                f,
                "\nhits     {} decoded, {} dropped",
                self.lead("hits.decoded"),
                self.lead("hits.dropped")
            )?;
        }
        for group in &SUMMED[1..] {
            let members: Vec<_> =
                self.group(group).iter().map(|(name, count)| format!("{count} {name}")).collect();
            if !members.is_empty() {
                write!(f, "\n{group:8} {}", members.join(", "))?;
            }
        }
        for (actor, counts) in self.having("fleet.packets") {
            let own = counts.iter().filter_map(|(name, count)| Some((name.strip_prefix("fleet.")?, count)));
            let is_shown = |name| ["bytes", "lost", "repeats", "runs", "set_aside"].contains(&name);
            let members = own.filter(|(name, count)| (**count > 0 && is_shown(*name)) || *name == "packets");
            let members = Vec::from_iter(members.map(|(name, count)| format!("{count} {name}")));
            write!(f, "\nfleet    {} ({actor})", members.join(", "))?;
            if let hits @ 1.. = self.of(actor, "fleet.lost_hits") {
                write!(f, "\nmissing  {hits} hits did not come back from the fleet ({actor})")?;
            }
        }
        for (actor, counts) in &self.0 {
            let is_mishap = |name: &str| {
                ["failures", "restarts", "missed.", "bypassed."].iter().any(|word| name.starts_with(word))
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
