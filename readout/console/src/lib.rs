//! What the program prints: the log on standard error, and results on standard output. Private to `readout`.

pub mod log;
mod log_severity;
pub mod rate_limit;
pub mod redact_credentials;
pub mod stdout;
pub mod strip_control_characters;
pub mod text_table;
