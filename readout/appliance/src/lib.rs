//! A running graph: its configuration, control, status and the records of its runs. Private to `readout`.
#![allow(missing_docs)]

pub mod alarms;
pub mod components;
pub mod config;
pub mod control;
pub mod exit;
pub mod monitor;
pub mod outputs;
pub mod placement;
pub mod runs;
pub mod service;
pub mod session;
pub mod status;
pub mod totals;
