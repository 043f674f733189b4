//! Stores blobs of any size under keys, in a JetStream stream.
//!
//! A blob that is larger than a message is stored in numbered parts, under `KEY.0`, `KEY.1` and so on. A
//! final message under `KEY` lists the sequence numbers of the parts.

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

use super::{Broker, code_of, none_if_absent};
use crate::{packet, unique_id};

/// The message header that lists the sequence numbers of a blob's parts.
const PARTS_HEADER: &str = "Readout-Parts";

/// Room in a message for NATS's own headers.
const HEADER_BYTES: usize = 256;

/// What a NATS stream holds. The kind is part of the stream's name and of its subjects.
#[derive(Clone, Copy)]
pub enum StreamKind {
    Application,
    Archive,
    GroupResults,
    /// The fleet's own data: its list of nodes, the receivers' checkpoints, and the packets that could not be
    /// processed.
    Fleet,
}

impl StreamKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Application => "application",
            Self::Archive => "archive",
            Self::GroupResults => "tally",
            Self::Fleet => "fleet",
        }
    }

    /// Lists the NATS streams of this kind that exist on the servers, by their names without the prefix.
    pub async fn list(self, broker: &Broker) -> Result<Vec<String>> {
        let streams: Vec<_> = broker.jetstream.stream_names().try_collect().await?;
        let prefix = self.stream("");
        let names = streams.iter().filter_map(|stream| stream.strip_prefix(&prefix));
        Ok(names.filter(|name| readout_api::is_name(name)).map(str::to_owned).collect())
    }

    fn stream(self, name: &str) -> String {
        format!("readout-{}-{name}", self.name())
    }
}

/// A snapshot of a NATS stream's size and keys.
#[derive(Default, Deserialize)]
pub struct StreamContents {
    messages: u64,
    pub bytes: u64,
    /// The number of messages under each key.
    #[serde(default, rename = "subjects")]
    pub keys: BTreeMap<String, u64>,
}

#[derive(Clone)]
pub struct BlobStore {
    pub broker: Broker,
    pub(super) stream: String,
    prefix: String,
}

impl BlobStore {
    pub fn new(broker: &Broker, kind: StreamKind, name: &str) -> Self {
        Self {
            broker: broker.clone(),
            stream: kind.stream(name),
            prefix: format!("readout.{}.{name}.", kind.name()),
        }
    }

