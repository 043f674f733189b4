//! One graph from start to finish: opening it, watching it, and saying how it went.

use std::fs::File;
use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use readout_engines::store::Store;
use readout_engines::{Context, Level, Notices};
use readout_runtime::{Actor, Counters, Graph, Report, Stop, allowed_cores};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::config::{Config, Waiting};
use crate::runs::Bookkeeper;
use crate::totals::Totals;
use crate::{Exit, is_closed_pipe, log, placement};

const TICK: Duration = Duration::from_millis(50);

/// Work on files shows its progress once it has taken this long.
const SHOW_PROGRESS_AFTER: Duration = Duration::from_millis(500);

/// Makes signals ask for an orderly stop. A second Ctrl-C ends the process.
pub fn stop_on_signals() -> Result<Stop> {
    let (stop, signalled) = (Stop::default(), Arc::default());
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&signalled))?;
    signal_hook::flag::register(SIGINT, signalled)?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.flag())?;
    }
    // A limit on file size should be an error for the recorder to report, and not the end of the process.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(stop)
}

pub struct Session {
    reports: Receiver<Report>,
    notices: Notices,
    counters: Vec<(String, Counters)>,
    bookkeeper: Option<Bookkeeper>,
    progress: Option<ProgressBar>,
    may_show_progress: bool,
    stop: Stop,
    failed: bool,
    pipe_closed: bool,
}

/// How a session went.
pub struct Outcome {
    pub totals: Totals,
    failed: bool,
    pipe_closed: bool,
    /// Whether files were left unread.
    interrupted: bool,
}

impl Session {
    /// Opens every actor, and only then starts them. `replay_of` goes into the manifests.
    pub fn start(config: &Config, stop: &Stop, replay_of: Option<&Path>) -> Result<Self> {
        let threads = placement::place(config, &allowed_cores())?;
        let (notices, store) = (Notices::default(), Arc::new(Store::new(config.runs.directory.clone())));
        let uses_store = config.actors.iter().any(|actor| actor.plan.uses_store);
        if uses_store {
            store.lock().with_context(|| format!("cannot keep runs in {}", store.root().display()))?;
        }
        let waiting = match config.waiting {
            Waiting::Adaptive => readout_runtime::Waiting::Adaptive,
            Waiting::Spin => readout_runtime::Waiting::Spin,
        };
        let mut graph = Graph { actors: Vec::new(), waiting };
        for (actor, thread) in config.actors.iter().zip(threads) {
            let (name, counters) = (actor.name.clone(), Counters::default());
            let context = Context {
                name: name.as_str().into(),
                counters: counters.clone(),
                notices: notices.clone(),
                store: Arc::clone(&store),
                keeps_runs: uses_store,
            };
            let station = (actor.plan.open)(&context).map_err(|error| anyhow!("{name}: {error}"))?;
            let input = actor.inputs.first().and_then(|input| config.index(input));
            graph.actors.push(Actor { name, station, counters, input, thread });
        }
        let prints_rows =
            config.actors.iter().any(|actor| actor.plan.values.get("path").is_some_and(|path| path == "-"));
        let mut session = Self {
            counters: graph.actors.iter().map(|actor| (actor.name.clone(), actor.counters.clone())).collect(),
            bookkeeper: uses_store.then(|| Bookkeeper::start(store, config, replay_of)).transpose()?,
            reports: graph.start(stop).context("cannot start the threads")?,
            notices,
            progress: None,
            may_show_progress: !(config.is_live() || (prints_rows && std::io::stdout().is_terminal())),
            stop: stop.clone(),
            failed: false,
            pipe_closed: false,
        };
        session.tell_notices();
        Ok(session)
    }

    pub fn totals(&self) -> Totals {
        Totals(self.counters.iter().map(|(name, counters)| (name.clone(), counters.snapshot())).collect())
    }

