//! How a thread waits when it has no work, and how much of its time it has had work.

use std::time::{Duration, Instant};

/// A hot thread spins for this long after its last work, and then starts to yield.
const SPIN: Duration = Duration::from_micros(20);
/// A hot thread sleeps only after this long without work. VTP frames arrive more often than that, so the
/// thread never sleeps while they flow.
const STAY_AWAKE: Duration = Duration::from_micros(200);

/// The longest that a thread sleeps while one of its stations is blocked. It must poll, because nothing wakes
/// it when a full ring gets room.
pub(crate) const SLEEP_WHEN_BLOCKED: Duration = Duration::from_millis(1);
/// The longest that an idle thread sleeps. It must poll, because nothing wakes it when an engine's timer
/// expires.
pub(crate) const SLEEP: Duration = Duration::from_millis(20);

/// While a thread is never idle, it updates its busy time once in this many passes of its loop.
const PASSES_PER_UPDATE: u32 = 64;

/// How the hot threads, which live data passes through, wait for work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Waiting {
    /// Spin, and then yield, for about the duration of a few frames. After that, sleep until there is work.
    #[default]
    Adaptive,
    /// Never sleep. Use this only on isolated cores: two threads that spin on one core raise latencies from
    /// microseconds to milliseconds.
    Spin,
}

/// Follows one thread between work and idleness.
pub(crate) struct IdleWait {
    waiting: Waiting,
    /// When the thread ran out of work. `None` while it has some.
    idle_since: Option<Instant>,
    /// The time up to which the thread's time has been classed as busy or idle.
    counted_until: Instant,
    busy_passes: u32,
    /// The total time for which the thread has had work. It includes any time that the thread was preempted.
    pub busy_ns: u64,
}

impl IdleWait {
    pub fn new(waiting: Waiting) -> Self {
        let now = Instant::now();
        Self { waiting, idle_since: Some(now), counted_until: now, busy_passes: 0, busy_ns: 0 }
    }

    /// Notes a pass of the thread's loop that did some work.
    #[inline]
    pub fn note_work(&mut self) {
        self.idle_since = None;
        self.busy_passes = self.busy_passes.wrapping_add(1);
        if self.busy_passes.is_multiple_of(PASSES_PER_UPDATE) {
            self.count_time();
        }
    }

    /// Notes that the thread has no work, or has just woken. Returns for how long it has had none.
    pub fn note_idle(&mut self) -> Duration {
        self.count_time();
        self.counted_until - *self.idle_since.get_or_insert(self.counted_until)
    }

    fn count_time(&mut self) {
        let since = std::mem::replace(&mut self.counted_until, Instant::now());
        if self.idle_since.is_none() {
            self.busy_ns += (self.counted_until - since).as_nanos() as u64;
        }
    }

    /// Spins or yields once and returns true, or returns false if it is time for a hot thread to sleep.
    pub fn stay_awake(&mut self) -> bool {
        let idle_for = self.note_idle();
        match self.waiting {
            Waiting::Adaptive if idle_for >= STAY_AWAKE => return false,
            Waiting::Adaptive if idle_for >= SPIN => {
                std::thread::yield_now();
                self.note_idle();
            }
            Waiting::Adaptive | Waiting::Spin => std::hint::spin_loop(),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_from_work_to_idleness_is_busy() {
        let pause = Duration::from_millis(5);
        let mut wait = IdleWait::new(Waiting::Spin);
        std::thread::sleep(pause);
        assert!(wait.note_idle() >= pause && wait.busy_ns == 0);
        std::thread::sleep(pause);
        wait.note_work();
        assert!(wait.note_idle().is_zero() && wait.busy_ns >= pause.as_nanos() as u64);
    }
}
