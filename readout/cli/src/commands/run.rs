//! `run`: the appliance.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use readout_appliance::components::Components;
use readout_appliance::control::socket::Socket;
use readout_appliance::control::{Control, socket};
use readout_appliance::exit::{Exit, UsageError};
use readout_appliance::service::Service;
use readout_appliance::session::{Replaying, Session, StoppedOpening, Summary, stop_on_signals};
use readout_appliance::{config, outputs, service};
use readout_console::log;
use readout_web::Server;
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;

/// Commands and requests wait this long for the graph to start. After that they are answered without it.
const USUAL_START: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Run {
    /// The graph, in TOML
    config: PathBuf,
    /// Write the totals as JSON at the end
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Notes for the manifests, in place of the graph's
    #[arg(long, value_name = "TEXT")]
    notes: Option<String>,
    /// Where to take the commands of `readout ctl` [default: readout.sock, if the graph is live]
    #[arg(long, env = socket::VARIABLE, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Serve the page here, in place of the graph's http.listen
    #[arg(long, value_name = "ADDR:PORT")]
    http: Option<SocketAddr>,
}

impl Run {
    pub fn run(self, components: &Components) -> Result<Exit> {
        log::never_wait();
        service::withhold_capabilities()?;
        let mut hangups = Signals::new([SIGHUP])?;
        let mut config = config::load(&self.config, components)?;
        outputs::check_store(&config).map_err(UsageError::from)?;
        config.runs.notes = self.notes.unwrap_or(config.runs.notes);
        let is_live = config.is_live();
        let summary = Summary::new(self.summary, &config)?;
        // Reading the graph or opening the summary may hang, and until here a signal simply ends the process.
        let stop = stop_on_signals(true)?;
        if is_live {
            service::keep_memory_flat();
        }
        let socket = match &self.socket {
            Some(path) => Some(Socket::bind(path)?),
            // Nobody has asked for this one, so the want of it costs no data.
            None if is_live => Socket::bind(Path::new(socket::DEFAULT))
                .inspect_err(|error| log::warn!("{error:#}; give --socket"))
                .ok(),
            None => None,
        };
        let page = self
            .http
            .or(config.http.listen)
            .map(|address| Server::bind(address, &config.http.hosts))
            .transpose()?;
        let mut session = Session::open(config, &stop, Replaying::default())?;
        session.start_within(USUAL_START)?;
        let control = Arc::new(Control::new(&session, Some(self.config)));
        socket.iter().try_for_each(|socket| socket.serve(Arc::clone(&control)))?;
        page.map_or(Ok(()), |page| page.serve(&control, &session))?;
        // The log is told how each reload went.
        let reload = move || hangups.forever().for_each(|_| control.reload_in_turn());
        std::thread::Builder::new().name("reload".to_owned()).spawn(reload)?;
        match session.await_start() {
            Err(error) if is_live && error.is::<StoppedOpening>() => {
                log::warn!("{error}");
                return Ok(Exit::Done);
            }
            started => started?,
        }
        let mut service = Service::start(&session, &stop)?;
        // A service that is stopped has not failed for having met bad input at some time.
        let mut outcome = session.finish(|session| service.tick(session));
        outcome.may_be_stopped = true;
        outcome.report(&summary, !is_live)
    }
}
