//! The connection to NATS, with its retries. The submodules hold what the fleet stores in JetStream.

mod blob_store;
mod dead_letters;
mod membership;
mod packet_queues;
mod receiver_checkpoint;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, Event};
use readout_console::log::Level;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::blob_store::{BlobStore, StreamKind};
pub use self::dead_letters::{DeadLetters, SetAsideReason};
pub use self::membership::{Member, Membership, Role, takers};
pub use self::packet_queues::{
    Application, LEASE_RENEWAL_PERIOD, LeasedPacket, NEW_QUEUES_SUBJECT, Queue, QueueConsumer,
};
pub use self::receiver_checkpoint::Checkpoint;
use crate::Servers;
use crate::rate_limited_log::Reporter;

/// How long to wait for a connection, or for a reply from JetStream.
const TIMEOUT: Duration = Duration::from_secs(4);
/// The time between pings. When a server misses a few, the client switches to another server.
const PING_PERIOD: Duration = Duration::from_secs(2);
/// The pause before a failed request is retried.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A failure is reported only after it has lasted this long, so that a leader election causes no alarm.
const REPORT_DELAY: Duration = Duration::from_secs(8);

/// A connection to the NATS servers that reconnects by itself. Clones share the connection.
#[derive(Clone)]
pub struct Broker {
    pub client: Client,
    jetstream: jetstream::Context,
    pub reporter: Reporter,
}

impl Broker {
    /// Connects, or fails if no server answers now.
    pub async fn connect(servers: &Servers, reporter: &Reporter) -> Result<Self> {
        let event_reporter = reporter.clone();
        let was_connected = AtomicBool::new(false);
        let on_event = move |event| {
            match event {
                Event::Connected if was_connected.swap(true, Ordering::Relaxed) => {
                    event_reporter.report(Level::Info, "is connected to a NATS server again")
                }
                Event::Disconnected => {
                    event_reporter.report(Level::Warning, "lost the NATS server, and is trying again")
                }
                Event::ServerError(error) => {
                    event_reporter.report(Level::Warning, format_args!("error from the NATS server: {error}"))
                }
                _ => {}
            }
            std::future::ready(())
        };
        let options = servers.options().await?.name("readout").event_callback(on_event);
        let options = options.ping_interval(PING_PERIOD).connection_timeout(TIMEOUT);
        let options =
            options.reconnect_delay_callback(|tries| RETRY_PAUSE * tries.saturating_sub(1).min(4) as u32);
        let client = options.connect(servers.addresses()).await;
        // The error's chain of causes is dropped, because it only repeats the message.
        let client = client.map_err(|error| anyhow::anyhow!("cannot connect to {servers}: {error}"))?;
        ensure!(client.server_info().jetstream, "{servers} has no JetStream; start nats-server with -js");
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(TIMEOUT);
        Ok(Self { client, jetstream, reporter: reporter.clone() })
    }

    /// Tries to connect until a server answers, and reports the failures.
    pub async fn connect_with_retry(servers: &Servers, reporter: &Reporter) -> Self {
        loop {
            match Self::connect(servers, reporter).await {
                Ok(broker) => return broker,
                Err(error) => reporter.report(Level::Alarm, format_args!("{error:#}; still trying")),
            }
            tokio::time::sleep(4 * RETRY_PAUSE).await;
        }
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// Repeats `attempt` until it succeeds, since servers may restart. `action` describes the attempt in
    /// reports of failure. A caller that cannot wait for ever must drop this future.
    pub async fn retry<T, F: Future<Output = Result<T>>>(&self, action: &str, attempt: impl Fn() -> F) -> T {
        let start = Instant::now();
        loop {
            // No attempt is made while disconnected: the client would buffer them all, and send them on
            // reconnecting.
            match if self.is_connected() { Some(attempt().await) } else { None } {
                Some(Ok(value)) => return value,
                _ if start.elapsed() < REPORT_DELAY => {}
                Some(Err(error)) => {
                    self.reporter.report(Level::Alarm, format_args!("cannot {action} yet: {error}"))
                }
                None => self.reporter.report(Level::Alarm, "no NATS server answers; still trying"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Sends a raw request to JetStream's API. This is for operations that the client library lacks, or for
    /// which it hides the server's error code.
    async fn request_api<T: DeserializeOwned>(&self, subject: String, request: Value) -> Result<T> {
        match self.jetstream.request(subject, &request).await.context("JetStream does not answer")? {
            Response::Ok(answer) => Ok(answer),
            Response::Err { error } => Err(error.into()),
        }
    }

    /// Sends whatever is still in the client's buffer, waiting at most 2 s.
    pub async fn flush(&self) {
        let _ = tokio::time::timeout(PING_PERIOD, self.client.flush()).await;
    }
}

/// Converts the server's "stream not found" and "no message found" errors to `None`.
fn none_if_absent<T>(result: Result<T>) -> Result<Option<T>> {
    const ABSENT: [ErrorCode; 2] = [ErrorCode::STREAM_NOT_FOUND, ErrorCode::NO_MESSAGE_FOUND];
    match result {
        Err(error) if code_of(&error).is_some_and(|code| ABSENT.contains(&code)) => Ok(None),
        result => result.map(Some),
    }
}

fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().map(jetstream::Error::error_code)
}
