//! The command line, configuration and run control. Private to `readout`.

mod analysis;
mod bench;
mod commands;
mod config;
mod control;
mod doctor;
#[cfg_attr(not(feature = "fleet"), path = "fleet/absent.rs")]
mod fleet;
mod log;
mod monitor;
mod placement;
mod runs;
mod service;
mod session;
mod totals;
mod web;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use clap::Parser;
use readout_engines::Kind;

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

/// The `readout` command, with a user's engines beside the built-in ones.
pub fn main(arguments: impl IntoIterator<Item = OsString>, own: &[Kind]) -> ExitCode {
    let engines = [&readout_engines::built_in(), &fleet::bridges()[..], own].concat();
    let result =
        check_names(&engines, own.len()).and_then(|()| Cli::parse_from(arguments).command.run(&engines));
    log::flush();
    match result {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) if error.chain().any(is_closed_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            log::say(readout_engines::Level::Error, format_args!("{error:#}"));
            ExitCode::from(if error.is::<Wrong>() { 2 } else { 1 })
        }
    }
}

/// Refuses any of the last so many engines that a graph could not name or set.
fn check_names(engines: &[Kind], own: usize) -> anyhow::Result<()> {
    for (index, Kind { name, schema, .. }) in engines.iter().enumerate().skip(engines.len() - own) {
        anyhow::ensure!(
            readout_engines::is_name(name),
            "an engine's name is up to 64 letters, digits, `-` and `_`: {name:?}"
        );
        anyhow::ensure!(
            engines[..index].iter().all(|other| other.name != *name),
            "two engines are named `{name}`"
        );
        let schema = schema().to_value();
        if let Some(key) = config::Common::KEYS.iter().find(|key| schema["properties"].get(key).is_some()) {
            anyhow::bail!("`{name}` cannot have a setting called `{key}`, which every actor has");
        }
    }
    Ok(())
}

fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
