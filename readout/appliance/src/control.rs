//! What an operator can do to a running graph, whichever way the request comes.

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

use crate::components::Components;
use crate::config::{self, Config, ConfigTable, Edit};
use crate::exit::UsageError;
use crate::runs::RunConditions;
use crate::session::{Goal, Session, SessionHandle};

/// No longer text is taken as notes or as a position.
const MAX_TEXT_BYTES: usize = 1 << 16;

/// A change waits this long for the graph's start, or for an earlier change, and is then refused.
const TIME_FOR_TURN: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// A run opens with its first frame. If none has come in this time, the links are not sending.
const NEXT_FRAME: Duration = Duration::from_millis(300);

/// What an operator can say on starting a run.
#[derive(Args, Default, Serialize, Deserialize)]
pub struct StartOptions {
    /// Notes for the manifests of this run and those after it
    #[arg(long, value_name = "TEXT")]
    notes: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    conditions: RunConditions,
    /// Stop the run once it has this many events: those that `classify` calls `beam`, if it has that class
    #[arg(long, value_name = "N")]
    events: Option<u64>,
}

impl StartOptions {
    pub const KEYS: [&str; 4] = ["notes", "beam_gev", "position", "events"];

    fn check(&self) -> Result<(), UsageError> {
        let RunConditions { beam_gev, position } = &self.conditions;
        [&self.notes, position].into_iter().flatten().try_for_each(|text| check_text(text))?;
        match () {
            () if beam_gev.is_some_and(|gev| !(gev > 0.0 && gev.is_finite())) => {
                Err(UsageError("the beam's energy must be above 0".to_owned()))
            }
            () if self.events == Some(0) => {
                Err(UsageError("the number of events must be above 0".to_owned()))
            }
            () => Ok(()),
        }
    }
}

fn check_text(text: &str) -> Result<(), UsageError> {
    if text.len() > MAX_TEXT_BYTES { Err(UsageError("notes may be up to 64 KiB".to_owned())) } else { Ok(()) }
}

pub struct Control {
    pub session: SessionHandle,
    pub components: Components,
    /// The file that the graph was last read from. Whoever holds the lock is the only one changing the graph.
    file: Mutex<Option<PathBuf>>,
}

impl Control {
    pub fn new(session: &Session, file: Option<PathBuf>) -> Self {
        Self {
            session: session.handle(),
            components: session.config().components.clone(),
            file: Mutex::new(file),
        }
    }