    pub(super) fn subject(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The largest payload that fits in one message.
    pub fn message_bytes(&self) -> usize {
        self.broker.client.max_payload().saturating_sub(HEADER_BYTES).max(1)
    }

    /// Creates the NATS stream, unless it exists. In a cluster it gets three replicas, or fewer if too few
    /// servers are up.
    pub async fn create(&self, config: Config) -> Result<()> {
        const NO_ROOM: [ErrorCode; 2] = [ErrorCode::CLUSTER_NO_PEERS, ErrorCode::INSUFFICIENT_RESOURCES];
        if self.info(json!({})).await?.is_some() {
            return Ok(());
        }
        let mut config = Config { name: self.stream.clone(), subjects: vec![self.subject(">")], ..config };
        config.num_replicas = if self.broker.client.server_info().cluster.is_some() { 3 } else { 1 };
        while let Err(error) = self.call::<IgnoredAny>("CREATE", json!(config)).await {
            match code_of(&error) {
                Some(ErrorCode::STREAM_NAME_EXIST) => break,
                // A server may have a cluster's name and still stand alone.
                Some(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) if config.num_replicas > 1 => {
                    config.num_replicas = 1;
                    continue;
                }
                Some(code) if NO_ROOM.contains(&code) && config.num_replicas > 1 => config.num_replicas -= 1,
                _ => return Err(error),
            }
            let stream = &self.stream;
            let copies = config.num_replicas;
            let text = format!(
                "too few servers are up, so {stream} has {copies} of 3 copies, and cannot outlast another \
                 failure"
            );
            self.broker.reporter.report(Level::Warning, text);
        }
        Ok(())
    }

    /// Deletes the NATS stream, and returns whether it existed.
    pub async fn remove(&self) -> Result<bool> {
        Ok(none_if_absent(self.call::<IgnoredAny>("DELETE", json!({})).await)?.is_some())
    }

    /// Returns the NATS stream's size and keys, or `None` if the stream does not exist.
    pub async fn contents(&self) -> Result<Option<StreamContents>> {
        let mut contents = self.info(json!({})).await?;
        if has_messages(contents.as_ref()) {
            contents = self.info(json!({ "subjects_filter": self.subject(">") })).await?;
        }
        let bare =
            |(subject, count): (String, _)| Some((subject.strip_prefix(&self.prefix)?.to_owned(), count));
        Ok(contents
            .map(|all| StreamContents { keys: all.keys.into_iter().filter_map(bare).collect(), ..all }))
    }

    async fn info(&self, request: Value) -> Result<Option<StreamContents>> {
        #[derive(Deserialize)]
        struct Info {
            state: StreamContents,
        }
        Ok(none_if_absent(self.call("INFO", request).await)?.map(|Info { state }| state))
    }

    /// Stores a blob, retrying until it succeeds. The server discards a second blob with the same `id` if it
    /// fits in one message and comes soon after the first.
    pub async fn put(&self, key: &str, id: &str, blob: Bytes) {
        let publish = async |key: &str, id: &str, message: PublishMessage| {
            let attempt = async || {
                let message = message.clone().message_id(id);
                Ok(self.broker.jetstream.send_publish(self.subject(key), message).await?.await?.sequence)
            };
            self.broker.retry(&format!("store in {}", self.stream), attempt).await
        };
        if blob.len() <= self.message_bytes() {
            publish(key, id, PublishMessage::build().payload(blob)).await;
            return;
        }
        // The parts get a new, unique id in place of the caller's. Two workers may store different results
        // for the same packet, and the parts of those results must not be mixed.
        let id = format!("{:x}", unique_id());
        let mut part_sequences = Vec::new();
        for (index, part) in blob.chunks(self.message_bytes()).enumerate() {
            let message = PublishMessage::build().payload(blob.slice_ref(part));
            part_sequences.push(
                publish(&format!("{key}.{index}"), &format!("{id}.{index}"), message).await.to_string(),
            );
        }
        publish(key, &id, PublishMessage::build().header(PARTS_HEADER, part_sequences.join(" "))).await;
    }

    /// Returns the blob of a message, reading its parts if it has any. `None` if the parts have been deleted
    /// or replaced.
    pub(super) async fn reassemble(
        &self,
        headers: Option<&HeaderMap>,
        payload: &Bytes,
    ) -> Result<Option<Bytes>> {
        if part_sequences(headers).next().is_none() {
            return Ok(Some(payload.clone()));
        }
        let mut blob = Vec::new();
        for sequence in part_sequences(headers) {
            let Some(part) = self.message(json!({ "seq": sequence })).await? else { return Ok(None) };
            blob.extend_from_slice(&part.payload);
            // An oversized packet is truncated here, and its checksum then fails.
            if blob.len() > packet::MAX_BYTES {
                break;
            }
        }
        Ok(Some(blob.into()))
    }

    pub(super) async fn discard_parts(&self, headers: Option<&HeaderMap>) -> Result<()> {
        for sequence in part_sequences(headers) {
            let result =
                self.call::<IgnoredAny>("MSG.DELETE", json!({ "seq": sequence, "no_erase": true })).await;
            let is_gone = [ErrorCode::SEQUENCE_NOT_FOUND, ErrorCode::STREAM_MESSAGE_DELETE_FAILED].map(Some);
            if let Err(error) = result
                && !is_gone.contains(&code_of(&error))
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// The newest blob under `key`.
    pub async fn last(&self, key: &str) -> Result<Option<Bytes>> {
        loop {
            let Some(message) = self.search(json!({ "last_by_subj": self.subject(key) })).await? else {
                return Ok(None);
            };
            if let blob @ Some(_) = self.reassemble(Some(&message.headers), &message.payload).await? {
                return Ok(blob);
            }
            tokio::time::sleep(super::RETRY_PAUSE).await;
        }
    }

    /// Returns the first blob under `key` whose NATS sequence number is above `sequence`, along with that
    /// number.
    pub async fn next(&self, key: &str, sequence: u64) -> Result<Option<(u64, Bytes)>> {
        let request = json!({ "seq": sequence + 1, "next_by_subj": self.subject(key) });
        let Some(message) = self.search(request).await? else { return Ok(None) };
        let blob = self.reassemble(Some(&message.headers), &message.payload).await?;
        Ok(Some((message.sequence, blob.unwrap_or_default())))
    }

    /// Like [`Self::message`], for a stream that may be empty.
    async fn search(&self, request: Value) -> Result<Option<StreamMessage>> {
        if has_messages(self.info(json!({})).await?.as_ref()) {
            self.message(request).await
        } else {
            Ok(None)
        }
    }

    async fn message(&self, request: Value) -> Result<Option<StreamMessage>> {
        #[derive(Deserialize)]
        struct Reply {
            message: RawMessage,
        }
        let reply = none_if_absent(self.call("MSG.GET", request).await)?;
        reply.map(|Reply { message }| message.try_into().map_err(anyhow::Error::from_boxed)).transpose()
    }

    async fn call<T: serde::de::DeserializeOwned>(&self, verb: &str, request: Value) -> Result<T> {
        self.broker.request_api(format!("STREAM.{verb}.{}", self.stream), request).await
    }
}

/// Only a stream that has messages may be asked for its keys or for a message. nats-server 2.9.10 crashes on
/// either request while it is creating the stream.
fn has_messages(contents: Option<&StreamContents>) -> bool {
    contents.is_some_and(|contents| contents.messages > 0)
}

fn part_sequences(headers: Option<&HeaderMap>) -> impl Iterator<Item = u64> {
    let list = headers.and_then(|headers| headers.get(PARTS_HEADER)).map_or("", |value| value.as_str());
    list.split(' ').flat_map(str::parse)
}
