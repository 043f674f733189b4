//! What `readout run` does twice a second: reads the counts, checks the alarms' conditions, and adds to the
//! history.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use readout_api::counters;
use readout_console::log;
use readout_console::log::Level;
use readout_runtime::{RunId, lock};
use readout_store::{AlarmChange, AlarmEntry};

use super::Session;
use crate::alarm_conditions::{Check, Conditions};
use crate::alarms::{Alarm, AlarmLevel, Alarms, CRASH_ID, Condition};
use crate::disk_space::{DiskStatus, FreeSpace};
use crate::history::{History, MAX_SERIES, ROW_SECONDS, Row, Series};
use crate::monitoring_files::MonitoringFiles;
use crate::quantities::{Kind, quantities};
use crate::recent_counts::RecentCounts;
use crate::status::AwaitedRun;
use crate::totals::Totals;

const CHECK_PERIOD: Duration = Duration::from_millis(500);
/// How long the start waits for the earlier alarms to be read. If they take longer, they are added later.
const RESTORE_WAIT: Duration = Duration::from_millis(300);

/// The clean-up is taken to keep the disk from filling while this share of `runs.keep_free_gib` is free.
const KEPT_FREE_SHARE: f64 = 0.9;
/// The alarm about a crash is active until it is seen, or for this long.
const CRASH_ALARM_TIME: Duration = Duration::from_secs(60);

/// A session's alarms, recent counts and history. Only the alarms of logged messages are kept until
/// [`Session::start_monitoring`] is called.
#[derive(Default)]
pub(super) struct Monitoring {
    is_started: bool,
    pub alarms: Alarms,
    pub conditions: Conditions,
    pub recent: RecentCounts,
    pub disk: Option<DiskStatus>,
    free_space: FreeSpace,
    history: Arc<Mutex<History>>,
    /// The uptime and the totals at the start of the history's next row, and the time at which the row ends.
    row_start: Option<(Duration, Totals, i64)>,
    series: Arc<[Series]>,
    /// `None` for a graph that reads files.
    files: Option<MonitoringFiles>,
    /// Whether the earlier process's alarms have been added.
    is_restored: bool,
    /// When the earlier process was last known to run, if it crashed and nobody has acknowledged that.
    crashed_at: Option<Timestamp>,
}

impl Monitoring {
    /// Whether conditions are checked, so that a message about one needs no alarm of its own.
    pub fn checks_conditions(&self) -> bool {
        self.files.is_some()
    }

    /// Makes an alarm of a logged message, unless it is only information.
    pub fn add_message(&mut self, level: Level, text: &str) {
        if let Some(level) = AlarmLevel::of_message(level) {
            self.alarms.add_message(Condition::of_message(level, text), Timestamp::now());
        }
    }

    fn restore(&mut self, limit: Duration) -> Vec<String> {
        let files = self.files.as_ref().filter(|_| !self.is_restored);
        let Some(earlier) = files.and_then(|files| files.take_earlier(limit)) else { return Vec::new() };
        let last_row = earlier.history.end().and_then(|time| Timestamp::from_second(time).ok());
        let last_alarm = earlier.alarms.iter().map(|alarm| alarm.ended.unwrap_or(alarm.since)).max();
        let ended = last_row.max(last_alarm).unwrap_or_else(Timestamp::now);
        self.crashed_at = earlier.has_crashed.then_some(ended);
        self.alarms.restore(earlier.alarms, ended);
        lock(&self.history).restore(earlier.history);
        self.is_restored = true;
        earlier.errors
    }

    fn save_alarms(&self, is_urgent: bool) {
        if let Some(files) = self.files.as_ref().filter(|_| self.is_restored) {
            files.set_alarms(self.alarms.list(), is_urgent);
        }
    }

    /// Writes the alarms for the last time.
    pub fn finish(&mut self) {
        self.save_alarms(true);
        if let Some(files) = self.files.take() {
            files.finish();
        }
    }
}

impl Session {
    /// Starts to measure rates and to keep their history. For a live graph, it also starts to check the
    /// alarms' conditions, and to keep the alarms and the history on disk.
    pub fn start_monitoring(&mut self) -> Result<()> {
        self.monitoring.is_started = true;
        if self.config().is_live() {
            self.monitoring.files = Some(MonitoringFiles::start(self.config().runs.directory.clone())?);
        }
        self.restore_alarms(RESTORE_WAIT);
        self.check_now();
        Ok(())
    }

    /// Returns the history, which any thread may read.
    pub(super) fn history(&self) -> Arc<Mutex<History>> {
        Arc::clone(&self.monitoring.history)
    }

    /// Acknowledges the unseen alarms that `is_chosen` accepts, and returns how many those were.
    pub fn mark_seen(&mut self, is_chosen: impl Fn(&Alarm) -> bool) -> usize {
        let count = self.monitoring.alarms.mark_seen(is_chosen, Timestamp::now());
        if self
            .monitoring
            .alarms
            .list()
            .iter()
            .any(|alarm| alarm.id == CRASH_ID && alarm.active && alarm.seen)
        {
            self.monitoring.crashed_at = None;
        }
        self.record_alarm_changes();
        count
    }

    fn restore_alarms(&mut self, limit: Duration) {
        let was_restored = self.monitoring.is_restored;
        for error in self.monitoring.restore(limit) {
            self.log(Level::Warning, &error);
        }
        let has_crashed = !was_restored && self.monitoring.crashed_at.is_some();
        if has_crashed && self.manifests.has_found_interrupted_run() && self.runs.is_empty() {
            self.awaited_run = Some(AwaitedRun { since: Duration::ZERO, follows_restart: true });
        }
    }

