//! Who is in the fleet. Each member signs in every few seconds, and the server forgets those that do not.

use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{Aisle, Broker, Shelf};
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// Of the program.
    pub version: String,
    pub name: String,
    pub role: Role,
    /// A worker's functions, a sender's application, a receiver's `APPLICATION:STATE`, or an appliance's group.
    pub offers: Vec<String>,
    /// Those that it has dealt with.
    pub packets: u64,
}

impl Member {
    pub fn new(name: Option<&str>, role: Role, offers: Vec<String>) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let name = name.map_or_else(|| format!("{}-{}", host.display(), std::process::id()), str::to_owned);
        Self { version: env!("CARGO_PKG_VERSION").to_owned(), name, role, offers, packets: 0 }
    }
}

pub struct Roll {
    shelf: Shelf,
    /// Ours.
    key: String,
}

impl Roll {
    pub fn new(broker: &Broker) -> Self {
        Self { shelf: Shelf::new(broker, Aisle::Fleet, "members"), key: format!("{:x}", unique_id()) }
    }

    /// Returns once others can see it.
    pub async fn sign(&self, member: &Member) {
        let config = Config { max_age: EXPIRY, max_messages_per_subject: 1, ..Config::default() };
        // The stream is made again if the servers have lost it.
        while {
            self.shelf.broker.persist("join the fleet", || self.shelf.create(config.clone())).await;
            !self.post(serde_json::json!(member).to_string().into()).await
        } {}
    }

    /// Signs in for ever.
    pub async fn stay(&self, member: &Member, packets: impl Fn() -> u64) -> ! {
        loop {
            self.sign(&Member { packets: packets(), ..member.clone() }).await;
            tokio::time::sleep(PERIOD).await;
        }
    }

    /// If this fails, the entry expires.
    pub async fn leave(&self) {
        self.post(Bytes::new()).await;
    }

    async fn post(&self, entry: Bytes) -> bool {
        tokio::time::timeout(PERIOD, self.shelf.put(&self.key, &format!("{:x}", unique_id()), entry))
            .await
            .is_ok()
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        let keys = self.shelf.stock().await?.unwrap_or_default().keys;
        let entries = try_join_all(keys.keys().map(|key| self.shelf.last(key))).await?;
        let mut members: Vec<Member> =
            entries.iter().flatten().flat_map(|entry| serde_json::from_slice(entry)).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }
}
