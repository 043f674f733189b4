//! A running graph: its configuration, control, status and the records of its runs. Private to `readout`.
#![allow(missing_docs)]

pub mod alarms;
pub mod config;
pub mod control;
pub mod exit;
#[cfg_attr(not(feature = "fleet"), path = "fleet/absent.rs")]
pub mod fleet;
pub mod monitor;
pub mod outputs;
pub mod placement;
pub mod runs;
pub mod service;
pub mod session;
pub mod status;
pub mod totals;
