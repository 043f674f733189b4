//! Opens the engines of a version of a graph on a thread of their own, since any of them may hang.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::instance::{Instance, guard};
use crate::{Actor, Counters, Result, lock};

/// For each actor, the engine of each replica. One that is to be inherited has no logic yet.
pub struct OpenedEngines(pub(crate) Vec<Vec<Instance>>);

struct Progress {
    /// `None` once nobody wants them.
    opened: Option<Vec<Vec<Instance>>>,
    actor: Arc<str>,
    since: Instant,
}

/// Engines that are being opened. Dropping it closes those that have opened, and any that still does.
pub struct PendingEngines {
    progress: Arc<Mutex<Progress>>,
    result: Receiver<Result>,
}

impl PendingEngines {
    /// The flag says that the actor's first replica inherits its engine.
    pub(crate) fn start(actors: Vec<(Actor, bool)>) -> io::Result<Self> {
        let actor = actors.first().map_or("".into(), |(actor, _)| Arc::clone(&actor.name));
        let progress =
            Arc::new(Mutex::new(Progress { opened: Some(Vec::new()), actor, since: Instant::now() }));
        let (sender, result) = mpsc::channel();
        let own = Arc::clone(&progress);
        let open_all = move || {
            let result = actors.iter().try_for_each(|(actor, inherits)| {
                open(actor, *inherits, &own).map_err(|error| format!("{}: {error}", actor.name).into())
            });
            // Nobody is waiting if the opening has been given up.
            let _ = sender.send(result);
        };
        std::thread::Builder::new().name("open".to_owned()).spawn(open_all)?;
        Ok(Self { progress, result })
    }

    /// Waits for no longer than `limit`. Returns `None` if an engine is still opening.
    pub fn wait(&self, limit: Duration) -> Option<Result<OpenedEngines>> {
        let result = match self.result.recv_timeout(limit) {
            Err(RecvTimeoutError::Timeout) => return None,
            result => result.unwrap_or_else(|_| Err("the thread that opens engines has ended".into())),
        };
        Some(result.map(|()| OpenedEngines(lock(&self.progress).opened.take().unwrap_or_default())))
    }

    /// The actor whose engine is opening now, and how long that has taken.
    pub fn current(&self) -> (Arc<str>, Duration) {
        let progress = lock(&self.progress);
        (Arc::clone(&progress.actor), progress.since.elapsed())
    }
}

impl Drop for PendingEngines {
    fn drop(&mut self) {
        let opened = lock(&self.progress).opened.take();
        let _ = guard(|| {
            drop(opened);
            Ok(())
        });
    }
}

fn open(actor: &Actor, inherits: bool, progress: &Mutex<Progress>) -> Result {
    const GIVEN_UP: &str = "its opening was given up";
    lock(progress).opened.as_mut().ok_or(GIVEN_UP)?.push(Vec::new());
    for replica in 0..actor.threads.len() {
        {
            let mut progress = lock(progress);
            progress.actor = Arc::clone(&actor.name);
            progress.since = Instant::now();
        }
        let counters = Counters::default();
        let logic = (replica > 0 || !inherits).then(|| guard(|| (actor.open)(&counters))).transpose()?;
        let mut progress = lock(progress);
        let own = progress.opened.as_mut().and_then(|opened| opened.last_mut()).ok_or(GIVEN_UP)?;
        own.push(Instance::new(logic, counters));
    }
    Ok(())
}
