//! Accepts HTTP connections, and limits the threads of each route, so that no client and no slow route can
//! lock out another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

/// The most open connections. The limit stops browsers from using up the file descriptors that the recorder
/// needs.
pub const MAX_CONNECTIONS: usize = 128;
/// How many requests one route works on at once. The sum over all routes stays well below
/// [`MAX_CONNECTIONS`].
const THREADS_PER_ROUTE: usize = 4;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a connection may last. Each connection carries one request, and the slowest requests wait up to a
/// minute for the graph to carry out a command.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(150);

tokio::task_local! {
    /// Whether a thread is working on this connection's request.
    static IS_SERVED: Arc<AtomicBool>;
}

struct Connection {
    task: JoinHandle<()>,
    is_served: Arc<AtomicBool>,
}

/// Accepts connections for ever. When there are too many, closes the oldest connection that no thread is
/// serving: one that is still sending its request, is waiting for a free thread, or is not reading its
/// response.
pub async fn accept(listener: TcpListener, routes: Router) {
    let mut connections = VecDeque::<Connection>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(HEADER_TIMEOUT / 50).await;
            continue;
        };
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            let oldest =
                connections.iter().position(|connection| !connection.is_served.load(Ordering::Relaxed));
            if let Some(connection) = connections.remove(oldest.unwrap_or(0)) {
                connection.task.abort();
            }
        }
        let is_served = Arc::<AtomicBool>::default();
        let task = tokio::spawn(IS_SERVED.scope(Arc::clone(&is_served), serve(stream, routes.clone())));
        connections.push_back(Connection { task, is_served });
        // Yielding lets each connection of a burst start its request before later connections can push it
        // out.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, routes: Router) {
    let mut http = http1::Builder::new();
    http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    // An error or a time-out just closes the connection, since there is no client left to report it to.
    let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}

/// Limits how many threads work for one route at once. Clones share the limit.
#[derive(Clone)]
pub struct RouteThreads(Arc<Semaphore>);

impl Default for RouteThreads {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(THREADS_PER_ROUTE)))
    }
}

impl RouteThreads {
    /// Runs `work`, which may block, on another thread as soon as the route is below its limit.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.0.acquire_owned().await?;
        IS_SERVED.with(|is_served| is_served.store(true, Ordering::Relaxed));
        // The blocking thread holds the semaphore's permit, so that it still counts against the route's limit
        // if the client disconnects while it works.
        let result = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        })
        .await;
        IS_SERVED.with(|is_served| is_served.store(false, Ordering::Relaxed));
        result?
    }
}
