//! What the program prints: the log on standard error, and results on standard output. Private to `readout`.

pub mod credentials;
mod level;
pub mod log;
pub mod rate_limit;
pub mod sanitize;
pub mod stdout;
pub mod text_table;
