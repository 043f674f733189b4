//! `readout bench`: measures the appliance's latency and highest loss-free rate against the emulator.
//! docs/latency.md gives the method.

mod bare_reference_loops;
mod clock_sync;
pub mod host_info;
pub mod latency;
pub mod max_rate;
mod network_choice;
mod receive_path_choice;
pub mod remote_sender_protocol;
pub mod report;
mod run_on_thread;
mod sender;
mod trial;
mod trial_setup;

use std::time::Duration;

pub use self::network_choice::Network;
pub use self::receive_path_choice::ReceivePath;
pub use self::sender::Load;
pub use self::trial_setup::Setup;

/// The length of one frame.
const FRAME: Duration = Duration::from_nanos(readout_wire::FRAME_NS as u64);
