//! Finds the conditions that are alarms. docs/alarms.md lists them.

mod losses;
mod user_alarms;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use readout_api::frame_building_settings::LinkList;
use readout_api::notice_queue::NoticeKind;
use readout_api::{Notice, counters, link_alarm};
use readout_runtime::RunId;

use self::losses::Losses;
use self::user_alarms::UserAlarms;
use crate::alarms::AlarmLevel::{Alarm, Warning};
use crate::alarms::{Condition, DISK_ID};
use crate::config::{Actor, Config};
use crate::link_states::{LinkState, silence_of};
use crate::recent_counts::RecentCounts;
use crate::status::Status;

/// There is a warning if a run has had no frame this long after its start. The frame builder may itself hold
/// the first frames for 3 s.
const FIRST_FRAME_WAIT: Duration = Duration::from_secs(4);
/// There is a warning if the disk will be full within this many seconds.
const DISK_WARNING_SECONDS: u64 = 3600;

/// What one check looks at.
#[derive(Clone, Copy)]
pub struct Check<'a> {
    pub config: &'a Config,
    pub status: &'a Status,
    pub recent: &'a RecentCounts,
}

/// What the checks remember from one to the next.
#[derive(Default)]
pub struct Conditions {
    /// For each source, the uptime at which its count of frames was last seen to rise.
    last_frame_times: BTreeMap<String, Duration>,
    /// The sources that have had a recorder in some version of the graph.
    recorded_sources: BTreeSet<String>,
    /// For each source that has too few links, how many its crates declare, until the end of that run.
    declared_links: BTreeMap<String, (RunId, usize)>,
    /// The messages that stay true until the end of their runs.
    run_messages: Vec<(RunId, Condition)>,
    losses: Losses,
    user_alarms: UserAlarms,
}

impl Conditions {
    /// Takes note of a notice. Returns whether a condition stands for it, so that it needs no alarm of its
    /// own.
    pub fn covers(&mut self, notice: &Notice) -> bool {
        use link_alarm::Alarm::{Absent, Apart, Fewer, GivenUp};
        match notice.kind {
            NoticeKind::Alarm(Fewer { expected, .. }, run) => {
                self.declared_links.insert(notice.actor.to_string(), (run, expected));
            }
            NoticeKind::Alarm(Apart(skew), run) => {
                let link = skew.link.0;
                let id = format!("counters-apart:{}:{}-{}", notice.actor, link.roc, link.mask);
                let text = format!("{}: {}", notice.actor, notice.text);
                self.run_messages.push((run, Condition::new(id, Alarm, text)));
            }
            NoticeKind::Alarm(GivenUp(..) | Absent { .. }, _)
            | NoticeKind::KernelDrops
            | NoticeKind::DiskNearlyFull(_) => {}
            _ => return false,
        }
        true
    }

    /// Forgets what was true only of this run.
    pub fn end_run(&mut self, ended: RunId) {
        self.declared_links.retain(|_, (run, _)| *run != ended);
        self.run_messages.retain(|(run, _)| *run != ended);
    }

    /// Returns every condition that holds now. Call this once for each reading of the counts.
    pub fn find(&mut self, check: Check<'_>) -> Vec<Condition> {
        let mut found = Vec::from_iter(self.run_messages.iter().map(|(_, message)| message.clone()));
        for source in check.config.actors.iter().filter(|actor| actor.plan.listener.is_some()) {
            found.extend(self.silence(source, check));
            found.extend(self.missing_links(source, check));
            found.extend(self.no_recorder(source, check.config));
        }
        found.extend(filling_disk(check));
        found.extend(stuck_actors_and_threads(check.status));
        found.extend(self.losses.find(check));
        found.extend(self.user_alarms.find(check));
        found
    }

