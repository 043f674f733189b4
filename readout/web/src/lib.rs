//! The page's server. It has a thread of its own, and reaches the graph only through [`Control`] and the
//! gallery, so no browser can hold up the data.
#![allow(missing_docs)]

mod api;
mod assets;
mod connections;
mod guard;
mod health;
mod metrics;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use readout_appliance::control::Control;
use readout_appliance::session::Session;
use readout_console::log;

use self::guard::Guard;

pub struct Server {
    listener: TcpListener,
    guard: Guard,
}

impl Server {
    pub fn bind(address: SocketAddr, hosts: &[String]) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot serve the page at {address}"))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, guard: Guard::new(address.ip(), hosts)? })
    }

    /// Serves until the process ends.
    pub fn serve(self, control: &Arc<Control>, session: &Session) -> Result<()> {
        let address = self.listener.local_addr()?;
        let advice = self.guard.advice();
        let routes = assets::routes().merge(api::routes(Arc::clone(control), session.monitors()));
        let routes = routes.merge(health::routes(session));
        let routes = routes.merge(metrics::routes(session.handle()));
        let routes = routes.layer(axum::middleware::from_fn_with_state(Arc::new(self.guard), guard::check));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(connections::MAX_CONNECTIONS)
            .thread_name("http")
            .build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
        std::thread::Builder::new()
            .name("http".to_owned())
            .spawn(move || runtime.block_on(connections::accept(listener, routes)))?;
        log::info!("the page is at http://{address}/{advice}");
        Ok(())
    }
}
