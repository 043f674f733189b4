//! A running graph: its configuration, control, status and the records of its runs. Private to `readout`.
#![allow(missing_docs)]

pub mod alarms;
pub mod components;
pub mod config;
pub mod control;
pub mod exit;
pub mod output_files;
pub mod periodic_log;
pub mod placement;
pub mod process_setup;
pub mod runs;
pub mod session;
pub mod status;
pub mod systemd;
pub mod totals;
