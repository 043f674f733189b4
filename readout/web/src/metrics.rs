//! The route that Prometheus reads.

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use readout_appliance::monitor::metrics;
use readout_appliance::session::Remote;

use super::connections::Threads;

pub fn routes(remote: Remote) -> Router {
    let threads = Threads::default();
    let scrape = async move || {
        let render = move || remote.status().map(|now| metrics::render(&now));
        match threads.run(render).await {
            Ok(text) => Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text)),
            Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n"))),
        }
    };
    Router::new().route("/metrics", get(scrape))
}