    /// Waits for the graph to finish, and calls `tick` about twenty times a second meanwhile.
    pub fn finish(mut self, mut tick: impl FnMut(&Self)) -> Outcome {
        let start = Instant::now();
        loop {
            let report = self.reports.recv_timeout(TICK);
            // A notice that was posted before a run closed must reach its journal first.
            self.tell_notices();
            match report {
                Ok(report) => self.take(report),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if self.may_show_progress && start.elapsed() >= SHOW_PROGRESS_AFTER {
                self.show_progress();
            }
            tick(&self);
        }
        self.progress.iter().for_each(ProgressBar::finish_and_clear);
        let totals = self.totals();
        let books_kept = self.bookkeeper.is_none_or(Bookkeeper::finish);
        let interrupted = self.stop.is_requested() && totals.sum("bytes.file") < totals.sum("files.bytes");
        Outcome { totals, failed: self.failed || !books_kept, pipe_closed: self.pipe_closed, interrupted }
    }

    fn take(&mut self, report: Report) {
        match &report {
            Report::Failed(_, error) if is_closed_pipe(&**error) => self.pipe_closed = true,
            Report::Failed(actor, error) => self.say(Level::Error, &format!("{actor}: {error}")),
            _ => {}
        }
        if let Some(bookkeeper) = &self.bookkeeper {
            bookkeeper.report(report);
        }
    }

    fn tell_notices(&mut self) {
        while let Some(notice) = self.notices.take() {
            self.say(notice.level, &format!("{}: {}", notice.actor, notice.text));
            if let Some(bookkeeper) = &self.bookkeeper {
                bookkeeper.notice(notice);
            }
        }
    }

    fn say(&mut self, level: Level, text: &str) {
        self.failed |= level == Level::Error;
        match &self.progress {
            Some(bar) => bar.suspend(|| log::say(level, text)),
            None => log::say(level, text),
        }
    }

    /// The bar draws itself only on a terminal.
    fn show_progress(&mut self) {
        let totals = self.totals();
        let bar = self.progress.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
            );
            ProgressBar::new(totals.sum("files.bytes"))
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        bar.set_position(totals.sum("bytes.file"));
    }
}

impl Outcome {
    /// Warns of what is missing, and chooses the exit code. Damage counts towards it if `damage_counts`.
    pub fn conclude(&self, damage_counts: bool) -> Exit {
        let totals = &self.totals;
        let (partial, lost, dropped) =
            (totals.sum("frames.partial"), totals.sum("frames.lost"), totals.lead("hits.dropped"));
        let is_damaged = !totals.group("damage").is_empty();
        let warnings = [
            (
                partial + lost > 0,
                format!("frames are missing: {lost} never arrived, and {partial} lack a link"),
            ),
            (dropped > 0, format!("{dropped} hits were dropped because the analysis did not keep up")),
            (
                totals.sum("runs") > 1,
                format!("there were {} runs, and time starts again in each", totals.sum("runs")),
            ),
            (self.interrupted && !self.failed, "stopped before the end of the input".to_owned()),
            (is_damaged && !self.failed, "some input was damaged and skipped".to_owned()),
        ];
        for (_, text) in warnings.iter().filter(|(applies, _)| *applies && !self.pipe_closed) {
            log::say(Level::Warning, text);
        }
        match () {
            () if self.failed => Exit::Failed,
            () if is_damaged && damage_counts && !self.pipe_closed => Exit::Damaged,
            () => Exit::Done,
        }
    }
}

/// Runs a graph to its end, with the totals on standard error and in `summary`.
pub fn run(
    config: &Config,
    summary: Option<&Path>,
    replay_of: Option<&Path>,
    damage_counts: bool,
) -> Result<Exit> {
    let cannot_write = || format!("cannot write {}", summary.unwrap_or(Path::new("")).display());
    // A wrong path should come to light now, and not after the beam has gone.
    let is_new = summary.is_some_and(|path| !path.exists());
    let probe = summary.map(|path| File::options().create(true).append(true).open(path));
    let _held_open = probe.transpose().with_context(cannot_write)?;
    if let Some(path) = summary.filter(|_| is_new) {
        std::fs::remove_file(path)?;
    }
    let outcome = Session::start(config, &stop_on_signals()?, replay_of)?.finish(|_| {});
    if let Some(path) = summary {
        std::fs::write(path, format!("{:#}\n", outcome.totals.to_json())).with_context(cannot_write)?;
    }
    if !outcome.pipe_closed && (!outcome.failed || outcome.totals.sum("runs") > 0) {
        log::say(Level::Info, &outcome.totals);
    }
    Ok(outcome.conclude(damage_counts))
}
