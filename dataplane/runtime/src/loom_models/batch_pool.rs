//! Models of a batch's reference count, and of its return to its pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Outcomes, RaceChecked, check_exhaustively, spawn};
use crate::{Batch, Pool, Shared};

/// How often a batch has been cleared and freed.
#[derive(Default)]
struct Lifecycle {
    clears: AtomicU32,
    frees: AtomicU32,
}

/// A batch that holds one number. Clearing or freeing the batch writes to the number, so loom reports a data
/// race if that happens while another thread may still be reading it.
#[derive(Default)]
struct Number {
    value: RaceChecked,
    lifecycle: Arc<Lifecycle>,
}

impl Batch for Number {
    fn clear(&mut self) {
        self.value.0.set(0);
        self.lifecycle.clears.fetch_add(1, Ordering::Relaxed);
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        self.value.0.set(0);
        self.lifecycle.frees.fetch_add(1, Ordering::Relaxed);
    }
}

/// Takes a batch from `pool`, checks that it is empty, stores `value` in it, and returns it as read-only.
fn fill(pool: &mut Pool<Number>, value: u32) -> Shared<Number> {
    let mut draft = pool.draft();
    assert_eq!((draft.value.0.get(), draft.extent_mut().hits), (0, 0));
    draft.value.0.set(value);
    draft.extent_mut().hits = value.into();
    draft.share()
}

fn assert_holds(batch: &Shared<Number>, value: u32) {
    assert_eq!((batch.value.0.get(), batch.extent().hits), (value, value.into()));
}

#[test]
fn a_batch_is_cleared_once_and_reused_only_after_every_holder_has_dropped_it() {
    let reused = Arc::new(Outcomes::default());
    let outcomes = Arc::clone(&reused);
    check_exhaustively(move || {
        let mut pool = Pool::new(1);
        let first = fill(&mut pool, 1);
        let lifecycle = Arc::clone(&first.lifecycle);
        let holders = [first.clone(), first].map(|batch| spawn(move || assert_holds(&batch, 1)));

        let second = fill(&mut pool, 2);
        let is_reused = Arc::ptr_eq(&second.lifecycle, &lifecycle);
        outcomes.add(is_reused);
        for holder in holders {
            holder.join().unwrap();
        }
        assert_holds(&second, 2);
        assert_eq!(lifecycle.clears.load(Ordering::Relaxed), 1);
        if !is_reused {
            assert!(Arc::ptr_eq(&fill(&mut pool, 3).lifecycle, &lifecycle), "the first slot was leaked");
        }
    });
    reused.assert_both_occurred();
}

#[test]
fn a_holder_may_clone_a_batch_while_another_drops_it() {
    check_exhaustively(|| {
        let mut pool = Pool::new(1);
        let batch = fill(&mut pool, 1);
        let lifecycle = Arc::clone(&batch.lifecycle);
        let original = batch.clone();
        let cloner = spawn(move || {
            let clone = original.clone();
            drop(original);
            assert_holds(&clone, 1);
        });
        assert_holds(&batch, 1);
        drop(batch);
        cloner.join().unwrap();
        assert_eq!(lifecycle.clears.load(Ordering::Relaxed), 1);
    });
}

#[test]
fn a_batch_that_outlives_its_pool_is_freed_only_after_its_holder_has_dropped_it() {
    let orphaned = Arc::new(Outcomes::default());
    let outcomes = Arc::clone(&orphaned);
    check_exhaustively(move || {
        let mut pool = Pool::new(1);
        let batch = fill(&mut pool, 1);
        let lifecycle = Arc::clone(&batch.lifecycle);
        let holder = spawn(move || assert_holds(&batch, 1));
        // Dropping any pool also frees the batches that have outlived their own pool and are now unused.
        let other_pool = spawn(|| drop(Pool::<()>::new(0)));

        drop(pool);
        outcomes.add(lifecycle.frees.load(Ordering::Relaxed) == 0);
        holder.join().unwrap();
        other_pool.join().unwrap();
        drop(Pool::<()>::new(0));
        assert_eq!(lifecycle.frees.load(Ordering::Relaxed), 1);
    });
    orphaned.assert_both_occurred();
}