    /// Waits until the graph has started, and no other change is being made.
    fn take_turn(&self) -> Result<MutexGuard<'_, Option<PathBuf>>> {
        let start = Instant::now();
        self.await_start(TIME_FOR_TURN)?;
        loop {
            match self.file.try_lock() {
                Ok(file) => return Ok(file),
                Err(TryLockError::Poisoned(file)) => return Ok(file.into_inner()),
                Err(TryLockError::WouldBlock) if start.elapsed() < TIME_FOR_TURN => std::thread::sleep(POLL),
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

    /// Gives these actors new engines, with the settings that they have.
    pub fn restart(&self, actors: Vec<String>) -> Result<String> {
        let _only_one = self.take_turn()?;
        self.change(self.session.call(|session| session.config().clone()), actors)
    }

    /// Reads the graph again, or another in its place.
    pub fn reload(&self, other: Option<PathBuf>) -> Result<String> {
        self.reload_file(&mut *self.take_turn()?, other)
    }

    /// The same for a signal, which cannot be refused and so waits however long it must. The log is told the
    /// result.
    pub fn reload_in_turn(&self) {
        if self.await_start(Duration::MAX).is_ok() {
            let _ = self.reload_file(&mut self.file.lock().unwrap_or_else(PoisonError::into_inner), None);
        }
    }

    fn reload_file(&self, file: &mut Option<PathBuf>, other: Option<PathBuf>) -> Result<String> {
        let path = other
            .or(file.clone())
            .ok_or_else(|| UsageError("this graph came from no file; name one".to_owned()))?;
        let done = self.change(config::load(&path, &self.components).map_err(Into::into), Vec::new())?;
        *file = Some(path);
        Ok(done)
    }

    /// Makes all the edits at one frame.
    pub fn set(&self, edits: &[Edit]) -> Result<String> {
        let _only_one = self.take_turn()?;
        let Config { original: mut graph, base_directory, .. } =
            self.session.call(|session| session.config().clone())?;
        let edited = edits.iter().try_for_each(|edit| edit.apply(&mut graph));
        let config = edited.and_then(|()| Ok(Config::from_user(&base_directory, &graph, &self.components)?));
        self.change(config.map_err(Into::into), Vec::new())
    }

    /// Checks a graph that has come from the network, and was made from the one of this `revision`.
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
        let own = config.clone();
        self.session.call(|session| session.rehearse(own))??;
        Ok(config)
    }

    /// Runs such a graph in place of that one.
    pub fn apply_draft(&self, graph: &ConfigTable, revision: u64) -> Result<String> {
        let _only_one = self.take_turn()?;
        self.change(Ok(self.check_draft(graph, revision)?), Vec::new())
    }

    /// Returns once every actor has changed over. The log is told either way.
    fn change(&self, config: Result<Config>, restarted: Vec<String>) -> Result<String> {
        let settle = || {
            self.session.until("every actor to take up the change", |session| !session.graph.is_changing())
        };
        let begin = |config: Config| {
            if let Some(name) = restarted.iter().find(|name| config.actor(name).is_none()) {
                return Err(UsageError(format!(
                    "no actor is named `{name}`{}",
                    nearest(name, config.names())
                ))
                .into());
            }
            settle()?;
            let opened = self.session.call(|session| session.begin_change(config, restarted))??.wait()?;
            self.session.call(|session| session.apply_change(opened))?
        };
        let difference = config.and_then(begin).inspect_err(|error| {
            let text = format!("the change is refused, and the graph runs on as it was: {error:#}");
            let _ = self.session.call(move |session| session.log(Level::Alarm, &text));
        })?;
        settle()?;
        self.session.call(move |session| {
            let text = format!("the graph has changed {}: {difference}", session.switches.join(" and "));
            session.log(Level::Info, &text);
            text
        })
    }

    /// Closes the open runs, and opens others if there is a `start`. Returns once the books are written.
    pub fn order(&self, start: Option<StartOptions>) -> Result<String> {
        let order = if start.is_some() { RunRequest::Start } else { RunRequest::Stop };
        start.as_ref().map_or(Ok(()), StartOptions::check)?;
        let (closing, numbers) = self.session.call(move |session| {
            ensure!(!session.run_requests().is_empty(), "a graph that reads files has no run control");
            let StartOptions { notes, conditions, events } = start.unwrap_or_default();
            session.books.annotate(notes, conditions);
            let closing: Vec<RunId> = session.runs.keys().copied().collect();
            let numbers = numbers(session, &closing);
            session.order(order);
            session.goal = events.map(|events| Goal::new(events, closing.clone()));
            Ok((closing, numbers))
        })??;
        self.session.until("the run to close", move |session| {
            // A source that has not started carries out its order before it takes any data.
            (session.opening().is_some()
                || session.run_requests().values().all(|run_requests| !run_requests.is_pending()))
                && closing.iter().all(|run| !session.runs.contains_key(run))
        })?;
        // The source has reported by now, but the session may not have taken its report.
        self.session.call(|_| ())?;
        let ordered_at = Instant::now();
        self.session.until("the run to open", move |session| {
            order == RunRequest::Stop || !session.runs.is_empty() || ordered_at.elapsed() >= NEXT_FRAME
        })?;
        self.session.until("the run's manifest to be written", |session| session.books.is_up_to_date())?;
        let opened = self
            .session
            .call(|session| self::numbers(session, &Vec::from_iter(session.runs.keys().copied())))?;
        let closed = numbers.iter().map(|run| format!("{run} is closed"));
        let mut phrases: Vec<_> = closed.chain(opened.iter().map(|run| format!("{run} is open"))).collect();
        match order {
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

    /// Sets the notes of the open runs and of those after them.
    pub fn amend(&self, notes: String) -> Result<()> {
        check_text(&notes)?;
        self.session.call(|session| session.books.amend(notes))?;
        self.session.until("the run's manifest to be written", |session| session.books.is_up_to_date())
    }

    /// Gives `emit` a heading and up to `rows` rows of what passes along `arc`, which is `ACTOR` or
    /// `ACTOR:STATE`. It ends early once the client `has_gone`.
    pub fn tap(
        &self,
        arc: &str,
        rows: usize,
        limit: Duration,
        has_gone: impl Fn() -> bool,
        mut emit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        self.await_start(TIME_FOR_TURN)?;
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
        if let Some(state) = state.filter(|&state| actor.states.iter().all(|own| own.as_str() != state)) {
            return Err(UsageError(format!(
                "`{name}` gives the states {:?}, and not `{state}`",
                actor.states
            ))
            .into());
        }
        let samples = tap.open();
        let start = Instant::now();
        let mut lines = 0;
        while lines <= rows && start.elapsed() < limit && !has_gone() {
            let Some(batch) = samples.take() else {
                self.session.call(|_| ())?;
                continue;
            };
            let sample = (self.components.batch_as_csv)(&batch, state);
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

fn numbers(session: &Session, runs: &[RunId]) -> Vec<String> {
    let name =
        |run: &RunId| session.books.number(*run).map_or("a run".to_owned(), |number| format!("run {number}"));
    runs.iter().map(name).collect()
}
