//! The handle through which other threads use a session. They send it short requests, and do anything slow
//! themselves, so that they cannot delay the session's thread.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use readout_runtime::lock;

use super::Session;
use crate::history::Charts;
use crate::status::Status;

/// Work that another thread asks the session's thread to do.
pub type SessionRequest = Box<dyn FnOnce(&mut Session) + Send>;

/// The longest that [`SessionHandle::wait_until`] waits. An engine's own deadline ends most waits much
/// sooner.
const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// Sends requests to a session from any thread.
#[derive(Clone)]
pub struct SessionHandle(pub(super) Sender<SessionRequest>);

impl SessionHandle {
    /// Runs `work` on the session's thread, and waits for its result. Fails if the session has ended.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = mpsc::channel();
        // If the session has ended, the request is dropped with `sender` in it, and `recv` then fails.
        let _ = self.0.send(Box::new(move |session| drop(sender.send(work(session)))));
        result.recv().map_err(|_| anyhow!("the graph has stopped"))
    }

    /// Returns the status of the graph. Formatting it is left to the calling thread.
    pub fn status(&self) -> Result<Status> {
        self.call(|session| session.status())
    }

    /// Returns the last `seconds` of the history. The calling thread does the averaging.
    pub fn charts(&self, seconds: u32) -> Result<Charts> {
        let history = self.call(|session| session.history())?;
        Ok(lock(&history).charts(jiff::Timestamp::now().as_second(), seconds))
    }

    /// Waits until `condition` holds, testing it on each turn of the session's loop. If that takes too long,
    /// it fails with the message "still waiting for `description`".
    pub(crate) fn wait_until(
        &self,
        description: &str,
        condition: impl Fn(&Session) -> bool + Clone + Send + 'static,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            let condition = condition.clone();
            if self.call(move |session| condition(session))? {
                return Ok(());
            }
            ensure!(start.elapsed() < WAIT_LIMIT, "still waiting for {description}, after {WAIT_LIMIT:?}");
        }
    }
}