    fn silence(&mut self, source: &Actor, Check { status, recent, .. }: Check<'_>) -> Option<Condition> {
        let name = &source.name;
        let now = recent.now();
        if recent.rise(Duration::ZERO, |totals| totals.of(name, counters::FRAMES_EXPECTED)) > 0 {
            self.last_frame_times.insert(name.clone(), now);
        }
        let run = status.open_runs.iter().find(|run| run.source == *name && !run.has_ended);
        let awaited = status.awaited_run.filter(|_| run.is_none());
        let wanted_for = run.map(|run| run.open_for).or(awaited.map(|run| status.uptime - run.since))?;
        let silent_for = self.last_frame_times.get(name).map_or(Duration::MAX, |&time| now - time);
        let (level, text) = if silent_for < silence_of(source) {
            return None;
        } else if run.is_some() && silent_for < wanted_for {
            (Alarm, "NO DATA: a run is open, and frames have stopped")
        } else if wanted_for < FIRST_FRAME_WAIT {
            return None;
        } else if awaited.is_some_and(|run| run.follows_restart) {
            (Alarm, "NO DATA: a run was open before the restart, and no frame has come since")
        } else {
            (Warning, "a run has been started, and no frame has come yet")
        };
        Some(Condition::new(format!("silence:{name}"), level, format!("{name}: {text}")))
    }

    fn missing_links(&self, source: &Actor, Check { status, recent, .. }: Check<'_>) -> Vec<Condition> {
        let name = &source.name;
        let rise = |counter| recent.rise(silence_of(source), |totals| totals.of(name, counter));
        let links = status.links.iter().filter(|link| link.source == *name);
        let (silent, sending): (Vec<_>, Vec<_>) = links.partition(|link| link.state == LinkState::Silent);
        let expected = match source.plan.framing.as_ref().and_then(|framing| framing.links.as_ref()) {
            Some(LinkList::Count(count)) => *count,
            Some(LinkList::Named(named)) => named.len(),
            None => self.declared_links.get(name).map_or(0, |&(_, count)| count),
        };
        // A link that was unplugged for good is silent too, but then the frames are complete without it.
        let lacks_link = expected > sending.len() || rise(counters::FRAMES_COMPLETE) == 0;
        if !lacks_link || sending.is_empty() || rise(counters::FRAMES_EXPECTED) == 0 {
            return Vec::new();
        }
        let mut found = Vec::from_iter(silent.iter().map(|link| {
            let text = format!("{name}: the link of ROC {} is silent", link.link.replace('-', ", mask "));
            Condition::new(format!("missing-link:{name}:{}", link.link), Alarm, text)
        }));
        if expected > sending.len() + silent.len() {
            let text = format!("{name}: a link is missing: only {} of {expected} are sending", sending.len());
            found.push(Condition::new(format!("missing-link:{name}"), Alarm, text));
        }
        found
    }

    fn no_recorder(&mut self, source: &Actor, config: &Config) -> Option<Condition> {
        let name = &source.name;
        if config.actors.iter().any(|actor| actor.plan.recorder.is_some() && actor.sources[0] == *name) {
            self.recorded_sources.insert(name.clone());
            return None;
        }
        let (level, text) = match self.recorded_sources.contains(name) {
            true => (Alarm, "NOT RECORDING: its recorder has been removed from the graph"),
            false => (Warning, "not recording: the graph has no recorder for it"),
        };
        Some(Condition::new(format!("not-recording:{name}"), level, format!("{name}: {text}")))
    }
}

fn filling_disk(Check { config, status, .. }: Check<'_>) -> Option<Condition> {
    let disk = status.disk?;
    let limits = config.disk_limits()?;
    let (level, state) = if disk.free_bytes < limits.warn_free_bytes.max(limits.stop_free_bytes) as u64 {
        (Alarm, "nearly full")
    } else if disk.full_in_seconds.is_some_and(|seconds| seconds < DISK_WARNING_SECONDS) {
        (Warning, "filling")
    } else {
        return None;
    };
    let directory = config.runs.directory.display();
    Some(Condition::new(DISK_ID, level, format!("the disk is {state}: {directory} has {disk}")))
}

fn stuck_actors_and_threads(status: &Status) -> impl Iterator<Item = Condition> {
    let down = status.actors.iter().filter(|actor| actor.down > 0).map(|actor| {
        Condition::new(format!("actor-down:{}", actor.name), Alarm, format!("actor {} is down", actor.name))
    });
    down.chain(status.stalls().map(|(thread, text)| Condition::new(format!("stalled:{thread}"), Alarm, text)))
}
