//! One-off requests to the NATS servers, for commands that should fail at once if no server answers.

use anyhow::{Context, Result};

use crate::nats::{BlobStore, Broker, StreamKind};
use crate::rate_limited_log::Reporter;
use crate::{Servers, block_on};

/// Connects, runs `request`, and disconnects. Fails at once if no server answers.
pub(crate) fn with_connection<T>(
    servers: &Servers,
    request: impl AsyncFnOnce(&Broker) -> Result<T>,
) -> Result<T> {
    block_on(async {
        let broker = Broker::connect(servers, &Reporter::silent()).await?;
        request(&broker).await.with_context(|| servers.to_string())
    })
}

/// Checks that a server with JetStream accepts our connection.
pub fn probe(servers: &Servers) -> Result<()> {
    with_connection(servers, async |_| Ok(()))
}

/// Deletes any application, archive or group results called `name` from the NATS servers. Returns which of
/// these three kinds existed.
pub fn delete_streams(servers: &Servers, name: &str) -> Result<Vec<&'static str>> {
    with_connection(servers, async |broker| {
        let mut removed = Vec::new();
        for kind in [StreamKind::Application, StreamKind::Archive, StreamKind::GroupResults] {
            removed.extend(BlobStore::new(broker, kind, name).remove().await?.then_some(kind.name()));
        }
        Ok(removed)
    })
}
