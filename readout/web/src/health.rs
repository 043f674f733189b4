//! The routes `/healthz` and `/readyz`. Each responds with 200, or with 503 and a line for each reason.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use readout_appliance::session::Session;
use readout_appliance::status::hung_threads;

use super::connection_limits::RouteThreads;

pub fn routes(session: &Session) -> Router {
    let heartbeats = session.graph.heartbeats();
    let handle = session.handle();
    let threads = RouteThreads::default();
    let is_ready = async move || {
        let readiness = threads.run(move || Ok(handle.status()?.readiness())).await;
        let (is_ready, lines) = readiness.unwrap_or_else(|error| (false, vec![error.to_string()]));
        response(is_ready, &lines)
    };
    // `/healthz` reads the heartbeats on the server's own thread, so that a busy or hung main thread cannot
    // delay it.
    let is_healthy = move || {
        let hung = hung_threads(&heartbeats);
        std::future::ready(response(hung.is_empty(), &hung))
    };
    Router::new().route("/healthz", get(is_healthy)).route("/readyz", get(is_ready))
}

fn response(is_well: bool, lines: &[String]) -> (StatusCode, String) {
    let text = String::from_iter(lines.iter().flat_map(|line| [line, "\n"]));
    if is_well { (StatusCode::OK, format!("ok\n{text}")) } else { (StatusCode::SERVICE_UNAVAILABLE, text) }
}
