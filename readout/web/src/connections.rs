//! Accepts connections and shares out threads, so that no client and no slow route can lock out another.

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

/// Browsers cannot use up the descriptors that the recorder needs.
pub const MAX_CONNECTIONS: usize = 128;
/// The requests that one route works on at once. All the routes together stay well below the connections.
const THREADS_PER_ROUTE: usize = 4;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// A connection is one request, and the slowest of those waits a minute for the graph.
const TIME_TO_ANSWER: Duration = Duration::from_secs(150);

tokio::task_local! {
    /// Whether a thread is working on this connection's request.
    static IS_SERVED: Arc<AtomicBool>;
}

struct Connection {
    task: JoinHandle<()>,
    is_served: Arc<AtomicBool>,
}

/// Never stops accepting. When there are too many connections, it closes the oldest that is not being served:
/// one that is still sending its request, waiting for its route, or not reading its answer.
pub async fn accept(listener: TcpListener, routes: Router) {
    let mut connections = VecDeque::<Connection>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(TIME_TO_ASK / 50).await;
            continue;
        };
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            let oldest =
                connections.iter().position(|connection| !connection.is_served.load(Ordering::Relaxed));
            connections.remove(oldest.unwrap_or(0)).inspect(|connection| connection.task.abort());
        }
        let is_served = Arc::<AtomicBool>::default();
        let task = tokio::spawn(IS_SERVED.scope(Arc::clone(&is_served), serve(stream, routes.clone())));
        connections.push_back(Connection { task, is_served });
        // In a burst, each connection must get its turn before later ones can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, routes: Router) {
    let mut http = http1::Builder::new();
    http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(TIME_TO_ASK);
    let connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    // A browser that has gone needs no answer.
    let _ = tokio::time::timeout(TIME_TO_ANSWER, connection).await;
}

/// One route's share of the threads. Clones share it.
#[derive(Clone)]
pub struct Threads(Arc<Semaphore>);

impl Default for Threads {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(THREADS_PER_ROUTE)))
    }
}

impl Threads {
    /// Does work that may block.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.0.acquire_owned().await?;
        IS_SERVED.with(|is_served| is_served.store(true, Ordering::Relaxed));
        // The thread holds the permit, since it works on even if the client goes.
        let result = tokio::task::spawn_blocking(move || (work(), permit).0).await;
        IS_SERVED.with(|is_served| is_served.store(false, Ordering::Relaxed));
        result?
    }
}
