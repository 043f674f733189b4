//! How other threads reach a session: they send it errands, so that nothing that is slow for them can hold it up.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use super::Session;
use crate::status::Status;

pub type Errand = Box<dyn FnOnce(&mut Session) + Send>;

/// An engine's own deadline ends most waits long before this.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct SessionHandle(pub(super) Sender<Errand>);

impl SessionHandle {
    /// Does `work` on the session's thread.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = mpsc::channel();
        // If the session has ended, the sender is dropped with the errand.
        let _ = self.0.send(Box::new(move |session| drop(sender.send(work(session)))));
        result.recv().map_err(|_| anyhow!("the graph has stopped"))
    }

    /// Returns the status of the graph. Formatting it is left to the calling thread.
    pub fn status(&self) -> Result<Status> {
        self.call(|session| session.status())
    }

    /// Waits for something to be so. `what` completes "still waiting for".
    pub fn until(&self, what: &str, is_so: impl Fn(&Session) -> bool + Clone + Send + 'static) -> Result<()> {
        let start = Instant::now();
        loop {
            let is_so = is_so.clone();
            if self.call(move |session| is_so(session))? {
                return Ok(());
            }
            ensure!(start.elapsed() < PATIENCE, "still waiting for {what}, after {PATIENCE:?}");
        }
    }
}
