//! The thread that writes manifests and journals. The session only queues tasks for it, so that a slow disk
//! delays no alarm.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use readout_api::{Notice, Notices};
use readout_console::log::Level;
use readout_runtime::{Report, RunId, Stop, lock};
use readout_store::{AlarmEntry, Entry, Store};

use super::crash_recovery::Recovery;
use super::on_close_thread::{OnCloseFailures, OnCloseThread};
use super::reports_to_manifest::{ManifestWriter, NotesTarget, OpenRunSummary, RunDescription};
use super::saved_control::{ControlFile, SavedControl, SavedSeries};
use crate::config::Config;

/// How often the thread checks that the open runs' files still exist.
const DIRECTORY_CHECK_PERIOD: Duration = Duration::from_millis(500);

type Task = Box<dyn FnOnce(&mut ManifestWriter) -> Result<()> + Send>;

/// What the session can read of the manifest thread's state without waiting for the disk.
#[derive(Default)]
struct SharedState {
    pending_tasks: AtomicUsize,
    open_runs: Mutex<BTreeMap<RunId, OpenRunSummary>>,
}

/// The session's handle to the manifest thread, to the thread that closes the runs that a crash left open,
/// and to the one that runs `runs.on_close`.
pub struct ManifestThread {
    store: Arc<Store>,
    tasks: Sender<Task>,
    shared: Arc<SharedState>,
    /// `None` once it has finished.
    writer_thread: Option<JoinHandle<bool>>,
    recovery: Option<Recovery>,
    /// The graph's request to stop, once the session is [allowed](Self::allow_commands) to run commands.
    stop: Option<Stop>,
    on_close: Option<OnCloseThread>,
}

impl ManifestThread {
    pub fn start(
        store: Arc<Store>,
        notices: Notices,
        config: &Config,
        replay_of: Option<PathBuf>,
    ) -> Result<Self> {
        let mut writer = ManifestWriter::new(Arc::clone(&store), notices.clone(), config, replay_of);
        let (tasks, task_queue) = mpsc::channel::<Task>();
        let shared = Arc::<SharedState>::default();
        let thread_shared = Arc::clone(&shared);
        let write_manifests = move || {
            let mut has_succeeded = true;
            let mut checked_at = Instant::now();
            let mut last_failure = String::new();
            loop {
                if checked_at.elapsed() >= DIRECTORY_CHECK_PERIOD {
                    writer.check_directories();
                    *lock(&thread_shared.open_runs) = writer.summaries();
                    // This refreshes the file, or repeats a write whose failure has been reported.
                    let _ = writer.save_control();
                    checked_at = Instant::now();
                }
                let task = match task_queue.recv_timeout(DIRECTORY_CHECK_PERIOD / 2) {
                    Ok(task) => task,
                    Err(RecvTimeoutError::Timeout) => continue,
                    Err(RecvTimeoutError::Disconnected) => return has_succeeded,
                };
                if let Err(error) = task(&mut writer) {
                    has_succeeded = false;
                    let text = format!("cannot write the run's manifest or journal: {error:#}");
                    // A full disk fails every journal entry with the same error, which is reported only once.
                    if std::mem::replace(&mut last_failure, text.clone()) != text {
                        notices.log("runs", Level::Error, text);
                    }
                }
                *lock(&thread_shared.open_runs) = writer.summaries();
                thread_shared.pending_tasks.fetch_sub(1, Ordering::Release);
            }
        };
        let writer_thread = thread::Builder::new().name("manifests".to_owned()).spawn(write_manifests)?;
        let writer_thread = Some(writer_thread);
        Ok(Self { store, tasks, shared, writer_thread, recovery: None, stop: None, on_close: None })
    }

    /// Checks that the directory of runs can be used, and starts a thread that closes the runs that an
    /// earlier process left open. This is done once, the first time that `config` is a graph that keeps runs
    /// on disk.
    pub fn prepare(&mut self, config: &Config) -> Result<()> {
        if config.keeps_runs() && self.recovery.is_none() {
            let has_command = !config.runs.on_close.is_empty();
            let recovery = Recovery::start(&self.store, config.components.repair_table, has_command)
                .with_context(|| format!("cannot keep runs in {}", self.store.root().display()))?;
            self.recovery = Some(recovery);
        }
        Ok(())
    }

    /// Whether an earlier process left a run open.
    pub fn has_found_interrupted_run(&self) -> bool {
        self.recovery.as_ref().is_some_and(|recovery| recovery.has_found_run)
    }

    /// Runs `runs.on_close` from now on, whenever the graph has it.
    pub fn allow_commands(&mut self, config: &Config, stop: &Stop) -> Result<()> {
        self.stop = Some(stop.clone());
        self.configure_commands(config)
    }

