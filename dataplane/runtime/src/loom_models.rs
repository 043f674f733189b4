//! Model checks of the code that passes data between threads. `scripts/model-check` runs them.
//!
//! loom runs each model many times, varying the order of the threads' operations and the stale values that
//! atomic loads may return. It fails on a data race, a deadlock or a failed assertion. The models run the
//! crate's real code, except for the queues and system calls that `std_or_loom/loom_substitutes.rs` replaces.

mod batch_pool;
mod byte_pool;
mod reconfigure;
mod test_graph;
mod wakeup;

use std::sync::atomic::{AtomicBool, Ordering};

use loom::thread::JoinHandle;

/// Checks every execution of `model`. `LOOM_MAX_PREEMPTIONS` is ignored.
fn check_exhaustively(model: impl Fn() + Clone + Send + Sync + 'static) {
    run(None, model);
}

/// Checks the executions of `model` in which threads are preempted at most `preemptions` times in all. Use
/// this for a model that has too many executions to check every one. `LOOM_MAX_PREEMPTIONS` overrides the
/// bound.
fn check_bounded(preemptions: usize, model: impl Fn() + Clone + Send + Sync + 'static) {
    run(loom::model::Builder::new().preemption_bound.or(Some(preemptions)), model);
}

fn run(preemption_bound: Option<usize>, model: impl Fn() + Clone + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemption_bound;
    // The model gets a thread of its own because the stack of loom's first thread cannot be enlarged.
    builder.check(move || spawn(model.clone()).join().unwrap());
}

/// Starts a thread within a model, with a stack that is large enough for unoptimised code.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 15).spawn(work).unwrap()
}

/// Records which of a race's two outcomes have occurred in a model's executions, so that a test can assert
/// that the model reaches both.
#[derive(Default)]
struct Outcomes([AtomicBool; 2]);

impl Outcomes {
    fn add(&self, outcome: bool) {
        self.0[usize::from(outcome)].store(true, Ordering::Relaxed);
    }

    #[track_caller]
    fn assert_both_occurred(&self) {
        assert_eq!(self.0.each_ref().map(|occurred| occurred.load(Ordering::Relaxed)), [true, true]);
    }
}

/// A value that threads share with no synchronisation of its own. loom fails the model if an access to it
/// races with a write.
#[derive(Default)]
struct RaceChecked(loom::cell::Cell<u32>);

// SAFETY: loom runs one thread at a time, and panics before any access that would be a data race.
unsafe impl Sync for RaceChecked {}
