//! Starting a graph and changing it. Engines open on another thread, while the session goes on with its work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use readout_console::log::Level;
use readout_runtime::{OpenedEngines, PendingEngines, Stop};

use super::cast::Cast;
use super::{Session, TICK};
use crate::config::{Config, ConfigError};
use crate::exit::UsageError;

/// At the start, the log is told of an engine that has taken this long to open.
const SLOW: Duration = Duration::from_secs(5);
/// A change is refused if an engine takes this much longer than its deadline to open. A program's own limit
/// comes sooner.
const TIME_TO_OPEN: Duration = Duration::from_secs(25);

/// A stop came before the engine of this actor had opened.
#[derive(Debug, thiserror::Error)]
#[error("stopped while `{0}` was still opening")]
pub struct StoppedOpening(Arc<str>);

/// A change whose engines are opening. Any thread may wait for it.
pub struct Change {
    cast: Cast,
    renewed: Vec<String>,
    opening: PendingEngines,
    stop: Stop,
}

/// A change whose engines have opened.
pub struct OpenedChange {
    cast: Cast,
    renewed: Vec<String>,
    engines: OpenedEngines,
}

impl Change {
    pub fn wait(self) -> Result<OpenedChange> {
        loop {
            if let Some(engines) = self.opening.wait(TICK) {
                let engines = engines.map_err(|error| anyhow!("{error}"))?;
                return Ok(OpenedChange { cast: self.cast, renewed: self.renewed, engines });
            }
            let (name, taken) = self.opening.current();
            ensure!(!self.stop.is_requested(), StoppedOpening(name));
            let limit =
                TIME_TO_OPEN + self.cast.config.actor(&name).map_or(Duration::ZERO, |it| it.deadline());
            ensure!(taken < limit, "{name}: has not opened in {limit:?}");
        }
    }
}

impl Session {
    /// Starts the graph, if its engines open within `limit`. It runs no errands meanwhile.
    pub fn start_within(&mut self, limit: Duration) -> Result<()> {
        let Some(engines) = self.opening.as_ref().and_then(|opening| opening.wait(limit)) else {
            return Ok(());
        };
        if let Some(name) = self.opening().filter(|_| engines.is_err() && self.stage.stop.is_requested()) {
            return Err(StoppedOpening(name).into());
        }
        self.opening = None;
        let started = engines.and_then(|engines| self.graph.install(&self.cast.actors, engines));
        started.map_err(|error| anyhow!("{error}"))?;
        self.note_paths();
        Ok(())
    }

    /// Runs errands until the graph has started, or is stopped.
    pub fn await_start(&mut self) -> Result<()> {
        let mut told = None;
        let mut stopped: Option<Instant> = None;
        while let Some((name, taken)) = self.opening.as_ref().map(PendingEngines::current) {
            // Engines that are not hanging get the time to open, and the graph then stops in the usual way.
            if self.stage.stop.is_requested()
                && stopped.get_or_insert_with(Instant::now).elapsed() > 100 * TICK
            {
                return Err(StoppedOpening(name).into());
            }
            if taken >= SLOW && told.replace(Arc::clone(&name)).as_ref() != Some(&name) {
                self.log(
                    Level::Warning,
                    &format!("{name}: is still opening, and no data is taken until it has"),
                );
            }
            self.run_errands();
            self.start_within(TICK)?;
        }
        Ok(())
    }

    /// The actor that the graph's start is waiting for.
    pub fn opening(&self) -> Option<Arc<str>> {
        self.opening.as_ref().map(|opening| opening.current().0)
    }

    /// Checks a change, and begins to open its engines. The actors in `renewed` get new engines, as do those
    /// that are down. No other change may be begun until this one has been applied or dropped.
    pub fn begin_change(&mut self, config: Config, mut renewed: Vec<String>) -> Result<Change> {
        // A table that is waiting for its pipe to be read comes back by itself.
        let is_down = |name: &&str| self.graph.replicas_down(name) > 0 && !self.cast.writes_to_pipe(name);
        renewed.extend(config.names().filter(is_down).map(str::to_owned));
        let cast = Cast::new(config, Some(&self.cast), &renewed, &self.stage).map_err(UsageError::from)?;
        self.books.prepare(&cast.config)?;
        let opening = self.graph.open(&cast.actors)?;
        Ok(Change { cast, renewed, opening, stop: self.stage.stop.clone() })
    }

    /// Has the sources switch to the new graph, and says what differs. After an error the graph is as it was.
    pub fn apply_change(&mut self, change: OpenedChange) -> Result<String> {
        let OpenedChange { cast, renewed, engines } = change;
        self.graph.install(&cast.actors, engines).map_err(|error| anyhow!("{error}"))?;
        self.books.expect(cast.config.clone(), renewed);
        let before = std::mem::replace(&mut self.cast, cast);
        self.switches.clear();
        self.is_awaiting_change = false;
        self.revision += 1;
        self.note_paths();
        Ok(self.cast.difference(&before))
    }

    /// A whole change at once, for a session that takes no commands and whose source is waiting for it.
    pub fn change(&mut self, config: Config, renewed: Vec<String>) -> Result<String> {
        let opened = self.begin_change(config, renewed)?.wait()?;
        self.apply_change(opened)
    }

    /// Refuses a graph that this one could not be changed to, without opening any engine.
    pub fn rehearse(&self, config: Config) -> Result<(), ConfigError> {
        Cast::new(config, Some(&self.cast), &[], &self.stage).map(drop)
    }
}
