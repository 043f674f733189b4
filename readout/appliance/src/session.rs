//! One graph from start to finish: opening it, watching it and changing it.

mod blocked;
mod cast;
mod change;
mod goal;
mod group_results;
mod outcome;
mod progress;
mod read_status;
mod remote;
mod signals;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use readout_api::counters;
use readout_api::{Hosting, Monitors, Notices, RunRequest, RunRequests};
use readout_console::credentials::without_credentials;
use readout_console::log;
use readout_console::log::Level;
use readout_runtime::{Blocked, Error, Graph, Missed, OnFailure, PendingEngines, Report, Run, RunId, Stop};
use readout_store::Store;

use self::cast::{Cast, Stage};
pub use self::change::StoppedOpening;
pub use self::goal::Goal;
use self::group_results::GroupResults;
pub use self::outcome::{SessionResult, SummaryFile};
use self::progress::Progress;
pub use self::remote::SessionHandle;
pub use self::signals::stop_on_signals;
use crate::alarms::Alarms;
use crate::config::{Actor, Config, Waiting};
use crate::exit::UsageError;
use crate::runs::Bookkeeper;
use crate::totals::Totals;

const TICK: Duration = Duration::from_millis(10);
/// As many as can be queued. A flood of them cannot keep the session from its other work.
const NOTICES_PER_TURN: usize = 4096;

/// What makes a session the replay of a run.
#[derive(Default)]
pub struct ReplayOptions {
    /// The run's directory.
    pub run_directory: Option<PathBuf>,
    /// What each actor missed of it.
    pub misses: BTreeMap<String, Vec<Missed>>,
}

/// A run that some station still has.
pub struct OpenRun {
    pub source: Arc<str>,
    pub run: Run,
    pub since: Instant,
    /// The actors that have been seen to miss some of it.
    behind: BTreeSet<Arc<str>>,
    /// Whether its manifest or an operator is waiting for the last actor to finish with it.
    is_due_to_close: bool,
}

pub struct Session {
    pub graph: Graph,
    pub books: Bookkeeper,
    pub runs: BTreeMap<RunId, OpenRun>,
    /// Where the last change took effect, source by source.
    pub switches: Vec<String>,
    /// Whether the source of a replay is waiting for the next change.
    pub is_awaiting_change: bool,
    /// How many times the graph has been changed.
    pub revision: u64,
    pub alarms: Alarms,
    pub goal: Option<Goal>,
    /// Whether only errors reach the log.
    pub is_quiet: bool,
    since: Instant,
    /// The engines of the first version, until they have all opened.
    opening: Option<PendingEngines>,
    /// Since when a run, a change or a stop has been waiting for the actors.
    waiting_since: Option<Instant>,
    cast: Cast,
    stage: Stage,
    errands: (mpsc::Sender<remote::Errand>, mpsc::Receiver<remote::Errand>),
    progress: Progress,
    group_results: Option<GroupResults>,
    failed: bool,
    pipe_closed: bool,
}

impl Session {
    /// Opens every actor, and only then starts them.
    pub fn start(config: Config, stop: &Stop, replaying: ReplayOptions) -> Result<Self> {
        let mut session = Self::open(config, stop, replaying)?;
        session.await_start().map(|()| session)
    }

