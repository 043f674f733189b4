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
        let reasons = threads.run(move || Ok(handle.status()?.reasons_not_ready())).await;
        response(&reasons.unwrap_or_else(|error| vec![error.to_string()]))
    };
    // `/healthz` reads the heartbeats on the server's own thread, so that a busy or hung main thread cannot
    // delay it.
    Router::new()
        .route("/healthz", get(move || std::future::ready(response(&hung_threads(&heartbeats)))))
        .route("/readyz", get(is_ready))
}

fn response(reasons: &[String]) -> (StatusCode, String) {
    match reasons {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
