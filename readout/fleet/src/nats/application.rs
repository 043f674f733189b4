//! One application's packets on their way: a stream that keeps each until it is acknowledged, and in it a queue for
//! each transition and each final state.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use async_nats::jetstream::{AckKind, Message};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;

use super::{Aisle, Broker, PAUSE, Shelf};
use crate::automaton::Automaton;
use crate::packet::Header;
use crate::sha256;

/// Where nodes hear that there are new queues.
pub const NEWS: &str = "readout.news";

/// A packet goes to another taker if its own has given no sign for this long.
const LEASE: Duration = Duration::from_secs(8);
/// How often a taker gives one.
pub const RENEWAL: Duration = Duration::from_secs(2);
/// How long a request for packets stands.
const PULL: Duration = Duration::from_secs(1);

/// The packets in one state that wait for one function or, in a final state, for a bridge.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Queue {
    pub state: String,
    pub function: Option<String>,
    /// What a node must offer in order to take from it.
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

    /// Its key, with `.`, or its consumer's name, with `+`.
    fn spell(&self, between: &str) -> String {
        Vec::from_iter([&self.state].into_iter().chain(&self.function).chain(&self.need).cloned())
            .join(between)
    }

    fn parse(text: &str, between: char) -> Option<Self> {
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || ['-', '_', between].contains(&character);
        match Vec::from_iter(text.split(between))[..] {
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

/// What is waiting or being worked on.
pub struct Backlog {
    pub bytes: u64,
    pub packets: BTreeMap<Queue, u64>,
}

#[derive(Clone)]
pub struct Application {
    pub name: String,
    pub shelf: Shelf,
}

impl Application {
    pub fn new(broker: &Broker, name: &str) -> Self {
        Self { name: name.to_owned(), shelf: Shelf::new(broker, Aisle::Application, name) }
    }

    /// Makes the stream and these queues, as far as they are not there, and tells the nodes.
    pub async fn establish(&self, queues: &[Queue]) -> Result<()> {
        let Shelf { broker, stream, .. } = &self.shelf;
        self.shelf.create(Config { retention: RetentionPolicy::WorkQueue, ..Config::default() }).await?;
        let known = self.queues().await?;
        for queue in queues.iter().filter(|queue| !known.contains(queue)) {
            let config = pull::Config {
                durable_name: Some(queue.spell("+")),
                filter_subject: self.shelf.subject(&queue.spell(".")),
                ack_wait: LEASE,
                // A bridge holds every packet that is ahead of its turn, and must still get the one that is due.
                max_ack_pending: -1,
                ..pull::Config::default()
            };
            broker.jetstream.create_consumer_on_stream(config, stream).await?;
        }
        Ok(broker.client.publish(NEWS, Bytes::new()).await?)
    }

    pub async fn queues(&self) -> Result<Vec<Queue>> {
        let stream = self.shelf.broker.jetstream.get_stream_no_info(&self.shelf.stream).await?;
        let names: Vec<_> = stream.consumer_names().try_collect().await?;
        Ok(names.iter().filter_map(|name| Queue::parse(name, '+')).collect())
    }

    /// `None` if there is no such application.
    pub async fn backlog(&self) -> Result<Option<Backlog>> {
        let of_queue = |(key, count): (String, u64)| Some((Queue::parse(&key, '.')?, count));
        let stock = self.shelf.stock().await?;
        Ok(stock.map(|stock| Backlog {
            bytes: stock.bytes,
            packets: stock.keys.into_iter().filter_map(of_queue).collect(),
        }))
    }

    /// Returns once each queue that wants this packet's state has a copy.
    pub async fn send(&self, header: &Header, automaton: &Automaton, packet: &Bytes) {
        for queue in Queue::after(&header.state, automaton, &header.needs) {
            let key = queue.spell(".");
            let id = sha256(format!("{:?} {}{key}", header.id, header.path()).as_bytes());
            self.shelf.put(&key, &id, packet.clone()).await;
        }
    }

    pub async fn tap(&self, queue: &Queue) -> Tap {
        let Shelf { broker, stream, .. } = &self.shelf;
        let attempt =
            async || Ok(broker.jetstream.get_consumer_from_stream(queue.spell("+"), stream).await?);
        Tap(broker.persist(&format!("read {stream}"), attempt).await, self.shelf.clone())
    }
}

/// The way out of a queue. Those who take from one share its packets.
pub struct Tap(PullConsumer, Shelf);

impl Tap {
    /// Up to `most` packets, as they come within about a second.
    pub async fn pull(&self, most: usize) -> impl Stream<Item = Taken> {
        let request = async || Ok(self.0.batch().max_messages(most).expires(PULL).messages().await?);
        let messages = self.1.broker.persist("ask for packets", request).await;
        // Whatever went wrong, the remedy is to ask again, though not at once.
        messages.filter_map(async |message| {
            if message.is_err() {
                tokio::time::sleep(PAUSE).await;
            }
            Some(Taken(message.ok()?, self.1.clone()))
        })
    }
}

/// A packet that is ours until we finish with it, or fall silent.
pub struct Taken(Message, Shelf);

impl Taken {
    /// Its place in the stream, and how often it has been taken.
    pub fn history(&self) -> (u64, i64) {
        self.0.info().map_or((0, 1), |info| (info.stream_sequence, info.delivered))
    }

    /// `None` if an earlier taker had all but finished with it.
    pub async fn bytes(&self) -> Option<Bytes> {
        let Self(message, shelf) = self;
        shelf
            .broker
            .persist("read a packet", || shelf.whole(message.headers.as_ref(), &message.payload))
            .await
    }

    pub async fn renew(&self) {
        self.answer(AckKind::Progress).await;
    }

    /// Hands it back, for another try.
    pub async fn release(&self) {
        self.answer(AckKind::Nak(Some(PAUSE))).await;
    }

    /// Takes it off its queue.
    pub async fn finish(&self) {
        let Self(message, shelf) = self;
        shelf.broker.persist("discard a packet", || shelf.discard_parts(message.headers.as_ref())).await;
        self.answer(AckKind::Ack).await;
    }

    /// An answer that is lost only brings the packet round again, as a repeat.
    async fn answer(&self, kind: AckKind) {
        let _ = self.0.ack_with(kind).await;
    }
}
