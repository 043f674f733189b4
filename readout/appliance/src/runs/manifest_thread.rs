//! The thread that writes manifests and journals. The session only queues tasks for it, so that a slow disk
//! delays no alarm.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use readout_api::{Notice, Notices};
use readout_console::log::Level;
use readout_runtime::{Report, RunId};
use readout_store::{AlarmEntry, Entry, Store};

use super::RunConditions;
use super::crash_recovery::Recovery;
use super::reports_to_manifest::ManifestWriter;
use crate::config::Config;

/// How often the thread checks that the open runs' files still exist.
const DIRECTORY_CHECK_PERIOD: Duration = Duration::from_millis(500);

type Task = Box<dyn FnOnce(&mut ManifestWriter) -> Result<()> + Send>;

/// What the session can read of the manifest thread's state without waiting for the disk.
#[derive(Default)]
struct SharedState {
    pending_tasks: AtomicUsize,
    run_numbers: Mutex<BTreeMap<RunId, u64>>,
}

/// The session's handle to the manifest thread, and to the thread that closes the runs that a crash left
/// open.
pub struct ManifestThread {
    store: Arc<Store>,
    tasks: Sender<Task>,
    shared: Arc<SharedState>,
    writer_thread: JoinHandle<bool>,
    recovery: Option<Recovery>,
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
                *thread_shared.run_numbers.lock().unwrap_or_else(PoisonError::into_inner) =
                    writer.run_numbers();
                thread_shared.pending_tasks.fetch_sub(1, Ordering::Release);
            }
        };
        let writer_thread = thread::Builder::new().name("manifests".to_owned()).spawn(write_manifests)?;
        Ok(Self { store, tasks, shared, writer_thread, recovery: None })
    }

    /// Checks that the directory of runs can be used, and starts a thread that closes the runs that an
    /// earlier process left open. This is done once, the first time that `config` is a graph that keeps runs
    /// on disk.
    pub fn prepare(&mut self, config: &Config) -> Result<()> {
        if config.keeps_runs() && self.recovery.is_none() {
            let recovery = Recovery::start(&self.store, config.components.repair_table)
                .with_context(|| format!("cannot keep runs in {}", self.store.root().display()))?;
            self.recovery = Some(recovery);
        }
        Ok(())
    }

    fn submit(&self, task: impl FnOnce(&mut ManifestWriter) -> Result<()> + Send + 'static) {
        self.shared.pending_tasks.fetch_add(1, Ordering::Relaxed);
        // Sending fails only if the thread has panicked, and `finish` then reports a failure.
        let _ = self.tasks.send(Box::new(task));
    }

    /// Tells the manifest thread which graph the sources are about to switch to. `renewed` names the actors
    /// that the change restarts.
    pub fn announce_change(&self, config: Config, renewed: Vec<String>) {
        self.submit(|writer| writer.announce_change(config, renewed));
    }

    /// Sets the notes of the runs that open from now on, and the conditions of the next run.
    pub fn set_next_run_details(&self, notes: Option<String>, conditions: RunConditions) {
        self.submit(move |writer| writer.set_next_run_details(notes, &conditions));
    }

    /// Sets the notes of the open runs and of later runs.
    pub fn set_notes(&self, notes: String) {
        self.submit(|writer| writer.set_notes(notes));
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
        self.shared.run_numbers.lock().unwrap_or_else(PoisonError::into_inner).get(&run).copied()
    }

    /// Whether the thread has finished every task that was submitted.
    pub fn is_up_to_date(&self) -> bool {
        self.shared.pending_tasks.load(Ordering::Acquire) == 0
    }

    /// Waits for the manifest thread and the recovery thread to finish. Returns whether they wrote
    /// everything.
    pub fn finish(self) -> bool {
        drop(self.tasks);
        let has_recovered = self.recovery.is_none_or(Recovery::finish);
        let has_written = self.writer_thread.join().unwrap_or(false);
        has_recovered && has_written
    }
}
