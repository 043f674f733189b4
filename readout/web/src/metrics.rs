//! The route `/metrics`, which Prometheus scrapes.

mod prometheus_text;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use readout_appliance::session::SessionHandle;

use super::connection_limits::RouteThreads;

pub fn routes(session: SessionHandle) -> Router {
    let threads = RouteThreads::default();
    let scrape = async move || {
        let render = move || session.status().map(|status| prometheus_text::render(&status));
        match threads.run(render).await {
            Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)),
            Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n"))),
        }
    };
    Router::new().route("/metrics", get(scrape))
}
