//! The batches that travel between engines. Hits stay in the bytes that came off the wire for as long as
//! nothing changes them.

mod address;
mod events;
mod frames;
mod hits;
mod members;
mod pulses;
mod state;

pub use address::Address;
pub(crate) use address::{Directory, Input};
pub use events::{Event, Events};
pub(crate) use events::{Found, NO_ID, Origin};
pub(crate) use frames::{Frame, Frames, Slice};
pub(crate) use hits::{Bank, HitFrame};
pub use hits::{Hit, Hits};
pub use members::Members;
pub(crate) use pulses::Pulse;
use readout_runtime::DataType;
pub use state::State;

/// The type of [`Frames`].
pub(crate) const FRAMES: DataType = DataType::of::<Frames>();
/// The type of [`Hits`].
pub const HITS: DataType = DataType::of::<Hits>();
/// The type of [`Events`].
pub const EVENTS: DataType = DataType::of::<Events>();
