//! A fleet worker. It finds the queues that wait for a function that it offers, and runs that function on
//! each packet in them.

mod execute_transition;
mod offered_functions;
mod queue_worker;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use readout_console::log::Level;
use readout_runtime::{Counter, Stop};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

pub use self::offered_functions::{OfferedFunctions, flag_for};
use self::queue_worker::QueueWorker;
use crate::nats::{Application, Broker, Member, Membership, NEW_QUEUES_SUBJECT, Queue, Role, StreamKind};
use crate::rate_limited_log::Reporter;
use crate::{Servers, block_on};

/// How often to list the queues, in case a notification of a new queue was missed.
const QUEUE_LIST_PERIOD: Duration = Duration::from_secs(3);
/// How long a stopping worker waits for the packets that it is processing.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings of a worker.
pub struct WorkerNode {
    /// The worker's name in the list of nodes. By default, its host name and process id.
    pub name: Option<String>,
    /// How many packets the worker processes at once.
    pub threads: usize,
    /// The functions that the worker may run.
    pub offers: OfferedFunctions,
}

/// The state that all the tasks of one worker share.
struct WorkerState {
    member: Member,
    offers: OfferedFunctions,
    threads: usize,
    free_threads: Semaphore,
    packets: Counter,
    stop: Stop,
}

impl WorkerNode {
    /// Joins the fleet and works until `stop` is requested. Returns the number of packets processed.
    pub fn run(self, servers: &Servers, stop: &Stop) -> Result<u64> {
        let reporter = &Reporter::to_log("");
        let Self { name, threads, offers } = self;
        let member = Member::new(name.as_deref(), Role::Worker, offers.needs());
        let free_threads = Semaphore::new(threads);
        let packets = Counter::default();
        let stop = stop.clone();
        let worker = Arc::new(WorkerState { member, offers, threads, free_threads, packets, stop });
        block_on(async {
            let broker = Broker::connect(servers, reporter).await?;
            let membership = Membership::new(&broker);
            let mut tasks = JoinSet::new();
            let work = async {
                let notifications = broker.client.subscribe(NEW_QUEUES_SUBJECT).await?;
                membership.register(&worker.member).await;
                let Member { name, offers, .. } = &worker.member;
                reporter.report(
                    Level::Info,
                    format_args!("{name} is ready on {servers}, and offers {}", offers.join(", ")),
                );
                tokio::select! {
                    never = membership.keep_registered(&worker.member, || worker.packets.get()) => never,
                    never = worker.serve_queues(&broker, notifications, &mut tasks) => anyhow::Ok(never),
                }
            };
            tokio::select! {
                Err(error) = work => return Err(error),
                () = stopped(&worker.stop) => {}
            }
            let _ = timeout(STOP_TIMEOUT, async { while tasks.join_next().await.is_some() {} }).await;
            membership.leave().await;
            broker.flush().await;
            Ok(worker.packets.get())
        })
    }
}

async fn stopped(stop: &Stop) {
    while !stop.is_requested() {
        sleep(Duration::from_millis(50)).await;
    }
}

impl WorkerState {
    /// Keeps one [`QueueWorker`] running for each queue whose function this worker offers.
    async fn serve_queues(
        self: &Arc<Self>,
        broker: &Broker,
        notifications: async_nats::Subscriber,
        tasks: &mut JoinSet<()>,
    ) -> Infallible {
        let mut notifications = notifications.ready_chunks(256);
        let mut open = BTreeMap::<_, AbortHandle>::new();
        loop {
            let servable = broker.retry("list the queues", || self.servable(broker)).await;
            while tasks.try_join_next().is_some() {}
            open.extract_if(.., |key, task| !servable.contains(key) || task.is_finished())
                .for_each(|(_, task)| task.abort());
            for key in servable {
                open.entry(key).or_insert_with_key(|(name, queue)| {
                    let worker = Arc::clone(self);
                    let application = Application::new(broker, name);
                    let queue = queue.clone();
                    tasks.spawn(QueueWorker { worker, application, queue }.run())
                });
            }
            let _ = timeout(QUEUE_LIST_PERIOD, notifications.next()).await;
        }
    }

    async fn servable(&self, broker: &Broker) -> Result<BTreeSet<(String, Queue)>> {
        let mut servable = BTreeSet::new();
        for name in StreamKind::Application.list(broker).await? {
            for queue in Application::new(broker, &name).queues().await? {
                let Some(need) = &queue.need else { continue };
                if self.member.offers.contains(need) {
                    servable.insert((name.clone(), queue));
                } else if let Some(flag) = flag_for(need) {
                    let function = queue.function.unwrap_or_default();
                    let text =
                        format!("refuses `{function}` of {name}, which is not allowed here without {flag}");
                    broker.reporter.report(Level::Warning, text);
                }
            }
        }
        Ok(servable)
    }
}
