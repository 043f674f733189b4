//! What a run lacks, as a whole and in each of its tables. It follows from the totals and the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use readout_api::Strings;
use readout_api::counters::{self, CounterName};
use readout_store::{Entry, Role};
use readout_wire::{Damage, FRAME_NS};
use serde::{Deserialize, Serialize};

use super::manifest::stored_actor;
use super::{Manifest, RunState};

/// Counters whose loss every table shares, and what completes "N".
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

/// The same, for counters that only their actors have.
const ACTORS_LOSSES: [(CounterName, &str); 3] = [
    (counters::LINKS_APART, "links count their frames apart from the first, and are paired with it wrongly"),
    (counters::FLEET_LOST, "packets were lost in the fleet"),
    (counters::FLEET_SET_ASIDE, "packets were set aside in the fleet"),
];

/// How much there is of a run, or of one of its tables.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub complete: bool,
    /// The share of the run's time that it has in full, unless that cannot be known.
    pub live_time: Option<f64>,
    /// A sentence for each thing that it lacks.
    pub missing: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Completeness {
    /// Of the raw data and every branch together.
    #[serde(flatten)]
    pub run: Coverage,
    /// By actor.
    pub tables: BTreeMap<String, Coverage>,
}

/// Something that is missing.
struct Loss {
    scope: Scope,
    text: String,
    time: Time,
}

enum Scope {
    Everything,
    /// An actor and all that it feeds.
    Branch(String),
    RawData,
}

/// The time that a loss covers.
enum Time {
    /// None beyond the frames that are not complete.
    Counted,
    Stretches(Vec<Range<i64>>),
    Frames(u64),
    Unknown,
}

impl Completeness {
    /// `inherited` are the [uncounted losses](uncounted_losses) of the recording, if this run is a replay.
    pub fn assess(manifest: &Manifest, journal: &[Entry], inherited: &[String]) -> Self {
        let uncounted = inherited.iter().cloned().chain(uncounted_losses(manifest, journal));
        let mut losses: Vec<_> =
            uncounted.map(|text| Loss { scope: Scope::Everything, text, time: Time::Unknown }).collect();
        losses.extend(
            counted_losses(manifest).chain(missed_stretches(journal)).chain(stopped_outputs(journal)),
        );
        let table = |name: String| {
            let feeding = upstream(&name, manifest, journal);
            let applies = |loss: &&Loss| match &loss.scope {
                Scope::Everything => true,
                Scope::Branch(actor) => feeding.contains(actor),
                Scope::RawData => false,
            };
            (name, Coverage::new(manifest, losses.iter().filter(applies)))
        };
        let tables = table_names(manifest, journal).into_iter().map(table).collect();
        Self { run: Coverage::new(manifest, losses.iter()), tables }
    }
}

/// What the run lacks that its frames do not show, so that a replay cannot count it again.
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
        texts.extend((manifest.sum_over_actors(counter) > 0).then(|| text.to_owned()));
    }
    texts
}

fn counted_losses(manifest: &Manifest) -> impl Iterator<Item = Loss> {
    let common = COMMON_LOSSES.map(|(counter, text)| (manifest.count(counter).unwrap_or(0), text));
    let common = common.into_iter().map(|(count, text)| (count, text, Scope::Everything, Time::Counted));
    let of_actors = ACTORS_LOSSES.map(|(counter, text)| (manifest.sum_over_actors(counter), text));
    let of_actors =
        of_actors.into_iter().map(|(count, text)| (count, text, Scope::Everything, Time::Unknown));
    let unrecorded = manifest.count(counters::RECORDED_MISSED_FRAMES).unwrap_or(0);
    let unrecorded = (unrecorded, "frames were not recorded", Scope::RawData, Time::Frames(unrecorded));
    let all = common.chain(of_actors).chain([unrecorded]).filter(|(count, ..)| *count > 0);
    all.map(|(count, text, scope, time)| Loss { scope, text: format!("{count} {text}"), time })
}

