//! `readout run`: runs a graph from a file, with its control socket, its page and its systemd notifications.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use readout_appliance::exit_codes::{Exit, UsageError};
use readout_appliance::graph_file::{GraphFile, SAVED_COPY_VARIABLE};
use readout_appliance::loss_log::LossLog;
use readout_appliance::operator_commands::socket::Socket;
use readout_appliance::operator_commands::{Control, socket};
use readout_appliance::session::{
    PageLifetime, ReplayOptions, Session, StoppedOpening, SummaryFile, stop_on_signals,
};
use readout_appliance::supplied_components::Components;
use readout_appliance::systemd::SystemdNotifier;
use readout_appliance::{output_files, process_setup};
use readout_console::log;
use readout_web::Server;
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;

/// How long control commands and HTTP requests are held back while the graph starts. After this time they are
/// served, even if the graph is still opening.
const START_WAIT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Run {
    /// The graph, in TOML
    config: PathBuf,
    /// Write the totals as JSON at the end
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Notes for each run's manifest, in place of the graph's runs.notes
    #[arg(long, value_name = "TEXT")]
    notes: Option<String>,
    /// The control socket on which to listen for `readout ctl` [default: readout.sock, if the graph is live]
    #[arg(long, env = socket::PATH_VARIABLE, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Save live changes in this copy of the graph's file, which is then run until the file is edited
    /// [default: they are saved in the graph's file]
    #[arg(long, env = SAVED_COPY_VARIABLE, value_name = "FILE")]
    saved_graph: Option<PathBuf>,
    /// Serve the page here, in place of the graph's http.listen
    #[arg(long, value_name = "ADDR:PORT")]
    http: Option<SocketAddr>,
    /// When a graph has read all of its files, go on serving the page until stopped
    #[arg(long)]
    keep_page: bool,
}

impl Run {
    pub fn run(self, components: &Components) -> Result<Exit> {
        log::never_wait();
        process_setup::withhold_capabilities()?;
        let mut hangups = Signals::new([SIGHUP])?;
        let (file, mut config) = GraphFile::load(self.config.clone(), self.saved_graph, components)?;
        output_files::check_store(&config).map_err(UsageError::from)?;
        config.runs.notes = self.notes.unwrap_or(config.runs.notes);
        let is_live = config.is_live();
        let is_job = !is_live && !config.actors.iter().any(|actor| actor.plan.is_endless);
        let summary = SummaryFile::new(self.summary, &config)?;
        // Install the signal handlers only now. Reading the graph or opening the summary may hang, and
        // without a handler a signal still ends the process.
        let stop = stop_on_signals(true)?;
        if is_live {
            process_setup::keep_memory_flat();
        }
        let socket = match &self.socket {
            Some(path) => Some(Socket::bind(path)?),
            // The user did not ask for the default socket, so failing to bind it must not stop data taking.
            None if is_live => Socket::bind(Path::new(socket::DEFAULT_PATH))
                .inspect_err(|error| log::warn!("{error:#}; give --socket"))
                .ok(),
            None => None,
        };
        let page = self
            .http
            .or(config.http.listen)
            .map(|address| Server::bind(address, &config.http.hosts))
            .transpose()?;
        if self.keep_page && page.is_none() {
            return Err(UsageError("--keep-page: there is no page; give --http".to_owned()).into());
        }
        let shows_result = page.is_some() && !is_live;
        let mut session = Session::open(config, &stop, ReplayOptions::default())?;
        session.manage_runs(&self.config)?;
        session.set_graph_file(&file);
        if shows_result {
            session.monitors().keep_finished();
        }
        session.start_within(START_WAIT)?;
        session.start_monitoring()?;
        let control = Arc::new(Control::new(&session, Some(file)));
        control.watch_file()?;
        if let Some(socket) = &socket {
            socket.serve(Arc::clone(&control))?;
        }
        page.map_or(Ok(()), |page| page.serve(&control, &session))?;
        // Reload the graph on each SIGHUP. A reload logs its own result, so there is none to handle here.
        let reload = move || hangups.forever().for_each(|_| control.reload_in_turn());
        std::thread::Builder::new().name("reload".to_owned()).spawn(reload)?;
        match session.await_start() {
            Err(error) if is_live && error.is::<StoppedOpening>() => {
                log::warn!("{error}");
                return Ok(Exit::Done);
            }
            started => started?,
        }
        let mut systemd = SystemdNotifier::start(&session)?;
        let mut loss_log = LossLog::default();
        // A live graph that is stopped exits with success, even if it met bad input at some time.
        let mut outcome = session.run_to_end(|session| {
            loss_log.tick(session);
            systemd.tick(session);
        });
        outcome.may_be_stopped = true;
        let exit = outcome.report(&summary, is_job)?;
        if shows_result {
            let lifetime =
                if self.keep_page { PageLifetime::UntilStopped } else { PageLifetime::UntilFetched };
            session.serve_finished(lifetime);
        }
        Ok(exit)
    }
}
