//! The list of the fleet's nodes. Each node registers every few seconds, and the server deletes the entry of
//! one that stops.

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{BlobStore, Broker, Queue, StreamKind};
use crate::unique_id;

const PERIOD: Duration = Duration::from_secs(2);
const EXPIRY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Worker,
    Sender,
    Receiver,
    Appliance,
}

/// A node's entry in the list. It is stored as JSON, and shown by `readout fleet`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// The version of `readout` that the node runs.
    pub version: String,
    pub name: String,
    pub role: Role,
    /// What the node serves, which depends on its role: a worker's functions, a sender's application, a
    /// receiver's `APPLICATION:STATE`, or an appliance's group.
    pub offers: Vec<String>,
    /// The number of packets that the node has handled.
    pub packets: u64,
}

impl Member {
    pub fn new(name: Option<&str>, role: Role, offers: Vec<String>) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let name = name.map_or_else(|| format!("{}-{}", host.display(), std::process::id()), str::to_owned);
        Self { version: env!("CARGO_PKG_VERSION").to_owned(), name, role, offers, packets: 0 }
    }
}

/// Reads the list of nodes, and maintains this node's entry in it.
pub struct Membership {
    store: BlobStore,
    /// The key of this node's entry.
    key: String,
}

impl Membership {
    pub fn new(broker: &Broker) -> Self {
        Self {
            store: BlobStore::new(broker, StreamKind::Fleet, "members"),
            key: format!("{:x}", unique_id()),
        }
    }

    /// Stores this node's entry, retrying until other nodes can see it.
    pub async fn register(&self, member: &Member) {
        let config = Config { max_age: EXPIRY, max_messages_per_subject: 1, ..Config::default() };
        // The loop creates the NATS stream again if the servers have lost it.
        loop {
            self.store.broker.retry("join the fleet", || self.store.create(config.clone())).await;
            if self.post(serde_json::json!(member).to_string().into()).await {
                return;
            }
        }
    }

    /// Refreshes this node's entry every few seconds, until the future is dropped.
    pub async fn keep_registered(&self, member: &Member, packets: impl Fn() -> u64) -> ! {
        loop {
            self.register(&Member { packets: packets(), ..member.clone() }).await;
            tokio::time::sleep(PERIOD).await;
        }
    }

    /// Clears this node's entry. If that fails, the entry soon expires anyway.
    pub async fn leave(&self) {
        self.post(Bytes::new()).await;
    }

    async fn post(&self, entry: Bytes) -> bool {
        tokio::time::timeout(PERIOD, self.store.put(&self.key, &format!("{:x}", unique_id()), entry))
            .await
            .is_ok()
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        let keys = self.store.contents().await?.unwrap_or_default().keys;
        let entries = try_join_all(keys.keys().map(|key| self.store.last(key))).await?;
        let mut members: Vec<Member> =
            entries.iter().flatten().flat_map(|entry| serde_json::from_slice(entry)).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }
}

/// Returns the names of the nodes that take packets from `queue`.
pub fn takers(application: &str, queue: &Queue, members: &[Member]) -> Vec<String> {
    let (role, offer) = match &queue.need {
        Some(need) => (Role::Worker, need.clone()),
        None => (Role::Receiver, format!("{application}:{}", queue.state)),
    };
    let takers = members.iter().filter(|member| member.role == role && member.offers.contains(&offer));
    takers.map(|member| member.name.clone()).collect()
}