/// One loss for all that each actor missed, and another for all that went round it.
fn missed_stretches(journal: &[Entry]) -> impl Iterator<Item = Loss> {
    let down = journal.iter().filter_map(|entry| match entry {
        Entry::Missed { actor, input: None, from_ns, to_ns, .. } => Some(((actor, *from_ns), *to_ns)),
        _ => None,
    });
    let down: BTreeMap<_, _> = down.collect();
    let mut all = BTreeMap::<_, (u64, u64, Vec<Range<i64>>)>::new();
    for entry in journal {
        if let Entry::Missed { actor, input, bypassed, from_ns, to_ns, frames, hits } = entry {
            // What was shed on the way to an actor that was down is in that entry too.
            let mut earlier_down = down.range((actor, i64::MIN)..=(actor, *from_ns));
            if input.is_some() && earlier_down.next_back().is_some_and(|(_, end_ns)| end_ns >= to_ns) {
                continue;
            }
            let why = match (bypassed, input) {
                (true, _) => "was down, and was bypassed by",
                (false, None) => "was down, and missed",
                (false, Some(_)) => "did not keep up, and shed",
            };
            let (all_frames, all_hits, stretches) = all.entry((actor, why)).or_default();
            *all_frames += frames;
            *all_hits += hits;
            stretches.push(*from_ns..*to_ns);
        }
    }
    all.into_iter().map(|((actor, why), (frames, hits, stretches))| Loss {
        scope: Scope::Branch(actor.clone()),
        text: format!("`{actor}` {why} {frames} frames with {hits} hits"),
        time: Time::Stretches(stretches),
    })
}

fn stopped_outputs(journal: &[Entry]) -> impl Iterator<Item = Loss> {
    journal.iter().filter_map(|entry| {
        let (scope, text, time) = match entry {
            Entry::RecordingStopped { why } => {
                (Scope::RawData, format!("recording stopped: {why}"), Time::Counted)
            }
            Entry::TableStopped { actor, why } => {
                (Scope::Branch(actor.clone()), format!("the table `{actor}` stopped: {why}"), Time::Unknown)
            }
            Entry::Removed(file) => {
                let (scope, time) = match file.role {
                    Role::Table => (Scope::Branch(actor_of(&file.name)), Time::Unknown),
                    Role::Raw => (Scope::RawData, Time::Frames(file.items)),
                    Role::Late | Role::Unbuilt | Role::Other => (Scope::RawData, Time::Counted),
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

fn actor_of(file: &str) -> String {
    file.split('.').next().unwrap_or(file).to_owned()
}

/// The actors that wrote a table, or were meant to.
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

/// An actor and those that have fed it, in any of the run's graphs.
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

impl Coverage {
    fn new<'a>(manifest: &Manifest, losses: impl Iterator<Item = &'a Loss> + Clone) -> Self {
        let missing: Vec<_> = losses.clone().map(|loss| loss.text.clone()).collect();
        Self { complete: missing.is_empty(), live_time: live_time(manifest, losses), missing }
    }
}

/// Frames that are not complete are taken to be spread evenly over whatever else is lost.
fn live_time<'a>(manifest: &Manifest, losses: impl Iterator<Item = &'a Loss>) -> Option<f64> {
    let expected = manifest.count(counters::FRAMES_EXPECTED).filter(|&frames| frames > 0)? as f64;
    let mut stretches = Vec::new();
    let mut frames = 0;
    for loss in losses {
        match &loss.time {
            Time::Counted => {}
            Time::Stretches(more) => stretches.extend(more.iter().cloned()),
            Time::Frames(more) => frames += more,
            Time::Unknown => return None,
        }
    }
    stretches.sort_by_key(|stretch| stretch.start);
    let mut reached_ns = i64::MIN;
    let mut missed_ns = 0;
    for stretch in stretches {
        missed_ns += (stretch.end - stretch.start.max(reached_ns)).max(0);
        reached_ns = reached_ns.max(stretch.end);
    }
    let frame_ns = f64::from(manifest.source_framing().frame_ns.unwrap_or(FRAME_NS));
    // An appliance with a share of the frames has gaps between them.
    let ends = manifest.first_frame.zip(manifest.last_frame);
    let span_ns =
        ends.map_or(0.0, |(first, last)| (last.time_ns - first.time_ns) as f64).max(expected * frame_ns);
    let lost = (missed_ns as f64 / span_ns).max(frames as f64 / expected).min(1.0);
    Some(manifest.count(counters::FRAMES_COMPLETE)? as f64 / expected * (1.0 - lost))
}

impl Coverage {
    /// It is rounded down, so that only the whole is 100%.
    pub fn percent(&self) -> Option<String> {
        self.live_time.map(|share| format!("{:.2}%", (1e4 * share + 1e-6).floor() / 100.0))
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.complete, self.percent()) {
            (true, _) => f.write_str("complete"),
            (false, Some(percent)) => write!(f, "INCOMPLETE, with a live time of {percent}"),
            (false, None) => f.write_str("INCOMPLETE, with an unknown live time"),
        }
    }
}
