//! PUMPKIN's self-routing packets, on NATS JetStream. Private to `readout`.
//!
//! A [`packet`] is data, an [`automaton`], code and a state. The state and the automaton name the queues that it
//! goes to next, and a [`node`] takes from the queues whose functions it offers. A [`bridge`] joins a local graph to
//! the start of such a journey, or to its end. All that is stored or shared is left to [`nats`].

mod automaton;
mod bridge;
mod code;
mod nats;
mod node;
mod packet;
mod reporter;
mod survey;
mod tally;

pub use self::bridge::bridges;
pub use self::code::WasmLimits;
pub use self::nats::Servers;
pub use self::node::{OfferedFunctions, WorkerNode};
pub use self::survey::{FleetStatus, delete_streams, probe};
pub use self::tally::{PostedResults, ResultsPublisher};

type Table = serde_json::Map<String, serde_json::Value>;

/// A number that nothing else in any fleet has. Later ones are greater, as far as clocks agree.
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

/// Runs `work` on this thread.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // A user's program is killed when the thread that started it ends.
    let runtime = builder.enable_all().thread_keep_alive(std::time::Duration::from_secs(1 << 30)).build()?;
    let result = runtime.block_on(work);
    // An engine that has hung is not waited for.
    runtime.shutdown_background();
    result
}
