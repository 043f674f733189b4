//! Counts each actor's CPU time, for a benchmark. It costs a system call for each batch, so it is normally
//! off.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::Counters;
use crate::counter_names::CPU_NS;

static IS_COUNTED: AtomicBool = AtomicBool::new(false);

/// Makes the threads that this process starts from now on count the CPU time of their actors.
pub fn count_cpu_time() {
    IS_COUNTED.store(true, Ordering::Relaxed);
}

/// Whether [`count_cpu_time`] has been called.
pub fn is_cpu_time_counted() -> bool {
    IS_COUNTED.load(Ordering::Relaxed)
}

/// The CPU time of the current thread that has been charged to some actor.
pub(crate) struct CpuClock {
    charged_ns: u64,
}

impl CpuClock {
    /// Returns `None` unless CPU time is counted.
    pub fn of_this_thread() -> Option<Self> {
        is_cpu_time_counted().then_some(Self { charged_ns: 0 })
    }

    /// Charges the time since the last call to the actor that has these counters.
    #[cold]
    pub fn charge(&mut self, counters: &Counters) {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a `timespec`.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
        let now_ns = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        counters.counter(CPU_NS).add(now_ns - std::mem::replace(&mut self.charged_ns, now_ns));
    }
}
