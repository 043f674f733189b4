//! A session: one graph from its start to its finish, as the main thread runs it.
//!
//! The main thread takes the reports and notices of the actors, serves the requests of other threads, and
//! applies changes to the graph. It handles no data itself.

mod blocked_engine_timeout;
mod check_change_limits;
mod compile_graph;
mod cross_thread_handle;
mod event_limit;
mod frames_of_open_runs;
mod monitoring;
mod page_after_finish;
mod progress_bar;
mod publish_run_results;
mod read_status;
mod result;
mod rollover;
mod run_series;
mod signals;
mod start_and_reconfigure;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use readout_api::notice_queue::NoticeKind;
use readout_api::{Hosting, Monitors, Notices, RunRequest, RunRequests, counters};
use readout_console::log;
use readout_console::log::Level;
use readout_console::redact_credentials::without_credentials;
use readout_runtime::{Blocked, Error, Graph, Missed, OnFailure, PendingEngines, Report, Run, RunId, Stop};
use readout_store::Store;

use self::compile_graph::{CompiledGraph, GraphResources};
pub use self::cross_thread_handle::SessionHandle;
use self::cross_thread_handle::SessionRequest;
use self::event_limit::EventLimit;
use self::frames_of_open_runs::FramesOfOpenRuns;
use self::monitoring::Monitoring;
pub use self::page_after_finish::PageLifetime;
use self::progress_bar::ProgressBar;
use self::publish_run_results::GroupResults;
pub use self::result::{SessionResult, SummaryFile};
use self::rollover::Rollovers;
use self::run_series::RunSeries;
pub use self::signals::stop_on_signals;
pub use self::start_and_reconfigure::StoppedOpening;
use crate::config::{Actor, Config, WaitMode};
use crate::exit_codes::UsageError;
use crate::graph_file::StoredGraph;
use crate::runs::ManifestThread;
use crate::status::AwaitedRun;
use crate::totals::Totals;

/// The longest that the session's loop waits for a report before it does its other work.
const TICK: Duration = Duration::from_millis(10);
/// The most notices that one turn of the loop logs, which is the capacity of their queue. The limit stops a
/// flood of notices from keeping the session from its other work.
const NOTICES_PER_TURN: usize = 4096;

/// Makes a session the replay of a recorded run. The default is a session that is not a replay.
#[derive(Default)]
pub struct ReplayOptions {
    /// The directory of the run that is replayed.
    pub run_directory: Option<PathBuf>,
    /// The data that each actor missed in the recorded run, and is to miss again.
    pub misses: BTreeMap<String, Vec<Missed>>,
    /// Whether other replays run in this process at the same time, so that none can show its progress.
    pub is_one_of_many: bool,
}

/// A run that some actor has not yet finished.
pub(crate) struct OpenRun {
    pub source: Arc<str>,
    pub run: Run,
    pub opened_at: Instant,
    /// Whether the source has ended the run.
    has_ended: bool,
    /// The actors that have missed some of the run's data. Each gets only one warning in the log for this
    /// run.
    lagging_actors: BTreeSet<Arc<str>>,
    /// Whether the run's manifest or an operator is waiting for the last actor to finish the run.
    is_due_to_close: bool,
}

/// A running graph, with its open runs, its alarms and the thread that writes its manifests.
pub struct Session {
    /// The runtime's graph, which owns the actors' threads.
    pub graph: Graph,
    pub(crate) manifests: ManifestThread,
    pub(crate) runs: BTreeMap<RunId, OpenRun>,
    /// Where the last change to the graph took effect, as one phrase for each source, such as "at frame 12 of
    /// vtp".
    pub(crate) switch_points: Vec<String>,
    /// Whether the source of a replay has paused until the next recorded change to the graph is applied.
    pub is_awaiting_change: bool,
    /// Identifies the running version of the graph. It rises by one with each change, from a random start, so
    /// that no other process's graph is taken for it.
    pub revision: u64,
    /// What the graph's file holds, if the graph came from one.
    pub(crate) stored_graph: Option<StoredGraph>,
    monitoring: Monitoring,
    awaited_run: Option<AwaitedRun>,
    event_limit: Option<EventLimit>,
    series: RunSeries,
    rollovers: Rollovers,
    /// Whether only errors reach the log.
    pub is_quiet: bool,
    started_at: Instant,
    /// The engines of the graph's first version, until they have all opened.
    opening: Option<PendingEngines>,
    /// When the session began to wait for the actors to close a run, to take up a change or to stop. `None`
    /// if it is not waiting.
    waiting_since: Option<Instant>,
    compiled: CompiledGraph,
    resources: GraphResources,
    /// Cloned into each [`SessionHandle`].
    request_sender: mpsc::Sender<SessionRequest>,
    requests: mpsc::Receiver<SessionRequest>,
    progress_bar: ProgressBar,
    group_results: Option<GroupResults>,
    frames_had: FramesOfOpenRuns,
    /// Whether an error has been logged, so that the command is to exit with 1.
    failed: bool,
    /// Whether the reader of the graph's only output has closed its pipe.
    pipe_closed: bool,
    /// When a browser last asked for the state.
    page_polled_at: Option<Instant>,
    /// Whether the graph has finished, and the session only serves the page.
    has_finished: bool,
}

