//! How a thread with no work sleeps, and how another thread wakes it without a wake-up being lost.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

#[cfg(not(loom))]
use self::eventfd::Event;
#[cfg(loom)]
use crate::std_or_loom::Event;
use crate::std_or_loom::{AtomicBool, Ordering, fence};

/// Wakes one thread. Waking costs a system call only if that thread is asleep, or about to sleep.
pub(crate) struct Waker {
    is_armed: AtomicBool,
    event: Event,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self { is_armed: AtomicBool::new(false), event: Event::new()? })
    }

    /// Wakes the thread if it has called [`Waker::arm`] in order to sleep. Call this after publishing work
    /// for the thread.
    pub fn wake(&self) {
        // This fence pairs with the one in `arm`. Either the sleeping thread's last check finds the work, or
        // the load below finds the waker armed.
        fence(Ordering::SeqCst);
        if self.is_armed.load(Ordering::Relaxed) && self.is_armed.swap(false, Ordering::Relaxed) {
            self.event.signal();
        }
    }

    /// Announces that the thread is about to sleep. The thread must then check for work once more before it
    /// calls [`Waker::sleep`].
    pub fn arm(&self) {
        self.set_armed(true);
        fence(Ordering::SeqCst);
    }

    /// Announces that the thread is awake, so that [`Waker::wake`] makes no system call.
    pub fn disarm(&self) {
        self.set_armed(false);
    }

    fn set_armed(&self, is_armed: bool) {
        if cfg!(loom) {
            // Use a swap under loom. loom wrongly lets a plain store fall between the read and the write of
            // the swap in `wake`, and then reports a lost wake-up. It orders two swaps correctly.
            self.is_armed.swap(is_armed, Ordering::Relaxed);
        } else {
            self.is_armed.store(is_armed, Ordering::Relaxed);
        }
    }

    /// Sleeps until woken, until one of `descriptors` is readable, or for `limit`. Empties `descriptors`.
    pub fn sleep(&self, descriptors: &mut Vec<libc::pollfd>, limit: Duration) {
        self.event.wait(descriptors, limit);
        descriptors.clear();
    }
}

/// An entry for `poll` that waits for `fd` to become readable.
pub(crate) fn readable(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

#[cfg(not(loom))]
mod eventfd {
    use std::io;
    use std::os::fd::AsRawFd;
    use std::time::Duration;

    use nix::sys::eventfd::{EfdFlags, EventFd};

    /// The system calls behind a waker. A signal stays pending until a wait consumes it.
    pub struct Event(EventFd);

    impl Event {
        pub fn new() -> io::Result<Self> {
            Ok(Self(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?))
        }

        pub fn signal(&self) {
            // The write fails only if the eventfd's count is full, and then the sleeper wakes anyway.
            let _ = self.0.write(1);
        }

        /// Waits for a signal, for one of `descriptors`, or for `limit`.
        pub fn wait(&self, descriptors: &mut Vec<libc::pollfd>, limit: Duration) {
            descriptors.push(super::readable(self.0.as_raw_fd()));
            // SAFETY: the pointer and the length come from one live vector. An error only ends the sleep
            // early, which is harmless.
            unsafe { libc::poll(descriptors.as_mut_ptr(), descriptors.len() as _, limit.as_millis() as _) };
            if descriptors.pop().is_some_and(|event| event.revents != 0) {
                let _ = self.0.read();
            }
        }
    }
}
