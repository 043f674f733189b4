//! The source engines, which output frames: `vtp-source`, `file-source` and `run-source`.

mod common_settings;
mod file_source;
mod run_source;
mod vtp_source;

pub use file_source::FileSourceSettings;
pub use run_source::RunSourceSettings;
pub use vtp_source::VtpSourceSettings;