    /// Makes the periodic check, if it is due.
    pub(super) fn monitor(&mut self) {
        if self.monitoring.is_started
            && self.started_at.elapsed() - self.monitoring.recent.now() >= CHECK_PERIOD
        {
            self.restore_alarms(Duration::ZERO);
            self.check_now();
        }
    }

    fn check_now(&mut self) {
        let uptime = self.started_at.elapsed();
        self.monitoring.recent.push(uptime, self.totals());
        let mut conditions = self.manifests.on_close_failures().conditions();
        conditions.extend(self.check_disk(uptime, conditions.is_empty()));
        self.add_history_row(uptime);
        if !self.monitoring.checks_conditions() || self.is_stopping() {
            return;
        }
        let status = self.status();
        let Monitoring { conditions: checks, recent, crashed_at, .. } = &mut self.monitoring;
        conditions.extend(checks.find(Check { config: &self.compiled.config, status: &status, recent }));
        conditions.extend(self.resources.notices.read_faults().into_iter().filter_map(Condition::of_fault));
        conditions.extend(crashed_at.filter(|_| uptime < CRASH_ALARM_TIME).map(|time| {
            let text = format!("the appliance has started again after a crash, at about {time:.0} or later");
            Condition::new(CRASH_ID, AlarmLevel::Alarm, text)
        }));
        self.monitoring.alarms.update(conditions, Timestamp::now());
        for AlarmEntry { change, level, text, .. } in self.record_alarm_changes() {
            match change {
                AlarmChange::Raised => log::at_level(level.into(), text),
                AlarmChange::Ended => log::info!("has ended: {text}"),
                AlarmChange::Seen => {}
            }
        }
    }

    /// Updates the disk's status, and returns a condition if the alarms and the history cannot be written.
    fn check_disk(&mut self, uptime: Duration, can_clean_up: bool) -> Vec<Condition> {
        let Monitoring { files: Some(files), recent, free_space, disk, .. } = &mut self.monitoring else {
            return Vec::new();
        };
        let config = &self.compiled.config;
        let report = files.report();
        let recorded = recent.rate(|totals| totals.sum(counters::RECORDED_BYTES)).unwrap_or(0.0);
        let stop_free_bytes = config.disk_limits().unwrap_or_default().stop_free_bytes as u64;
        *disk = report.free_bytes.map(|free| free_space.update(uptime, free, recorded, stop_free_bytes));
        if let Some((disk, kept_free)) = disk.as_mut().zip(config.runs.keep_free_bytes())
            && can_clean_up
            && kept_free > stop_free_bytes
            && disk.free_bytes as f64 >= KEPT_FREE_SHARE * kept_free as f64
        {
            disk.full_in_seconds = None;
        }
        Vec::from_iter(report.failure.map(|why| {
            let text =
                format!("cannot keep alarms and history in {}: {why}", config.runs.directory.display());
            Condition::new("disk:monitoring", AlarmLevel::Warning, text)
        }))
    }

    /// Ends a row of the history whenever the clock has passed a multiple of [`ROW_SECONDS`].
    fn add_history_row(&mut self, uptime: Duration) {
        let now = Timestamp::now().as_second();
        let row_end = now - now % i64::from(ROW_SECONDS) + i64::from(ROW_SECONDS);
        if self.monitoring.row_start.as_ref().is_some_and(|(_, _, end)| *end == row_end) {
            return;
        }
        let Some((then, before, time)) = self.monitoring.row_start.take() else {
            // The first row starts when the sockets opened, since it counts all that they have received.
            self.monitoring.row_start = Some((Duration::ZERO, Totals::default(), row_end));
            return;
        };
        let totals = self.totals();
        let disk = self.monitoring.disk.map(|disk| (Kind::Disk, "free".to_owned(), disk.free_bytes as f32));
        let rates = quantities(self.config(), &totals).into_iter().map(|quantity| {
            let rise = (quantity.count)(&totals).saturating_sub((quantity.count)(&before));
            (quantity.kind, quantity.label, rise as f32 / (uptime - then).as_secs_f32())
        });
        let columns = disk.into_iter().chain(rates).take(MAX_SERIES);
        let (series, values): (Vec<_>, Vec<_>) =
            columns.map(|(kind, label, value)| (Series { kind, label }, value)).unzip();
        if *self.monitoring.series != series {
            self.monitoring.series = series.into();
        }
        let row = Row { time, series: Arc::clone(&self.monitoring.series), values: values.into() };
        self.monitoring.files.iter().for_each(|files| files.append(row.clone()));
        lock(&self.monitoring.history).push(row);
        self.monitoring.row_start = Some((uptime, totals, row_end));
    }

    /// Enters the active alarms in the journal of a run that has just opened.
    pub(super) fn journal_active_alarms(&self, run: RunId) {
        for alarm in self.monitoring.alarms.list().iter().filter(|alarm| alarm.active) {
            self.manifests.send_alarm(run, alarm.entry(AlarmChange::Raised, alarm.since));
        }
    }

    /// Sends what has happened to the alarms to the open runs' journals and to the alarms' file, and returns
    /// it.
    pub(super) fn record_alarm_changes(&mut self) -> Vec<AlarmEntry> {
        let changes = self.monitoring.alarms.take_changes();
        if self.monitoring.checks_conditions() {
            for &run in self.runs.keys() {
                changes.iter().for_each(|change| self.manifests.send_alarm(run, change.clone()));
            }
            self.monitoring.save_alarms(!changes.is_empty());
        }
        changes
    }
}
