//! Plays VTP crates when there are none. Private to `readout`.
//!
//! A feed, made up or replayed, gives slices to a [`sender::Sender`]. That keeps time, injects the faults
//! and writes down the truth, and an [`output::Output`] puts the result on a wire or in a file.

mod desy;
mod faults;
mod files;
mod options;
mod output;
mod replay;
mod send_times;
mod sender;
mod synthetic;
mod truth;
mod workload;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Context;
use clap::{CommandFactory, Parser};
pub use options::Options;
use readout_files::output::Replacement;
pub use send_times::SendTimes;
pub use truth::Truth;
pub use workload::Workload;

/// The `hw-sim` command.
pub fn main() -> ExitCode {
    let mut options = Options::parse();
    if let Err(why) = options.check().map_err(|why| why.to_string()).and_then(|()| files::check(&mut options))
    {
        Options::command().error(clap::error::ErrorKind::ValueValidation, why).exit();
    }
    let stop = Arc::new(AtomicBool::new(false));
    let result = [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM]
        .into_iter()
        .try_for_each(|signal| {
            // The first signal ends the run in good order, and a second ends the process.
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&stop))?;
            signal_hook::flag::register(signal, Arc::clone(&stop)).map(drop)
        })
        .context("cannot handle signals")
        .and_then(|()| {
            let data = files::data_paths(&options);
            let files = files::open(&mut options)?;
            let truth = run(&options, &stop)?;
            files.into_iter().try_for_each(Replacement::commit).context("cannot replace an earlier file")?;
            data.iter().for_each(|path| files::mark(path));
            Ok(truth)
        });
    match result {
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

/// Sends what `options` ask for, or less if `stop` is set.
pub fn run(options: &Options, stop: &AtomicBool) -> anyhow::Result<Truth> {
    let truth =
        if options.replay.is_empty() { synthetic::play(options, stop) } else { replay::play(options, stop) }?;
    if let Some(path) = &options.truth {
        let text = serde_json::to_string_pretty(&truth)? + "\n";
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(truth)
}
