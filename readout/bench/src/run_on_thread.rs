//! Runs closures on scoped threads, pinned or alongside the caller.

use anyhow::{Result, ensure};
use core_affinity::CoreId;

/// Runs `work` on a new thread that is pinned to `core`, and waits for it.
pub fn run_pinned<T: Send>(core: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let work = || {
        ensure!(core_affinity::set_for_current(CoreId { id: core }), "cannot pin a thread to core {core}");
        work()
    };
    run_alongside(work, || ()).0
}

/// Runs `background` on a new thread while this thread runs `foreground`, and returns both results.
pub fn run_alongside<A: Send, B>(
    background: impl FnOnce() -> A + Send,
    foreground: impl FnOnce() -> B,
) -> (A, B) {
    std::thread::scope(|scope| {
        let background = scope.spawn(background);
        let foreground = foreground();
        (background.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), foreground)
    })
}
