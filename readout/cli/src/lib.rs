//! The command line of `readout`. This crate also assembles the program: it lists the built-in engines and
//! supplies them to the appliance. Private to `readout`.

mod analysis_runner;
mod commands;
mod flags;
mod fleet;
mod live_graph_to_offline;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use readout_api::EngineKind;
use readout_appliance::config;
use readout_appliance::exit_codes::UsageError;
use readout_appliance::supplied_components::{Components, SavedFileReaders};
use readout_console::log;
use readout_console::log::Log;
use readout_console::redact_credentials::without_credentials;

use crate::commands::Command;

/// A streaming-readout appliance for Jefferson Lab's VTP and FADC250.
#[derive(Parser)]
#[command(
    name = "readout",
    version,
    max_term_width = 110,
    after_help = "Exit codes: 0 done, 1 failed, 2 wrong call or configuration, \
                  3 finished, but some of the input is not in the result."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Runs the `readout` command, with `user_engines` added to the built-in engines.
pub fn main(arguments: impl IntoIterator<Item = OsString>, user_engines: &[EngineKind]) -> ExitCode {
    let components = Components {
        engines: [&built_in(), user_engines].concat(),
        repair_table: readout_output::repair_table,
        run_command: readout_plugin::run_to_end,
        batch_as_csv: readout_output::batch_as_csv,
        saved_files: SavedFileReaders {
            histogram: readout_output::read_saved_histogram,
            table_page: readout_output::read_table_page,
            event_hits: readout_output::read_event_hits,
        },
        fleet: fleet::CLIENT,
    };
    let cli = Cli::try_parse_from(arguments).unwrap_or_else(|error| exit_with_usage(&error));
    let Ok(_log) = Log::start().inspect_err(|error| eprintln!("error: cannot start a thread: {error}"))
    else {
        return ExitCode::FAILURE;
    };
    let result = check_user_engines(&components.engines, user_engines.len())
        .and_then(|()| cli.command.run(&components));
    log::flush();
    match result {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
        }
    }
}

/// Every engine that is part of this build, in the order in which `readout engines` lists them.
fn built_in() -> Vec<EngineKind> {
    [
        &readout_receive::engines()[..],
        &readout_physics::engines(),
        &readout_plugin::engines(),
        &readout_output::engines(),
        &readout_imaging::engines::all(),
        &fleet::bridges(),
        #[cfg(feature = "kafka")]
        &readout_kafka::engines(),
    ]
    .concat()
}

/// Prints clap's error and exits. Clap quotes a wrong argument, which may be a URL, so any credentials are
/// removed from the text first.
fn exit_with_usage(error: &clap::Error) -> ! {
    let text = error.to_string();
    let clean = without_credentials(&text);
    if clean == text || !error.use_stderr() {
        error.exit();
    }
    clap::Error::raw(error.kind(), clean.trim_start_matches("error: ")).exit()
}

/// Checks the user's engines, which are the last `user_count` of `engines`. Each needs a valid, unique name,
/// and none of its settings may be named like a key that every actor has.
fn check_user_engines(engines: &[EngineKind], user_count: usize) -> anyhow::Result<()> {
    for (index, EngineKind { name, schema, .. }) in
        engines.iter().enumerate().skip(engines.len() - user_count)
    {
        anyhow::ensure!(
            readout_api::is_name(name),
            "an engine's name is up to 64 letters, digits, `-` and `_`: {name:?}"
        );
        anyhow::ensure!(
            engines[..index].iter().all(|other| other.name != *name),
            "two engines are named `{name}`"
        );
        let schema = schema().to_value();
        if let Some(key) =
            config::CommonSettings::KEYS.iter().find(|key| schema["properties"].get(key).is_some())
        {
            anyhow::bail!("`{name}` cannot have a setting called `{key}`, which every actor has");
        }
    }
    Ok(())
}