    /// Applies the graph's settings for `runs.on_close`, and starts its thread if it is needed.
    fn configure_commands(&mut self, config: &Config) -> Result<()> {
        match (&self.on_close, &self.stop) {
            (Some(thread), _) => thread.configure(&config.runs),
            (None, Some(stop)) if !config.runs.on_close.is_empty() => {
                let thread = OnCloseThread::start(&config.runs, config.components.run_command, stop);
                self.on_close = Some(thread.context("cannot start the thread for `runs.on_close`")?);
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// Returns what is failing now of `runs.on_close` and the clean-up. This does not block.
    pub fn on_close_failures(&self) -> OnCloseFailures {
        self.on_close.as_ref().map(OnCloseThread::failures).unwrap_or_default()
    }

    fn submit(&self, task: impl FnOnce(&mut ManifestWriter) -> Result<()> + Send + 'static) {
        self.shared.pending_tasks.fetch_add(1, Ordering::Relaxed);
        // Sending fails only if the thread has panicked, and `finish` then reports a failure.
        let _ = self.tasks.send(Box::new(task));
    }

    /// Tells the manifest thread which graph the sources are about to switch to. `renewed` names the actors
    /// that the change restarts.
    pub fn announce_change(&mut self, config: Config, renewed: Vec<String>) {
        let configured = self.configure_commands(&config);
        self.submit(|writer| writer.announce_change(config, renewed).and(configured));
    }

    /// Takes up what an earlier process has `saved`, and keeps `file` up to date from now on.
    pub fn resume(&self, file: ControlFile, saved: Option<SavedControl>) {
        self.submit(|writer| writer.resume(file, saved));
    }

    /// Saves the series of runs that is in progress, so that it outlives the process.
    pub fn set_series(&self, series: Option<SavedSeries>) {
        self.submit(|writer| writer.set_series(series));
    }

    /// Sets a run's conditions and stop count. The first call comes before the report of its opening.
    pub fn describe_run(&self, run: RunId, description: RunDescription) {
        self.submit(move |writer| writer.describe_run(run, description));
    }

    /// Sets the notes of the runs that open from now on.
    pub fn set_later_notes(&self, notes: String) {
        self.submit(|writer| writer.set_later_notes(notes));
    }

    /// Queues `question`, and returns where another thread can wait for its answer.
    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut ManifestWriter) -> T + Send + 'static,
    ) -> Receiver<T> {
        let (sender, answer) = mpsc::channel();
        self.submit(move |writer| {
            // Sending fails only if nobody waits for the answer.
            let _ = sender.send(question(writer));
            Ok(())
        });
        answer
    }

    /// Asks which runs would get notes that were saved now.
    pub fn notes_target(&self, is_start_pending: bool) -> Receiver<NotesTarget> {
        self.ask(move |writer| writer.notes_target(is_start_pending))
    }

    /// Saves `notes`, unless they belong to closed runs, which the caller then amends.
    pub fn save_notes(&self, notes: String, is_start_pending: bool) -> Receiver<Result<NotesTarget>> {
        self.ask(move |writer| match writer.notes_target(is_start_pending) {
            closed @ NotesTarget::Closed(_) => Ok(closed),
            target => writer.save_notes(notes).map(|()| target),
        })
    }

    pub fn send_report(&self, report: Report) {
        let time = SystemTime::now();
        self.submit(move |writer| writer.handle_report(report, time));
    }

    pub fn send_notice(&self, notice: Notice) {
        if let Some((run, entry)) = notice.entry {
            self.submit(move |writer| writer.append_to_journal(run, entry));
        }
    }

    pub fn send_alarm(&self, run: RunId, entry: AlarmEntry) {
        self.submit(move |writer| writer.append_to_journal(run, Entry::Alarm(entry)));
    }

    /// Returns an open run's number in the run store, or `None` if the run has no directory on disk.
    pub fn run_number(&self, run: RunId) -> Option<u64> {
        lock(&self.shared.open_runs).get(&run).map(|run| run.number)
    }

    /// Returns the size of an open run's data so far, or 0 if the run has no directory on disk.
    pub fn run_bytes(&self, run: RunId) -> u64 {
        lock(&self.shared.open_runs).get(&run).map_or(0, |run| run.recorded_bytes.get() + run.table_bytes)
    }

    /// Whether the thread has finished every task that was submitted.
    pub fn is_up_to_date(&self) -> bool {
        self.shared.pending_tasks.load(Ordering::Acquire) == 0
    }

    /// Waits for the threads to finish. Returns whether they wrote everything and, in a job that has ended by
    /// itself, whether `runs.on_close` succeeded. A service that was stopped retries that at its next start.
    pub fn finish(&mut self) -> bool {
        // The thread ends when its queue has no sender.
        self.tasks = mpsc::channel().0;
        let has_recovered = self.recovery.take().is_none_or(Recovery::finish);
        let has_written = self.writer_thread.take().is_none_or(|thread| thread.join().unwrap_or(false));
        let has_run_commands = self.on_close.take().is_none_or(OnCloseThread::finish);
        let is_stopped = self.stop.as_ref().is_some_and(Stop::is_requested);
        has_recovered && has_written && (has_run_commands || is_stopped)
    }
}
