//! The page's server. It has a thread of its own, and reaches the graph only through [`Control`] and the
//! gallery, so no browser can hold up the data.

mod api;
mod assets;
mod guard;
mod health;
mod metrics;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use readout_engines::Level;
use tokio::sync::Semaphore;

use self::guard::Guard;
use crate::control::Control;
use crate::log;
use crate::session::Session;

/// Browsers cannot use up the descriptors that the recorder needs.
const MAX_CONNECTIONS: usize = 128;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// A connection is one request, and the slowest of those waits a minute for the graph.
const TIME_TO_ANSWER: Duration = Duration::from_secs(150);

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
        let (address, advice) = (self.listener.local_addr()?, self.guard.advice());
        let routes = assets::routes().merge(api::routes(Arc::clone(control), session.gallery()));
        let routes = routes.merge(health::routes(session));
        let routes = routes.merge(metrics::routes(session.remote()));
        let routes = routes.layer(axum::middleware::from_fn_with_state(Arc::new(self.guard), guard::check));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(16)
            .thread_name("http")
            .build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
        std::thread::Builder::new()
            .name("http".to_owned())
            .spawn(move || runtime.block_on(accept(listener, routes)))?;
        log::say(Level::Info, format_args!("the page is at http://{address}/{advice}"));
        Ok(())
    }
}

async fn accept(listener: tokio::net::TcpListener, routes: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(TIME_TO_ASK / 50).await;
            continue;
        };
        let mut http = http1::Builder::new();
        http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(TIME_TO_ASK);
        let connection =
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        // A browser that has gone needs no answer.
        tokio::spawn(async move { drop((tokio::time::timeout(TIME_TO_ANSWER, connection).await, place)) });
    }
}
