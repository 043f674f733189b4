//! An application's packet queues. One JetStream stream keeps each packet until it is acknowledged, and has a
//! queue for each transition and each final state.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use async_nats::jetstream::{AckKind, Message};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;

use super::{BlobStore, Broker, RETRY_PAUSE, StreamKind};
use crate::automaton::Automaton;
use crate::packet::Header;
use crate::sha256;

/// The subject on which workers are notified of new queues.
pub const NEW_QUEUES_SUBJECT: &str = "readout.news";

/// The server gives a packet to another node if its holder has not renewed the lease for this long.
const LEASE: Duration = Duration::from_secs(8);
/// How often a worker renews the lease on a packet that it is processing.
pub const LEASE_RENEWAL_PERIOD: Duration = Duration::from_secs(2);
/// How long the server keeps a pull request open while it has no packets.
const PULL_EXPIRY: Duration = Duration::from_secs(1);

/// Identifies a queue: the packets in one state that wait for one function or, in a final state, for a
/// receiver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Queue {
    pub state: String,
    pub function: Option<String>,
    /// The name (an engine's, with any hash of its code) that a worker must offer in order to take packets
    /// from this queue.
    pub need: Option<String>,
}

impl Queue {
    pub fn of_final(state: &str) -> Self {
        Self { state: state.to_owned(), function: None, need: None }
    }

    /// The queues that each get a copy of a packet in `state`.
    pub fn after(state: &str, automaton: &Automaton, needs: &BTreeMap<String, String>) -> Vec<Self> {
        let routes = automaton.leaving(state).map(|transition| Self {
            state: state.to_owned(),
            function: Some(transition.by.clone()),
            need: needs.get(&transition.by).cloned(),
        });
        routes.chain(automaton.is_final(state).then(|| Self::of_final(state))).collect()
    }

    /// Joins the fields `state`, `function` and `need` with `separator`. With `.` the result is the queue's
    /// key in NATS subjects, and with `+` it is the name of the queue's NATS consumer.
    fn joined(&self, separator: &str) -> String {
        Vec::from_iter([&self.state].into_iter().chain(&self.function).chain(&self.need).cloned())
            .join(separator)
    }

    fn parse(text: &str, separator: char) -> Option<Self> {
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || ['-', '_', separator].contains(&character);
        match Vec::from_iter(text.split(separator))[..] {
            _ if !text.chars().all(is_plain) => None,
            [state] => Some(Self::of_final(state)),
            [state, function, need] => Some(Self {
                function: Some(function.to_owned()),
                need: Some(need.to_owned()),
                ..Self::of_final(state)
            }),
            _ => None,
        }
    }
}

/// An application's packets that are queued or being processed.
pub struct Backlog {
    pub bytes: u64,
    pub packets: BTreeMap<Queue, u64>,
}

/// A handle on one application's NATS stream and queues.
#[derive(Clone)]
pub struct Application {
    pub name: String,
    pub store: BlobStore,
}

impl Application {
    pub fn new(broker: &Broker, name: &str) -> Self {
        Self { name: name.to_owned(), store: BlobStore::new(broker, StreamKind::Application, name) }
    }

    /// Creates the application's NATS stream and any of `queues` that do not exist yet, and notifies the
    /// workers.
    pub async fn create_queues(&self, queues: &[Queue]) -> Result<()> {
        let BlobStore { broker, stream, .. } = &self.store;
        self.store.create(Config { retention: RetentionPolicy::WorkQueue, ..Config::default() }).await?;
        let known = self.queues().await?;
        for queue in queues.iter().filter(|queue| !known.contains(queue)) {
            let config = pull::Config {
                durable_name: Some(queue.joined("+")),
                filter_subject: self.store.subject(&queue.joined(".")),
                ack_wait: LEASE,
                // Unacknowledged packets are not limited: a receiver holds packets that came early without
                // acknowledging them, and must still get the packet that it is waiting for.
                max_ack_pending: -1,
                ..pull::Config::default()
            };
            broker.jetstream.create_consumer_on_stream(config, stream).await?;
        }
        Ok(broker.client.publish(NEW_QUEUES_SUBJECT, Bytes::new()).await?)
    }

