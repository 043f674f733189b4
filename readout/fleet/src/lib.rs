//! The fleet: processing on many machines, with self-routing packets (the PUMPKIN model) on NATS JetStream.
//! Private to `readout`.
//!
//! A [`packet`] holds data, an [`automaton`], code and a state. The state and the automaton determine the
//! queues that the packet goes to next, and a [`worker`] takes packets from the queues whose functions it
//! offers. A [`bridge`] connects a local graph to an automaton's start state or to one of its final states.
//! Everything that is stored or shared goes through [`nats`].

mod appliance_group_totals;
mod automaton;
mod bridge;
mod nats;
mod nats_server_urls;
mod one_off_requests;
mod packet;
mod rate_limited_log;
mod size_limited_file_read;
mod status;
mod wasm;
mod worker;

pub use self::appliance_group_totals::{PostedResults, ResultsPublisher};
pub use self::bridge::bridges;
pub use self::nats_server_urls::Servers;
pub use self::one_off_requests::{delete_streams, probe};
pub use self::status::FleetStatus;
pub use self::wasm::WasmLimits;
pub use self::worker::{OfferedFunctions, WorkerNode};

type Table = serde_json::Map<String, serde_json::Value>;

/// Returns an id that is unique across all fleets. Later ids are greater, provided that the hosts' clocks
/// agree.
pub fn unique_id() -> u128 {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    let random =
        ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the kernel gives random bytes");
    now.as_micros() << 64 | u128::from(u64::from_le_bytes(random.expose()))
}

fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Runs `work` to completion on this thread, in a new tokio runtime.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // Idle threads are kept, because a user's program is killed when the thread that started it ends.
    let runtime = builder.enable_all().thread_keep_alive(std::time::Duration::from_secs(1 << 30)).build()?;
    let result = runtime.block_on(work);
    // Shutting down in the background avoids waiting for an engine that has hung.
    runtime.shutdown_background();
    result
}
