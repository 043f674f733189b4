//! Starts a thread of an engine's own, for the part of its work that is slow or may block.

use std::io;
use std::thread::{Builder, Thread};

/// Runs `work` on a new cold thread that is named after `actor`, and returns the handle that unparks it.
///
/// A restarted engine is opened on its hot thread, whose core the new thread would inherit. So the new thread
/// takes the cores of the process's main thread.
pub fn spawn_cold(actor: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
    let name = crate::Thread::Cold(actor.to_owned(), None).name();
    let handle = Builder::new().name(name).spawn(|| {
        // SAFETY: zeroes are a valid `cpu_set_t`, and both calls get its address and its size.
        unsafe {
            let mut cores: libc::cpu_set_t = std::mem::zeroed();
            if libc::sched_getaffinity(libc::getpid(), size_of_val(&cores), &mut cores) == 0 {
                libc::sched_setaffinity(0, size_of_val(&cores), &cores);
            }
        }
        work();
    })?;
    Ok(handle.thread().clone())
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::allowed_cores;

    #[test]
    fn a_cold_thread_is_not_confined_to_the_core_of_the_thread_that_starts_it() {
        let all = allowed_cores();
        let id = all[0];
        let (sender, cores) = mpsc::channel();
        std::thread::spawn(move || {
            assert!(core_affinity::set_for_current(core_affinity::CoreId { id }));
            spawn_cold("test", move || sender.send(allowed_cores()).unwrap()).unwrap();
        });
        assert_eq!(cores.recv().unwrap(), all);
    }
}
