//! Users' engines: those written in Rust, and programs in other languages. Private to `readout`.

pub mod fingerprint;
pub mod output_builder;
pub mod rust_engine;

mod hit_splitter;
mod input_ports;
mod part_assembly;
mod process;
mod window;

use readout_api::EngineKind;

/// The engines of this crate.
pub fn engines() -> Vec<EngineKind> {
    vec![EngineKind::of::<process::ProcessSettings>()]
}
