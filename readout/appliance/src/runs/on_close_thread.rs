//! The thread that runs `runs.on_close` for each closed run, one run at a time, and cleans up old runs.
//!
//! It finds its work [on disk](super::on_close_queue), so it also takes up what an earlier process left.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use readout_console::log;
use readout_runtime::{Stop, lock};

use super::clean_up::clean_up;
use super::manifest::{Manifest, RunState};
use super::manifest_file::lock_closed_manifest;
use super::on_close_queue::QueuedRun;
use crate::alarms::{AlarmLevel, CLEAN_UP_ID, Condition, ON_CLOSE_ID};
use crate::config::RunsSettings;
use crate::supplied_components::RunCommand;

/// How often the queue is read while there is nothing to do.
const POLL_PERIOD: Duration = Duration::from_millis(200);
const CLEAN_UP_PERIOD: Duration = Duration::from_secs(1);
/// The wait after a run's first failure. It doubles with each further one, up to [`LONGEST_RETRY_DELAY`].
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(300);
/// Once the graph has been stopped and its last run has closed, commands have this long in all.
const TIME_AFTER_STOP: Duration = Duration::from_secs(10);
/// How much lower the priority of the thread and its commands is than the appliance's.
const NICENESS: i32 = 10;

/// What is failing now.
#[derive(Clone, Default)]
pub struct OnCloseFailures {
    /// Why the command failed when it was last tried, for each run that still awaits it.
    commands: BTreeMap<u64, String>,
    /// Why the last clean-up failed.
    clean_up: Option<String>,
}

impl OnCloseFailures {
    /// Returns the alarms' conditions: one for the commands and one for the clean-up, if they are failing.
    pub fn conditions(&self) -> Vec<Condition> {
        let commands = self.commands.first_key_value().map(|(number, why)| {
            let more = match self.commands.len() - 1 {
                0 => String::new(),
                others => format!(" and {others} more"),
            };
            let text =
                format!("`runs.on_close` has failed for run {number}{more}, and is being retried: {why}");
            Condition::new(ON_CLOSE_ID, AlarmLevel::Alarm, text)
        });
        let clean_up = self.clean_up.as_ref().map(|why| {
            Condition::new(CLEAN_UP_ID, AlarmLevel::Alarm, format!("old runs cannot be removed: {why}"))
        });
        commands.into_iter().chain(clean_up).collect()
    }
}

/// What the session and the thread share. Neither holds its lock while it uses the disk.
struct Shared {
    settings: RunsSettings,
    failures: OnCloseFailures,
    /// Whether the graph has ended, so that no more runs will close.
    is_finishing: bool,
}

/// The session's handle to the thread.
pub struct OnCloseThread {
    shared: Arc<Mutex<Shared>>,
    thread: JoinHandle<()>,
}

impl OnCloseThread {
    pub fn start(settings: &RunsSettings, run_command: RunCommand, stop: &Stop) -> io::Result<Self> {
        let failures = OnCloseFailures::default();
        let shared =
            Arc::new(Mutex::new(Shared { settings: settings.clone(), failures, is_finishing: false }));
        let worker = Worker {
            shared: Arc::clone(&shared),
            settings: settings.clone(),
            run_command,
            stop: stop.clone(),
            stopped_at: None,
            schedule: BTreeMap::new(),
            clean_up_due: Instant::now(),
        };
        Ok(Self {
            shared,
            thread: thread::Builder::new().name("on-close".to_owned()).spawn(|| worker.run())?,
        })
    }

    /// Applies the settings of a changed graph, from the next command on.
    pub fn configure(&self, settings: &RunsSettings) {
        lock(&self.shared).settings = settings.clone();
    }

    /// Returns what is failing now, without waiting for the disk or a command.
    pub fn failures(&self) -> OnCloseFailures {
        lock(&self.shared).failures.clone()
    }

    /// Waits for the commands that are due, and returns whether none is left failing.
    pub fn finish(self) -> bool {
        lock(&self.shared).is_finishing = true;
        self.thread.thread().unpark();
        self.thread.join().is_ok() && lock(&self.shared).failures.commands.is_empty()
    }
}

/// When a pending run's command is next tried.
struct Turn {
    due: Instant,
    /// The wait after the next failure.
    retry_delay: Duration,
}

struct Worker {
    shared: Arc<Mutex<Shared>>,
    settings: RunsSettings,
    run_command: RunCommand,
    stop: Stop,
    /// When the graph was first seen to have both ended and been asked to stop.
    stopped_at: Option<Instant>,
    schedule: BTreeMap<u64, Turn>,
    clean_up_due: Instant,
}

impl Worker {
    fn run(mut self) {
        // SAFETY: `nice` takes only an integer. On Linux it applies to the calling thread alone.
        unsafe { libc::nice(NICENESS) };
        while !lock(&self.shared).is_finishing {
            self.read_settings();
            self.clean_up_if_due();
            match self.due_runs().into_iter().next() {
                Some((number, run)) => self.try_command(number, &run),
                None => thread::park_timeout(POLL_PERIOD),
            }
        }
        for (number, run) in self.due_runs() {
            if !self.is_out_of_time() {
                self.try_command(number, &run);
            }
        }
        self.clean_up_due = Instant::now();
        self.clean_up_if_due();
        if let left @ 1.. = self.pending_runs().len() {
            log::warn!(
                "`runs.on_close` has not yet succeeded for {left} of the runs; the next start runs it"
            );
        }
    }

