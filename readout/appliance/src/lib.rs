//! The appliance: the configuration, control and status of a running graph, and the manifests of its runs.
//! Private to `readout`.

pub mod alarms;
pub mod config;
pub mod exit_codes;
pub mod operator_commands;
pub mod output_files;
pub mod process_setup;
pub mod runs;
pub mod session;
pub mod stall_and_loss_log;
pub mod status;
pub mod supplied_components;
pub mod systemd;
pub mod thread_placement;
pub mod totals;
