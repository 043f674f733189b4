//! Finds what a run lacks, as a whole and in each of its tables, from the run's totals and its journal.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use readout_api::counters::{self, CounterName};
use readout_api::{Share, Strings};
use readout_store::{Entry, Role};
use readout_wire::{Damage, FRAME_NS};
use serde::Deserialize;

use super::manifest::stored_actor;
use super::{Completeness, Coverage, Manifest, RunState};

/// Counters of losses that affect every table. The run's totals already hold their sums over all actors. Each
/// is paired with the words that follow its count in a message.
const COMMON_LOSSES: [(CounterName, &str); 9] = [
    (counters::FRAMES_LOST, "frames never arrived"),
    (counters::FRAMES_PARTIAL, "frames lack a link"),
    (counters::SLICES_CONFLICTING, "slices conflicted with others of their link and frame"),
    (counters::SLICES_UNBUILT, "slices fitted no frame"),
    (counters::DAMAGE.member(Damage::HitWord.name()), "hit words were damaged"),
    (counters::DAMAGE.member(Damage::Payload.name()), "payload banks were damaged"),
    (counters::DAMAGE.member(Damage::Timestamp.name()), "slices had wrong timestamps"),
    (counters::DAMAGE_UNREADABLE_FILE, "files could not be read"),
    (counters::DAMAGE_CHANGED_FILE, "files had changed since they were recorded"),
];

/// Counters of losses that affect every table, and that this module sums over the actors itself. Each is
/// paired with the words that follow its count in a message.
const ACTORS_LOSSES: [(CounterName, &str); 3] = [
    (counters::LINKS_APART, "links count their frames apart from the first, and are paired with it wrongly"),
    (counters::FLEET_LOST, "packets were lost in the fleet"),
    (counters::FLEET_SET_ASIDE, "packets were set aside in the fleet"),
];

/// One thing that a run lacks.
struct Loss {
    scope: Scope,
    text: String,
    time: LostTime,
}

/// Which of a run's outputs a loss affects.
enum Scope {
    Everything,
    /// The named actor, and every actor downstream of it.
    Branch(String),
    RawData,
}

/// How much of the run's time a loss covers.
enum LostTime {
    /// The loss takes nothing further off the live time, which already allows for incomplete frames.
    Counted,
    /// The loss covers these intervals of the VTP crate's clock, in nanoseconds.
    Intervals(Vec<Range<i64>>),
    Frames(u64),
    Unknown,
}

/// Works out how complete a run is. If the run is a replay, `inherited` holds the result of
/// [`uncounted_losses`] for the recorded run.
pub fn assess(manifest: &Manifest, journal: &[Entry], inherited: &[String]) -> Completeness {
    let uncounted = inherited.iter().cloned().chain(uncounted_losses(manifest, journal));
    let mut losses: Vec<_> =
        uncounted.map(|text| Loss { scope: Scope::Everything, text, time: LostTime::Unknown }).collect();
    losses.extend(counted_losses(manifest));
    losses.extend(missed_intervals(journal));
    losses.extend(stopped_outputs(journal));
    let table = |name: String| {
        let feeding = upstream(&name, manifest, journal);
        let applies = |loss: &&Loss| match &loss.scope {
            Scope::Everything => true,
            Scope::Branch(actor) => feeding.contains(actor),
            Scope::RawData => false,
        };
        (name, coverage(manifest, losses.iter().filter(applies)))
    };
    let tables = table_names(manifest, journal).into_iter().map(table).collect();
    Completeness { run: coverage(manifest, losses.iter()), tables }
}

/// Returns a sentence for each loss that the run's recorded frames do not show. A replay cannot detect these
/// losses, and so has to inherit them.
pub fn uncounted_losses(manifest: &Manifest, journal: &[Entry]) -> Vec<String> {
    let failures = journal.iter().filter_map(|entry| match entry {
        Entry::CutShort { why } => Some(format!("the run was cut short by a failure: {why}")),
        _ => None,
    });
    let mut texts: Vec<_> = failures.take(1).collect();
    if manifest.state == RunState::Interrupted {
        texts.push("the appliance was killed, so the run's tail is missing and it has no totals".to_owned());
    }
    for (counter, text) in [
        (counters::MISSING_ENDS, "the links sent a Prestart and no End, so the run's tail may be missing"),
        (
            counters::SLICES_SURPLUS,
            "more links sent than `links` allows, and the slices of the others are in no frame",
        ),
        (counters::LINK_ABSENCES, "some link did not send for all of the run; the journal says which"),
    ] {
        if manifest.sum_over_actors(counter) > 0 {
            texts.push(text.to_owned());
        }
    }
    let dropped = [counters::KERNEL_DROPS, counters::UDP_INCOMPLETE_RECORDS];
    if manifest.source_framing().share == Some(Share::Balanced)
        && dropped.iter().any(|&counter| manifest.sum_over_actors(counter) > 0)
    {
        texts.push(
            "packets from the load balancer were lost, so some absent frames were this run's".to_owned(),
        );
    }
    texts
}