    fn read_settings(&mut self) {
        let settings = lock(&self.shared).settings.clone();
        if settings.on_close != self.settings.on_close {
            self.schedule.clear();
        }
        self.settings = settings;
    }

    fn pending_runs(&self) -> Vec<(u64, QueuedRun)> {
        if self.settings.on_close.is_empty() {
            return Vec::new();
        }
        let mut runs = QueuedRun::all_pending(&self.settings.directory);
        for (_, run) in runs.extract_if(.., |(_, run)| run.is_gone()) {
            run.forget();
        }
        runs
    }

    /// Returns the runs whose command is due, with the one that has waited longest first.
    fn due_runs(&mut self) -> Vec<(u64, QueuedRun)> {
        let now = Instant::now();
        let mut runs = self.pending_runs();
        let is_pending = |number: &u64| runs.binary_search_by_key(number, |(other, _)| *other).is_ok();
        self.schedule.retain(|number, _| is_pending(number));
        lock(&self.shared).failures.commands.retain(|number, _| is_pending(number));
        for (number, run) in &runs {
            self.schedule.entry(*number).or_insert_with(|| {
                let earlier_failure = run.failure().map(|why| (*number, why));
                lock(&self.shared).failures.commands.extend(earlier_failure);
                Turn { due: now, retry_delay: FIRST_RETRY_DELAY }
            });
        }
        let is_finishing = lock(&self.shared).is_finishing;
        // At the end, a run that was only waiting to close has its turn at once.
        let has_failed = |turn: &Turn| turn.retry_delay > FIRST_RETRY_DELAY;
        runs.retain(|(number, _)| {
            self.schedule[number].due <= now || (is_finishing && !has_failed(&self.schedule[number]))
        });
        runs.sort_by_key(|(number, _)| self.schedule[number].due);
        runs
    }

    fn try_command(&mut self, number: u64, run: &QueuedRun) {
        let result = self.run_command_once(run);
        let is_out_of_time = self.is_out_of_time();
        let Some(turn) = self.schedule.get_mut(&number) else { return };
        match result {
            Ok(false) => turn.due = Instant::now() + POLL_PERIOD,
            Ok(true) => {
                self.schedule.remove(&number);
                lock(&self.shared).failures.commands.remove(&number);
                log::info!("`runs.on_close` has succeeded for run {number}");
            }
            Err(_) if is_out_of_time => {}
            Err(why) => {
                turn.due = Instant::now() + turn.retry_delay;
                turn.retry_delay = LONGEST_RETRY_DELAY.min(2 * turn.retry_delay);
                // The reason is only for display. The run stays pending even if it cannot be stored.
                let _ = run.mark_failed(&why);
                let earlier = lock(&self.shared).failures.commands.insert(number, why.clone());
                if earlier.as_ref() != Some(&why) {
                    log::warn!("`runs.on_close` has failed for run {number}, and will be retried: {why}");
                }
            }
        }
    }

    /// Returns whether the command has succeeded. `false` means that it has not failed either: the run is not
    /// closed yet, another process has claimed it, or it was amended while the command ran.
    fn run_command_once(&mut self, run: &QueuedRun) -> Result<bool, String> {
        let Some(_claim) = run.claim() else { return Ok(false) };
        if Manifest::is_not_yet_written(&run.directory) {
            return Ok(false);
        }
        let manifest = Manifest::read(&run.directory).map_err(|error| format!("{error:#}"))?;
        if manifest.state == RunState::Open {
            return Ok(false);
        }
        let path = std::path::absolute(&run.directory).map_err(|error| error.to_string())?;
        let mut command = self.settings.on_close.clone();
        command.push(path.to_str().ok_or("the run's path is not UTF-8")?.to_owned());
        let seconds = self.settings.on_close_seconds;
        let started_at = Instant::now();
        let run_command = self.run_command;
        run_command(&command, &mut || {
            self.read_settings();
            self.clean_up_if_due();
            if started_at.elapsed() >= Duration::from_secs(seconds.into()) {
                return Err(format!("it was killed after the {seconds} s of `runs.on_close_seconds`"));
            }
            if self.is_out_of_time() { Err("the appliance has stopped".to_owned()) } else { Ok(()) }
        })?;
        if run.is_gone() {
            run.forget();
            return Ok(true);
        }
        // The command may have taken the manifest away, and there is then no amendment to wait for.
        let _lock = lock_closed_manifest(&run.directory);
        if Manifest::read(&run.directory).is_ok_and(|now| now.amendments.len() != manifest.amendments.len()) {
            return Ok(false);
        }
        run.mark_done()
            .map_err(|error| format!("it succeeded, but that cannot be noted on disk: {error}"))?;
        Ok(true)
    }

    fn is_out_of_time(&mut self) -> bool {
        self.stop.is_requested()
            && lock(&self.shared).is_finishing
            && self.stopped_at.get_or_insert_with(Instant::now).elapsed() >= TIME_AFTER_STOP
    }

    fn clean_up_if_due(&mut self) {
        if Instant::now() < self.clean_up_due {
            return;
        }
        let failure = clean_up(&self.settings).err().map(|error| format!("{error:#}"));
        let earlier = std::mem::replace(&mut lock(&self.shared).failures.clean_up, failure.clone());
        if let Some(why) = failure.filter(|why| earlier.as_ref() != Some(why)) {
            log::warn!("the clean-up of old runs has failed: {why}");
        }
        self.clean_up_due = Instant::now() + CLEAN_UP_PERIOD;
    }
}
