//! The conditions in which a counter of lost data is rising. Each says how much has been lost since it began.

use std::collections::BTreeMap;
use std::time::Duration;

use readout_api::counters::{self, CounterName};
use readout_api::{Hosting, Share};

use super::Check;
use crate::alarms::AlarmLevel::{self, Alarm, Warning};
use crate::alarms::Condition;
use crate::config::Actor;
use crate::link_states::MIN_SHARE;
use crate::live_time::frames_missed_by;

/// A loss lasts until its counter has not risen for this long.
const QUIET_TIME: Duration = Duration::from_secs(5);

/// The counts of one loss since it began.
#[derive(Default)]
struct Loss {
    lost: u64,
    /// The number of items that could have been lost, up to the last that was.
    of: u64,
    /// The items that have come since the last that was lost.
    since_last: u64,
    /// The uptime at which the last item was lost.
    last_time: Duration,
}

/// The losses whose alarms have not ended, by the ids of their conditions.
#[derive(Default)]
pub struct Losses(BTreeMap<String, Loss>);

impl Losses {
    pub fn find(&mut self, check: Check<'_>) -> Vec<Condition> {
        self.0.retain(|id, _| check.status.alarms.iter().any(|alarm| alarm.active && alarm.id == *id));
        check.config.actors.iter().flat_map(|actor| self.of_actor(actor, check)).collect()
    }

    fn of_actor(&mut self, actor: &Actor, Check { status, recent, .. }: Check<'_>) -> Vec<Condition> {
        let name = &actor.name;
        let rise = |counter: CounterName<'_>| recent.rise(Duration::ZERO, |totals| totals.of(name, counter));
        let is_down = status.actors.iter().any(|other| other.name == *name && other.down > 0);
        let mut found = Vec::new();
        let mut follow =
            |kind: &str, lost: u64, of: u64, describe: &dyn Fn(&Loss) -> (AlarmLevel, String)| {
                let id = format!("{kind}:{name}");
                if lost > 0 {
                    self.0.entry(id.clone()).or_default().last_time = recent.now();
                }
                let Some(loss) = self.0.get_mut(&id) else { return };
                loss.lost += lost;
                loss.since_last += of;
                if lost > 0 {
                    loss.of += std::mem::take(&mut loss.since_last);
                }
                if recent.now() - loss.last_time < QUIET_TIME {
                    let (level, text) = describe(loss);
                    found.push(Condition::new(id, level, format!("{name}: {text}")));
                }
            };

        let is_balanced = actor.plan.framing.as_ref().is_some_and(|it| it.share == Some(Share::Balanced));
        let mut incomplete = rise(counters::FRAMES_LOST) + rise(counters::FRAMES_PARTIAL);
        if is_balanced {
            // A frame that is absent is known to be lost only if a piece of it came.
            incomplete = incomplete.max(rise(counters::UDP_INCOMPLETE_RECORDS));
        }
        follow("frames-lost", incomplete, rise(counters::FRAMES_EXPECTED), &|&Loss { lost, of, .. }| {
            let share = lost as f64 / of.max(lost) as f64;
            let level = if share > 1.0 - MIN_SHARE { Alarm } else { Warning };
            (level, format!("frames are being lost: {lost} are missing or partial ({:.2}%)", 100.0 * share))
        });
        if is_balanced {
            follow("discarding", rise(counters::IGNORED_FRAMES_BETWEEN_RUNS), 0, &|loss| {
                let advice = "start a run, or stop the appliance so that the others get them";
                (
                    Alarm,
                    format!(
                        "the run is stopped, and {} frames from the balancer are lost; {advice}",
                        loss.lost
                    ),
                )
            });
        }
        follow("packets-dropped", rise(counters::KERNEL_DROPS), 0, &|loss| {
            (Alarm, format!("the kernel or the card has dropped {} packets for lack of room", loss.lost))
        });
        if actor.plan.recorder.is_some() {
            let unrecorded = recent.rise(Duration::ZERO, |totals| frames_missed_by(totals, name));
            follow("not-recording", unrecorded, 0, &|loss| {
                (Alarm, format!("NOT RECORDING: {} frames have not been written", loss.lost))
            });
        }
        // An actor that is down, and a recorder, have their own conditions for the data that they miss.
        if !is_down && actor.plan.recorder.is_none() {
            let kinds = status.totals.labels(name, counters::MISSED);
            let missed = kinds.map(|data| rise(counters::MISSED.member(data))).sum();
            let items = actor.plan.takes.first().map_or("items", |data| data.name);
            let level = if actor.plan.hosting == Hosting::Shedding { Warning } else { Alarm };
            follow("shedding", missed, 0, &|loss| {
                (level, format!("is not keeping up: {} {items} have been shed", loss.lost))
            });
        }
        found
    }
}
