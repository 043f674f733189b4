//! The appliance: the configuration, control and status of a running graph, and the manifests of its runs.
//! Private to `readout`.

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
