//! `fleet-archive` and `fleet-replay`: data in a stream that keeps it, and that can be read again and again.

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use async_nats::jetstream::stream::Config;
use readout_api::lineage::Origin;
use readout_api::{Context, Hosting, Plan, SettingError, Settings};
use readout_codec::BatchType;
use readout_runtime::{AnyEngine, DataType, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::check_name;
use super::ferry::Crossing;
use super::packer::{Outbox, Packer};
use super::sequencer::Sequencer;
use super::unloader::{Inbox, Term, Unloader};
use crate::Servers;
use crate::automaton::{Automaton, Course};
use crate::nats::{Aisle, Shelf};
use crate::packet::Packet;

/// The one state of an archive's packets, and their key.
const KEPT: &str = "kept";

/// What is worth keeping: the data from which the rest can be made again.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Raw {
    Hits,
    Visibilities,
}

impl From<Raw> for BatchType {
    fn from(raw: Raw) -> Self {
        match raw {
            Raw::Hits => Self::Hits,
            Raw::Visibilities => Self::Visibilities,
        }
    }
}

/// Adds its input to a stream on the servers, which keeps it until someone drops it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ArchiveSettings {
    /// The servers, such as `nats://host:4222`, with commas between.
    nats: Servers,
    /// The archive's name.
    name: String,
    /// `hits` or `visibilities`.
    takes: Raw,
}

impl Settings for ArchiveSettings {
    const ENGINE: &str = "fleet-archive";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.fleet_servers = Some(self.nats.urls());
        (plan.takes, plan.hosting, plan.exports) =
            (vec![BatchType::from(self.takes).data()], Hosting::Shedding, true);
        check_name("name", &self.name)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let Self { name, takes, .. } = self;
        let table =
            json!({ "application": name, "states": [KEPT], "start": KEPT, "final": KEPT, "takes": takes });
        let course = Course::new(Automaton::new(&serde_json::from_value(table)?)?, Vec::new(), &[])?;
        let name = Arc::<str>::from(name.as_str());
        Packer::open(&course, &self.nats, context, async move |crossing, outbox| {
            keep(&name, crossing, outbox).await
        })
    }
}

async fn keep(name: &str, crossing: &Crossing, mut outbox: Outbox) {
    let shelf = Shelf::new(&crossing.connect().await, Aisle::Archive, name);
    crossing.wait(shelf.broker.persist("make the archive", || shelf.create(Config::default()))).await;
    while let Some((header, packet)) = outbox.next(shelf.message_bytes()).await {
        crossing.count(packet.len());
        crossing.wait(shelf.put(KEPT, &format!("{:x}.{}", header.id.job, header.id.sequence), packet)).await;
    }
}

/// Gives what an archive holds, run by run from its beginning.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReplaySettings {
    /// The servers, such as `nats://host:4222`, with commas between.
    nats: Servers,
    /// The archive's name.
    name: String,
    /// `hits` or `visibilities`.
    gives: Raw,
}

impl Settings for ReplaySettings {
    const ENGINE: &str = "fleet-replay";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.fleet_servers = Some(self.nats.urls());
        plan.gives = Some(BatchType::from(self.gives).data());
        plan.origins = vec![Origin::Source(format!("{} archived on {}", self.name, self.nats))];
        check_name("name", &self.name)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let name = self.name.clone();
        let freight = self.gives.into();
        Unloader::open((freight, Term::Replay), None, &self.nats, context, async move |crossing, inbox| {
            replay(&name, freight, crossing, &inbox).await
        })
    }
}

async fn replay(name: &str, freight: BatchType, crossing: &Crossing, inbox: &Inbox) -> anyhow::Result<()> {
    let shelf = Shelf::new(&crossing.connect().await, Aisle::Archive, name);
    let mut sequencer = Sequencer::default();
    let mut place = 0;
    let mut is_whole = false;
    while let Some((next, bytes)) =
        crossing.wait(shelf.broker.persist("read the archive", || shelf.next(KEPT, place))).await
    {
        let packet =
            Packet::read(&bytes).with_context(|| format!("message {next} of the archive `{name}`"))?;
        ensure!(
            packet.header.freight == freight,
            "the archive `{name}` holds {}",
            packet.header.freight.data().name
        );
        (place, is_whole) = (next, packet.header.is_last);
        crossing.count(bytes.len());
        sequencer.offer(packet.header.id, String::new(), 1, packet);
        // They were stored in order, so there is nothing to wait for.
        if let Some(turn) = sequencer.next(true)
            && !inbox.give(turn).await
        {
            return Ok(());
        }
    }
    ensure!(place > 0, "there is no archive named `{name}`; `readout fleet` lists them");
    if !is_whole {
        crossing.reporter.report(
            readout_console::log::Level::Warning,
            format_args!("the writer of `{name}` has not finished"),
        );
    }
    Ok(())
}
