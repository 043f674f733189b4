//! Stores how far a receiver had got when it stopped, so that the next receiver does not wait for packets
//! that were already delivered.

use std::collections::BTreeMap;

use async_nats::jetstream::stream::Config;

use super::{BlobStore, Broker, StreamKind};
use crate::unique_id;

const VERSION: u32 = 1;

/// The sequence number of the next packet of each job. A job is all the packets of one sender.
type NextSequences = BTreeMap<u128, u64>;

pub struct Checkpoint {
    store: BlobStore,
    key: String,
}

impl Checkpoint {
    pub fn new(broker: &Broker, application: &str, state: &str) -> Self {
        Self {
            store: BlobStore::new(broker, StreamKind::Fleet, "bookmarks"),
            key: format!("{application}.{state}"),
        }
    }

    /// Reads the checkpoint. If there is none, the result is empty, and the receiver will count the packets
    /// that were already delivered as lost.
    pub async fn read(&self) -> NextSequences {
        let json = self.store.broker.retry("read a bookmark", || self.store.last(&self.key)).await;
        let read = json.and_then(|json| serde_json::from_slice::<(u32, NextSequences)>(&json).ok());
        read.filter(|(version, _)| *version == VERSION)
            .map(|(_, next_sequences)| next_sequences)
            .unwrap_or_default()
    }

    pub async fn write(&self, next_sequences: &NextSequences) {
        let config = Config { max_messages_per_subject: 1, ..Config::default() };
        self.store.broker.retry("keep a bookmark", || self.store.create(config.clone())).await;
        let json = serde_json::to_vec(&(VERSION, next_sequences)).expect("numbers are JSON");
        self.store.put(&self.key, &format!("{:x}", unique_id()), json.into()).await;
    }
}
