//! The fleet status that `readout fleet` shows: the nodes, the queues, the archives and the packets set
//! aside.

use std::fmt;

use anyhow::Result;
use readout_console::strip_control_characters::short_line;
use serde::Serialize;

use crate::Servers;
use crate::nats::{
    Application, BlobStore, DeadLetters, Member, Membership, Queue, SetAsideReason, StreamKind, takers,
};
use crate::one_off_requests::with_connection;

const VERSION: u32 = 1;
const MAX_REASONS: usize = 10;

/// A snapshot of what the NATS servers hold. docs/fleet.md describes its JSON form.
#[derive(Serialize)]
pub struct FleetStatus {
    version: u32,
    nodes: Vec<Member>,
    applications: Vec<ApplicationStatus>,
    archives: Vec<ArchiveStatus>,
    tallies: Vec<String>,
    set_aside: usize,
    reasons: Vec<SetAsideReason>,
}

#[derive(Serialize)]
struct ApplicationStatus {
    name: String,
    bytes: u64,
    routes: Vec<QueueStatus>,
}

#[derive(Serialize)]
struct QueueStatus {
    #[serde(flatten)]
    queue: Queue,
    packets: u64,
    takers: Vec<String>,
}

#[derive(Serialize)]
struct ArchiveStatus {
    name: String,
    bytes: u64,
}

impl FleetStatus {
    /// Reads the status from the servers.
    pub fn fetch(servers: &Servers) -> Result<Self> {
        with_connection(servers, async |broker| {
            let nodes = Membership::new(broker).members().await?;
            let mut applications = Vec::new();
            let mut archives = Vec::new();
            for name in StreamKind::Application.list(broker).await? {
                let application = Application::new(broker, &name);
                let Some(backlog) = application.backlog().await? else { continue };
                let route = |queue: Queue| QueueStatus {
                    packets: backlog.packets.get(&queue).copied().unwrap_or(0),
                    takers: takers(&name, &queue, &nodes),
                    queue,
                };
                let mut routes = Vec::from_iter(application.queues().await?.into_iter().map(route));
                routes.sort_by_key(|route| route.queue.function.is_none());
                applications.push(ApplicationStatus { name, bytes: backlog.bytes, routes });
            }
            for name in StreamKind::Archive.list(broker).await? {
                let contents = BlobStore::new(broker, StreamKind::Archive, &name).contents().await?;
                archives.extend(contents.map(|contents| ArchiveStatus { name, bytes: contents.bytes }));
            }
            let tallies = StreamKind::GroupResults.list(broker).await?;
            let (set_aside, reasons) = DeadLetters::new(broker).list(MAX_REASONS).await?;
            Ok(Self { version: VERSION, nodes, applications, archives, tallies, set_aside, reasons })
        })
    }

    /// The status as five tables, each of which starts with a row of headings.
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
            let offers = Vec::from_iter(offers.iter().map(|offer| shorten_hash(offer)));
            [name.clone(), format!("{role:?}").to_lowercase(), packets.to_string(), offers.join(", ")]
        };
        let routes = self.applications.iter().flat_map(|ApplicationStatus { name, bytes, routes }| {
            routes.iter().enumerate().map(move |(index, QueueStatus { queue, packets, takers })| {
                let name = if index == 0 { name.clone() } else { String::new() };
                let backlog = if index == 0 { mib(*bytes) } else { String::new() };
                let function = queue.function.as_ref().zip(queue.need.as_ref());
                let function = function
                    .map_or("(final)".to_owned(), |(name, need)| format!("{name} ({})", shorten_hash(need)));
                let takers = if takers.is_empty() { "NOBODY".to_owned() } else { takers.join(", ") };
                [name, backlog, queue.state.clone(), function, packets.to_string(), takers]
            })
        });
        let reason = |SetAsideReason { application, state, function, node, why }: &SetAsideReason| {
            [application, state, function.as_ref().unwrap_or(&String::new()), node, why].map(String::clone)
        };
        [
            table(["NODE", "ROLE", "PACKETS", "OFFERS"], self.nodes.iter().map(node)),
            table(["APPLICATION", "MiB", "STATE", "FUNCTION", "PACKETS", "TAKEN BY"], routes),
            table(
                ["ARCHIVE", "MiB"],
                self.archives.iter().map(|ArchiveStatus { name, bytes }| [name.clone(), mib(*bytes)]),
            ),
            table(["TALLY"], self.tallies.iter().map(|name| [name.clone()])),
            table(
                [&format!("SET ASIDE ({})", self.set_aside), "STATE", "FUNCTION", "NODE", "WHY"],
                self.reasons.iter().map(reason),
            ),
        ]
    }
}

/// Shortens the SHA-256 hash at the end of the name `need`, if it has one, to 8 digits.
fn shorten_hash(need: &str) -> &str {
    if crate::worker::flag_for(need).is_some() { &need[..need.len() - 56] } else { need }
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
