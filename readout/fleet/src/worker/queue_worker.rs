//! A worker's task for one queue: takes each packet, has it processed, and retries it or sets it aside.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use readout_console::strip_control_characters::short_line;
use tokio::time::{sleep, timeout};

use super::WorkerState;
use super::execute_transition::{CachedEngine, Failure, PacketTask, Packets};
use crate::nats::{Application, DeadLetters, LEASE_RENEWAL_PERIOD, LeasedPacket, Queue, SetAsideReason};

/// A packet whose function fails is tried this many times, and is then set aside.
const MAX_TRIES: i64 = 3;
/// A packet that has been delivered more often than this is set aside, because it may be crashing the
/// workers.
const MAX_DELIVERIES: i64 = 10;
/// A function that takes this long on one packet is considered hung.
const DEADLINE: Duration = Duration::from_secs(120);

/// Takes packets from one queue, runs their function, and stores the results.
pub(super) struct QueueWorker {
    pub worker: Arc<WorkerState>,
    pub application: Application,
    pub queue: Queue,
}

impl QueueWorker {
    /// Serves the queue until the worker stops. It runs one more packet-taking loop than the worker has
    /// threads, so that waiting for the server overlaps with processing.
    pub async fn run(self) {
        let consumer = self.application.consumer(&self.queue).await;
        let take_packets = async || {
            let mut cache = None;
            while !self.worker.stop.is_requested() {
                let Some(leased) = pin!(consumer.pull(1).await).next().await else { continue };
                let renew = async {
                    loop {
                        sleep(LEASE_RENEWAL_PERIOD).await;
                        leased.renew().await;
                    }
                };
                tokio::select! {
                    () = self.serve(&leased, &mut cache) => {}
                    () = renew => {}
                }
            }
        };
        join_all((0..=self.worker.threads).map(|_| take_packets())).await;
    }

    /// Processes one packet. It is acknowledged only after its results are stored.
    async fn serve(&self, leased: &LeasedPacket, cache: &mut Option<CachedEngine>) {
        let Some(bytes) = leased.bytes().await else { return leased.acknowledge().await };
        let task = match PacketTask::read(&bytes, &self.application.name, &self.queue) {
            Ok(task) => Arc::new(task),
            Err(why) => {
                self.set_aside(&why, bytes).await;
                return leased.acknowledge().await;
            }
        };
        let deliveries = leased.deliveries();
        let node = &self.worker.member.name;
        let result = match deliveries {
            _ if task.is_placeholder() => Ok(task.placeholders(node, None)),
            ..=MAX_DELIVERIES => self.execute(&task, cache).await,
            _ => {
                Err(Failure::Refused(anyhow!("it has been taken {MAX_DELIVERIES} times, and never finished")))
            }
        };
        let packets = match result {
            Ok(packets) => packets,
            Err(Failure::Failed(_)) if deliveries < MAX_TRIES => return leased.release().await,
            Err(Failure::Failed(why) | Failure::Refused(why)) => {
                self.set_aside(&why, bytes).await;
                task.placeholders(node, Some(&short_line(why)))
            }
        };
        for (header, packet) in packets {
            self.application.send(&header, &task.automaton, &packet).await;
        }
        leased.acknowledge().await;
        self.worker.packets.add(1);
    }

    async fn execute(
        &self,
        task: &Arc<PacketTask>,
        cache: &mut Option<CachedEngine>,
    ) -> Result<Packets, Failure> {
        let _thread = self.worker.free_threads.acquire().await;
        let worker = Arc::clone(&self.worker);
        let task = Arc::clone(task);
        let mut engine = cache.take();
        let execute = move || (task.advance(&mut engine, &worker.offers, &worker.member.name), engine);
        let done = timeout(DEADLINE, tokio::task::spawn_blocking(execute)).await;
        let done = done.map_err(|_| Failure::Refused(anyhow!("its function has hung for {DEADLINE:?}")))?;
        let (result, engine) = done.map_err(|panic| Failure::Failed(panic.into()))?;
        *cache = engine;
        result
    }

    async fn set_aside(&self, why: &anyhow::Error, packet: Bytes) {
        let Queue { state, function, .. } = self.queue.clone();
        let broker = &self.application.store.broker;
        let application = self.application.name.clone();
        let node = self.worker.member.name.clone();
        let reason = SetAsideReason { application, state, function, node, why: short_line(why) };
        DeadLetters::new(broker).put(&reason, packet).await;
    }
}
