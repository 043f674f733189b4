//! The fleet as a whole, for people: who is in it, what waits where, and what has been set aside.

use std::fmt;

use anyhow::{Context, Result};
use readout_console::sanitize::short_line;
use serde::Serialize;

use crate::nats::{Aisle, Application, Aside, Broker, Member, Queue, Reason, Role, Roll, Shelf};
use crate::reporter::Reporter;
use crate::{Servers, block_on};

const VERSION: u32 = 1;
const REASONS: usize = 10;

/// What the servers hold at one moment. docs/fleet.md describes its JSON.
#[derive(Serialize)]
pub struct FleetStatus {
    version: u32,
    nodes: Vec<Member>,
    applications: Vec<Traffic>,
    archives: Vec<Holding>,
    tallies: Vec<String>,
    set_aside: usize,
    reasons: Vec<Reason>,
}

#[derive(Serialize)]
struct Traffic {
    name: String,
    bytes: u64,
    routes: Vec<Route>,
}

#[derive(Serialize)]
struct Route {
    #[serde(flatten)]
    queue: Queue,
    packets: u64,
    takers: Vec<String>,
}

#[derive(Serialize)]
struct Holding {
    name: String,
    bytes: u64,
}

/// Connects for one errand, which fails rather than wait for a server.
pub(crate) fn visit<T>(servers: &Servers, errand: impl AsyncFnOnce(&Broker) -> Result<T>) -> Result<T> {
    block_on(async {
        let broker = Broker::connect(servers, &Reporter::silent()).await?;
        errand(&broker).await.with_context(|| servers.to_string())
    })
}

/// Fails unless a server with JetStream lets us in.
pub fn probe(servers: &Servers) -> Result<()> {
    visit(servers, async |_| Ok(()))
}

/// Deletes the application, the archive and the tallies of this name, and says which there were.
pub fn delete_streams(servers: &Servers, name: &str) -> Result<Vec<&'static str>> {
    visit(servers, async |broker| {
        let mut removed = Vec::new();
        for aisle in [Aisle::Application, Aisle::Archive, Aisle::GroupResults] {
            removed.extend(Shelf::new(broker, aisle, name).remove().await?.then_some(aisle.name()));
        }
        Ok(removed)
    })
}

/// The names of the members that take from a queue.
pub(crate) fn takers(application: &str, queue: &Queue, members: &[Member]) -> Vec<String> {
    let (role, offer) = match &queue.need {
        Some(need) => (Role::Worker, need.clone()),
        None => (Role::Receiver, format!("{application}:{}", queue.state)),
    };
    let takers = members.iter().filter(|member| member.role == role && member.offers.contains(&offer));
    takers.map(|member| member.name.clone()).collect()
}

impl FleetStatus {
    /// Asks the servers.
    pub fn fetch(servers: &Servers) -> Result<Self> {
        visit(servers, async |broker| {
            let nodes = Roll::new(broker).members().await?;
            let mut applications = Vec::new();
            let mut archives = Vec::new();
            for name in Aisle::Application.list(broker).await? {
                let application = Application::new(broker, &name);
                let Some(backlog) = application.backlog().await? else { continue };
                let route = |queue: Queue| Route {
                    packets: backlog.packets.get(&queue).copied().unwrap_or(0),
                    takers: takers(&name, &queue, &nodes),
                    queue,
                };
                let mut routes = Vec::from_iter(application.queues().await?.into_iter().map(route));
                routes.sort_by_key(|route| route.queue.function.is_none());
                applications.push(Traffic { name, bytes: backlog.bytes, routes });
            }
            for name in Aisle::Archive.list(broker).await? {
                let stock = Shelf::new(broker, Aisle::Archive, &name).stock().await?;
                archives.extend(stock.map(|stock| Holding { name, bytes: stock.bytes }));
            }
            let tallies = Aisle::GroupResults.list(broker).await?;
            let (set_aside, reasons) = Aside::new(broker).list(REASONS).await?;
            Ok(Self { version: VERSION, nodes, applications, archives, tallies, set_aside, reasons })
        })
    }

    /// Each is a heading and some rows.
    fn tables(&self) -> [Vec<Vec<String>>; 5] {
        fn table<const N: usize>(
            heading: [&str; N],
            rows: impl Iterator<Item = [String; N]>,
        ) -> Vec<Vec<String>> {
            [heading.map(str::to_owned)]
                .into_iter()
                .chain(rows)
                .map(|row| row.map(short_line).into())
                .collect()
        }
        let mib = |bytes: u64| format!("{:.1}", bytes as f64 / f64::from(1 << 20));
        let node = |Member { name, role, offers, packets, .. }: &Member| {
            let offers = Vec::from_iter(offers.iter().map(|offer| brief(offer)));
            [name.clone(), format!("{role:?}").to_lowercase(), packets.to_string(), offers.join(", ")]
        };
        let routes = self.applications.iter().flat_map(|Traffic { name, bytes, routes }| {
            routes.iter().enumerate().map(move |(index, Route { queue, packets, takers })| {
                let [name, backlog] =
                    if index == 0 { [name.clone(), mib(*bytes)] } else { Default::default() };
                let function = queue.function.as_ref().zip(queue.need.as_ref());
                let function =
                    function.map_or("(final)".to_owned(), |(name, need)| format!("{name} ({})", brief(need)));
                let takers = if takers.is_empty() { "NOBODY".to_owned() } else { takers.join(", ") };
                [name, backlog, queue.state.clone(), function, packets.to_string(), takers]
            })
        });
        let reason = |Reason { application, state, function, node, why }: &Reason| {
            [application, state, function.as_ref().unwrap_or(&String::new()), node, why].map(String::clone)
        };
        [
            table(["NODE", "ROLE", "PACKETS", "OFFERS"], self.nodes.iter().map(node)),
            table(["APPLICATION", "MiB", "STATE", "FUNCTION", "PACKETS", "TAKEN BY"], routes),
            table(
                ["ARCHIVE", "MiB"],
                self.archives.iter().map(|Holding { name, bytes }| [name.clone(), mib(*bytes)]),
            ),
            table(["TALLY"], self.tallies.iter().map(|name| [name.clone()])),
            table(
                [&format!("SET ASIDE ({})", self.set_aside), "STATE", "FUNCTION", "NODE", "WHY"],
                self.reasons.iter().map(reason),
            ),
        ]
    }
}

/// A need, with only the start of any hash in it.
fn brief(need: &str) -> &str {
    if crate::node::flag_for(need).is_some() { &need[..need.len() - 56] } else { need }
}

impl fmt::Display for FleetStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = self
            .tables()
            .into_iter()
            .filter(|rows| rows.len() > 1)
            .map(|rows| readout_console::text_table::columns(&rows));
        let none = self.nodes.is_empty().then(|| "no node is in the fleet".to_owned());
        f.write_str(&Vec::from_iter(none.into_iter().chain(tables)).join("\n\n"))
    }
}