/// Returns a [`Loss`] for each loss counter that is above 0 in the run's totals.
fn counted_losses(manifest: &Manifest) -> Vec<Loss> {
    let mut losses = Vec::new();
    let mut add = |count: u64, text: &str, scope, time| {
        if count > 0 {
            losses.push(Loss { scope, text: format!("{count} {text}"), time });
        }
    };
    for (counter, text) in COMMON_LOSSES {
        add(manifest.count(counter).unwrap_or(0), text, Scope::Everything, LostTime::Counted);
    }
    for (counter, text) in ACTORS_LOSSES {
        add(manifest.sum_over_actors(counter), text, Scope::Everything, LostTime::Unknown);
    }
    let unrecorded = manifest.unrecorded_frames();
    add(unrecorded, "frames were not recorded", Scope::RawData, LostTime::Frames(unrecorded));
    let unknown = manifest.count(counters::RECORDED_UNKNOWN_HITS).unwrap_or(0);
    add(
        unknown,
        "hits of events were in no raw frame, and were not recorded",
        Scope::RawData,
        LostTime::Counted,
    );
    losses
}

/// Returns one loss for each actor and each cause of missed data: the actor was bypassed, was down, or shed
/// the data.
fn missed_intervals(journal: &[Entry]) -> impl Iterator<Item = Loss> {
    let down = journal.iter().filter_map(|entry| match entry {
        Entry::Missed { actor, input: None, from_ns, to_ns, .. } => Some(((actor, *from_ns), *to_ns)),
        _ => None,
    });
    let down: BTreeMap<_, _> = down.collect();
    let mut all = BTreeMap::<_, (u64, u64, Vec<Range<i64>>)>::new();
    for entry in journal {
        if let Entry::Missed { actor, input, bypassed, from_ns, to_ns, frames, hits } = entry {
            // Skip data that was shed while its actor was down. The journal's entry for the down time
            // includes that data, which must not be counted twice.
            let mut earlier_down = down.range((actor, i64::MIN)..=(actor, *from_ns));
            if input.is_some() && earlier_down.next_back().is_some_and(|(_, end_ns)| end_ns >= to_ns) {
                continue;
            }
            let why = match (bypassed, input) {
                (true, _) => "was down, and was bypassed by",
                (false, None) => "was down, and missed",
                (false, Some(_)) => "did not keep up, and shed",
            };
            let (all_frames, all_hits, intervals) = all.entry((actor, why)).or_default();
            *all_frames += frames;
            *all_hits += hits;
            intervals.push(*from_ns..*to_ns);
        }
    }
    all.into_iter().map(|((actor, why), (frames, hits, intervals))| Loss {
        scope: Scope::Branch(actor.clone()),
        text: format!("`{actor}` {why} {frames} frames with {hits} hits"),
        time: LostTime::Intervals(intervals),
    })
}

/// Returns a loss for each recording or table that stopped early, and for each file that was removed or had
/// holes.
fn stopped_outputs(journal: &[Entry]) -> impl Iterator<Item = Loss> {
    journal.iter().filter_map(|entry| {
        let (scope, text, time) = match entry {
            Entry::RecordingStopped { why } => {
                (Scope::RawData, format!("recording stopped: {why}"), LostTime::Counted)
            }
            Entry::TableStopped { actor, why } => (
                Scope::Branch(actor.clone()),
                format!("the table `{actor}` stopped: {why}"),
                LostTime::Unknown,
            ),
            Entry::Torn { name, holes: 1.., frames: Some(frames), .. } => (
                Scope::RawData,
                format!("{frames} frames were lost in parts of {name} that never reached the disk"),
                LostTime::Frames(*frames),
            ),
            Entry::Torn { name, holes: 1.., frames: None, .. } => (
                Scope::RawData,
                format!("data was lost in parts of {name} that never reached the disk"),
                LostTime::Unknown,
            ),
            Entry::Removed(file) => {
                let (scope, time) = match file.role {
                    Role::Table => (Scope::Branch(actor_of(&file.name)), LostTime::Unknown),
                    Role::Raw | Role::Triggered => (Scope::RawData, LostTime::Frames(file.items)),
                    Role::Late | Role::Unbuilt | Role::Other => (Scope::RawData, LostTime::Counted),
                };
                (
                    scope,
                    format!("{} was removed during the run, with {}", file.name, file.describe_items()),
                    time,
                )
            }
            _ => return None,
        };
        Some(Loss { scope, text, time })
    })
}

