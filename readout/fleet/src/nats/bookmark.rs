//! How far a receiver had got when it was stopped, so that the next knows what it need not wait for.

use std::collections::BTreeMap;

use async_nats::jetstream::stream::Config;

use super::{Aisle, Broker, Shelf};
use crate::unique_id;

const VERSION: u32 = 1;

/// Each job's next packet.
type Places = BTreeMap<u128, u64>;

pub struct Bookmark {
    shelf: Shelf,
    key: String,
}

impl Bookmark {
    pub fn new(broker: &Broker, application: &str, state: &str) -> Self {
        Self { shelf: Shelf::new(broker, Aisle::Fleet, "bookmarks"), key: format!("{application}.{state}") }
    }

    /// Without one, the packets that are gone are given up in the usual way.
    pub async fn read(&self) -> Places {
        let json = self.shelf.broker.persist("read a bookmark", || self.shelf.last(&self.key)).await;
        let read = json.and_then(|json| serde_json::from_slice::<(u32, Places)>(&json).ok());
        read.filter(|(version, _)| *version == VERSION).map(|(_, places)| places).unwrap_or_default()
    }

    pub async fn write(&self, places: &Places) {
        let config = Config { max_messages_per_subject: 1, ..Config::default() };
        self.shelf.broker.persist("keep a bookmark", || self.shelf.create(config.clone())).await;
        let json = serde_json::to_vec(&(VERSION, places)).expect("numbers are JSON");
        self.shelf.put(&self.key, &format!("{:x}", unique_id()), json.into()).await;
    }
}
