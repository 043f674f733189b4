//! End-to-end tests. Each runs the built binaries as a user would, and compares their output with what was
//! sent.

mod af_xdp;
mod alarms;
mod argument_and_graph_checks;
mod beam_test_analysis;
mod bench_command;
mod channel_map;
mod columns_and_histograms;
mod connection_floods;
mod control_responsiveness;
mod ctl_commands;
mod decode_real_samples;
mod detector_and_spectrum_panels;
mod doctor;
mod et_sink;
mod event_ids;
mod event_recorder;
mod expected_links_and_counter_skew;
#[cfg(feature = "fleet")]
mod fleet;
mod graph_editor;
mod graph_routing;
mod helpers;
mod hw_sim_calorimeter_response;
mod import_command;
mod input_file_formats;
#[cfg(feature = "kafka")]
mod kafka;
mod limits_of_live_changes;
#[cfg(feature = "ejfat")]
mod load_balancer;
mod merge_overlap_check;
mod metrics_and_top;
mod mistyped_settings;
mod output_file_safety;
mod page_after_files_end;
mod parallel_clustering;
mod parts_and_sums_of_runs;
mod pi0_example;
mod radio_imaging;
mod rate_spectrum;
mod rate_spectrum_verdicts;
mod raw_file_holes;
mod receive_threads;
mod record_and_replay;
mod run_completeness;
mod run_conditions;
mod run_on_close;
mod run_rollover;
mod saved_graph;
mod split_input_files;
mod systemd_service;
mod tcp_and_udp_links;
mod trigger_live;
mod trigger_properties;
#[cfg(feature = "fleet")]
mod url_credentials_never_leak;
mod user_engines;
mod view_of_a_run;
mod web_page;

#[cfg(feature = "ejfat")]
#[path = "../support/balancer_stand_in.rs"]
mod balancer_stand_in;
#[path = "../support/et_stand_in.rs"]
mod et_stand_in;
#[cfg(feature = "fleet")]
#[path = "../support/nats_server.rs"]
mod nats;
#[path = "../support/acwec_oracle.rs"]
mod oracle;
#[path = "../support/run_commands.rs"]
mod process;
#[path = "../support/vtp_stream.rs"]
mod stream;
#[path = "../support/simulated_telescope.rs"]
mod telescope;
#[path = "../support/trigger_oracle.rs"]
mod trigger_oracle;

// Every test module imports these with `use crate::*`.
use std::ops::Range;
use std::time::{Duration, Instant};

use helpers::*;
use nix::sys::signal::Signal;
use oracle::Oracle;
use process::{Dir, Ended, Process};
use serde_json::Value;
