//! The batches of frames, hits and events that pass between engines, and the detector's channel map.
//!
//! Hits stay in the bytes that came off the wire until an engine changes them.
//!
//! The root crate exports [`Hit`], [`Hits`], [`Event`], [`Events`] and [`Members`]. Methods and fields that
//! only the built-in engines use are `#[doc(hidden)]`, and are not part of the public interface.

pub mod detector;

mod address_map;
mod channel_address;
mod data_location;
mod event;
mod event_batch;
mod event_members;
mod event_state;
mod frame_batch;
mod hit;
mod hit_batch;
mod parent_hits;
mod quiet_batch_edge;
mod sorted_hit;
mod splice_by_frame;
mod stray_reason;

pub use address_map::AddressMap;
pub use channel_address::{Address, PackedAddress};
pub use data_location::{FileId, Location};
pub use event::{Event, NO_ID};
pub use event_batch::{AcwecSink, Events};
pub use event_members::Members;
pub use event_state::State;
pub use frame_batch::{Frame, Frames, Slice};
pub use hit::{DcrbHit, Hit};
pub use hit_batch::{Bank, HitFrame, Hits};
pub use parent_hits::ParentHits;
pub use quiet_batch_edge::is_quiet_edge;
use readout_runtime::DataType;
pub use sorted_hit::SortedHit;
pub use stray_reason::StrayReason;

/// Identifies [`Frames`] as the input or output of an engine.
pub const FRAMES: DataType = DataType::of::<Frames>();
/// Identifies [`Hits`] as the input or output of an engine.
pub const HITS: DataType = DataType::of::<Hits>();
/// Identifies [`Events`] as the input or output of an engine.
pub const EVENTS: DataType = DataType::of::<Events>();
