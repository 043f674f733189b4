//! A worker: it finds the queues whose functions it offers, and takes each packet one transition further.

mod bench;
mod offers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use readout_console::log::Level;
use readout_console::sanitize::short_line;
use readout_runtime::{Counter, Stop};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use self::bench::{Bench, Failure, Job};
pub use self::offers::{OfferedFunctions, flag_for};
use crate::nats::{
    Aisle, Application, Aside, Broker, Member, NEWS, Queue, RENEWAL, Reason, Role, Roll, Taken,
};
use crate::reporter::Reporter;
use crate::{Servers, block_on};

/// A packet whose function fails is tried this often.
const TRIES: i64 = 3;
/// One that has been taken more often than this, and never finished, may be what brings its takers down.
const TAKINGS: i64 = 10;
/// A function that takes this long over one packet has hung.
const DEADLINE: Duration = Duration::from_secs(120);
/// How often to look for queues, in case the news of one was missed.
const ROUND: Duration = Duration::from_secs(3);
/// How long the packets in hand may delay a stop.
const FAREWELL: Duration = Duration::from_secs(10);

/// A worker, before it has joined.
pub struct WorkerNode {
    /// What others call it. By default, its host and process.
    pub name: Option<String>,
    /// How many packets it works on at once.
    pub threads: usize,
    /// What it will run.
    pub offers: OfferedFunctions,
}

/// What the lanes of one node share.
struct Shop {
    member: Member,
    offers: OfferedFunctions,
    threads: usize,
    free_threads: Semaphore,
    packets: Counter,
    stop: Stop,
}

impl WorkerNode {
    /// Works until `stop`, and returns the number of packets that it has advanced.
    pub fn run(self, servers: &Servers, stop: &Stop) -> Result<u64> {
        let reporter = &Reporter::to_log("");
        let Self { name, threads, offers } = self;
        let member = Member::new(name.as_deref(), Role::Worker, offers.needs());
        let free_threads = Semaphore::new(threads);
        let packets = Counter::default();
        let stop = stop.clone();
        let shop = Arc::new(Shop { member, offers, threads, free_threads, packets, stop });
        block_on(async {
            let broker = Broker::connect(servers, reporter).await?;
            let roll = Roll::new(&broker);
            let mut lanes = JoinSet::new();
            let work = async {
                let news = broker.client.subscribe(NEWS).await?;
                roll.sign(&shop.member).await;
                let Member { name, offers, .. } = &shop.member;
                reporter.report(
                    Level::Info,
                    format_args!("{name} is ready on {servers}, and offers {}", offers.join(", ")),
                );
                tokio::select! {
                    never = roll.stay(&shop.member, || shop.packets.get()) => never,
                    never = shop.follow(&broker, news, &mut lanes) => anyhow::Ok(never),
                }
            };
            tokio::select! {
                Err(error) = work => return Err(error),
                () = stopped(&shop.stop) => {}
            }
            let _ = timeout(FAREWELL, async { while lanes.join_next().await.is_some() {} }).await;
            roll.leave().await;
            broker.flush().await;
            Ok(shop.packets.get())
        })
    }
}

async fn stopped(stop: &Stop) {
    while !stop.is_requested() {
        sleep(Duration::from_millis(50)).await;
    }
}

impl Shop {
    /// Keeps a lane open to each queue that it can serve.
    async fn follow(
        self: &Arc<Self>,
        broker: &Broker,
        news: async_nats::Subscriber,
        lanes: &mut JoinSet<()>,
    ) -> Infallible {
        let mut news = news.ready_chunks(256);
        let mut open = BTreeMap::<_, AbortHandle>::new();
        loop {
            let wanted = broker.persist("list the queues", || self.wanted(broker)).await;
            while lanes.try_join_next().is_some() {}
            open.extract_if(.., |key, lane| !wanted.contains(key) || lane.is_finished())
                .for_each(|(_, lane)| lane.abort());
            for key in wanted {
                open.entry(key).or_insert_with_key(|(name, queue)| {
                    let shop = Arc::clone(self);
                    let application = Application::new(broker, name);
                    let queue = queue.clone();
                    lanes.spawn(Lane { shop, application, queue }.run())
                });
            }
            let _ = timeout(ROUND, news.next()).await;
        }
    }

