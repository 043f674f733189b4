//! Starts a graph, and changes it while it runs. Engines open on another thread, so that the session can
//! continue its work meanwhile.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use readout_console::log::Level;
use readout_runtime::{OpenedEngines, PendingEngines, Stop};

use super::compile_graph::CompiledGraph;
use super::{Session, TICK};
use crate::config::{Config, ConfigError};
use crate::exit_codes::UsageError;
use crate::graph_file::{GraphFile, GraphFileStatus};

/// When the graph starts, a warning is logged for an engine that has taken this long to open.
const SLOW_OPEN_WARNING: Duration = Duration::from_secs(5);
/// A change to the graph is refused if opening an engine takes longer than the actor's deadline plus this
/// margin. A user's program has a shorter limit of its own, and reaches that one first.
const OPEN_TIME_MARGIN: Duration = Duration::from_secs(25);

/// The error for a stop that was requested before the named actor's engine had opened.
#[derive(Debug, thiserror::Error)]
#[error("stopped while `{0}` was still opening")]
pub struct StoppedOpening(Arc<str>);

/// A change to the graph that is waiting for its new engines to open. Any thread may wait for it.
pub struct PendingChange {
    compiled: CompiledGraph,
    renewed: Vec<String>,
    opening: PendingEngines,
    stop: Stop,
}

/// A change to the graph that is ready to be applied, because its new engines have opened.
pub struct OpenedChange {
    compiled: CompiledGraph,
    renewed: Vec<String>,
    engines: OpenedEngines,
}

/// Returns a random number of 52 bits. A browser holds it, and the revisions after it, exactly.
pub(super) fn first_revision() -> u64 {
    RandomState::new().hash_one(()) >> 12
}

impl PendingChange {
    /// Waits for the engines to open. Fails if one of them fails or takes too long, or if a stop is
    /// requested.
    pub fn wait(self) -> Result<OpenedChange> {
        loop {
            if let Some(engines) = self.opening.wait(TICK) {
                let engines = engines.map_err(|error| anyhow!("{error}"))?;
                return Ok(OpenedChange { compiled: self.compiled, renewed: self.renewed, engines });
            }
            let (name, elapsed) = self.opening.current();
            ensure!(!self.stop.is_requested(), StoppedOpening(name));
            let limit = OPEN_TIME_MARGIN
                + self.compiled.config.actor(&name).map_or(Duration::ZERO, |actor| actor.deadline());
            ensure!(elapsed < limit, "{name}: has not opened in {limit:?}");
        }
    }
}

impl Session {
    /// Starts the graph if its engines open within `limit`, and otherwise returns with the graph still
    /// opening. No requests are served meanwhile.
    pub fn start_within(&mut self, limit: Duration) -> Result<()> {
        let Some(engines) = self.opening.as_ref().and_then(|opening| opening.wait(limit)) else {
            return Ok(());
        };
        if let Some(name) = self.opening().filter(|_| engines.is_err() && self.is_stopping()) {
            return Err(StoppedOpening(name).into());
        }
        self.opening = None;
        let started = engines.and_then(|engines| self.graph.install(&self.compiled.actors, engines));
        started.map_err(|error| anyhow!("{error}"))?;
        self.remember_output_paths();
        Ok(())
    }

    /// Serves requests until the graph has started, or until it is stopped.
    pub fn await_start(&mut self) -> Result<()> {
        let mut warned_of = None;
        let mut stop_seen_at: Option<Instant> = None;
        while let Some((name, elapsed)) = self.opening.as_ref().map(PendingEngines::current) {
            // After a stop is requested, the engines get one more second to open, so that a graph with no
            // hung engine can stop in the usual way.
            if self.is_stopping() && stop_seen_at.get_or_insert_with(Instant::now).elapsed() > 100 * TICK {
                return Err(StoppedOpening(name).into());
            }
            if elapsed >= SLOW_OPEN_WARNING && warned_of.replace(Arc::clone(&name)).as_ref() != Some(&name) {
                self.log(
                    Level::Warning,
                    &format!("{name}: is still opening, and no data is taken until it has"),
                );
            }
            self.serve_requests();
            self.start_within(TICK)?;
        }
        Ok(())
    }

