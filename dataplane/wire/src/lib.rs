//! VTP, EJFAT and EVIO as checked views over bytes, each with its writer. Private to `readout`.
//!
//! A view is checked when it is made, and then no accessor can fail. Writers emit big-endian words, as
//! the hardware does. Nothing here does I/O.

#![forbid(unsafe_code)]

pub mod aggregate;
pub mod block;
pub mod control;
pub mod datagram;
pub mod dcrb;
pub mod demux;
pub mod hit;
pub mod legacy;
pub mod reassembly;
pub mod scan;
pub mod slice;

mod damage;
mod words;

pub use damage::Damage;
pub use words::{ByteOrder, Words};

/// The frame length that VTP readout lists set.
pub const FRAME_NS: u32 = 65_536;

/// The largest record that a VTP announces in its handshake.
pub const MAX_RECORD_BYTES: usize = 4_196_352;

/// The largest block, compressed or not, that a file may hold.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;
