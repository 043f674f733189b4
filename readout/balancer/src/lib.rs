//! A source's membership of an EJFAT load balancer, which sends nothing to a receiver that has not
//! registered. Private to `readout`.

mod control_plane;
mod membership;
mod receiver_address;
mod uri;

pub use membership::Membership;
pub use receiver_address::check_endpoints;
pub use uri::Uri;
