//! The HTTP server for the page, the API, the health routes and `/metrics`. It runs on its own thread, and
//! reaches the graph only through [`Control`] and the engines' monitors, so no browser can delay the data.

mod access_control;
mod api;
mod assets;
mod connection_limits;
mod health;
mod metrics;
mod run_view;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use readout_appliance::operator_commands::Control;
use readout_appliance::session::Session;
use readout_appliance::supplied_components::SavedFileReaders;
use readout_console::log;

use self::access_control::AccessPolicy;
use self::run_view::Runs;

/// An HTTP server that is listening, but is not yet serving.
pub struct Server {
    listener: TcpListener,
    access: AccessPolicy,
}

impl Server {
    /// Listens at `address`. `hosts` are further host names by which browsers may reach the server.
    pub fn bind(address: SocketAddr, hosts: &[String]) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot serve the page at {address}"))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, access: AccessPolicy::new(address.ip(), hosts)? })
    }

    /// Starts a thread that serves requests until the process ends, and logs the page's address.
    pub fn serve(self, control: &Arc<Control>, session: &Session) -> Result<()> {
        let read_only_notice = self.access.read_only_notice();
        let routes =
            assets::routes(assets::LIVE_PAGE).merge(api::routes(Arc::clone(control), session.monitors()));
        let routes = routes.merge(health::routes(session));
        let routes = routes.merge(metrics::routes(session.handle()));
        let runs = Runs::OfAppliance(Arc::clone(control));
        let routes = routes.merge(run_view::routes(runs, control.components.saved_files));
        self.start(routes, &read_only_notice)
    }

    /// Like [`Self::serve`], but serves only the view of the run in `directory`. No route changes anything.
    pub fn serve_run(self, directory: PathBuf, readers: SavedFileReaders) -> Result<()> {
        let routes = assets::routes(assets::RUN_VIEW).merge(run_view::routes(Runs::One(directory), readers));
        self.start(routes, "")
    }

    /// `remark` is logged after the page's address.
    fn start(self, routes: Router, remark: &str) -> Result<()> {
        let address = self.listener.local_addr()?;
        let routes = routes
            .layer(axum::middleware::from_fn_with_state(Arc::new(self.access), access_control::enforce));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(connection_limits::MAX_CONNECTIONS)
            .thread_name("http")
            .build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
        std::thread::Builder::new()
            .name("http".to_owned())
            .spawn(move || runtime.block_on(connection_limits::accept(listener, routes)))?;
        log::info!("the page is at http://{address}/{remark}");
        Ok(())
    }
}
