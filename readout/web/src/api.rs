//! The JSON routes. Those under `/api` are documented for users. Those under `/page` serve only the page, and
//! may change.

mod alarms_and_history;
mod graph;
mod monitors;
mod runs;

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use readout_api::Monitors;
use readout_appliance::config::ConfigError;
use readout_appliance::exit_codes::UsageError;
use readout_appliance::operator_commands::Control;
use readout_console::redact_credentials::without_credentials;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::connection_limits::RouteThreads;

const MAX_BODY_BYTES: usize = 1 << 20;

struct ApiState {
    control: Arc<Control>,
    monitors: Monitors,
}

pub fn routes(control: Arc<Control>, monitors: Monitors) -> Router {
    Router::new()
        .route("/api/status", get_route(|api| Ok(api.control.session.status()?.to_json())))
        .route("/api/fleet", get_route(fleet_status))
        .route("/page/state", get_route(page_state))
        .merge(alarms_and_history::routes())
        .merge(graph::routes())
        .merge(monitors::routes())
        .merge(runs::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(ApiState { control, monitors }))
}

/// Runs `work`, which may block, on one of a route's threads. Responds with its result as JSON, or with its
/// error as text.
pub async fn respond(
    threads: RouteThreads,
    work: impl FnOnce() -> Result<Value> + Send + 'static,
) -> Response {
    match threads.run(work).await {
        Ok(value) => Json(value).into_response(),
        Err(error) => {
            let is_client_error = error.is::<UsageError>() || error.is::<ConfigError>();
            let status = if is_client_error { StatusCode::BAD_REQUEST } else { StatusCode::CONFLICT };
            (status, without_credentials(&format!("{error:#}\n"))).into_response()
        }
    }
}

/// Makes a GET route that responds with the result of `work`.
fn get_route(work: fn(&ApiState) -> Result<Value>) -> MethodRouter<Arc<ApiState>> {
    let threads = RouteThreads::default();
    get(move |State(api): State<Arc<ApiState>>| respond(threads, move || work(&api)))
}

/// Makes a POST route that passes the request's JSON body to `work`. An empty body is taken as `{}`.
fn post_route<T: DeserializeOwned + 'static>(
    work: fn(&ApiState, T) -> Result<Value>,
) -> MethodRouter<Arc<ApiState>> {
    let threads = RouteThreads::default();
    post(move |State(api): State<Arc<ApiState>>, body: Bytes| {
        respond(threads, move || {
            let body = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body });
            work(&api, body.map_err(|error| UsageError(format!("the request's JSON is wrong: {error}")))?)
        })
    })
}

fn message_json(message: String) -> Value {
    json!({ "message": message })
}

/// Returns what the page fetches once a second.
fn page_state(api: &ApiState) -> Result<Value> {
    let (finished, status) =
        api.control.session.call(|session| (session.note_page_poll(), session.status()))?;
    Ok(json!({
        "finished": finished,
        "status": status.to_json(),
        "seconds": status.uptime.as_secs_f64(),
        "revision": status.revision,
        "readings": status.readings,
        "links": status.links,
        "disk": status.disk.map(|disk| disk.to_string()),
    }))
}

fn fleet_status(api: &ApiState) -> Result<Value> {
    let servers = api.control.session.call(|session| session.config().servers())?;
    let servers = servers.ok_or_else(|| anyhow!("this graph is in no fleet"))?;
    api.control.components.fleet_client()?.status(&servers)
}
