//! `readout view`: serves a page that shows one run on disk.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::session::stop_on_signals;
use readout_appliance::supplied_components::Components;
use readout_store::{JOURNAL, MANIFEST, Store};
use readout_web::Server;

/// How often the command checks whether a signal has told it to stop.
const STOP_CHECK_PERIOD: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct View {
    /// The run's directory, such as runs/run-000042
    run: PathBuf,
    /// Serve the page here. Port 0 picks a free port
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:0")]
    http: SocketAddr,
    /// A further host name by which browsers may reach the page, as in a graph's http.hosts
    #[arg(long = "host", value_name = "NAME")]
    hosts: Vec<String>,
}

impl View {
    pub fn run(self, components: &Components) -> Result<Exit> {
        check_is_run(&self.run)?;
        let stop = stop_on_signals(false)?;
        Server::bind(self.http, &self.hosts)?.serve_run(self.run, components.saved_files)?;
        while !stop.is_requested() {
            std::thread::sleep(STOP_CHECK_PERIOD);
        }
        Ok(Exit::Done)
    }
}

/// Refuses a path that is not a run's directory, so that no other directory is served by mistake.
fn check_is_run(directory: &Path) -> Result<()> {
    let path = directory.display();
    let status = directory.metadata().with_context(|| format!("cannot read {path}"))?;
    if !status.is_dir() {
        return Err(UsageError(format!("{path} is a file; give a run's directory")).into());
    }
    let runs = Store::new(directory.to_owned()).list().with_context(|| format!("cannot read {path}"))?;
    if [MANIFEST, JOURNAL].iter().any(|name| directory.join(name).symlink_metadata().is_ok()) {
        return Ok(());
    }
    let why = match runs.last() {
        Some((_, newest)) => format!("{path} holds runs; give one of them, such as {}", newest.display()),
        None => format!("{path} is not a run's directory: it has neither {MANIFEST} nor {JOURNAL}"),
    };
    Err(UsageError(why).into())
}
