//! The command line's use of the fleet, in builds with and without the `fleet` feature.

#[cfg(feature = "fleet")]
mod client;
#[cfg(feature = "fleet")]
mod job;
#[cfg(not(feature = "fleet"))]
mod not_built;

#[cfg(feature = "fleet")]
pub use readout_fleet::bridges;

#[cfg(feature = "fleet")]
pub use self::client::CLIENT;
#[cfg(feature = "fleet")]
pub use self::job::Job;
#[cfg(not(feature = "fleet"))]
pub use self::not_built::{CLIENT, Job, bridges};
