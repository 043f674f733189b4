//! A feeder: an extra hot thread that receives data for a source, and hands it over through a ring of the
//! source's own.

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use crate::core_claims::Claimant;
use crate::idle_wait::{IdleWait, SLEEP, SLEEP_WHEN_BLOCKED};
use crate::wakeup::{Waker, readable};
use crate::{Heartbeats, Poll, Thread, Waiting};

/// The work of a thread that feeds a source.
pub trait Feeder: Send + 'static {
    /// Does a bounded amount of work without waiting. The source is woken unless the result is
    /// [`Poll::Idle`], and the thread ends after [`Poll::Done`].
    fn poll(&mut self) -> Poll;

    /// Whether the feeder is waiting for the source to make room.
    fn is_blocked(&self) -> bool;

    /// Calls `watch` with each file descriptor that becomes readable when the feeder has work.
    fn descriptors(&self, watch: &mut dyn FnMut(RawFd));
}

/// What a feeder needs from the worker that runs its source.
#[derive(Clone)]
pub(crate) struct FeederHost {
    pub source_waker: Arc<Waker>,
    pub heartbeats: Heartbeats,
    pub waiting: Waiting,
}

/// A running feeder. Dropping this ends the thread, and waits for it.
pub struct FeederThread {
    must_end: Arc<AtomicBool>,
    waker: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

impl FeederHost {
    /// Starts `feeder` on a new thread, which the watchdog watches like a worker's.
    pub fn spawn(&self, thread: Thread, feeder: impl Feeder) -> io::Result<FeederThread> {
        let name = thread.name();
        let must_end = Arc::new(AtomicBool::new(false));
        let waker = Arc::new(Waker::new()?);
        let (pinned_sender, pinned) = mpsc::channel();
        let run = {
            let host = self.clone();
            let must_end = Arc::clone(&must_end);
            let waker = Arc::clone(&waker);
            move || {
                if pinned_sender.send(thread.pin_current()).is_ok() {
                    host.run(thread, feeder, &waker, &must_end);
                }
            }
        };
        let thread = Some(std::thread::Builder::new().name(name.clone()).spawn(run)?);
        let feeder = FeederThread { must_end, waker, thread };
        match pinned.recv() {
            Ok(true) => Ok(feeder),
            _ => Err(io::Error::other(format!("cannot pin {name}"))),
        }
    }

    fn run(&self, thread: Thread, mut feeder: impl Feeder, waker: &Waker, must_end: &AtomicBool) {
        let heartbeat = self.heartbeats.add(thread);
        let mut claimant = Claimant::default();
        let mut idle_wait = IdleWait::new(self.waiting);
        let mut descriptors = Vec::with_capacity(512);
        while !must_end.load(Ordering::Relaxed) {
            heartbeat.beat(idle_wait.busy_ns);
            let polled = feeder.poll();
            claimant.update(polled == Poll::Behind);
            if polled != Poll::Idle {
                self.source_waker.wake();
                if polled == Poll::Done {
                    return;
                }
                idle_wait.note_work();
            } else if !idle_wait.stay_awake() {
                waker.arm();
                if feeder.is_blocked() {
                    waker.sleep(&mut descriptors, SLEEP_WHEN_BLOCKED);
                } else {
                    feeder.descriptors(&mut |fd| descriptors.push(readable(fd)));
                    waker.sleep(&mut descriptors, SLEEP);
                }
                waker.disarm();
                idle_wait.note_idle();
            }
        }
    }
}

impl Drop for FeederThread {
    fn drop(&mut self) {
        self.must_end.store(true, Ordering::Relaxed);
        self.waker.wake();
        if let Some(thread) = self.thread.take() {
            // If the thread panicked, its source has already seen the feeder's ring close.
            let _ = thread.join();
        }
    }
}
