//! The commands that change the running graph.

use std::path::PathBuf;
use std::sync::{MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use readout_api::nearest;
use readout_console::log::Level;

use super::{CHANGE_WAIT_LIMIT, Control};
use crate::config::{self, Config, ConfigTable, Edit};
use crate::exit_codes::UsageError;
use crate::graph_file::GraphFile;

const LOCK_POLL_PERIOD: Duration = Duration::from_millis(10);

impl Control {
    /// Waits until the graph has started and no other change is in progress, and takes the lock for changes.
    pub(super) fn lock_for_change(&self) -> Result<MutexGuard<'_, ()>> {
        let start = Instant::now();
        self.await_start(CHANGE_WAIT_LIMIT)?;
        loop {
            match self.changing.try_lock() {
                Ok(lock) => return Ok(lock),
                Err(TryLockError::Poisoned(lock)) => return Ok(lock.into_inner()),
                Err(TryLockError::WouldBlock) if start.elapsed() < CHANGE_WAIT_LIMIT => {
                    std::thread::sleep(LOCK_POLL_PERIOD)
                }
                Err(TryLockError::WouldBlock) => {
                    bail!("another change is still in progress, so nothing was changed; try again later")
                }
            }
        }
    }

    /// Gives these actors new engines, with unchanged settings.
    pub(crate) fn restart(&self, actors: Vec<String>) -> Result<String> {
        let _change_lock = self.lock_for_change()?;
        self.change(self.session.call(|session| session.config().clone()), actors)
    }

    /// Reads the graph's file again, or reads the file `other` in its place, and changes to that graph.
    pub(crate) fn reload(&self, other: Option<PathBuf>) -> Result<String> {
        let _change_lock = self.lock_for_change()?;
        self.reload_file(other)
    }

    /// Reads the graph's file again, for SIGHUP. A signal cannot be refused, so this waits without limit for
    /// any other change to end. The result is logged.
    pub fn reload_in_turn(&self) {
        if self.await_start(Duration::MAX).is_ok() {
            let _change_lock = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
            let _ = self.reload_file(None);
        }
    }

    fn reload_file(&self, other: Option<PathBuf>) -> Result<String> {
        let current = self.lock_file().clone();
        let loaded = match (current, other) {
            (Some(current), other) => current.reload(other, &self.components),
            (None, Some(other)) => GraphFile::load(other, None, &self.components),
            (None, None) => {
                return Err(UsageError("this graph came from no file; name one".to_owned()).into());
            }
        };
        let (file, config) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => return self.change(Err(error.into()), Vec::new()),
        };
        let message = self.change(Ok(config), Vec::new())?;
        let mut current = self.lock_file();
        let file = current.insert(file);
        self.retire_outdated_copy(file);
        self.publish_stored(file)?;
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

    /// Returns the running graph. If `revision` is given, fails unless the graph is still that one.
    pub(super) fn running_graph(&self, revision: Option<u64>) -> Result<Config> {
        let (running, newest) = self.session.call(|session| (session.config().clone(), session.revision))?;
        if revision.is_some_and(|revision| revision != newest) {
            let why = "out of date: someone else has changed the graph, or the appliance has restarted";
            return Err(UsageError(why.to_owned()).into());
        }
        Ok(running)
    }

    /// Validates a draft (a graph edited on the page) as a graph, with the secrets of the `running` one.
    pub(super) fn validate_draft(&self, draft: &ConfigTable, running: &Config) -> Result<Config> {
        let graph = &config::restore_hidden(draft, &running.original);
        config::check_untrusted(graph, &running.original, &self.components.engines)?;
        Ok(Config::from_user(&running.base_directory, graph, &self.components)?)
    }

    /// Checks that the running graph could change to a draft. `revision` is the revision of the graph that
    /// was edited. The draft is refused if the running graph is another.
    pub fn check_draft(&self, graph: &ConfigTable, revision: u64) -> Result<Config> {
        let config = self.validate_draft(graph, &self.running_graph(Some(revision))?)?;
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
}
