//! `ctl`: commands for a graph that is running.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::Exit;
use crate::control::socket::{self, Request};

#[derive(Args)]
pub struct Ctl {
    /// The socket of `readout run`
    #[arg(long, global = true, env = socket::VARIABLE, default_value = socket::DEFAULT, value_name = "PATH")]
    socket: PathBuf,
    #[command(subcommand)]
    request: Request,
}

impl Ctl {
    pub fn run(mut self) -> Result<Exit> {
        if let Request::Reload { config: Some(path) } = &mut self.request {
            *path = std::path::absolute(&*path)?;
        }
        socket::ask(&self.socket, &self.request, std::io::stdout().lock())?;
        Ok(Exit::Done)
    }
}
