//! Users' engines: those written in Rust, and programs in other languages. Private to `readout`.
#![allow(missing_docs)]

pub mod fingerprint;
pub mod ports;
pub mod rust_engine;

mod process;
mod splitter;
mod window;

use readout_api::EngineKind;

/// The engines of this crate.
pub fn engines() -> Vec<EngineKind> {
    vec![EngineKind::of::<process::ProcessSettings>()]
}