    /// Begins to open every actor. [`await_start`](Self::await_start) must follow.
    pub fn open(config: Config, stop: &Stop, replaying: ReplayOptions) -> Result<Self> {
        if config.is_live() {
            log::never_wait();
        }
        let live = config.actors.iter().filter(|actor| actor.is_source() && actor.is_live);
        let stage = Stage {
            notices: Notices::default(),
            monitors: Monitors::default(),
            store: Arc::new(Store::new(config.runs.directory.clone())),
            run_requests: live.map(|source| (source.name.clone(), RunRequests::default())).collect(),
            scripts: replaying.misses,
            written: Default::default(),
            outputs: Default::default(),
            stop: stop.clone(),
        };
        let waiting = match config.waiting {
            Waiting::Adaptive => readout_runtime::Waiting::Adaptive,
            Waiting::Spin => readout_runtime::Waiting::Spin,
        };
        let mut session = Self {
            graph: Graph::new(waiting, stop),
            books: Bookkeeper::start(
                Arc::clone(&stage.store),
                stage.notices.clone(),
                &config,
                replaying.run_directory,
            )?,
            runs: BTreeMap::new(),
            switches: Vec::new(),
            is_awaiting_change: false,
            revision: 0,
            alarms: Alarms::default(),
            goal: None,
            is_quiet: false,
            since: Instant::now(),
            opening: None,
            waiting_since: None,
            progress: Progress::new(&config),
            group_results: GroupResults::start(&config)?,
            cast: Cast::new(config, None, &[], &stage).map_err(UsageError::from)?,
            stage,
            errands: mpsc::channel(),
            failed: false,
            pipe_closed: false,
        };
        session.books.prepare(&session.cast.config)?;
        session.opening = Some(session.graph.open(&session.cast.actors)?);
        Ok(session)
    }

    fn note_paths(&mut self) {
        let paths = self.cast.config.actors.iter().filter_map(|actor| actor.path());
        self.stage.written.extend(paths.map(str::to_owned));
    }

    pub fn config(&self) -> &Config {
        &self.cast.config
    }

    /// The way to give orders to each live source.
    pub fn run_requests(&self) -> &BTreeMap<String, RunRequests> {
        &self.stage.run_requests
    }

    /// Whether the graph has been asked to stop.
    pub(crate) fn is_stopping(&self) -> bool {
        self.stage.stop.is_requested()
    }

    pub fn monitors(&self) -> Monitors {
        self.stage.monitors.clone()
    }

    /// Gives an order to every live source.
    pub fn order(&mut self, order: RunRequest) {
        self.goal = None;
        self.runs.values_mut().for_each(|open| open.is_due_to_close = true);
        self.run_requests().values().for_each(|run_requests| run_requests.submit(order));
    }

    pub fn handle(&self) -> SessionHandle {
        SessionHandle(self.errands.0.clone())
    }

    pub fn totals(&self) -> Totals {
        Totals::new(self.graph.counts(), self.config())
    }

    /// Waits for the graph to finish, and calls `tick` about a hundred times a second meanwhile.
    pub fn finish(mut self, mut tick: impl FnMut(&mut Self)) -> SessionResult {
        let mut group_results = self.group_results.take();
        self.tell_notices();
        while !self.graph.is_done() {
            let report = self.graph.next_report(TICK);
            // A notice that was posted before a run closed must reach its journal first.
            self.tell_notices();
            group_results.iter_mut().for_each(|group_results| group_results.follow(&self, report.as_ref()));
            report.into_iter().for_each(|report| self.take(report));
            self.run_errands();
            self.pursue_goal();
            self.limit_blocked_calls();
            if self.progress.is_due() {
                self.progress.show(&self.totals());
            }
            tick(&mut self);
        }
        let totals = self.totals();
        // The Ctrl-C that stops us also ends a pipe's writer, so the pipe's end proves nothing.
        let has_unread = totals.sum(counters::BYTES_FILE) < totals.sum(counters::FILES_BYTES)
            || totals.sum(counters::FILES_PIPES) > 0;
        let interrupted = self.stage.stop.is_requested() && has_unread;
        let is_live = self.config().is_live();
        let mut failed = !self.books.finish() || self.failed;
        // The books of the last run may have had something to say.
        while let Some(notice) = self.stage.notices.take() {
            failed |= notice.level == Level::Error;
            log::at_level(notice.level, format_args!("{}: {}", notice.actor, notice.text));
        }
        group_results.into_iter().for_each(GroupResults::finish);
        SessionResult {
            totals,
            failed,
            is_replay: false,
            may_be_stopped: false,
            is_live,
            pipe_closed: self.pipe_closed,
            interrupted,
            has_left_earlier: false,
        }
        .settle(self.stage.outputs.take())
    }

