//! The engines `kafka-sink` and `kafka-source`, which carry batches through a Kafka topic as Arrow IPC.
//! docs/kafka.md defines the messages.

mod client;
mod message;
mod open_sinks;
mod run_names;
mod sink;
mod source;
mod tables;

use readout_api::EngineKind;

/// The Kafka engines.
pub fn engines() -> Vec<EngineKind> {
    vec![EngineKind::of::<sink::SinkSettings>(), EngineKind::of::<source::SourceSettings>()]
}
