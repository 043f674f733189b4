//! A JetStream stream, as a place to put things of any size under keys.
//!
//! A thing that is larger than a message goes in numbered parts, under `KEY.0`, `KEY.1` and so on, and then a message
//! under `KEY` lists where they were stored.

use std::collections::BTreeMap;

use anyhow::Result;
use async_nats::HeaderMap;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{Config, RawMessage};
use bytes::Bytes;
use futures_util::TryStreamExt;
use readout_console::log::Level;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Broker, code_of, found};
use crate::{packet, unique_id};

const PARTS: &str = "Readout-Parts";

/// Room in a message for NATS's own headers.
const HEADER_BYTES: usize = 256;

/// What a shelf is for.
#[derive(Clone, Copy)]
pub enum Aisle {
    Application,
    Archive,
    GroupResults,
    /// The fleet's own.
    Fleet,
}

impl Aisle {
    pub fn name(self) -> &'static str {
        match self {
            Self::Application => "application",
            Self::Archive => "archive",
            Self::GroupResults => "tally",
            Self::Fleet => "fleet",
        }
    }

    /// The names of its shelves.
    pub async fn list(self, broker: &Broker) -> Result<Vec<String>> {
        let streams: Vec<_> = broker.jetstream.stream_names().try_collect().await?;
        let prefix = self.stream("");
        let own = streams.iter().filter_map(|stream| stream.strip_prefix(&prefix));
        Ok(own.filter(|name| readout_api::is_name(name)).map(str::to_owned).collect())
    }

    fn stream(self, name: &str) -> String {
        format!("readout-{}-{name}", self.name())
    }
}

/// What is on a shelf at one moment.
#[derive(Default, Deserialize)]
pub struct Stock {
    pub bytes: u64,
    /// The messages under each key.
    #[serde(default, rename = "subjects")]
    pub keys: BTreeMap<String, u64>,
}

#[derive(Clone)]
pub struct Shelf {
    pub broker: Broker,
    pub(super) stream: String,
    prefix: String,
}

impl Shelf {
    pub fn new(broker: &Broker, aisle: Aisle, name: &str) -> Self {
        Self {
            broker: broker.clone(),
            stream: aisle.stream(name),
            prefix: format!("readout.{}.{name}.", aisle.name()),
        }
    }

