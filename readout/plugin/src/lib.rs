//! Users' engines: those written in Rust, and programs in other languages. Private to `readout`.

pub mod checked_engine_output;
pub mod engine_file_hashes;
pub mod in_process_rust_engine;

mod engine_input_types;
mod join_window_outputs;
mod process;
mod split_hits_at_gaps;
mod windowed_engine;

use readout_api::EngineKind;

pub use self::process::run_to_end;

/// The engines of this crate.
pub fn engines() -> Vec<EngineKind> {
    vec![EngineKind::of::<process::ProcessSettings>()]
}
