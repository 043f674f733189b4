//! What a thread does when it has no work: spin, then yield, then sleep.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};

/// How hot threads wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Waiting {
    /// Stay awake for a few frames' time, then sleep until there is work.
    #[default]
    Adaptive,
    /// Never sleep. For isolated cores: two spinners on one core turn microseconds into milliseconds.
    Spin,
}

/// Wakes one thread. Ringing costs a system call only if that thread is asleep.
pub(crate) struct Bell {
    asleep: AtomicBool,
    event: EventFd,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?;
        Ok(Self { asleep: AtomicBool::new(false), event })
    }

    /// Call after publishing work.
    pub fn ring(&self) {
        // With the fence in `arm`: either the sleeper sees the work, or this sees the sleeper.
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed) {
            // This fails only if the count is full, and then the sleeper wakes anyway.
            let _ = self.event.write(1);
        }
    }

    /// Call before the last look for work that precedes [`Bell::sleep`].
    pub fn arm(&self) {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub fn disarm(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Sleeps until rung, until one of `watched` is readable, or for `limit`. Empties `watched`.
    pub fn sleep(&self, watched: &mut Vec<libc::pollfd>, limit: Duration) {
        watched.push(readable(self.event.as_raw_fd()));
        // SAFETY: the pointer and the length are one live vector's. Waking early, on any error, is harmless.
        unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, limit.as_millis() as _) };
        if watched.pop().is_some_and(|bell| bell.revents != 0) {
            let _ = self.event.read();
        }
        watched.clear();
    }
}

pub(crate) fn readable(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}
