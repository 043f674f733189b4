//! The batches that travel between engines. Hits stay in the bytes that came off the wire for as long as
//! nothing changes them.
#![allow(missing_docs)]

pub mod detector;

mod address;
mod event_state;
mod events;
mod frames;
mod hits;
mod location;
mod members;
mod quiet_edge;
mod sorted_hits;
mod stray_reason;

pub use address::{Address, AddressMap, PackedAddress};
pub use event_state::State;
pub use events::{AcwecSink, Event, Events, NO_ID, ParentHits};
pub use frames::{Frame, Frames, Slice};
pub use hits::{Bank, Hit, HitFrame, Hits};
pub use location::{FileId, Location};
pub use members::Members;
pub use quiet_edge::is_quiet_edge;
use readout_runtime::DataType;
pub use sorted_hits::SortedHit;
pub use stray_reason::StrayReason;

/// The type of [`Frames`].
pub const FRAMES: DataType = DataType::of::<Frames>();
/// The type of [`Hits`].
pub const HITS: DataType = DataType::of::<Hits>();
/// The type of [`Events`].
pub const EVENTS: DataType = DataType::of::<Events>();
