//! Packets that could not go on, and why.

use anyhow::Result;
use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use readout_console::log::Level;
use serde::{Deserialize, Serialize};

use super::{Aisle, Broker, Shelf};
use crate::unique_id;

/// The oldest make room. A packet takes one for its reason, and one for each of its parts.
const MAX_MESSAGES: i64 = 2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reason {
    pub application: String,
    pub state: String,
    pub function: Option<String>,
    pub node: String,
    pub why: String,
}

pub struct Aside(Shelf);

impl Aside {
    pub fn new(broker: &Broker) -> Self {
        Self(Shelf::new(broker, Aisle::Fleet, "aside"))
    }

    pub async fn put(&self, reason: &Reason, packet: Bytes) {
        let Reason { application, why, .. } = reason;
        self.0
            .broker
            .reporter
            .report(Level::Alarm, format_args!("set aside a packet of {application}: {why}"));
        let config = Config { max_messages: MAX_MESSAGES, ..Config::default() };
        self.0.broker.persist("set a packet aside", || self.0.create(config.clone())).await;
        let name = format!("{:032x}", unique_id());
        for (kind, thing) in [("packet", packet), ("reason", serde_json::json!(reason).to_string().into())] {
            let key = format!("{kind}.{name}");
            self.0.put(&key, &key, thing).await;
        }
    }

    /// How many are kept, and the reasons of the `most` newest.
    pub async fn list(&self, most: usize) -> Result<(usize, Vec<Reason>)> {
        let keys = self.0.stock().await?.unwrap_or_default().keys;
        let keys = Vec::from_iter(keys.keys().filter(|key| key.starts_with("reason.")));
        let mut reasons = Vec::new();
        for key in keys.iter().rev().take(most) {
            reasons.extend(
                self.0.last(key).await?.and_then(|json| serde_json::from_slice::<Reason>(&json).ok()),
            );
        }
        Ok((keys.len(), reasons))
    }
}