impl Session {
    /// Opens every actor's engine, and starts the graph once they have all opened.
    pub fn start(config: Config, stop: &Stop, replay: ReplayOptions) -> Result<Self> {
        let mut session = Self::open(config, stop, replay)?;
        session.await_start()?;
        Ok(session)
    }

    /// Begins to open every actor's engine. The caller must then call [`await_start`](Self::await_start).
    pub fn open(config: Config, stop: &Stop, replay: ReplayOptions) -> Result<Self> {
        if config.is_live() {
            log::never_wait();
        }
        let live_sources = config.actors.iter().filter(|actor| actor.is_source() && actor.is_live);
        let resources = GraphResources {
            notices: Notices::default(),
            monitors: Monitors::default(),
            store: Arc::new(Store::new(config.runs.directory.clone())),
            run_requests: live_sources.map(|source| (source.name.clone(), RunRequests::default())).collect(),
            misses_to_replay: replay.misses,
            written_paths: Default::default(),
            outputs: Default::default(),
            after_results: Default::default(),
            stop: stop.clone(),
        };
        let waiting = match config.waiting {
            WaitMode::Adaptive => readout_runtime::Waiting::Adaptive,
            WaitMode::Spin => readout_runtime::Waiting::Spin,
        };
        let (request_sender, requests) = mpsc::channel();
        let mut session = Self {
            graph: Graph::new(waiting, stop),
            manifests: ManifestThread::start(
                Arc::clone(&resources.store),
                resources.notices.clone(),
                &config,
                replay.run_directory,
            )?,
            runs: BTreeMap::new(),
            switch_points: Vec::new(),
            is_awaiting_change: false,
            revision: start_and_reconfigure::first_revision(),
            stored_graph: None,
            monitoring: Monitoring::default(),
            awaited_run: None,
            event_limit: None,
            series: RunSeries::default(),
            rollovers: Rollovers::default(),
            is_quiet: false,
            started_at: Instant::now(),
            opening: None,
            waiting_since: None,
            progress_bar: ProgressBar::new(&config, replay.is_one_of_many),
            group_results: GroupResults::start(&config)?,
            frames_had: FramesOfOpenRuns::default(),
            compiled: CompiledGraph::new(config, None, &[], &resources).map_err(UsageError::from)?,
            resources,
            request_sender,
            requests,
            failed: false,
            pipe_closed: false,
            page_polled_at: None,
            has_finished: false,
        };
        session.manifests.prepare(&session.compiled.config)?;
        session.opening = Some(session.graph.open(&session.compiled.actors)?);
        Ok(session)
    }

    /// Remembers the files that the current graph writes, so that no later version overwrites them.
    fn remember_output_paths(&mut self) {
        let paths = self.compiled.config.actors.iter().filter_map(|actor| actor.path());
        self.resources.written_paths.extend(paths.map(str::to_owned));
    }

    /// Returns the current version of the graph.
    pub fn config(&self) -> &Config {
        &self.compiled.config
    }

    /// Returns each live source's queue of requests to start or stop a run, by the source's name.
    pub(crate) fn run_requests(&self) -> &BTreeMap<String, RunRequests> {
        &self.resources.run_requests
    }

    /// Whether the graph has been asked to stop, or has finished.
    pub(crate) fn is_stopping(&self) -> bool {
        self.resources.stop.is_requested() || self.has_finished
    }

    /// Returns what the engines show on the page.
    pub fn monitors(&self) -> Monitors {
        self.resources.monitors.clone()
    }

