//! The batches that travel between engines. Hits stay in the bytes that came off the wire for as long as
//! nothing changes them.
#![allow(missing_docs)]

pub mod detector;

mod address;
mod events;
mod frames;
mod hits;
mod members;
mod place;
mod quiet_edge;
mod sorted_hits;
mod state;
mod stray;

pub use address::{Address, Directory, Input};
pub use events::{Event, Events, Found, NO_ID, Origin};
pub use frames::{Frame, Frames, Slice};
pub use hits::{Bank, Hit, HitFrame, Hits};
pub use members::Members;
pub use place::{FileId, Place};
pub use quiet_edge::is_quiet;
use readout_runtime::DataType;
pub use sorted_hits::SortedHit;
pub use state::State;
pub use stray::Stray;

/// The type of [`Frames`].
pub const FRAMES: DataType = DataType::of::<Frames>();
/// The type of [`Hits`].
pub const HITS: DataType = DataType::of::<Hits>();
/// The type of [`Events`].
pub const EVENTS: DataType = DataType::of::<Events>();