    async fn wanted(&self, broker: &Broker) -> Result<BTreeSet<(String, Queue)>> {
        let mut wanted = BTreeSet::new();
        for name in Aisle::Application.list(broker).await? {
            for queue in Application::new(broker, &name).queues().await? {
                let Some(need) = &queue.need else { continue };
                if self.member.offers.contains(need) {
                    wanted.insert((name.clone(), queue));
                } else if let Some(flag) = flag_for(need) {
                    let function = queue.function.unwrap_or_default();
                    let text =
                        format!("refuses `{function}` of {name}, which is not allowed here without {flag}");
                    broker.reporter.report(Level::Warning, text);
                }
            }
        }
        Ok(wanted)
    }
}

/// One node's work on one queue.
struct Lane {
    shop: Arc<Shop>,
    application: Application,
    queue: Queue,
}

impl Lane {
    /// There is one taker more than there are threads, so that the wait for the server overlaps the work.
    async fn run(self) {
        let tap = self.application.tap(&self.queue).await;
        let taker = async || {
            let mut bench = None;
            while !self.shop.stop.is_requested() {
                let Some(taken) = pin!(tap.pull(1).await).next().await else { continue };
                let renew = async {
                    loop {
                        sleep(RENEWAL).await;
                        taken.renew().await;
                    }
                };
                tokio::select! {
                    () = self.serve(&taken, &mut bench) => {}
                    () = renew => {}
                }
            }
        };
        join_all((0..=self.shop.threads).map(|_| taker())).await;
    }

    /// A packet leaves its queue only once what comes of it is stored.
    async fn serve(&self, taken: &Taken, bench: &mut Option<Bench>) {
        let Some(bytes) = taken.bytes().await else { return taken.finish().await };
        let job = match Job::read(&bytes, &self.application.name, &self.queue) {
            Ok(job) => Arc::new(job),
            Err(why) => {
                self.set_aside(&why, bytes).await;
                return taken.finish().await;
            }
        };
        let (_, takings) = taken.history();
        let node = &self.shop.member.name;
        let result = match takings {
            _ if job.is_blank() => Ok(job.blanks(node, None)),
            ..=TAKINGS => self.work(&job, bench).await,
            _ => Err(Failure::Refused(anyhow!("it has been taken {TAKINGS} times, and never finished"))),
        };
        let packets = match result {
            Ok(packets) => packets,
            Err(Failure::Failed(_)) if takings < TRIES => return taken.release().await,
            Err(Failure::Failed(why) | Failure::Refused(why)) => {
                self.set_aside(&why, bytes).await;
                job.blanks(node, Some(&short_line(why)))
            }
        };
        for (header, packet) in packets {
            self.application.send(&header, &job.automaton, &packet).await;
        }
        taken.finish().await;
        self.shop.packets.add(1);
    }

    async fn work(&self, job: &Arc<Job>, bench: &mut Option<Bench>) -> Result<bench::Packets, Failure> {
        let _thread = self.shop.free_threads.acquire().await;
        let shop = Arc::clone(&self.shop);
        let job = Arc::clone(job);
        let mut own = bench.take();
        let work = move || (job.advance(&mut own, &shop.offers, &shop.member.name), own);
        let done = timeout(DEADLINE, tokio::task::spawn_blocking(work)).await;
        let done = done.map_err(|_| Failure::Refused(anyhow!("its function has hung for {DEADLINE:?}")))?;
        let (result, own) = done.map_err(|panic| Failure::Failed(panic.into()))?;
        *bench = own;
        result
    }

    async fn set_aside(&self, why: &anyhow::Error, packet: Bytes) {
        let Queue { state, function, .. } = self.queue.clone();
        let broker = &self.application.shelf.broker;
        let application = self.application.name.clone();
        let node = self.shop.member.name.clone();
        let reason = Reason { application, state, function, node, why: short_line(why) };
        Aside::new(broker).put(&reason, packet).await;
    }
}
