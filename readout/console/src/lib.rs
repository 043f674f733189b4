//! What the program prints: the log on standard error, and results on standard output. Private to `readout`.
#![allow(missing_docs)]

pub mod credentials;
pub mod log;
pub mod stdout;
pub mod text_table;