    /// Asks every live source to start or to stop a run, and ends any series with its stop count.
    pub(crate) fn request_run(&mut self, request: RunRequest) {
        self.end_series();
        let run = AwaitedRun { since: self.started_at.elapsed(), follows_restart: false };
        self.awaited_run = (request == RunRequest::Start).then_some(run);
        for open in self.runs.values_mut() {
            open.is_due_to_close = true;
        }
        for run_requests in self.run_requests().values() {
            run_requests.submit(request);
        }
    }

    /// Returns a handle through which other threads can use this session.
    pub fn handle(&self) -> SessionHandle {
        SessionHandle(self.request_sender.clone())
    }

    /// Returns every actor's counts since the session was opened.
    pub fn totals(&self) -> Totals {
        Totals::new(self.graph.counts(), self.config())
    }

    /// Runs the session until the graph has finished, and calls `tick` about a hundred times a second
    /// meanwhile.
    pub fn finish(mut self, tick: impl FnMut(&mut Self)) -> SessionResult {
        self.run_to_end(tick)
    }

    /// Like [`finish`](Self::finish), but keeps the session for [`serve_finished`](Self::serve_finished).
    pub fn run_to_end(&mut self, mut tick: impl FnMut(&mut Self)) -> SessionResult {
        let mut group_results = self.group_results.take();
        self.log_notices();
        while !self.graph.is_done() {
            let report = self.graph.next_report(TICK);
            // Notices are handled before the report, so that one posted before a run closed reaches that
            // run's journal.
            self.log_notices();
            if let Some(group_results) = &mut group_results {
                group_results.update(self, report.as_ref());
            }
            if let Some(report) = report {
                self.handle_report(report);
            }
            self.serve_requests();
            self.check_event_limit();
            self.check_rollovers();
            self.limit_blocked_calls();
            self.monitor();
            if self.progress_bar.is_due() {
                self.progress_bar.show(&self.totals());
            }
            tick(self);
        }
        self.warn_of_unsaved_changes();
        let totals = self.totals();
        // An input pipe always counts as having unread data: the Ctrl-C that stops this process also ends the
        // pipe's writer, so reaching the pipe's end does not show that all its data was read.
        let has_unread = totals.sum(counters::BYTES_FILE) < totals.sum(counters::FILES_BYTES)
            || totals.sum(counters::FILES_PIPES) > 0
            || totals.sum(counters::KAFKA_ABANDONED) > 0;
        let interrupted = self.is_stopping() && has_unread;
        let is_live = self.config().is_live();
        let mut failed = !self.manifests.finish() || self.failed;
        // Closing the last run's manifest may have posted more notices.
        while let Some(notice) = self.resources.notices.take() {
            failed |= notice.level == Level::Error;
            let text = format!("{}: {}", notice.actor, notice.text);
            self.monitoring.add_message(notice.level, &text);
            log::at_level(notice.level, text);
        }
        self.monitoring.finish();
        if let Some(group_results) = group_results {
            group_results.finish();
        }
        let result = SessionResult {
            totals,
            failed,
            is_replay: false,
            may_be_stopped: false,
            is_live,
            pipe_closed: self.pipe_closed,
            interrupted,
            run_directory: self.resources.store.newest_directory(),
            has_left_earlier: false,
        }
        .replace_earlier_outputs(self.resources.outputs.take());
        let is_partial = interrupted || result.totals.sum(counters::KAFKA_PARTIAL_IMAGES) > 0;
        self.resources.after_results.finish(!result.failed && !is_partial && !self.pipe_closed);
        result
    }

    fn serve_requests(&mut self) {
        let pending: Vec<_> = self.requests.try_iter().collect();
        for request in pending {
            request(self);
        }
    }

