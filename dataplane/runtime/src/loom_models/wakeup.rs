//! Models of sleeping and waking. A sleep has no time limit under loom, so a lost wake-up is a deadlock.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::test_graph::{ENGINE_THREAD, TestGraph, run_until_idle};
use super::{check_bounded, check_exhaustively, spawn};
use crate::ring::{DEPTH, Message, Receiver, RingConfig, Sender, WakePolicy, ring};
use crate::station::Step;
use crate::station_reporter::Reporter;
use crate::wakeup::Waker;
use crate::worker::Worker;
use crate::{AnyBatch, Counters, DataType, Heartbeats, Input, Pool, Waiting};

/// Creates a ring whose sender wakes `waker` when `threshold` batches are waiting.
fn waking_ring(waker: &Arc<Waker>, threshold: u64) -> (Sender, Receiver) {
    let reporter = Reporter {
        actor: "receiver".into(),
        counters: Counters::default(),
        stopwatch: Arc::default(),
        reports: mpsc::channel().0,
        run: None,
    };
    ring(RingConfig {
        input: Input { from: "sender".into(), state: None },
        data: DataType::of::<Vec<i64>>(),
        depth: DEPTH,
        sheds: false,
        wake: Some(WakePolicy { waker: Arc::clone(waker), threshold }),
        reporter,
    })
}

fn batch_of(pool: &mut Pool<Vec<i64>>, number: i64) -> AnyBatch {
    let mut draft = pool.draft();
    draft.push(number);
    draft.share().into()
}

/// Takes a message from any of `receivers`, and sleeps until there is one. Returns the number in the message,
/// or `None` for a control message.
fn receive(receivers: &mut [Receiver], waker: &Waker) -> Option<i64> {
    let mut pop = || receivers.iter_mut().find_map(Receiver::pop);
    let mut message = pop();
    while message.is_none() {
        waker.arm();
        message = pop();
        if message.is_none() {
            waker.sleep(&mut Vec::new(), Duration::MAX);
        }
        waker.disarm();
    }
    let Some(Message::Data(batch)) = message else { return None };
    Some(batch.downcast::<Vec<i64>>().unwrap()[0])
}

#[test]
fn a_receiver_is_woken_for_each_batch() {
    check_bounded(3, || {
        let waker = Arc::new(Waker::new().unwrap());
        let (mut sender, receiver) = waking_ring(&waker, 1);
        let mut pool = Pool::new(2);
        let batches = [1, 2].map(|number| batch_of(&mut pool, number));
        let sending = spawn(move || batches.into_iter().for_each(|batch| sender.send_data(batch)));

        let mut receivers = [receiver];
        assert_eq!(receive(&mut receivers, &waker), Some(1));
        assert_eq!(receive(&mut receivers, &waker), Some(2));
        sending.join().unwrap();
    });
}

#[test]
fn two_senders_that_share_a_waker_lose_no_wake_up() {
    check_bounded(2, || {
        let waker = Arc::new(Waker::new().unwrap());
        let mut pool = Pool::new(2);
        let mut receivers = Vec::new();
        let senders = [1, 2].map(|number| {
            let (mut sender, receiver) = waking_ring(&waker, 1);
            receivers.push(receiver);
            let batch = batch_of(&mut pool, number);
            spawn(move || sender.send_data(batch))
        });

        let mut received = [receive(&mut receivers, &waker), receive(&mut receivers, &waker)];
        received.sort_unstable();
        assert_eq!(received, [Some(1), Some(2)]);
        for sender in senders {
            sender.join().unwrap();
        }
    });
}

#[test]
fn a_control_message_wakes_the_receiver_even_below_the_threshold() {
    check_exhaustively(|| {
        let waker = Arc::new(Waker::new().unwrap());
        let (mut sender, receiver) = waking_ring(&waker, DEPTH as u64);
        let mut pool = Pool::new(1);
        let batch = batch_of(&mut pool, 1);
        let sending = spawn(move || {
            sender.send_data(batch);
            sender.send(Message::RunEnd);
        });

        let mut receivers = [receiver];
        assert_eq!(receive(&mut receivers, &waker), Some(1));
        assert_eq!(receive(&mut receivers, &waker), None);
        sending.join().unwrap();
    });
}

fn cold_worker() -> Arc<Worker> {
    Worker::new(ENGINE_THREAD, Waiting::Adaptive, &Heartbeats::default()).unwrap()
}

#[test]
fn a_worker_never_sleeps_through_a_run_from_another_thread() {
    check_bounded(2, || {
        let graph = TestGraph::new();
        let worker = cold_worker();
        let mut version = graph.wire(None, &[Arc::clone(&worker)]).unwrap();
        // The first batch is processed beforehand, so that the rest of the run fits in the ring.
        assert!(matches!(version.source[0].step(), Step::Busy));
        run_until_idle(&mut version.engine);
        worker.add_stations(version.engine);
        worker.exit_when_empty();
        let working = spawn(move || worker.run());

        run_until_idle(&mut version.source);
        assert_eq!(working.join().unwrap(), Some(()));
        graph.assert_run_is_complete();
    });
}

#[test]
fn a_worker_never_sleeps_through_the_arrival_of_a_station() {
    check_exhaustively(|| {
        let graph = TestGraph::new();
        let worker = cold_worker();
        // The ring is wired with no waker, so only `add_stations` can wake the worker.
        let version = graph.wire(None, &[]).unwrap();
        // The engine's station keeps the worker from exiting before the source's station is added.
        worker.add_stations(version.engine);
        worker.exit_when_empty();
        let running_worker = Arc::clone(&worker);
        let working = spawn(move || running_worker.run());

        worker.add_stations(version.source);
        assert_eq!(working.join().unwrap(), Some(()));
        graph.assert_run_is_complete();
    });
}
