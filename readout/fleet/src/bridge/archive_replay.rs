//! The `fleet-archive` engine, which writes packets to a permanent NATS stream, and the `fleet-replay`
//! engine, which reads them back any number of times.

use std::sync::Arc;

use anyhow::{Context as _, ensure};
use async_nats::jetstream::stream::Config;
use readout_api::data_lineage::Origin;
use readout_api::{Context, Hosting, Plan, SettingError, Settings};
use readout_codec::BatchType;
use readout_console::log::Level;
use readout_runtime::{AnyEngine, DataType, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::check_name;
use super::nats_thread::IoContext;
use super::packet_builder::{Outbox, PacketBuilder};
use super::packet_reader::{PacketReader, StopCondition};
use super::received_packet_channel::Inbox;
use super::reorder_packets::Sequencer;
use crate::Servers;
use crate::automaton::{Automaton, CompiledAutomaton};
use crate::nats::{BlobStore, StreamKind};
use crate::packet::Packet;

/// The name of the only state in an archive's automaton. It is also the key under which the archive's packets
/// are stored.
const ARCHIVE_STATE: &str = "kept";

/// The types of data that can be archived. All other types can be computed again from these.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ArchivedType {
    Hits,
    Visibilities,
}

impl From<ArchivedType> for BatchType {
    fn from(archived: ArchivedType) -> Self {
        match archived {
            ArchivedType::Hits => Self::Hits,
            ArchivedType::Visibilities => Self::Visibilities,
        }
    }
}

/// Appends its input to an archive on the servers, which stays until `readout fleet drop` deletes it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ArchiveSettings {
    /// The NATS servers' URLs, such as `nats://host:4222`, separated by commas.
    nats: Servers,
    /// The archive's name.
    name: String,
    /// The type of data in the archive: `hits` or `visibilities`.
    takes: ArchivedType,
}

impl Settings for ArchiveSettings {
    const ENGINE: &str = "fleet-archive";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.fleet_servers = Some(self.nats.urls());
        plan.takes = vec![BatchType::from(self.takes).data()];
        plan.hosting = Hosting::Shedding;
        plan.exports = true;
        check_name("name", &self.name)
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let Self { name, takes, .. } = self;
        let table = json!({
            "application": name,
            "states": [ARCHIVE_STATE],
            "start": ARCHIVE_STATE,
            "final": ARCHIVE_STATE,
            "takes": takes,
        });
        let compiled =
            CompiledAutomaton::new(Automaton::new(&serde_json::from_value(table)?)?, Vec::new(), &[])?;
        let name = Arc::<str>::from(name.as_str());
        PacketBuilder::open(&compiled, &self.nats, context, async move |io, outbox| {
            write_archive(&name, io, outbox).await
        })
    }
}

async fn write_archive(name: &str, io: &IoContext, mut outbox: Outbox) {
    let store = BlobStore::new(&io.connect().await, StreamKind::Archive, name);
    io.wait(store.broker.retry("make the archive", || store.create(Config::default()))).await;
    while let Some((header, packet)) = outbox.next(store.message_bytes()).await {
        io.count(packet.len());
        io.wait(store.put(ARCHIVE_STATE, &format!("{:x}.{}", header.id.job, header.id.sequence), packet))
            .await;
    }
}

/// Reads an archive from its beginning, run by run.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReplaySettings {
    /// The NATS servers' URLs, such as `nats://host:4222`, separated by commas.
    nats: Servers,
    /// The archive's name.
    name: String,
    /// The type of data in the archive: `hits` or `visibilities`.
    gives: ArchivedType,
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
        let batch_type = self.gives.into();
        PacketReader::open(
            batch_type,
            StopCondition::InputEndsOrGraphStops,
            None,
            &self.nats,
            context,
            async move |io, inbox| replay(&name, batch_type, io, &inbox).await,
        )
    }
}

async fn replay(name: &str, batch_type: BatchType, io: &IoContext, inbox: &Inbox) -> anyhow::Result<()> {
    let store = BlobStore::new(&io.connect().await, StreamKind::Archive, name);
    let mut sequencer = Sequencer::default();
    let mut sequence = 0;
    let mut is_complete = false;
    while let Some((next, bytes)) =
        io.wait(store.broker.retry("read the archive", || store.next(ARCHIVE_STATE, sequence))).await
    {
        let packet =
            Packet::read(&bytes).with_context(|| format!("message {next} of the archive `{name}`"))?;
        ensure!(
            packet.header.batch_type == batch_type,
            "the archive `{name}` holds {}",
            packet.header.batch_type.data().name
        );
        sequence = next;
        is_complete = packet.header.is_last;
        io.count(bytes.len());
        sequencer.insert(packet.header.id, String::new(), 1, packet);
        // Packets are archived in order, so a missing one will never arrive.
        if let Some(ordered) = sequencer.next(true)
            && !inbox.send(ordered).await
        {
            return Ok(());
        }
    }
    ensure!(sequence > 0, "there is no archive named `{name}`; `readout fleet` lists them");
    if !is_complete {
        io.reporter.report(Level::Warning, format_args!("the writer of `{name}` has not finished"));
    }
    Ok(())
}
