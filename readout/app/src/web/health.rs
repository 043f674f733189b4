//! The health routes: 200, or 503 with a line for each reason.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

use super::connections::Threads;
use crate::session::{Session, hangs};

pub fn routes(session: &Session) -> Router {
    let pulses = session.graph.pulses();
    let remote = session.remote();
    let threads = Threads::default();
    let is_ready = async move || {
        let troubles = threads.run(move || remote.call(|session| session.troubles())).await;
        verdict(&troubles.unwrap_or_else(|error| vec![error.to_string()]))
    };
    // The first asks nothing of any other thread, so nothing can delay it.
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
