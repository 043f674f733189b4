//! A bridge's I/O thread, which does all of the bridge's work with NATS. Until the graph is asked to stop,
//! the thread waits for the fleet without a time limit, and reports what it is waiting for.

use std::cell::Cell;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Error, anyhow};
use readout_api::{Context, counters};
use readout_console::log::Level;
use readout_runtime::{Counter, Result, Stop};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::nats::{Application, Broker, Member, Membership, Queue, Role, takers};
use crate::rate_limited_log::Reporter;
use crate::{Servers, block_on};

/// After a stop request, how long the fleet may make no progress before the bridge gives up. It is long
/// enough for a dead worker's packet to go to another worker.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
/// After a stop request, how long the bridge waits before giving up if there is no server or no worker.
const STOP_TIMEOUT_WHEN_STUCK: Duration = Duration::from_secs(2);
/// While the bridge is kept waiting by the fleet, how often it looks for the cause.
const STALL_CHECK_PERIOD: Duration = Duration::from_secs(2);

/// The handle of an I/O thread. Dropping it ends the thread.
pub struct IoThread {
    thread: Option<(JoinHandle<anyhow::Result<()>>, oneshot::Sender<()>)>,
}

/// The state of an I/O thread. It is shared by the bridge's own work and by the background checks for stalls
/// and stop requests.
pub struct IoContext {
    servers: Servers,
    pub reporter: Reporter,
    packets: Counter,
    bytes: Counter,
    /// When the current wait for the fleet began. `None` if the thread is not waiting for the fleet.
    waiting_since: Cell<Option<Instant>>,
    /// Whether there is no server, or packets are in a queue that no node takes from.
    cannot_progress: Cell<bool>,
}

impl IoThread {
    pub fn start(
        servers: &Servers,
        context: &Context,
        work: impl AsyncFnOnce(&IoContext) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Self> {
        let io = IoContext {
            servers: servers.clone(),
            reporter: Reporter::to_notices(context),
            packets: context.counter(counters::FLEET_PACKETS),
            bytes: context.counter(counters::FLEET_BYTES),
            waiting_since: Cell::new(None),
            cannot_progress: Cell::new(false),
        };
        let (keep_running, dropped) = oneshot::channel();
        let stop = context.stop.clone();
        let run = move || {
            block_on(async {
                tokio::select! {
                    result = work(&io) => result,
                    error = io.give_up_after_stop(&stop) => Err(error),
                    _ = dropped => Ok(()),
                }
            })
        };
        let thread = std::thread::Builder::new().name(format!("nats-{}", context.name)).spawn(run)?;
        Ok(Self { thread: Some((thread, keep_running)) })
    }

    /// Waits for the thread to end, and returns its result.
    pub fn join(&mut self) -> Result {
        let Some((thread, _keep_running)) = self.thread.take() else { return Ok(()) };
        thread.join().map_err(|_| "its I/O thread has panicked")?.map_err(|error| format!("{error:#}").into())
    }
}

impl IoContext {
    pub async fn connect(&self) -> Broker {
        self.cannot_progress.set(true);
        let broker = self.wait(Broker::connect_with_retry(&self.servers, &self.reporter)).await;
        self.cannot_progress.set(false);
        broker
    }

    /// Awaits `work`, and meanwhile marks the thread as waiting for the fleet, so that a stall can be
    /// detected.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.waiting_since.set(Some(Instant::now()));
        let value = work.await;
        self.waiting_since.set(None);
        value
    }

    /// Adds one packet of `bytes` bytes to the bridge's counters.
    pub fn count(&self, bytes: usize) {
        self.packets.add(1);
        self.bytes.add(bytes as u64);
    }

    fn waited(&self) -> Duration {
        self.waiting_since.get().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Returns an error once the graph has been asked to stop and the fleet has made no progress for too
    /// long.
    async fn give_up_after_stop(&self, stop: &Stop) -> Error {
        let mut stopped_at = None;
        loop {
            sleep(Duration::from_millis(100)).await;
            stopped_at = stopped_at.or(stop.is_requested().then(Instant::now));
            let waited = stopped_at.map_or(Duration::ZERO, |time| time.elapsed()).min(self.waited());
            let limit = if self.cannot_progress.get() { STOP_TIMEOUT_WHEN_STUCK } else { STOP_TIMEOUT };
            if waited > limit {
                return anyhow!(
                    "was stopped while it waited for the fleet, so some of its data has not got through"
                );
            }
        }
    }

    /// Runs `work` while this bridge is listed among the fleet's nodes as `member`. Creates the application's
    /// queues first, and creates them again if the servers lose them.
    pub async fn run_as_member<T>(
        &self,
        application: &Application,
        queues: &[Queue],
        member: &Member,
        work: impl Future<Output = T>,
    ) -> T {
        let broker = &application.store.broker;
        let name = &application.name;
        let membership = Membership::new(broker);
        self.wait(broker.retry(&format!("set up {name}"), || application.create_queues(queues))).await;
        self.wait(membership.register(member)).await;
        let watch = async {
            // A sender checks at once that every queue is served, because it may finish without ever waiting
            // long enough to trigger the check.
            let mut is_due = member.role == Role::Sender;
            let mut unserved = queues.to_vec();
            loop {
                let is_stuck = if is_due {
                    self.report_unserved_queues(application, queues, &membership, &mut unserved).await
                } else {
                    Ok(false)
                };
                self.cannot_progress.set(is_stuck.unwrap_or(!broker.is_connected()));
                if !is_due {
                    unserved.clear();
                }
                sleep(STALL_CHECK_PERIOD).await;
                is_due = self.waited() > STALL_CHECK_PERIOD / 2;
            }
        };
        let value = tokio::select! {
            value = work => value,
            never = membership.keep_registered(member, || self.packets.get()) => never,
            never = watch => never,
        };
        membership.leave().await;
        broker.flush().await;
        value
    }

    /// Reports the queues that no node takes from, and returns whether packets are stuck in any of them.
    /// `unserved` carries the list of such queues from one check to the next. A queue is reported only if two
    /// checks in a row find it, because nodes take a moment to register again after an outage.
    async fn report_unserved_queues(
        &self,
        application: &Application,
        queues: &[Queue],
        membership: &Membership,
        unserved: &mut Vec<Queue>,
    ) -> anyhow::Result<bool> {
        let before = std::mem::take(unserved);
        let Some(backlog) = application.backlog().await? else {
            return application.create_queues(queues).await.map(|()| false);
        };
        let members = membership.members().await?;
        let name = &application.name;
        let mut is_stuck = false;
        unserved.extend(queues.iter().filter(|queue| takers(name, queue, &members).is_empty()).cloned());
        for queue in unserved.iter().filter(|queue| before.contains(queue)) {
            let state = &queue.state;
            let has_packets = backlog.packets.contains_key(queue);
            let why = match queue.function.as_ref().zip(queue.need.as_ref()) {
                Some((function, need)) => {
                    let flag =
                        crate::worker::flag_for(need).map(|flag| format!(" {flag}")).unwrap_or_default();
                    let command = format!("readout worker --nats {}{flag}", self.servers);
                    format!("waiting for a worker: no node offers `{function}`; start one with `{command}`")
                }
                None if has_packets => {
                    format!("waiting for a receiver: no `fleet-source` takes the state `{state}`")
                }
                None => continue,
            };
            self.reporter.report(Level::Warning, why);
            is_stuck |= has_packets;
        }
        Ok(is_stuck)
    }
}
