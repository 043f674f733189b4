//! The commands that an operator can give to a running graph, through the control socket, over HTTP or by a
//! signal.

pub mod socket;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Args;
use readout_api::{RunRequest, nearest};
use readout_console::log::Level;
use readout_runtime::RunId;
use serde::{Deserialize, Serialize};

use crate::config::{self, Config, ConfigTable, Edit};
use crate::exit_codes::UsageError;
use crate::runs::RunConditions;
use crate::session::{EventLimit, Session, SessionHandle};
use crate::supplied_components::Components;

/// The longest text that is accepted as notes or as a position.
const MAX_TEXT_BYTES: usize = 1 << 16;

/// A change to the graph is refused if it has waited this long for the graph to start, or for an earlier
/// change to finish.
const CHANGE_WAIT_LIMIT: Duration = Duration::from_secs(5);
const LOCK_POLL_PERIOD: Duration = Duration::from_millis(10);

/// How long `start` waits for the new run to open, which it does at its first frame. If no frame arrives in
/// this time, the links are taken not to be sending.
const FIRST_FRAME_WAIT: Duration = Duration::from_millis(300);

/// The options with which an operator starts a run.
#[derive(Args, Default, Serialize, Deserialize)]
pub struct StartOptions {
    /// Notes for the manifests of this run and those after it
    #[arg(long, value_name = "TEXT")]
    notes: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    conditions: RunConditions,
    /// Stop the run once it has this many events. If `classify` has a class `beam`, only those events count
    #[arg(long, value_name = "N")]
    events: Option<u64>,
}

impl StartOptions {
    /// The keys that the JSON form of the options may have.
    pub const KEYS: [&str; 4] = ["notes", "beam_gev", "position", "events"];

    fn check(&self) -> Result<(), UsageError> {
        let RunConditions { beam_gev, position } = &self.conditions;
        check_length("the notes", self.notes.as_deref().unwrap_or_default())?;
        check_length("the position", position.as_deref().unwrap_or_default())?;
        if beam_gev.is_some_and(|gev| !(gev > 0.0 && gev.is_finite())) {
            return Err(UsageError("the beam's energy must be above 0".to_owned()));
        }
        if self.events == Some(0) {
            return Err(UsageError("the number of events must be above 0".to_owned()));
        }
        Ok(())
    }
}

fn check_length(what: &str, text: &str) -> Result<(), UsageError> {
    if text.len() > MAX_TEXT_BYTES { Err(UsageError(format!("{what} may be up to 64 KiB"))) } else { Ok(()) }
}

/// Carries out an operator's commands. Each method blocks the calling thread until its command has taken
/// effect, and those that return a string return a message for the operator.
pub struct Control {
    /// The session that the commands act on.
    pub session: SessionHandle,
    /// The engines and other parts with which a new graph is validated.
    pub components: Components,
    /// The file that the graph was last read from. This lock is held throughout a change to the graph, so
    /// that only one change is in progress at a time.
    file: Mutex<Option<PathBuf>>,
}

impl Control {
    /// Creates the `Control` for a session. `file` is the TOML file that the graph was read from, if there
    /// was one.
    pub fn new(session: &Session, file: Option<PathBuf>) -> Self {
        Self {
            session: session.handle(),
            components: session.config().components.clone(),
            file: Mutex::new(file),
        }
    }

