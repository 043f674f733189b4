//! Gives receiving and recording first use of a core.
//!
//! A thread that carries raw data, and has had a backlog for a few milliseconds, *claims* the core that it is
//! running on. All other work on that core pauses until the backlog is gone, whichever thread it is on. The
//! rings into the paused stations then fill and shed, while the raw data is kept.
//!
//! The kernel's priorities cannot do this. A hot thread spins between frames, so threads of lower priority on
//! its core would starve even when there is time to spare, and stations on one thread have one priority.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use nix::sched::sched_getcpu;
use nix::sys::resource::{UsageWho, getrusage};
use nix::time::ClockId;

/// How often a thread with a backlog decides whether to claim its core.
const CHECK_PERIOD: Duration = Duration::from_millis(2);
/// A claim lapses after this long, unless it is renewed. So a thread that hangs does not keep its core.
const CLAIM_TIME: Duration = Duration::from_millis(20);
/// After pausing for this long, a thread works for [`WORK_BETWEEN_PAUSES`], so that runs still close and
/// changes of the graph still arrive while the raw data takes the whole core.
const MAX_PAUSE: Duration = Duration::from_millis(250);
const WORK_BETWEEN_PAUSES: Duration = Duration::from_millis(5);

/// For each core, the time at which its claim lapses in ns since [`EPOCH`], or 0 if it has no claim.
static CLAIMS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[inline]
fn claim_of_this_core() -> &'static AtomicU64 {
    &CLAIMS[sched_getcpu().unwrap_or(0) % CLAIMS.len()]
}

fn ns_since_epoch(time: Instant) -> u64 {
    time.duration_since(*EPOCH).as_nanos() as u64
}

/// How the calling thread has spent its time so far.
#[derive(Clone, Copy)]
struct Usage {
    cpu_time: Duration,
    /// How many times it has slept in the kernel. Being preempted does not count.
    sleeps: i64,
}

impl Usage {
    fn of_this_thread() -> Self {
        Self {
            cpu_time: ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from),
            sleeps: getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.voluntary_context_switches()),
        }
    }

    /// Whether the thread wanted the core in the `period` since `earlier`: it never slept, or it ran for a
    /// third of that time. Otherwise it was mostly waiting for something else, such as a slow disk, and would
    /// gain nothing if other work paused.
    fn wanted_core_since(self, earlier: Self, period: Duration) -> bool {
        self.sleeps == earlier.sleeps || 3 * (self.cpu_time - earlier.cpu_time) >= period
    }
}

/// Claims and releases a core on behalf of a source, a receive thread or a recorder.
#[derive(Default)]
pub(crate) struct Claimant {
    /// While there is a backlog, when it began or was last checked.
    checked_at: Option<Instant>,
    /// The thread's usage at the last check of the present backlog.
    usage: Option<Usage>,
    /// The claimed core's entry in [`CLAIMS`], and the value that was stored in it.
    claim: Option<(&'static AtomicU64, u64)>,
}

impl Claimant {
    /// Call this after each step of the work, with whether more is waiting.
    #[inline]
    pub fn update(&mut self, has_backlog: bool) {
        if has_backlog {
            let now = Instant::now();
            if now - *self.checked_at.get_or_insert(now) >= CHECK_PERIOD {
                self.check(now);
            }
        } else if self.checked_at.take().is_some() {
            self.usage = None;
            self.release();
        }
    }

    /// Claims the core if the thread has wanted it since the last check.
    #[cold]
    fn check(&mut self, now: Instant) {
        let period = now - self.checked_at.replace(now).unwrap_or(now);
        self.release();
        let usage = Usage::of_this_thread();
        if self.usage.replace(usage).is_some_and(|earlier| usage.wanted_core_since(earlier, period)) {
            let entry = claim_of_this_core();
            let until = ns_since_epoch(now + CLAIM_TIME);
            entry.store(until, Ordering::Relaxed);
            self.claim = Some((entry, until));
        }
    }

    fn release(&mut self) {
        if let Some((entry, until)) = self.claim.take() {
            // The exchange fails if another thread has claimed the core since, and that claim then stays.
            let _ = entry.compare_exchange(until, 0, Ordering::Relaxed, Ordering::Relaxed);
        }
    }
}

impl Drop for Claimant {
    fn drop(&mut self) {
        self.release();
    }
}

/// Tells one thread when to pause the work that does not carry raw data.
#[derive(Default)]
pub(crate) struct Pause {
    /// While the core is claimed, when the present pause began or the next will begin.
    since: Option<Instant>,
}

impl Pause {
    /// Whether to pause, because the core that the thread is running on has been claimed.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        let until = claim_of_this_core().load(Ordering::Relaxed);
        let Some(now) = (until != 0).then(Instant::now).filter(|&now| ns_since_epoch(now) < until) else {
            self.since = None;
            return false;
        };
        let since = self.since.get_or_insert(now);
        if now >= *since + MAX_PAUSE {
            *since = now + WORK_BETWEEN_PAUSES;
        }
        now >= *since
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Makes the checks that a backlog causes, with `between` called before each, until the core is claimed.
    /// Returns whether it was.
    fn is_claimed(claimant: &mut Claimant, between: impl Fn()) -> bool {
        (0..20).any(|_| {
            between();
            claimant.check(Instant::now());
            claimant.claim.is_some()
        })
    }

    #[test]
    fn a_backlog_claims_the_core_only_while_its_thread_is_short_of_time() {
        let mut claimant = Claimant::default();
        claimant.update(true);
        assert!(!is_claimed(&mut claimant, || std::thread::sleep(Duration::from_millis(20))));
        assert!(is_claimed(&mut claimant, || ()));
        let (entry, until) = claimant.claim.unwrap();
        assert_eq!(entry.load(Ordering::Relaxed), until);
        claimant.update(false);
        assert_eq!(entry.load(Ordering::Relaxed), 0);
    }
}
