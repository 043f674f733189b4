//! An emulator of VTP crates, for tests, benchmarks and the demo. Private to `readout`.
//!
//! Time slices are either generated or replayed from files, and are passed to a [`paced_sender::Sender`]. The
//! sender paces them, injects faults and counts what a receiver should see, which is called the *truth*. An
//! [`output::Output`] then sends them over the network or writes them to a file.

mod calorimeter;
mod fadc;
mod faults;
mod flag_parsers;
mod generate_runs;
mod hit_generator_trait;
mod options;
mod output;
mod overwrite_guard;
mod paced_sender;
mod pi0;
mod replay;
mod send_times;
mod truth_totals;
mod workload;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches};
pub use options::Options;
use readout_files::output::Replacement;
pub use send_times::SendTimes;
pub use truth_totals::Truth;
pub use workload::Workload;

/// Runs the `hw-sim` command with the process's arguments.
pub fn main() -> ExitCode {
    let matches = Options::command().get_matches();
    let mut options = Options::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Err(why) = options
        .check_scenario_flags(&matches)
        .and_then(|()| options.check())
        .and_then(|()| overwrite_guard::check(&mut options))
    {
        Options::command().error(clap::error::ErrorKind::ValueValidation, why).exit();
    }
    match run_until_signal(options) {
        Ok(truth) => {
            eprintln!("hw-sim: {truth}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("hw-sim: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs the emulator until it finishes or is signalled, and then moves its output files into place.
fn run_until_signal(mut options: Options) -> anyhow::Result<Truth> {
    let stop = stop_on_signal().context("cannot handle signals")?;
    let data_paths = overwrite_guard::data_paths(&options);
    let files = overwrite_guard::open(&mut options)?;
    let truth = run(&options, &stop)?;
    files.into_iter().try_for_each(Replacement::commit).context("cannot replace an earlier file")?;
    for path in &data_paths {
        overwrite_guard::mark_as_emulated(path);
    }
    Ok(truth)
}

/// Returns a flag that the first SIGINT or SIGTERM sets. A second signal ends the process.
fn stop_on_signal() -> std::io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&stop))?;
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    Ok(stop)
}

/// Sends the data that `options` describe, and returns the totals. Setting `stop` ends the run early.
pub fn run(options: &Options, stop: &AtomicBool) -> anyhow::Result<Truth> {
    let truth = if options.replay.is_empty() {
        generate_runs::play(options, stop)
    } else {
        replay::play(options, stop)
    }?;
    if let Some(path) = &options.truth {
        let text = serde_json::to_string_pretty(&truth)? + "\n";
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(truth)
}
