//! The engines that turn VTP data into batches of frames. Private to `readout`.
//!
//! | Module | Job |
//! |---|---|
//! | `sources` | the three source engines: live links, any files, and the replay of a recorded run |
//! | `pipeline` | the path from parsed bytes to batches of frames, which the engines share |
//! | `frame_builder` | aligns the links' slices within that path |
//! | `files` | finds the order of a run's files, and reads them as one stream |

mod files;
mod frame_builder;
mod pipeline;
mod sources;

pub use files::{recorded_files, triggered_files};
use readout_api::EngineKind;

/// The engines of this crate.
pub fn engines() -> Vec<EngineKind> {
    vec![
        EngineKind::of::<sources::VtpSourceSettings>(),
        EngineKind::of::<sources::FileSourceSettings>(),
        EngineKind::of::<sources::RunSourceSettings>(),
    ]
}
