//! The connection to NATS, and what the fleet keeps there.

mod application;
mod aside;
mod bookmark;
mod roll;
mod servers;
mod shelf;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, Event};
use readout_console::log::Level;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::application::{Application, NEWS, Queue, RENEWAL, Taken, Tap};
pub use self::aside::{Aside, Reason};
pub use self::bookmark::Bookmark;
pub use self::roll::{Member, Role, Roll};
pub use self::servers::Servers;
pub use self::shelf::{Aisle, Shelf};
use crate::reporter::Reporter;

/// How long an answer may take.
const TIMEOUT: Duration = Duration::from_secs(4);
/// A server that misses a few of these is left for another.
const PING: Duration = Duration::from_secs(2);
/// The pause between tries.
const PAUSE: Duration = Duration::from_millis(250);
/// A failure that lasts no longer than an election is not worth a line.
const QUIET: Duration = Duration::from_secs(8);

/// A connection that mends itself. Clones share it.
#[derive(Clone)]
pub struct Broker {
    pub client: Client,
    jetstream: jetstream::Context,
    pub reporter: Reporter,
}

impl Broker {
    /// Fails if no server answers now.
    pub async fn connect(servers: &Servers, reporter: &Reporter) -> Result<Self> {
        let own = reporter.clone();
        let was_connected = AtomicBool::new(false);
        let tell = move |event| {
            match event {
                Event::Connected if was_connected.swap(true, Ordering::Relaxed) => {
                    own.report(Level::Info, "has a NATS server again")
                }
                Event::Disconnected => {
                    own.report(Level::Warning, "lost the NATS server, and is trying again")
                }
                Event::ServerError(error) => {
                    own.report(Level::Warning, format_args!("the NATS server says: {error}"))
                }
                _ => {}
            }
            std::future::ready(())
        };
        let options = servers.options().await?.name("readout").event_callback(tell);
        let options = options.ping_interval(PING).connection_timeout(TIMEOUT);
        let options = options.reconnect_delay_callback(|tries| PAUSE * tries.saturating_sub(1).min(4) as u32);
        let client = options.connect(servers.addresses()).await;
        // Its sources only repeat it.
        let client = client.map_err(|error| anyhow::anyhow!("cannot connect to {servers}: {error}"))?;
        ensure!(client.server_info().jetstream, "{servers} has no JetStream; start nats-server with -js");
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(TIMEOUT);
        Ok(Self { client, jetstream, reporter: reporter.clone() })
    }

    /// Waits for a server, and says so.
    pub async fn reach(servers: &Servers, reporter: &Reporter) -> Self {
        loop {
            match Self::connect(servers, reporter).await {
                Ok(broker) => return broker,
                Err(error) => reporter.report(Level::Alarm, format_args!("{error:#}; it goes on trying")),
            }
            tokio::time::sleep(4 * PAUSE).await;
        }
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// Tries until it succeeds. Servers come and go, and whoever cannot wait for ever drops this future.
    pub async fn persist<T, F: Future<Output = Result<T>>>(&self, what: &str, attempt: impl Fn() -> F) -> T {
        let start = Instant::now();
        loop {
            // The client would keep each try, and send them all when it is back.
            match if self.is_connected() { Some(attempt().await) } else { None } {
                Some(Ok(value)) => return value,
                _ if start.elapsed() < QUIET => {}
                Some(Err(error)) => {
                    self.reporter.report(Level::Alarm, format_args!("cannot {what} yet: {error}"))
                }
                None => self.reporter.report(Level::Alarm, "no NATS server answers; it goes on trying"),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Calls JetStream's API, for what the client has no call, or one that loses the server's error.
    async fn ask<T: DeserializeOwned>(&self, subject: String, request: Value) -> Result<T> {
        match self.jetstream.request(subject, &request).await.context("JetStream does not answer")? {
            Response::Ok(answer) => Ok(answer),
            Response::Err { error } => Err(error.into()),
        }
    }

    /// Sends what is still in the client's buffer, unless that takes long.
    pub async fn flush(&self) {
        let _ = tokio::time::timeout(PING, self.client.flush()).await;
    }
}

/// Makes `None` of the server's answer that something is not there.
fn found<T>(result: Result<T>) -> Result<Option<T>> {
    const ABSENT: [ErrorCode; 2] = [ErrorCode::STREAM_NOT_FOUND, ErrorCode::NO_MESSAGE_FOUND];
    match result {
        Err(error) if code_of(&error).is_some_and(|code| ABSENT.contains(&code)) => Ok(None),
        result => result.map(Some),
    }
}

fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().map(jetstream::Error::error_code)
}