    pub async fn queues(&self) -> Result<Vec<Queue>> {
        let stream = self.store.broker.jetstream.get_stream_no_info(&self.store.stream).await?;
        let names: Vec<_> = stream.consumer_names().try_collect().await?;
        Ok(names.iter().filter_map(|name| Queue::parse(name, '+')).collect())
    }

    /// Returns the backlog, or `None` if the application's NATS stream does not exist.
    pub async fn backlog(&self) -> Result<Option<Backlog>> {
        let of_queue = |(key, count): (String, u64)| Some((Queue::parse(&key, '.')?, count));
        let contents = self.store.contents().await?;
        Ok(contents.map(|contents| Backlog {
            bytes: contents.bytes,
            packets: contents.keys.into_iter().filter_map(of_queue).collect(),
        }))
    }

    /// Stores a copy of the packet in each queue for its state, retrying until all are stored.
    pub async fn send(&self, header: &Header, automaton: &Automaton, packet: &Bytes) {
        for queue in Queue::after(&header.state, automaton, &header.needs) {
            let key = queue.joined(".");
            let id = sha256(format!("{:?} {}{key}", header.id, header.path()).as_bytes());
            self.store.put(&key, &id, packet.clone()).await;
        }
    }

    pub async fn consumer(&self, queue: &Queue) -> QueueConsumer {
        let BlobStore { broker, stream, .. } = &self.store;
        let attempt =
            async || Ok(broker.jetstream.get_consumer_from_stream(queue.joined("+"), stream).await?);
        let consumer = broker.retry(&format!("read {stream}"), attempt).await;
        QueueConsumer { consumer, store: self.store.clone() }
    }
}

/// Takes packets from one queue. Each packet goes to only one of the queue's consumers.
pub struct QueueConsumer {
    consumer: PullConsumer,
    store: BlobStore,
}

impl QueueConsumer {
    /// Requests up to `most` packets, and yields those that arrive within about a second.
    pub async fn pull(&self, most: usize) -> impl Stream<Item = LeasedPacket> {
        let request =
            async || Ok(self.consumer.batch().max_messages(most).expires(PULL_EXPIRY).messages().await?);
        let messages = self.store.broker.retry("ask for packets", request).await;
        // After any error the caller pulls again, so the pause keeps it from spinning.
        messages.filter_map(async |message| {
            if message.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Some(LeasedPacket { message: message.ok()?, store: self.store.clone() })
        })
    }
}

/// A packet taken from a queue. The server gives it to another node unless we acknowledge it or keep renewing
/// the lease.
pub struct LeasedPacket {
    message: Message,
    store: BlobStore,
}

impl LeasedPacket {
    /// The packet's sequence number in the JetStream stream.
    pub fn stream_sequence(&self) -> u64 {
        self.message.info().map_or(0, |info| info.stream_sequence)
    }

    /// How many times the server has delivered the packet, this time included.
    pub fn deliveries(&self) -> i64 {
        self.message.info().map_or(1, |info| info.delivered)
    }

    /// Reads the whole packet. Returns `None` if a node that held the packet earlier deleted the packet's
    /// parts, but stopped before acknowledging it.
    pub async fn bytes(&self) -> Option<Bytes> {
        let Self { message, store } = self;
        store
            .broker
            .retry("read a packet", || store.reassemble(message.headers.as_ref(), &message.payload))
            .await
    }

    pub async fn renew(&self) {
        self.reply(AckKind::Progress).await;
    }

    /// Returns the packet to its queue, to be tried again.
    pub async fn release(&self) {
        self.reply(AckKind::Nak(Some(RETRY_PAUSE))).await;
    }

    /// Deletes the packet's parts and acknowledges it, which removes it from its queue.
    pub async fn acknowledge(&self) {
        let Self { message, store } = self;
        store.broker.retry("discard a packet", || store.discard_parts(message.headers.as_ref())).await;
        self.reply(AckKind::Ack).await;
    }

    /// Tells the server what has become of the packet. Errors are ignored: if the reply is lost, the packet
    /// is delivered again and is recognised as a duplicate.
    async fn reply(&self, kind: AckKind) {
        let _ = self.message.ack_with(kind).await;
    }
}
