//! The health routes: 200, or 503 with a line for each reason.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

use crate::session::{Session, hangs};

pub fn routes(session: &Session) -> Router {
    let (pulses, remote) = (session.graph.pulses(), session.remote());
    let is_ready = async move || {
        let ask = move || remote.call(|session| session.troubles());
        let troubles = tokio::task::spawn_blocking(ask).await.unwrap_or_else(|panic| Err(panic.into()));
        verdict(&troubles.unwrap_or_else(|error| vec![error.to_string()]))
    };
    // The first asks nothing of the main thread, which may be waiting for a new engine to open.
    Router::new()
        .route("/healthz", get(move || std::future::ready(verdict(&hangs(&pulses)))))
        .route("/readyz", get(is_ready))
}

fn verdict(reasons: &[String]) -> (StatusCode, String) {
    match reasons {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}
