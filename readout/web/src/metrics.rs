//! The route that Prometheus reads.

mod prometheus_text;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use readout_appliance::session::SessionHandle;

use super::connections::Threads;

pub fn routes(remote: SessionHandle) -> Router {
    let threads = Threads::default();
    let scrape = async move || {
        let render = move || remote.status().map(|now| prometheus_text::render(&now));
        match threads.run(render).await {
            Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)),
            Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n"))),
        }
    };
    Router::new().route("/metrics", get(scrape))
}
