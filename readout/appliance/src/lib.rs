//! The appliance: the configuration, control and status of a running graph, and the manifests of its runs.
//! Private to `readout`.

mod alarm_conditions;
pub mod alarms;
pub mod config;
pub mod disk_space;
pub mod exit_codes;
pub mod graph_file;
pub mod history;
pub mod link_states;
mod live_time;
pub mod loss_log;
mod monitoring_files;
pub mod operator_commands;
pub mod output_files;
pub mod process_setup;
pub mod quantities;
mod recent_counts;
pub mod runs;
pub mod session;
pub mod status;
pub mod supplied_components;
pub mod systemd;
pub mod thread_placement;
pub mod totals;
