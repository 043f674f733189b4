//! Work that a source leaves for when the graph has stored its results, such as telling a server that the
//! data need not be sent again.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use readout_runtime::{Counter, RunId, lock};

type Work = Box<dyn FnOnce() + Send>;

/// The work that is waiting. It is done in order, on another thread. Clones share it.
#[derive(Clone, Default)]
pub struct AfterResults(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    waiting: Vec<(Option<RunId>, Work)>,
    /// The thread of the latest work, which waits for the threads before it.
    latest: Option<JoinHandle<()>>,
    /// The open runs that a stop would abandon, each with the counter for that.
    abandoned_by_stop: Vec<(RunId, Counter)>,
}

impl AfterResults {
    /// Adds work for when every actor has finished `run` or, with `None`, for when the graph has ended. It is
    /// never done if the graph has failed, or has left a result unfinished.
    pub fn add(&self, run: Option<RunId>, work: impl FnOnce() + Send + 'static) {
        lock(&self.0).waiting.push((run, Box::new(work)));
    }

    /// Adds one to `abandoned` if the graph is stopped before every actor has finished `run`. That can be
    /// long after the source has ended it, since a merge waits for its other inputs.
    pub fn count_if_stopped(&self, run: RunId, abandoned: Counter) {
        lock(&self.0).abandoned_by_stop.push((run, abandoned));
    }

    /// Starts the work for a run that has closed. If the graph `is_ending`, the work waits for the end, when
    /// it is known how the results were left.
    pub fn close_run(&self, run: RunId, is_ending: bool) -> io::Result<()> {
        let Queue { waiting, latest, abandoned_by_stop } = &mut *lock(&self.0);
        for (_, abandoned) in abandoned_by_stop.extract_if(.., |(other, _)| *other == run) {
            abandoned.add(is_ending.into());
        }
        if is_ending {
            return Ok(());
        }
        for (_, work) in waiting.extract_if(.., |(other, _)| *other == Some(run)) {
            let earlier = latest.take();
            *latest = Some(std::thread::Builder::new().name("after-results".into()).spawn(move || {
                earlier.map(JoinHandle::join);
                work();
            })?);
        }
        Ok(())
    }

    /// Waits for the work that has been started and, if `is_stored`, does the rest.
    pub fn finish(&self, is_stored: bool) {
        let Queue { waiting, latest, .. } = std::mem::take(&mut *lock(&self.0));
        latest.map(JoinHandle::join);
        waiting.into_iter().filter(|_| is_stored).for_each(|(_, work)| work());
    }
}
