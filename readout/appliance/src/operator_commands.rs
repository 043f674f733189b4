//! The commands that an operator can give to a running graph, through the control socket, over HTTP or by a
//! signal.

mod alarms;
mod graph_changes;
mod run_control;
mod run_notes;
pub mod socket;
mod store_graph;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use readout_api::nearest;

pub use self::run_control::StartOptions;
pub use self::run_notes::RunForm;
use crate::exit_codes::UsageError;
use crate::graph_file::GraphFile;
use crate::session::{Session, SessionHandle};
use crate::supplied_components::Components;

/// A change to the graph is refused if it has waited this long for the graph to start, or for an earlier
/// change to finish.
const CHANGE_WAIT_LIMIT: Duration = Duration::from_secs(5);

/// Carries out an operator's commands. Each method blocks the calling thread until its command has taken
/// effect, and those that return a string return a message for the operator.
pub struct Control {
    /// The session that the commands act on.
    pub session: SessionHandle,
    /// The engines and other parts with which a new graph is validated.
    pub components: Components,
    /// Held throughout a change to the graph, so that only one change is in progress at a time.
    changing: Mutex<()>,
    /// The file that the graph was last read from. Its lock is taken after `changing`.
    file: Mutex<Option<GraphFile>>,
}

impl Control {
    /// Creates the `Control` for a session. `file` is the TOML file that the graph was read from, if there
    /// was one.
    pub fn new(session: &Session, file: Option<GraphFile>) -> Self {
        Self {
            session: session.handle(),
            components: session.config().components.clone(),
            changing: Mutex::default(),
            file: Mutex::new(file),
        }
    }

    fn await_start(&self, limit: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(name) = self.session.call(|session| session.opening())? {
            ensure!(start.elapsed() < limit, "the graph has not started: `{name}` is still opening");
        }
        Ok(())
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
