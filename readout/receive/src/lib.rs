//! The sources of frames, and the frame builder. Private to `readout`.

mod builder;
mod source;

use readout_api::EngineKind;
pub use source::recorded_files;

/// The engines of this crate.
pub fn engines() -> Vec<EngineKind> {
    vec![
        EngineKind::of::<source::VtpSettings>(),
        EngineKind::of::<source::FileSettings>(),
        EngineKind::of::<source::RunSettings>(),
    ]
}
