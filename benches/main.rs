//! The benchmarks behind the figures in docs/performance.md. `scripts/bench [NAME...]` runs those named, or
//! all of them.
//!
//! A benchmark times the binaries that users run, or calls the code directly if it measures one algorithm.
//! The results of every timed run are checked.

mod actor_overhead;
mod af_xdp_frame_loss;
mod channel_map_cost;
mod event_finding_baseline;
mod event_finding_speed;
mod example_graphs;
#[cfg(feature = "fleet")]
mod fleet_throughput;
mod imaging;
#[cfg(feature = "fleet")]
#[path = "../tests/support/nats_server.rs"]
mod nats;
#[path = "../tests/support/run_commands.rs"]
mod process;
mod receive_path_speed;
mod recording_speed;
mod spectrum_cost;
mod table_speed;
#[path = "../tests/support/simulated_telescope.rs"]
mod telescope;
mod timing_helpers;
mod whole_crate;

use std::process::ExitCode;

/// Runs a benchmark, prints its table, and returns whether it met its targets.
type Benchmark = fn() -> bool;

fn main() -> ExitCode {
    let all: [(&str, Benchmark); _] = [
        ("cluster", event_finding_speed::cluster),
        ("reference", event_finding_speed::against_reference),
        ("scale", event_finding_speed::scale),
        ("xdp", af_xdp_frame_loss::busy),
        ("line-rate", af_xdp_frame_loss::line_rate),
        ("record", af_xdp_frame_loss::record),
        ("disk", recording_speed::disk),
        ("overload", af_xdp_frame_loss::overload),
        ("record-link", af_xdp_frame_loss::record_link),
        ("crate", whole_crate::from_a_file),
        ("stages", whole_crate::serial_stages),
        ("receive-threads", whole_crate::receive_threads),
        ("desy", af_xdp_frame_loss::desy),
        ("tcp", receive_path_speed::tcp),
        ("paths", receive_path_speed::paths),
        ("chain", actor_overhead::chain),
        ("python", actor_overhead::python),
        ("offsets", channel_map_cost::offsets),
        ("tables", table_speed::hits),
        ("desy-graph", example_graphs::desy),
        ("pi0", example_graphs::pi0),
        ("define", example_graphs::define),
        ("lines", spectrum_cost::lines),
        ("incremental-fft", imaging::incremental_fft),
        ("ducc0", imaging::ducc0),
        ("wsclean", imaging::wsclean),
        ("incremental-w", imaging::incremental_w),
        ("image-size", imaging::size),
        #[cfg(feature = "fleet")]
        ("fleet", fleet_throughput::fleet),
    ];
    let named: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    if let Some(unknown) = named.iter().find(|name| all.iter().all(|(known, _)| known != name)) {
        eprintln!("no benchmark is named {unknown}; there are {}", all.map(|(name, _)| name).join(", "));
        return ExitCode::from(2);
    }
    let chosen = all.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|other| other == name));
    let mut all_met = true;
    for (_, run) in chosen {
        all_met &= run();
    }
    if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
