//! The batches that travel between the built-in engines. None holds a copy of a hit: all refer to the
//! bytes as they came off the wire.

mod events;
mod frames;
mod hits;

pub use events::Events;
pub(crate) use frames::Slice;
pub use frames::{Frame, Frames};
pub(crate) use hits::{Bank, DecodedFrame};
pub use hits::{DcrbHit, Hit, Hits};
pub use readout_kernels::acwec::Event;