    fn run_errands(&mut self) {
        for errand in Vec::from_iter(self.errands.1.try_iter()) {
            errand(self);
        }
    }

    fn take(&mut self, mut report: Report) {
        match &report {
            Report::Opened(source, run) => {
                let open = OpenRun {
                    source: Arc::clone(source),
                    run: *run,
                    since: Instant::now(),
                    behind: BTreeSet::new(),
                    is_due_to_close: false,
                };
                self.runs.insert(run.id, open);
            }
            Report::Ended(run) => {
                let has_manifest = self.config().keeps_runs();
                self.runs.entry(*run).and_modify(|open| open.is_due_to_close |= has_manifest);
            }
            Report::Closed(run, counts) => {
                let is_empty = counts.values().all(|own| {
                    own.get(&counters::FRAMES_EXPECTED.to_string()).is_none_or(|&frames| frames == 0)
                });
                self.goal = self.goal.take().and_then(|goal| goal.after(*run, is_empty));
                self.runs.remove(run);
            }
            Report::Failed(_, error, _) if self.is_only_output_closed(error) => {
                self.pipe_closed = true;
            }
            Report::Failed(actor, error, then) => self.tell_failure(actor, error, *then),
            Report::Restarted(actor) => self.log(Level::Info, &format!("{actor}: is running again")),
            Report::AwaitingChange(_) => self.is_awaiting_change = true,
            Report::Switched(source, place) => self.switches.push(match place {
                Some((run, time_ns)) => format!("at frame {} of {source}", time_ns / i64::from(run.frame_ns)),
                None => format!("between runs of {source}"),
            }),
            Report::Missed(actor, run, Missed { input: Some(_), .. }) if self.config().is_live() => {
                if self.runs.get_mut(run).is_some_and(|open| open.behind.insert(Arc::clone(actor))) {
                    self.log(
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
        self.books.report(report);
    }

    /// Whether the reader of the graph's only output has had enough, as `head` does. Any other output would
    /// be cut short with it, and that is a failure.
    fn is_only_output_closed(&self, error: &Error) -> bool {
        let is_closed =
            error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe);
        let outputs = self.config().actors.iter().filter(|actor| actor.plan.gives.is_none());
        is_closed
            && !self.config().keeps_runs()
            && matches!(Vec::from_iter(outputs)[..], [only] if self.cast.writes_to_pipe(&only.name))
    }

    fn tell_failure(&mut self, name: &str, error: &Error, then: OnFailure) {
        // A service goes on without a branch, but a job that has left a file unfinished has failed.
        let is_bearable =
            |actor: &Actor| actor.is_live && (actor.plan.hosting != Hosting::Writer || error.is::<Blocked>());
        let level =
            if self.config().actor(name).is_none_or(is_bearable) { Level::Alarm } else { Level::Error };
        let (level, sequel) = match then {
            OnFailure::Stop => (Level::Error, ""),
            OnFailure::Restart => (Level::Alarm, "; it will be restarted"),
            OnFailure::Bypass => (Level::Alarm, "; it is bypassed"),
            OnFailure::Shed => (level, "; its branch sheds"),
        };
        self.log(level, &format!("{name}: {error}{sequel}"));
    }

    fn tell_notices(&mut self) {
        for _ in 0..NOTICES_PER_TURN {
            let Some(notice) = self.stage.notices.take() else { return };
            if !notice.text.is_empty() {
                self.log(notice.level, &format!("{}: {}", notice.actor, notice.text));
            }
            self.books.notice(notice);
        }
    }

    pub fn log(&mut self, level: Level, text: &str) {
        self.failed |= level == Level::Error;
        self.alarms.raise(level, &without_credentials(text));
        if !self.is_quiet || level == Level::Error {
            log::at_level(level, text);
        }
    }
}
