//! `readout bench`: measures the appliance's latency and highest loss-free rate against the emulator.
//! docs/latency.md gives the method.

mod clock_sync;
pub mod host_info;
pub mod latency;
pub mod max_rate;
mod network;
mod receive_path;
mod reference_loops;
pub mod remote_sender;
pub mod report;
mod sender;
mod setup;
mod threads;
mod trial;

use std::time::Duration;

pub use self::network::Network;
pub use self::receive_path::ReceivePath;
pub use self::sender::Load;
pub use self::setup::Setup;

/// The length of one frame.
const FRAME: Duration = Duration::from_nanos(readout_wire::FRAME_NS as u64);
