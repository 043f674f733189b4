//! The command line, configuration and run control. Private to `readout`.

mod commands;
mod config;
mod log;
mod placement;
mod runs;
mod session;
mod totals;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;

/// A streaming-readout appliance for Jefferson Lab's VTP and FADC250.
#[derive(Parser)]
#[command(
    name = "readout",
    version,
    max_term_width = 110,
    after_help = "Exit codes: 0 done, 1 failed, 2 wrong call or configuration, 3 some input was damaged and skipped."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// How a command ended, if it has already said all that there is to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Damaged = 3,
}

/// A wrong call or a wrong configuration.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Wrong(String);

/// The `readout` command.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    match Cli::parse_from(arguments).command.run(&readout_engines::built_in()) {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) if error.chain().any(is_closed_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            log::say(readout_engines::Level::Error, format_args!("{error:#}"));
            ExitCode::from(if error.is::<Wrong>() { 2 } else { 1 })
        }
    }
}

fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
