//! The HTTP server for the page, the API, the health routes and `/metrics`. It runs on its own thread, and
//! reaches the graph only through [`Control`] and the engines' monitors, so no browser can delay the data.

mod access_control;
mod api;
mod assets;
mod connection_limits;
mod health;
mod metrics;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use readout_appliance::operator_commands::Control;
use readout_appliance::session::Session;
use readout_console::log;

use self::access_control::AccessPolicy;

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
        let address = self.listener.local_addr()?;
        let read_only_notice = self.access.read_only_notice();
        let routes = assets::routes().merge(api::routes(Arc::clone(control), session.monitors()));
        let routes = routes.merge(health::routes(session));
        let routes = routes.merge(metrics::routes(session.handle()));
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
        log::info!("the page is at http://{address}/{read_only_notice}");
        Ok(())
    }
}