    fn handle_report(&mut self, mut report: Report) {
        self.update_series(&report);
        self.rollovers.update(&report);
        match &report {
            Report::Opened(source, run) => {
                let open = OpenRun {
                    source: Arc::clone(source),
                    run: *run,
                    opened_at: Instant::now(),
                    has_ended: false,
                    lagging_actors: BTreeSet::new(),
                    is_due_to_close: false,
                };
                self.runs.insert(run.id, open);
                self.awaited_run = None;
                self.journal_active_alarms(run.id);
            }
            Report::Ended(run) => {
                let has_manifest = self.config().keeps_runs();
                self.runs.entry(*run).and_modify(|open| {
                    open.has_ended = true;
                    open.is_due_to_close |= has_manifest;
                });
            }
            Report::Closed(run, _) => {
                self.runs.remove(run);
                self.frames_had.forget(*run);
                self.monitoring.conditions.end_run(*run);
                let is_ending = self.failed || self.is_stopping();
                if let Err(error) = self.resources.after_results.close_run(*run, is_ending) {
                    self.log(Level::Warning, &format!("cannot start a thread: {error}"));
                }
            }
            Report::Failed(_, error, _) if self.is_only_output_closed(error) => {
                self.pipe_closed = true;
            }
            Report::Failed(actor, error, action) => self.log_failure(actor, error, *action),
            Report::Restarted(actor) => self.log(Level::Info, &format!("{actor}: is running again")),
            Report::AwaitingChange(_) => self.is_awaiting_change = true,
            Report::Switched(source, place) => self.switch_points.push(match place {
                Some((run, time_ns)) => format!("at frame {} of {source}", time_ns / i64::from(run.frame_ns)),
                None => format!("between runs of {source}"),
            }),
            Report::Missed(actor, run, Missed { input: Some(_), .. }) if self.config().is_live() => {
                if self.runs.get_mut(run).is_some_and(|open| open.lagging_actors.insert(Arc::clone(actor))) {
                    self.log_condition(
                        Level::Warning,
                        &format!("{actor}: is not keeping up, and has missed some data"),
                    );
                }
            }
            Report::Missed(..) | Report::Drained => {}
        }
        if let Report::Failed(_, error, _) = &mut report {
            *error = without_credentials(&error.to_string()).into();
        }
        self.manifests.send_report(report);
    }

    /// Whether `error` means that the reader of the graph's only output has closed its pipe, as `head` does.
    /// That is not a failure. In a graph with other outputs, a closed pipe is a failure, since those outputs
    /// would be cut short too.
    fn is_only_output_closed(&self, error: &Error) -> bool {
        let is_closed =
            error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        let outputs = self.config().actors.iter().filter(|actor| actor.plan.gives.is_none());
        is_closed
            && !self.config().keeps_runs()
            && matches!(Vec::from_iter(outputs)[..], [only] if self.compiled.writes_to_pipe(&only.name))
    }

    fn log_failure(&mut self, name: &str, error: &Error, action: OnFailure) {
        // A live graph can continue without the failed actor's branch, so the failure is only an alarm. The
        // failure is an error if the graph reads files, or if the actor has left an output file unfinished.
        let is_tolerable =
            |actor: &Actor| actor.is_live && (actor.plan.hosting != Hosting::Writer || error.is::<Blocked>());
        let level =
            if self.config().actor(name).is_none_or(is_tolerable) { Level::Alarm } else { Level::Error };
        let (level, consequence) = match action {
            OnFailure::Stop => (Level::Error, ""),
            OnFailure::Restart => (Level::Alarm, "; it will be restarted"),
            OnFailure::Bypass => (Level::Alarm, "; it is bypassed"),
            OnFailure::Shed => (level, "; its branch sheds"),
        };
        self.log(level, &format!("{name}: {error}{consequence}"));
    }

    fn log_notices(&mut self) {
        for _ in 0..NOTICES_PER_TURN {
            let Some(notice) = self.resources.notices.take() else { return };
            let text = format!("{}: {}", notice.actor, notice.text);
            self.frames_had.update(&notice.kind);
            let checks_conditions = self.monitoring.checks_conditions();
            if checks_conditions && matches!(notice.kind, NoticeKind::Fault(..)) && !self.is_stopping() {
                // The fault is logged when its alarm is raised.
            } else if checks_conditions && self.monitoring.conditions.covers(&notice) {
                self.log_condition(notice.level, &text);
            } else if !notice.text.is_empty() {
                self.log(notice.level, &text);
            }
            self.manifests.send_notice(notice);
        }
    }

    /// Logs a message. A warning or worse also becomes an alarm, and an error makes the command fail.
    pub fn log(&mut self, level: Level, text: &str) {
        self.monitoring.add_message(level, text);
        self.record_alarm_changes();
        self.log_condition(level, text);
    }

    /// Logs a message about something for which the periodic check raises its own alarm.
    fn log_condition(&mut self, level: Level, text: &str) {
        self.failed |= level == Level::Error;
        if !self.is_quiet || level == Level::Error {
            log::at_level(level, text);
        }
    }
}