    /// Returns the name of the actor that is still opening and so delays the graph's start, or `None` once
    /// the graph has started.
    pub(crate) fn opening(&self) -> Option<Arc<str>> {
        self.opening.as_ref().map(|opening| opening.current().0)
    }

    /// Checks that the graph can change to `config`, and begins to open the new engines. The actors in
    /// `renewed` get new engines, as do the actors that are down. The caller must not begin another change
    /// until this one has been applied or dropped.
    pub(crate) fn begin_change(&mut self, config: Config, mut renewed: Vec<String>) -> Result<PendingChange> {
        ensure!(!self.has_finished, "the graph has read all of its input, and can no longer be changed");
        // A table that is down only because its pipe is unread needs no new engine: it resumes once the pipe
        // is read.
        let is_down = |name: &&str| self.graph.replicas_down(name) > 0 && !self.compiled.writes_to_pipe(name);
        renewed.extend(config.names().filter(is_down).map(str::to_owned));
        let compiled = CompiledGraph::new(config, Some(&self.compiled), &renewed, &self.resources)
            .map_err(UsageError::from)?;
        self.manifests.prepare(&compiled.config)?;
        let opening = self.graph.open(&compiled.actors)?;
        Ok(PendingChange { compiled, renewed, opening, stop: self.resources.stop.clone() })
    }

    /// Makes the sources switch to the new graph, and returns a description of what differs. After an error
    /// the graph is as it was.
    pub(crate) fn apply_change(&mut self, change: OpenedChange) -> Result<String> {
        let OpenedChange { compiled, renewed, engines } = change;
        self.graph.install(&compiled.actors, engines).map_err(|error| anyhow!("{error}"))?;
        self.manifests.announce_change(compiled.config.clone(), renewed);
        let previous = std::mem::replace(&mut self.compiled, compiled);
        self.switch_points.clear();
        self.is_awaiting_change = false;
        self.revision += 1;
        self.remember_output_paths();
        Ok(self.compiled.describe_changes(&previous))
    }

    /// Begins, awaits and applies a change in one call. This blocks the session's thread, so it suits only a
    /// replay, which takes no commands and whose source waits for the change.
    pub fn change(&mut self, config: Config, renewed: Vec<String>) -> Result<String> {
        let opened = self.begin_change(config, renewed)?.wait()?;
        self.apply_change(opened)
    }

    /// Checks that the running graph could be changed to `config`, without opening any engine.
    pub(crate) fn check_change_to(&self, config: Config) -> Result<(), ConfigError> {
        CompiledGraph::new(config, Some(&self.compiled), &[], &self.resources).map(drop)
    }

    /// Names the file that the graph came from. It is read once more, so call this only before the start.
    pub fn set_graph_file(&mut self, file: &GraphFile) {
        self.stored_graph = Some(file.read_stored());
        if let Some(GraphFileStatus { path, saved_copy: Some(copy), .. }) = self.graph_file_status() {
            self.log(Level::Info, &format!("the graph is the one saved in {copy}, in place of {path}"));
        }
    }

    pub(super) fn graph_file_status(&self) -> Option<GraphFileStatus> {
        self.stored_graph.as_ref().map(|stored| stored.compare_with(&self.config().original))
    }

    pub(super) fn warn_of_unsaved_changes(&mut self) {
        let status = self.graph_file_status().filter(|status| !status.unsaved.is_empty());
        if let Some(GraphFileStatus { unsaved, .. }) = status.filter(|_| self.config().is_live()) {
            let text = format!("these live changes were not saved, and are gone: {}", unsaved.join(", "));
            self.log(Level::Warning, &text);
        }
    }
}
