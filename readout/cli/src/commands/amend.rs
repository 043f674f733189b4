//! `readout amend`: sets a closed run's quality mark, or corrects its notes or conditions.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use readout_appliance::exit_codes::Exit;
use readout_appliance::runs::AmendOptions;
use readout_console::stdout::Stdout;

#[derive(Args)]
#[command(group(ArgGroup::new("correction").args(AmendOptions::KEYS).required(true).multiple(true)))]
pub struct Amend {
    /// The run's directory, such as runs/run-000042
    run: PathBuf,
    #[command(flatten)]
    options: AmendOptions,
}

impl Amend {
    pub fn run(self) -> Result<Exit> {
        writeln!(Stdout, "{}", self.options.apply(&self.run)?)?;
        Ok(Exit::Done)
    }
}
