//! Parsers and writers for the VTP, EJFAT and EVIO formats. Private to `readout`.
//!
//! A parser returns a view over the caller's bytes. The view is validated when it is made, so no accessor can
//! fail. Writers emit big-endian words, as the hardware does. Nothing here does I/O.

#![forbid(unsafe_code)]

pub mod aggregated_frame;
pub mod block_headers;
pub mod control_event;
pub mod datagram_headers;
pub mod demux_by_sender;
pub mod drift_chamber_hits;
pub mod hit_word;
pub mod legacy_vtp_format;
pub mod slice_scanner;
pub mod time_slice;
pub mod udp_reassembly;

mod damage_kinds;
mod endian_words;

pub use damage_kinds::Damage;
pub use endian_words::{ByteOrder, Words};

/// The default length of a frame. It is the length that CODA's readout lists configure on a VTP.
pub const FRAME_NS: u32 = 65_536;

/// The largest size of a link's record, which is the limit that a VTP announces in its handshake.
pub const MAX_RECORD_BYTES: usize = 4_196_352;

/// The largest block, compressed or not, that a file may hold.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;