    /// Waits until the graph has started and no other change is in progress, and takes the lock for changes.
    fn lock_for_change(&self) -> Result<MutexGuard<'_, Option<PathBuf>>> {
        let start = Instant::now();
        self.await_start(CHANGE_WAIT_LIMIT)?;
        loop {
            match self.file.try_lock() {
                Ok(file) => return Ok(file),
                Err(TryLockError::Poisoned(file)) => return Ok(file.into_inner()),
                Err(TryLockError::WouldBlock) if start.elapsed() < CHANGE_WAIT_LIMIT => {
                    std::thread::sleep(LOCK_POLL_PERIOD)
                }
                Err(TryLockError::WouldBlock) => {
                    bail!("another change is still in progress, so nothing was changed; try again later")
                }
            }
        }
    }

    fn await_start(&self, limit: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(name) = self.session.call(|session| session.opening())? {
            ensure!(start.elapsed() < limit, "the graph has not started: `{name}` is still opening");
        }
        Ok(())
    }

    /// Gives these actors new engines, with unchanged settings.
    pub(crate) fn restart(&self, actors: Vec<String>) -> Result<String> {
        let _change_lock = self.lock_for_change()?;
        self.change(self.session.call(|session| session.config().clone()), actors)
    }

    /// Reads the graph's file again, or reads the file `other` in its place, and changes to that graph.
    pub(crate) fn reload(&self, other: Option<PathBuf>) -> Result<String> {
        self.reload_file(&mut *self.lock_for_change()?, other)
    }

    /// Reads the graph's file again, for SIGHUP. A signal cannot be refused, so this waits without limit for
    /// any other change to end. The result is logged.
    pub fn reload_in_turn(&self) {
        if self.await_start(Duration::MAX).is_ok() {
            let _ = self.reload_file(&mut self.file.lock().unwrap_or_else(PoisonError::into_inner), None);
        }
    }

    fn reload_file(&self, file: &mut Option<PathBuf>, other: Option<PathBuf>) -> Result<String> {
        let path = other
            .or(file.clone())
            .ok_or_else(|| UsageError("this graph came from no file; name one".to_owned()))?;
        let message = self.change(config::load(&path, &self.components).map_err(Into::into), Vec::new())?;
        *file = Some(path);
        Ok(message)
    }

    /// Changes settings of the running graph, all at one frame.
    pub(crate) fn set(&self, edits: &[Edit]) -> Result<String> {
        let _change_lock = self.lock_for_change()?;
        let Config { original: mut graph, base_directory, .. } =
            self.session.call(|session| session.config().clone())?;
        let edited = edits.iter().try_for_each(|edit| edit.apply(&mut graph));
        let config = edited.and_then(|()| Ok(Config::from_user(&base_directory, &graph, &self.components)?));
        self.change(config.map_err(Into::into), Vec::new())
    }

    /// Validates a draft (a graph edited on the page) without applying it. `revision` is the revision of the
    /// graph that was edited. The draft is refused if the running graph has changed since then.
    pub fn check_draft(&self, graph: &ConfigTable, revision: u64) -> Result<Config> {
        let (running, newest) = self.session.call(|session| (session.config().clone(), session.revision))?;
        if revision != newest {
            return Err(UsageError(
                "someone else has changed the graph meanwhile; revert, and edit again".to_owned(),
            )
            .into());
        }
        let graph = &config::restore_hidden(graph, &running.original);
        config::check_untrusted(graph, &running.original, &self.components.engines)?;
        let config = Config::from_user(&running.base_directory, graph, &self.components)?;
        let candidate = config.clone();
        self.session.call(|session| session.check_change_to(candidate))??;
        Ok(config)
    }

    /// Validates a draft as [`Control::check_draft`] does, and changes the running graph to it.
    pub fn apply_draft(&self, graph: &ConfigTable, revision: u64) -> Result<String> {
        let _change_lock = self.lock_for_change()?;
        self.change(Ok(self.check_draft(graph, revision)?), Vec::new())
    }

    /// Changes the running graph to `config`, and returns once every actor has switched. Both success and
    /// refusal are logged.
    fn change(&self, config: Result<Config>, restarted: Vec<String>) -> Result<String> {
        let await_switch = || {
            self.session
                .wait_until("every actor to take up the change", |session| !session.graph.is_changing())
        };
        let begin = |config: Config| {
            if let Some(name) = restarted.iter().find(|name| config.actor(name).is_none()) {
                return Err(UsageError(format!(
                    "no actor is named `{name}`{}",
                    nearest(name, config.names())
                ))
                .into());
            }
            await_switch()?;
            let opened = self.session.call(|session| session.begin_change(config, restarted))??.wait()?;
            self.session.call(|session| session.apply_change(opened))?
        };
        let difference = config.and_then(begin).inspect_err(|error| {
            let text = format!("the change is refused, and the graph runs on as it was: {error:#}");
            let _ = self.session.call(move |session| session.log(Level::Alarm, &text));
        })?;
        await_switch()?;
        self.session.call(move |session| {
            let text = format!("the graph has changed {}: {difference}", session.switch_points.join(" and "));
            session.log(Level::Info, &text);
            text
        })
    }

    /// Closes the open runs, and opens new ones at the next frame.
    pub fn start_run(&self, options: StartOptions) -> Result<String> {
        options.check()?;
        self.request_run(Some(options))
    }

    /// Closes the open runs.
    pub fn stop_run(&self) -> Result<String> {
        self.request_run(None)
    }

    /// Closes the open runs, and opens new ones if `start` is given. Returns when the manifests are written.
    fn request_run(&self, start: Option<StartOptions>) -> Result<String> {
        let request = if start.is_some() { RunRequest::Start } else { RunRequest::Stop };

        let (closing, closing_names) = self.session.call(move |session| {
            ensure!(!session.run_requests().is_empty(), "a graph that reads files has no run control");
            let StartOptions { notes, conditions, events } = start.unwrap_or_default();
            session.manifests.set_next_run_details(notes, conditions);
            let closing: Vec<RunId> = session.runs.keys().copied().collect();
            let closing_names = run_names(session, &closing);
            session.request_run(request);
            session.event_limit = events.map(|events| EventLimit::new(events, closing.clone()));
            Ok((closing, closing_names))
        })??;
        self.session.wait_until("the run to close", move |session| {
            // A source that is still opening need not be waited for: it carries out the request before it
            // takes any data.
            (session.opening().is_some()
                || session.run_requests().values().all(|run_requests| !run_requests.is_pending()))
                && closing.iter().all(|run| !session.runs.contains_key(run))
        })?;
        // By now each source has reported its start or stop. This empty request waits one turn of the
        // session's loop, so that the session has handled those reports.
        self.session.call(|_| ())?;
        let closed_at = Instant::now();
        self.session.wait_until("the run to open", move |session| {
            request == RunRequest::Stop || !session.runs.is_empty() || closed_at.elapsed() >= FIRST_FRAME_WAIT
        })?;
        self.session
            .wait_until("the run's manifest to be written", |session| session.manifests.is_up_to_date())?;
        let opened =
            self.session.call(|session| run_names(session, &Vec::from_iter(session.runs.keys().copied())))?;
        let closed = closing_names.iter().map(|run| format!("{run} is closed"));
        let mut phrases: Vec<_> = closed.chain(opened.iter().map(|run| format!("{run} is open"))).collect();
        match request {
            RunRequest::Start if opened.is_empty() => {
                phrases.push("a run will open when the links begin to send".to_owned())
            }
            RunRequest::Stop if phrases.is_empty() => phrases.push("no run was open".to_owned()),
            RunRequest::Start | RunRequest::Stop => {}
        }
        let opening = self.session.call(|session| session.opening())?;
        phrases.extend(opening.map(|name| format!("the graph is still waiting for `{name}` to open")));
        Ok(phrases.join(", and "))
    }

    /// Sets the notes of the open runs and of later runs.
    pub fn set_notes(&self, notes: String) -> Result<()> {
        check_length("the notes", &notes)?;
        self.session.call(|session| session.manifests.set_notes(notes))?;
        self.session
            .wait_until("the run's manifest to be written", |session| session.manifests.is_up_to_date())
    }

    /// Samples the output of `arc`, which is `ACTOR` or `ACTOR:STATE`, and passes `emit` a CSV heading and up
    /// to `rows` rows. Returns early once the time `limit` has passed, or once `has_gone` reports that the
    /// client has disconnected.
    pub(crate) fn tap(
        &self,
        arc: &str,
        rows: usize,
        limit: Duration,
        has_gone: impl Fn() -> bool,
        mut emit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        self.await_start(CHANGE_WAIT_LIMIT)?;
        let (name, state) = arc.split_once(':').map_or((arc, None), |(name, state)| (name, Some(state)));
        let (config, tap) = {
            let name = name.to_owned();
            self.session.call(move |session| (session.config().clone(), session.graph.tap(&name)))?
        };
        let Some((actor, tap)) = config.actor(name).zip(tap) else {
            return Err(
                UsageError(format!("no actor is named `{name}`{}", nearest(name, config.names()))).into()
            );
        };
        if actor.plan.gives.is_none() {
            return Err(UsageError(format!("`{name}` gives nothing; tap its input")).into());
        }
        state.map_or(Ok(()), |route| actor.check_route(route)).map_err(UsageError)?;
        let samples = tap.open();
        let start = Instant::now();
        let mut lines = 0;
        while lines <= rows && start.elapsed() < limit && !has_gone() {
            let Some(batch) = samples.take() else {
                // This empty request waits one turn of the session's loop, and fails if the graph has
                // stopped.
                self.session.call(|_| ())?;
                continue;
            };
            let sample = (self.components.batch_as_csv)(&batch, state, &actor.columns);
            drop(batch);
            for line in sample.iter().skip(lines.min(1)).take(rows.saturating_add(1) - lines) {
                emit(line)?;
                lines += 1;
            }
        }
        ensure!(lines > 1, "nothing came out of `{arc}` in {limit:?}");
        Ok(())
    }
}

/// Returns "run N" for each of `runs`, or "a run" for one that has no directory on disk and so has no number.
fn run_names(session: &Session, runs: &[RunId]) -> Vec<String> {
    let name = |run: &RunId| {
        session.manifests.run_number(*run).map_or("a run".to_owned(), |number| format!("run {number}"))
    };
    runs.iter().map(name).collect()
}
