//! The sources of frames: live links, files and recorded runs.

mod batcher;
mod clock;
mod file;
mod files;
mod hit_order;
mod intake;
mod keeper;
mod link_list;
mod live;
mod merge;
mod numbering;
mod parts;
mod recorded;
mod run_directory;

pub use file::FileSettings;
pub use live::VtpSettings;
use readout_api::SettingError;
use readout_wire::FRAME_NS;
use readout_wire::hit::TICK_NS;
pub use recorded::RunSettings;
pub use run_directory::recorded_files;

/// The shortest frame that a VTP can be set to, rounded down.
const MIN_FRAME_NS: u32 = 1024;

fn check_frame_ns(frame_ns: u32) -> Result<(), SettingError> {
    SettingError::unless(frame_ns.is_multiple_of(TICK_NS), "frame_ns", "must be a multiple of 4")
}

/// The pool of a source whose builder may hold `buffer_bytes`. The rest is for the batches on their way, and
/// for the ends of pages.
fn pool_bytes(buffer_bytes: usize) -> usize {
    2 * buffer_bytes + (128 << 20)
}

fn frame_ns() -> u32 {
    FRAME_NS
}
