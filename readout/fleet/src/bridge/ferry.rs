//! A bridge's own thread. It waits for the fleet for as long as it takes, and says why, until the graph is told to stop.

use std::cell::Cell;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Error, anyhow};
use readout_api::Context;
use readout_api::counters;
use readout_console::log::Level;
use readout_runtime::{Counter, Result, Stop};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::nats::{Application, Broker, Member, Queue, Role, Roll};
use crate::reporter::Reporter;
use crate::survey::takers;
use crate::{Servers, block_on};

/// After a stop, how long to wait for the next sign of progress. It covers a dead worker's packet.
const GRACE: Duration = Duration::from_secs(20);
/// The same if there is no server, or no worker.
const HOPELESS_GRACE: Duration = Duration::from_secs(2);
/// How often a wait is looked into.
const STALL: Duration = Duration::from_secs(2);

/// The thread ends when this is dropped.
pub struct Ferry {
    thread: Option<(JoinHandle<anyhow::Result<()>>, oneshot::Sender<()>)>,
}

/// What the work on that thread has.
pub struct Crossing {
    servers: Servers,
    pub reporter: Reporter,
    packets: Counter,
    bytes: Counter,
    /// Since when it has needed the fleet for something.
    waiting_since: Cell<Option<Instant>>,
    is_hopeless: Cell<bool>,
}

impl Ferry {
    pub fn start(
        servers: &Servers,
        context: &Context,
        work: impl AsyncFnOnce(&Crossing) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Self> {
        let crossing = Crossing {
            servers: servers.clone(),
            reporter: Reporter::to_notices(context),
            packets: context.counter(counters::FLEET_PACKETS),
            bytes: context.counter(counters::FLEET_BYTES),
            waiting_since: Cell::new(None),
            is_hopeless: Cell::new(false),
        };
        let (kept, dropped) = oneshot::channel();
        let stop = context.stop.clone();
        let run = move || {
            block_on(async {
                tokio::select! {
                    result = work(&crossing) => result,
                    error = crossing.despair(&stop) => Err(error),
                    _ = dropped => Ok(()),
                }
            })
        };
        let thread = std::thread::Builder::new().name(format!("nats-{}", context.name)).spawn(run)?;
        Ok(Self { thread: Some((thread, kept)) })
    }

    /// Waits for the work to end.
    pub fn join(&mut self) -> Result {
        let Some((thread, _kept)) = self.thread.take() else { return Ok(()) };
        thread.join().map_err(|_| "its thread has panicked")?.map_err(|error| format!("{error:#}").into())
    }
}

impl Crossing {
    pub async fn connect(&self) -> Broker {
        self.is_hopeless.set(true);
        let broker = self.wait(Broker::reach(&self.servers, &self.reporter)).await;
        self.is_hopeless.set(false);
        broker
    }

    /// Awaits something that is up to the fleet.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.waiting_since.set(Some(Instant::now()));
        let value = work.await;
        self.waiting_since.set(None);
        value
    }

    /// Counts a packet of so many bytes.
    pub fn count(&self, bytes: usize) {
        self.packets.add(1);
        self.bytes.add(bytes as u64);
    }

    fn waited(&self) -> Duration {
        self.waiting_since.get().map_or(Duration::ZERO, |since| since.elapsed())
    }

    async fn despair(&self, stop: &Stop) -> Error {
        let mut stopped_at = None;
        loop {
            sleep(Duration::from_millis(100)).await;
            stopped_at = stopped_at.or(stop.is_requested().then(Instant::now));
            let waited = stopped_at.map_or(Duration::ZERO, |time| time.elapsed()).min(self.waited());
            if waited > if self.is_hopeless.get() { HOPELESS_GRACE } else { GRACE } {
                return anyhow!(
                    "was stopped while it waited for the fleet, so some of its data has not got through"
                );
            }
        }
    }

    /// Does `work` as a member of an application, whose queues it keeps in being.
    pub async fn attend<T>(
        &self,
        application: &Application,
        queues: &[Queue],
        member: &Member,
        work: impl Future<Output = T>,
    ) -> T {
        let broker = &application.shelf.broker;
        let name = &application.name;
        let roll = Roll::new(broker);
        self.wait(broker.persist(&format!("set up {name}"), || application.establish(queues))).await;
        self.wait(roll.sign(member)).await;
        let watch = async {
            // A sender speaks up at once, since it may well be done before anything stalls.
            let mut is_due = member.role == Role::Sender;
            let mut untaken = queues.to_vec();
            loop {
                let explained = if is_due {
                    self.explain(application, queues, &roll, &mut untaken).await
                } else {
                    Ok(false)
                };
                self.is_hopeless.set(explained.unwrap_or(!broker.is_connected()));
                untaken.retain(|_| is_due);
                sleep(STALL).await;
                is_due = self.waited() > STALL / 2;
            }
        };
        let value = tokio::select! {
            value = work => value,
            never = roll.stay(member, || self.packets.get()) => never,
            never = watch => never,
        };
        roll.leave().await;
        broker.flush().await;
        value
    }

    /// Tells of the queues that nobody takes from, and says whether packets are stuck in any. They must have been
    /// `untaken` at the last look too, since after an outage the members take a moment to sign in again.
    async fn explain(
        &self,
        application: &Application,
        queues: &[Queue],
        roll: &Roll,
        untaken: &mut Vec<Queue>,
    ) -> anyhow::Result<bool> {
        let before = std::mem::take(untaken);
        let Some(backlog) = application.backlog().await? else {
            return application.establish(queues).await.map(|()| false);
        };
        let members = roll.members().await?;
        let name = &application.name;
        let mut is_stuck = false;
        untaken.extend(queues.iter().filter(|queue| takers(name, queue, &members).is_empty()).cloned());
        for queue in untaken.iter().filter(|queue| before.contains(queue)) {
            let state = &queue.state;
            let has_packets = backlog.packets.contains_key(queue);
            let why = match queue.function.as_ref().zip(queue.need.as_ref()) {
                Some((function, need)) => {
                    let flag = crate::node::flag_for(need).map(|flag| format!(" {flag}")).unwrap_or_default();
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
