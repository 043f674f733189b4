//! The batches of frames, hits and events that pass between engines, and the detector's channel map.
//!
//! Hits stay in the bytes that came off the wire until an engine changes them.
//!
//! The root crate exports the types that users' engines need. Methods and fields that
//! only the built-in engines use are `#[doc(hidden)]`, and are not part of the public interface.

pub mod channel_map;

mod address_map;
mod channel_address;
mod channel_selection;
mod column;
mod event_batch;
mod event_member_lookup;
mod event_routing_state;
mod frame_batch;
mod hit;
mod hit_batch;
mod location_for_messages;
mod merge_inputs_by_frame;
mod packed_sortable_hit;
mod parent_hit_batches;
mod safe_split_points;
mod stray_slice_reason;

pub use address_map::AddressMap;
pub use channel_address::{Address, PackedAddress};
pub use channel_selection::ChannelPattern;
pub use column::{Cell, Column, ColumnKind, Number};
pub use event_batch::{AcwecSink, Event, Events, NO_ID};
pub use event_member_lookup::Members;
pub use event_routing_state::State;
pub use frame_batch::{Frame, Frames, Slice};
pub use hit::{DcrbHit, Hit};
pub use hit_batch::{Bank, HitFrame, Hits, append_words_if};
pub use location_for_messages::{FileId, Location};
pub use packed_sortable_hit::SortedHit;
pub use parent_hit_batches::ParentHits;
use readout_runtime::DataType;
pub use safe_split_points::is_quiet_edge;
pub use stray_slice_reason::StrayReason;

/// Identifies [`Frames`] as the input or output of an engine.
pub const FRAMES: DataType = DataType::of::<Frames>();
/// Identifies [`Hits`] as the input or output of an engine.
pub const HITS: DataType = DataType::of::<Hits>();
/// Identifies [`Events`] as the input or output of an engine.
pub const EVENTS: DataType = DataType::of::<Events>();
