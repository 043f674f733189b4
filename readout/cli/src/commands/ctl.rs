//! `readout ctl`: sends a command to a running graph through its control socket, and prints the reply.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use readout_appliance::exit_codes::Exit;
use readout_appliance::operator_commands::socket;
use readout_appliance::operator_commands::socket::Request;
use readout_console::stdout;
use readout_console::stdout::Stdout;

#[derive(Args)]
pub struct Ctl {
    /// The control socket of the running `readout run`
    #[arg(long, global = true, value_name = "PATH")]
    #[arg(env = socket::PATH_VARIABLE, default_value = socket::DEFAULT_PATH)]
    socket: PathBuf,
    #[command(subcommand)]
    request: Request,
}

impl Ctl {
    pub fn run(mut self) -> Result<Exit> {
        if let Request::Reload { config: Some(path) } = &mut self.request {
            *path = std::path::absolute(&*path)?;
        }
        let is_tap = matches!(self.request, Request::Tap { .. });
        for line in socket::send_request(&self.socket, &self.request)? {
            writeln!(Stdout, "{}", line?)?;
            if is_tap && stdout::is_closed(std::io::stdout()) {
                break;
            }
        }
        Ok(Exit::Done)
    }
}