/// Returns the name of the actor that wrote a table, which is the file's name up to its first dot.
fn actor_of(file: &str) -> String {
    file.split('.').next().unwrap_or(file).to_owned()
}

/// Returns the actors that wrote a table in the run, or that should have.
fn table_names(manifest: &Manifest, journal: &[Entry]) -> BTreeSet<String> {
    let journalled = journal.iter().filter_map(|entry| match entry {
        Entry::File(file) if file.role == Role::Table => Some(actor_of(&file.name)),
        Entry::TableStopped { actor, .. } => Some(actor.clone()),
        _ => None,
    });
    let counted = manifest
        .actors_totals()
        .filter(|(_, counts)| counters::value_in_json(counts, counters::ROWS).is_some());
    journalled.chain(counted.map(|(actor, _)| actor.clone())).collect()
}

/// Returns an actor and every actor upstream of it, in any of the versions of the graph that the run used.
fn upstream(actor: &str, manifest: &Manifest, journal: &[Entry]) -> BTreeSet<String> {
    #[derive(Deserialize)]
    struct Inputs {
        inputs: Strings,
    }

    let changes = journal.iter().filter_map(|entry| match entry {
        Entry::Change { settings, .. } => Some(settings),
        _ => None,
    });
    let graphs: Vec<_> = changes.chain([&manifest.settings]).collect();
    let mut found = BTreeSet::new();
    let mut waiting = vec![actor.to_owned()];
    while let Some(actor) = waiting.pop() {
        if !found.insert(actor.clone()) {
            continue;
        }
        for Inputs { inputs } in graphs.iter().filter_map(|graph| stored_actor(graph, &actor)) {
            let names = inputs.as_slice().iter().filter_map(|input| input.split(':').next());
            waiting.extend(names.map(str::to_owned));
        }
    }
    found
}

fn coverage<'a>(manifest: &Manifest, losses: impl Iterator<Item = &'a Loss> + Clone) -> Coverage {
    let missing: Vec<_> = losses.clone().map(|loss| loss.text.clone()).collect();
    Coverage { complete: missing.is_empty(), live_time: live_time(manifest, losses), missing }
}

/// Returns the fraction of the run's time that is complete despite `losses`, or `None` if that cannot be
/// known. The frames that are not complete are assumed to be spread evenly over the run, including the time
/// that `losses` cover.
fn live_time<'a>(manifest: &Manifest, losses: impl Iterator<Item = &'a Loss>) -> Option<f64> {
    let expected = manifest.count(counters::FRAMES_EXPECTED).filter(|&frames| frames > 0)? as f64;
    let mut intervals = Vec::new();
    let mut frames = 0;
    for loss in losses {
        match &loss.time {
            LostTime::Counted => {}
            LostTime::Intervals(more) => intervals.extend(more.iter().cloned()),
            LostTime::Frames(more) => frames += more,
            LostTime::Unknown => return None,
        }
    }
    intervals.sort_by_key(|interval| interval.start);
    let mut reached_ns = i64::MIN;
    let mut missed_ns = 0;
    for interval in intervals {
        missed_ns += (interval.end - interval.start.max(reached_ns)).max(0);
        reached_ns = reached_ns.max(interval.end);
    }
    let frame_ns = f64::from(manifest.source_framing().frame_ns.unwrap_or(FRAME_NS));
    // When several appliances split the frames, each has gaps between its own frames. Its run then lasts
    // longer than the sum of those frames' lengths.
    let ends = manifest.first_frame.zip(manifest.last_frame);
    let span_ns =
        ends.map_or(0.0, |(first, last)| (last.time_ns - first.time_ns) as f64).max(expected * frame_ns);
    let lost = (missed_ns as f64 / span_ns).max(frames as f64 / expected).min(1.0);
    Some(manifest.count(counters::FRAMES_COMPLETE)? as f64 / expected * (1.0 - lost))
}
