//! The command line's use of the fleet, in builds with and without the `fleet` feature.

#[cfg(feature = "fleet")]
mod offload_actor;
#[cfg(feature = "fleet")]
mod status_and_results_client;
#[cfg(not(feature = "fleet"))]
mod stubs_without_feature;

#[cfg(feature = "fleet")]
pub use readout_fleet::bridges;

#[cfg(feature = "fleet")]
pub use self::offload_actor::Job;
#[cfg(feature = "fleet")]
pub use self::status_and_results_client::CLIENT;
#[cfg(not(feature = "fleet"))]
pub use self::stubs_without_feature::{CLIENT, Job, bridges};
