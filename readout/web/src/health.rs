//! The health routes: 200, or 503 with a line for each reason.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use readout_appliance::session::Session;
use readout_appliance::status::hung_threads;

use super::connections::Threads;

pub fn routes(session: &Session) -> Router {
    let heartbeats = session.graph.heartbeats();
    let remote = session.handle();
    let threads = Threads::default();
    let is_ready = async move || {
        let troubles = threads.run(move || Ok(remote.status()?.reasons_not_ready())).await;
        verdict(&troubles.unwrap_or_else(|error| vec![error.to_string()]))
    };
    // The first asks nothing of any other thread, so nothing can delay it.
    Router::new()
        .route("/healthz", get(move || std::future::ready(verdict(&hung_threads(&heartbeats)))))
        .route("/readyz", get(is_ready))
}

fn verdict(reasons: &[String]) -> (StatusCode, String) {
    match reasons {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