    pub(super) fn subject(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The most that goes in one message.
    pub fn message_bytes(&self) -> usize {
        self.broker.client.max_payload().saturating_sub(HEADER_BYTES).max(1)
    }

    /// Makes it, unless it is there. In a cluster it has three copies, if there are servers for them.
    pub async fn create(&self, config: Config) -> Result<()> {
        const NO_ROOM: [ErrorCode; 2] = [ErrorCode::CLUSTER_NO_PEERS, ErrorCode::INSUFFICIENT_RESOURCES];
        if self.stock().await?.is_some() {
            return Ok(());
        }
        let mut config = Config { name: self.stream.clone(), subjects: vec![self.subject(">")], ..config };
        config.num_replicas = if self.broker.client.server_info().cluster.is_some() { 3 } else { 1 };
        while let Err(error) = self.call::<IgnoredAny>("CREATE", json!(config)).await {
            match code_of(&error) {
                Some(ErrorCode::STREAM_NAME_EXIST) => break,
                Some(code) if NO_ROOM.contains(&code) && config.num_replicas > 1 => config.num_replicas -= 1,
                _ => return Err(error),
            }
            let stream = &self.stream;
            let copies = config.num_replicas;
            let text = format!(
                "too few servers are up, so {stream} has {copies} of 3 copies, and cannot outlast another failure"
            );
            self.broker.reporter.report(Level::Warning, text);
        }
        Ok(())
    }

    /// Says whether it was there.
    pub async fn remove(&self) -> Result<bool> {
        Ok(found(self.call::<IgnoredAny>("DELETE", json!({})).await)?.is_some())
    }

    /// `None` if there is no such shelf.
    pub async fn stock(&self) -> Result<Option<Stock>> {
        #[derive(Deserialize)]
        struct Info {
            state: Stock,
        }
        let info = found(self.call("INFO", json!({ "subjects_filter": self.subject(">") })).await)?;
        Ok(info.map(|Info { state: Stock { bytes, keys } }| {
            let bare =
                |(subject, count): (String, _)| Some((subject.strip_prefix(&self.prefix)?.to_owned(), count));
            Stock { bytes, keys: keys.into_iter().filter_map(bare).collect() }
        }))
    }

    /// Returns once it is stored. A second thing with the same `id` is dropped, if it is small and comes soon.
    pub async fn put(&self, key: &str, id: &str, thing: Bytes) {
        let store = async |key: &str, id: &str, message: PublishMessage| {
            let attempt = async || {
                let message = message.clone().message_id(id);
                Ok(self.broker.jetstream.send_publish(self.subject(key), message).await?.await?.sequence)
            };
            self.broker.persist(&format!("store in {}", self.stream), attempt).await
        };
        if thing.len() <= self.message_bytes() {
            store(key, id, PublishMessage::build().payload(thing)).await;
            return;
        }
        // Two nodes' copies of one packet differ, so their parts must never be taken for each other's.
        let id = format!("{:x}", unique_id());
        let mut places = Vec::new();
        for (index, part) in thing.chunks(self.message_bytes()).enumerate() {
            let message = PublishMessage::build().payload(thing.slice_ref(part));
            places
                .push(store(&format!("{key}.{index}"), &format!("{id}.{index}"), message).await.to_string());
        }
        store(key, &id, PublishMessage::build().header(PARTS, places.join(" "))).await;
    }

    /// The thing that a message stands for. `None` if its parts have been discarded or replaced.
    pub(super) async fn whole(&self, headers: Option<&HeaderMap>, payload: &Bytes) -> Result<Option<Bytes>> {
        if places(headers).next().is_none() {
            return Ok(Some(payload.clone()));
        }
        let mut whole = Vec::new();
        for place in places(headers) {
            let Some(part) = self.message(json!({ "seq": place })).await? else { return Ok(None) };
            whole.extend_from_slice(&part.payload);
            // What has been read is then refused as cut short.
            if whole.len() > packet::MAX_BYTES {
                break;
            }
        }
        Ok(Some(whole.into()))
    }

    pub(super) async fn discard_parts(&self, headers: Option<&HeaderMap>) -> Result<()> {
        for place in places(headers) {
            let result =
                self.call::<IgnoredAny>("MSG.DELETE", json!({ "seq": place, "no_erase": true })).await;
            let is_gone = [ErrorCode::SEQUENCE_NOT_FOUND, ErrorCode::STREAM_MESSAGE_DELETE_FAILED].map(Some);
            result
                .map(drop)
                .or_else(|error| if is_gone.contains(&code_of(&error)) { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// The newest thing under a key.
    pub async fn last(&self, key: &str) -> Result<Option<Bytes>> {
        loop {
            let Some(message) = self.message(json!({ "last_by_subj": self.subject(key) })).await? else {
                return Ok(None);
            };
            if let thing @ Some(_) = self.whole(Some(&message.headers), &message.payload).await? {
                return Ok(thing);
            }
            tokio::time::sleep(super::PAUSE).await;
        }
    }

    /// The first thing under a key that was stored after `place`, with its own place.
    pub async fn next(&self, key: &str, place: u64) -> Result<Option<(u64, Bytes)>> {
        let request = json!({ "seq": place + 1, "next_by_subj": self.subject(key) });
        let Some(message) = self.message(request).await? else { return Ok(None) };
        let thing = self.whole(Some(&message.headers), &message.payload).await?;
        Ok(Some((message.sequence, thing.unwrap_or_default())))
    }

    async fn message(&self, request: Value) -> Result<Option<StreamMessage>> {
        #[derive(Deserialize)]
        struct Got {
            message: RawMessage,
        }
        let got = found(self.call("MSG.GET", request).await)?;
        got.map(|Got { message }| message.try_into().map_err(anyhow::Error::from_boxed)).transpose()
    }

    async fn call<T: serde::de::DeserializeOwned>(&self, verb: &str, request: Value) -> Result<T> {
        self.broker.ask(format!("STREAM.{verb}.{}", self.stream), request).await
    }
}

fn places(headers: Option<&HeaderMap>) -> impl Iterator<Item = u64> {
    let list = headers.and_then(|headers| headers.get(PARTS)).map_or("", |value| value.as_str());
    list.split(' ').flat_map(str::parse)
}
