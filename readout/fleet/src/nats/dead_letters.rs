//! The NATS stream of dead letters: packets that were set aside because they could not be processed, each
//! with the reason.

use anyhow::Result;
use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use readout_console::log::Level;
use serde::{Deserialize, Serialize};

use super::{BlobStore, Broker, StreamKind};
use crate::unique_id;

/// The most messages that the dead-letter stream keeps; beyond that, the oldest are deleted. A packet uses
/// one message for its reason, and one for each of its parts.
const MAX_MESSAGES: i64 = 2000;

/// Where and why a packet was set aside. It is stored as JSON, and shown by `readout fleet`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAsideReason {
    pub application: String,
    pub state: String,
    pub function: Option<String>,
    pub node: String,
    pub why: String,
}

pub struct DeadLetters {
    store: BlobStore,
}

impl DeadLetters {
    pub fn new(broker: &Broker) -> Self {
        Self { store: BlobStore::new(broker, StreamKind::Fleet, "aside") }
    }

    /// Raises an alarm, and stores the packet with its reason.
    pub async fn put(&self, reason: &SetAsideReason, packet: Bytes) {
        let SetAsideReason { application, why, .. } = reason;
        self.store
            .broker
            .reporter
            .report(Level::Alarm, format_args!("set aside a packet of {application}: {why}"));
        let config = Config { max_messages: MAX_MESSAGES, ..Config::default() };
        self.store.broker.retry("set a packet aside", || self.store.create(config.clone())).await;
        let name = format!("{:032x}", unique_id());
        for (kind, blob) in [("packet", packet), ("reason", serde_json::json!(reason).to_string().into())] {
            let key = format!("{kind}.{name}");
            self.store.put(&key, &key, blob).await;
        }
    }

    /// Returns the number of stored packets, and the reasons why the newest were set aside, up to `most`
    /// reasons.
    pub async fn list(&self, most: usize) -> Result<(usize, Vec<SetAsideReason>)> {
        let keys = self.store.contents().await?.unwrap_or_default().keys;
        let keys = Vec::from_iter(keys.keys().filter(|key| key.starts_with("reason.")));
        let mut reasons = Vec::new();
        for key in keys.iter().rev().take(most) {
            reasons.extend(
                self.store
                    .last(key)
                    .await?
                    .and_then(|json| serde_json::from_slice::<SetAsideReason>(&json).ok()),
            );
        }
        Ok((keys.len(), reasons))
    }
}
