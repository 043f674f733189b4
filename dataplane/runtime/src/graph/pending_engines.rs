//! Opens the engines for a new version of a graph on a separate thread, because opening may hang.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::engine_failure::{catch_panic, drop_catching_panic};
use crate::engine_instance_state::Instance;
use crate::{Actor, Counters, Result, lock};

/// The opened engines, indexed by actor and then by replica. An instance that will inherit its engine from
/// the running graph has no engine yet.
pub struct OpenedEngines(pub(crate) Vec<Vec<Instance>>);

struct Progress {
    /// The instances opened so far. `None` once they have been taken, or the opening has been cancelled.
    opened: Option<Vec<Vec<Instance>>>,
    /// The actor whose engine is being opened.
    actor: Arc<str>,
    /// When the engine of `actor` began to open.
    since: Instant,
}

/// Engines that are being opened. Dropping this cancels the opening: it closes the engines that have opened,
/// and the engine in progress is closed as soon as it opens.
pub struct PendingEngines {
    progress: Arc<Mutex<Progress>>,
    result: Receiver<Result>,
}

impl PendingEngines {
    /// Starts the thread that opens the engines. The flag beside each actor is true if the actor's first
    /// replica keeps its running engine, and so needs no new one.
    pub(crate) fn start(actors: Vec<(Actor, bool)>) -> io::Result<Self> {
        let actor = actors.first().map_or("".into(), |(actor, _)| Arc::clone(&actor.name));
        let progress =
            Arc::new(Mutex::new(Progress { opened: Some(Vec::new()), actor, since: Instant::now() }));
        let (sender, result) = mpsc::channel();
        let thread_progress = Arc::clone(&progress);
        let open_all = move || {
            let result = actors.iter().try_for_each(|(actor, inherits)| {
                open_replicas(actor, *inherits, &thread_progress)
                    .map_err(|error| format!("{}: {error}", actor.name).into())
            });
            // Sending fails if the opening has been cancelled, and then nobody needs the result.
            let _ = sender.send(result);
        };
        std::thread::Builder::new().name("open".to_owned()).spawn(open_all)?;
        Ok(Self { progress, result })
    }

    /// Waits at most `limit` for the engines. Returns `None` if one is still opening.
    pub fn wait(&self, limit: Duration) -> Option<Result<OpenedEngines>> {
        let result = match self.result.recv_timeout(limit) {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => return None,
            Err(RecvTimeoutError::Disconnected) => Err("the thread that opens engines has ended".into()),
        };
        Some(result.map(|()| OpenedEngines(lock(&self.progress).opened.take().unwrap_or_default())))
    }

    /// The actor whose engine is opening now, and how long that engine has taken so far.
    pub fn current(&self) -> (Arc<str>, Duration) {
        let progress = lock(&self.progress);
        (Arc::clone(&progress.actor), progress.since.elapsed())
    }
}

impl Drop for PendingEngines {
    fn drop(&mut self) {
        let opened = lock(&self.progress).opened.take();
        let _ = drop_catching_panic(opened);
    }
}

fn open_replicas(actor: &Actor, inherits: bool, progress: &Mutex<Progress>) -> Result {
    const CANCELLED: &str = "its opening was given up";
    lock(progress).opened.as_mut().ok_or(CANCELLED)?.push(Vec::new());
    for (replica, open) in actor.openers().enumerate() {
        {
            let mut progress = lock(progress);
            progress.actor = Arc::clone(&actor.name);
            progress.since = Instant::now();
        }
        let counters = Counters::default();
        let is_inherited = inherits && replica == 0;
        let engine = if is_inherited { None } else { Some(catch_panic(|| open(&counters))?) };
        let mut progress = lock(progress);
        let instances = progress.opened.as_mut().and_then(|opened| opened.last_mut()).ok_or(CANCELLED)?;
        instances.push(Instance::new(engine, counters));
    }
    Ok(())
}
