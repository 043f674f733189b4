//! Loom models of a change of the graph: the switch to the new version, the handoff of engines to it, and the
//! continued numbering of items.

use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use super::test_graph::{TestGraph, run_until_idle};
use super::{Outcomes, RaceChecked, check_bounded, check_exhaustively, spawn};
use crate::item_ids::{FinishedFlag, Numberer};
use crate::reconfigure::{GraphVersion, HandoffSlot};
use crate::{AnyBatch, Batch, Inherit, Numbering, Pool, Report, Stop};

#[test]
fn a_successor_takes_its_replacement_only_after_the_state_has_been_transferred() {
    let taken_early = Arc::new(Outcomes::default());
    let outcomes = Arc::clone(&taken_early);
    check_exhaustively(move || {
        let slot = Arc::new(HandoffSlot::default());
        slot.request(Some(vec!["new"]));
        let old_slot = Arc::clone(&slot);
        let old_station = spawn(move || {
            old_slot.with_replacement(|replacement| replacement.push("state"));
            old_slot.complete(Some(vec!["old"]));
        });

        let early = slot.take();
        outcomes.add(early.is_some());
        old_station.join().unwrap();
        assert_eq!(early.or_else(|| slot.take()), Some(vec!["new", "state"]));
        assert_eq!(slot.take(), None);
    });
    taken_early.assert_both_occurred();
}

#[test]
fn either_every_source_switches_or_the_change_is_refused() {
    let switched = Arc::new(Outcomes::default());
    let outcomes = Arc::clone(&switched);
    check_exhaustively(move || {
        let version = Arc::new(GraphVersion::new(Stop::default(), mpsc::channel().0));
        let handoff_request = Arc::new(RaceChecked::default());
        // Each thread plays a source that has run out of data. It returns true if the source switched to the
        // new graph, and false if it closed its output.
        let sources = [(); 2].map(|()| {
            let version = Arc::clone(&version);
            let handoff_request = Arc::clone(&handoff_request);
            spawn(move || {
                if !version.is_switch_requested() && version.try_end() {
                    return false;
                }
                assert!(version.is_switch_requested(), "the source can neither close nor switch");
                assert_eq!(handoff_request.0.get(), 1);
                true
            })
        });

        let is_accepted = version.try_switch(|| handoff_request.0.set(1));
        outcomes.add(is_accepted);
        assert_eq!(sources.map(|source| source.join().unwrap()), [is_accepted; 2]);
        assert_eq!(handoff_request.0.get(), u32::from(is_accepted));
    });
    switched.assert_both_occurred();
}

/// Checks a change of the graph. One thread makes the change and runs the new version, while other threads
/// run the old source and engine. The change may come before, within or after the run, or so late that it is
/// refused.
fn check_change(inherit: Inherit, has_junction: bool) {
    let switched = Arc::new(Outcomes::default());
    let outcomes = Arc::clone(&switched);
    let switched_within_run = Arc::new(Outcomes::default());
    let run_outcomes = Arc::clone(&switched_within_run);
    check_bounded(if has_junction { 2 } else { 1 }, move || {
        let mut graph = TestGraph::new();
        graph.engine.inherit = inherit;
        graph.engine.coalesces = has_junction;
        let mut old = graph.wire(None, &[]).unwrap();
        let mut placement = vec![take(&mut old.source), take(&mut old.engine)];
        if has_junction {
            // Merging inputs in a junction multiplies the executions to check, so here the old source and
            // engine share one thread. With one thread fewer, the model can afford one more preemption.
            placement = vec![placement.into_iter().flatten().collect()];
        }
        let mut old_threads = Vec::new();
        for mut stations in placement {
            old_threads.push(spawn(move || {
                run_until_idle(&mut stations);
                stations
            }));
        }
        let outcomes = Arc::clone(&outcomes);
        let new_thread = spawn(move || {
            let new = graph.wire(Some(&old), &[]);
            outcomes.add(new.is_some());
            let mut stations = Vec::new();
            if let Some(new) = new {
                stations.extend(new.source);
                stations.extend(new.engine);
            }
            run_until_idle(&mut stations);
            (graph, stations)
        });

        // Once the threads have been joined, every remaining station must be able to finish.
        let (graph, mut stations) = new_thread.join().unwrap();
        for thread in old_threads {
            stations.extend(thread.join().unwrap());
        }
        run_until_idle(&mut stations);
        assert_eq!(stations.len(), 0, "some stations would wait for ever");
        for report in graph.assert_run_is_complete() {
            if let Report::Switched(_, position) = report {
                run_outcomes.add(position.is_some());
            }
        }
    });
    switched_within_run.assert_both_occurred();
    switched.assert_both_occurred();
}

#[test]
fn an_inherited_engine_receives_the_run_once_wherever_the_change_falls() {
    check_change(Inherit::Engine, false);
}

#[test]
fn a_new_engine_takes_over_the_state_wherever_the_change_falls() {
    check_change(Inherit::State, false);
}

#[test]
fn a_junction_continues_its_run_wherever_the_change_falls() {
    check_change(Inherit::Engine, true);
}

/// A batch of one item, which stores the id that it is given.
#[derive(Default)]
struct OneItem(AtomicU64);

impl Batch for OneItem {
    fn clear(&mut self) {}

    fn number(&self, first: u64) -> u64 {
        self.0.store(first, Ordering::Relaxed);
        1
    }
}

#[test]
fn a_successor_numbers_items_from_where_its_predecessor_stopped() {
    let was_ready = Arc::new(Outcomes::default());
    let outcomes = Arc::clone(&was_ready);
    check_exhaustively(move || {
        let numbering = Numbering { first: 100, per_run: false, count: Arc::default() };
        let old_finished = FinishedFlag::default();
        let old = Numberer::new(numbering.clone(), None, Arc::clone(&old_finished));
        let mut new = Numberer::new(numbering, Some(old_finished), FinishedFlag::default());
        let mut pool = Pool::<OneItem>::new(2);
        let earlier = AnyBatch::from(pool.draft().share());
        let later = pool.draft().share();
        let old_station = spawn(move || old.number(&earlier));

        let is_ready = new.is_ready();
        outcomes.add(is_ready);
        if is_ready {
            new.number(&later.clone().into());
            let item: &OneItem = &later;
            assert_eq!(item.0.load(Ordering::Relaxed), 101);
        }
        old_station.join().unwrap();
        assert!(new.is_ready());
    });
    was_ready.assert_both_occurred();
}
