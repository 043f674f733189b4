//! The `fleet-sink` engine, which sends a graph's data into an automaton's start state.
//!
//! Only the sink applies back-pressure. A worker's output is never refused, so every packet that has entered
//! the fleet can leave it, and no queue can block another. The sink stores one packet at a time, so packets
//! enter the start state's queues in order.

use std::sync::Arc;
use std::time::Duration;

use readout_api::{ColumnUse, Context, EngineKind, Hosting, Plan, SettingError, Settings};
use readout_runtime::{AnyEngine, DataType, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::nats_thread::IoContext;
use super::packet_builder::{Outbox, PacketBuilder};
use super::{AutomatonSetting, queues};
use crate::Servers;
use crate::automaton::CompiledAutomaton;
use crate::nats::{Application, Member, Role};

/// The first pause between checks of a full backlog. The pause doubles after each check.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// The longest pause between checks of a full backlog.
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// Sends its input through the fleet, in packets that follow an automaton.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SinkSettings {
    /// The NATS servers' URLs, such as `nats://host:4222`, separated by commas.
    nats: Servers,
    /// The automaton: the path of its file, relative to the graph's file, or its table.
    #[schemars(extend("anchored" = true))]
    automaton: AutomatonSetting,
    /// Overrides the automaton's `application`. An application can have one sender at a time.
    #[schemars(extend("plain" = true))]
    application: Option<String>,
    /// The sink stops sending while this much of the application's data is queued in the fleet.
    #[serde(default = "backlog_mib")]
    #[schemars(range(min = 1, max = 1_048_576))]
    backlog_mib: u32,
    /// Whether the sink sheds live data when it cannot send. Otherwise it holds up the actors before it.
    #[serde(default = "super::default_true")]
    sheds: bool,
    #[serde(skip)]
    compiled: Option<Arc<CompiledAutomaton>>,
}

fn backlog_mib() -> u32 {
    64
}

impl Settings for SinkSettings {
    const ENGINE: &str = "fleet-sink";
    const TAKES: &[DataType] = &[];
    const GIVES: Option<DataType> = None;

    fn resolve(&mut self, engines: &[EngineKind]) -> std::result::Result<(), SettingError> {
        self.compiled = Some(self.automaton.resolve(self.application.as_ref(), engines)?);
        Ok(())
    }

    fn plan(&self, plan: &mut Plan) -> std::result::Result<(), SettingError> {
        plan.fleet_servers = Some(self.nats.urls());
        let Some(compiled) = self.compiled.clone() else { return Ok(()) };
        plan.takes = vec![compiled.contents[&compiled.automaton.start].batch_type.data()];
        plan.hosting = if self.sheds { Hosting::Shedding } else { Hosting::Writer };
        plan.exports = true;
        plan.routes = Some(compiled.routes(&self.nats, &compiled.automaton.start));
        plan.uses_channel_map = true;
        plan.check_input = Some(Arc::new(move |upstream| {
            let why = "it must have a `detector` with the settings of the `channel-map` before this actor, \
                       or else none if there is none";
            SettingError::unless(upstream.channel_map == compiled.channel_map, "automaton", why)?;
            let declared = &compiled.contents[&compiled.automaton.start].columns;
            let is_same = declared.len() == upstream.columns.len()
                && declared.iter().all(|column| upstream.columns.contains(column));
            let entries =
                upstream.columns.iter().map(|column| format!("{} = \"{}\"", column.name, column.kind.name()));
            let entries = Vec::from_iter(entries).join(", ");
            let why =
                format!("it must list the added columns of these events, as `columns = {{ {entries} }}`");
            SettingError::unless(is_same, "automaton", &why).map(|()| ColumnUse::default())
        }));
        Ok(())
    }

    fn open(&self, context: &Context) -> Result<AnyEngine> {
        let compiled = self.compiled.as_ref().ok_or("it has no automaton")?;
        let limit = u64::from(self.backlog_mib) << 20;
        let for_io_thread = Arc::clone(compiled);
        PacketBuilder::open(compiled, &self.nats, context, async move |io, outbox| {
            deliver(&for_io_thread, limit, io, outbox).await
        })
    }
}

async fn deliver(compiled: &CompiledAutomaton, limit: u64, io: &IoContext, mut outbox: Outbox) {
    let name = &compiled.automaton.application;
    let application = Application::new(&io.connect().await, name);
    let work = async {
        let copies = compiled.automaton.leaving(&compiled.automaton.start).count().max(1);
        let mut room = 0;
        while let Some((header, packet)) = outbox.next(application.store.message_bytes()).await {
            // The sender's last packet ignores the backlog limit, so that stopping need not wait for the
            // backlog to fall.
            if room == 0 && !header.is_last {
                room = io.wait(wait_for_room(&application, limit)).await;
            }
            io.wait(application.send(&header, &compiled.automaton, &packet)).await;
            room = room.saturating_sub((copies * packet.len()) as u64);
            io.count(packet.len());
        }
    };
    io.run_as_member(
        &application,
        &queues(compiled),
        &Member::new(None, Role::Sender, vec![name.clone()]),
        work,
    )
    .await;
}

/// Waits until the backlog is below `limit` bytes, and returns by how many bytes it is below.
async fn wait_for_room(application: &Application, limit: u64) -> u64 {
    let mut pause = FIRST_PAUSE;
    loop {
        let backlog = application.store.broker.retry("see the backlog", || application.backlog()).await;
        if let room @ 1.. = limit.saturating_sub(backlog.map_or(0, |backlog| backlog.bytes)) {
            return room;
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(MAX_PAUSE);
    }
}
