//! The JSON routes. Those under `/api` are documented for users. Those under `/page` serve only the page, and
//! may change.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use readout_api::{Monitor, Monitors, SharedMonitor, histogram_csv, is_name, nearest};
use readout_appliance::config;
use readout_appliance::config::{CommonSettings, Config, ConfigError, ConfigTable};
use readout_appliance::exit_codes::UsageError;
use readout_appliance::operator_commands::{Control, StartOptions};
use readout_appliance::runs::{Manifest, RunListing};
use readout_console::redact_credentials::{remove_credentials, without_credentials};
use readout_store::Store;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::connection_limits::RouteThreads;

const MAX_BODY_BYTES: usize = 1 << 20;
/// How many of the newest runs the page lists.
const MAX_RUNS: usize = 500;

struct ApiState {
    control: Arc<Control>,
    monitors: Monitors,
}

pub fn routes(control: Arc<Control>, monitors: Monitors) -> Router {
    Router::new()
        .route("/api/status", get_route(|api| Ok(api.control.session.status()?.to_json())))
        .route("/api/fleet", get_route(fleet_status))
        .route("/api/run/start", post_route(start_run))
        .route("/api/run/stop", post_route(|api, _: ConfigTable| api.control.stop_run().map(message_json)))
        .route("/page/state", get_route(page_state))
        .route(
            "/page/seen",
            post_route(|api, ids: Vec<u64>| {
                api.control.session.call(move |session| session.alarms.dismiss(&ids)).map(Value::from)
            }),
        )
        .route("/page/notes", post_route(|api, notes| api.control.set_notes(notes).map(Value::from)))
        .route("/page/runs", get_route(list_runs))
        .route("/page/engines", get_route(describe_engines))
        .route("/page/graph", get_route(running_graph))
        .route(
            "/page/graph/check",
            post_route(|api, Draft { graph, revision }| {
                api.control.check_draft(&graph, revision).map(|_| Value::Null)
            }),
        )
        .route(
            "/page/graph/apply",
            post_route(|api, Draft { graph, revision }| {
                api.control.apply_draft(&graph, revision).map(message_json)
            }),
        )
        .route("/page/graph/toml", post_route(|api, Draft { graph, .. }| draft_to_toml(api, &graph)))
        .route("/page/monitor/{actor}", monitor_route())
        .route("/page/reference/{run}/{actor}", reference_route())
        .route(
            "/page/clear",
            post_route(|api, actor: String| {
                api.monitor(&actor).map(|monitor| monitor.lock().clear()).map(Value::from)
            }),
        )
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(ApiState { control, monitors }))
}

/// Runs `work`, which may block, on one of a route's threads. Responds with its result as JSON, or with its
/// error as text.
async fn respond(threads: RouteThreads, work: impl FnOnce() -> Result<Value> + Send + 'static) -> Response {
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

fn start_run(api: &ApiState, request: ConfigTable) -> Result<Value> {
    if let Some(key) = request.keys().find(|key| !StartOptions::KEYS.contains(&key.as_str())) {
        return Err(UsageError(format!(
            "unknown key `{key}`{}",
            nearest(key, StartOptions::KEYS.into_iter())
        ))
        .into());
    }
    let start = serde_json::from_value(request.into()).map_err(|error| UsageError(error.to_string()))?;
    api.control.start_run(start).map(message_json)
}

/// Returns the status, the unseen alarms and the graph's revision, which the page fetches once a second.
fn page_state(api: &ApiState) -> Result<Value> {
    let status = api.control.session.status()?;
    Ok(json!({ "status": status.to_json(), "alarms": status.alarms, "revision": status.revision }))
}

fn fleet_status(api: &ApiState) -> Result<Value> {
    let servers = api.control.session.call(|session| session.config().servers())?;
    let servers = servers.ok_or_else(|| anyhow!("this graph is in no fleet"))?;
    api.control.components.fleet_client()?.status(&servers)
}

fn list_runs(api: &ApiState) -> Result<Value> {
    let directory = api.control.session.call(|session| session.config().runs.directory.clone())?;
    let runs = if directory.exists() { Store::new(directory).list()? } else { Vec::new() };
    let mut listings = Vec::new();
    for (number, path) in runs.into_iter().rev().take(MAX_RUNS) {
        let listing = Manifest::read(&path).and_then(|manifest| RunListing::new(manifest, &path));
        listings.push(match listing {
            Ok(listing) => json!(listing),
            Err(error) => json!({ "run": number, "state": "unreadable", "notes": format!("{error:#}") }),
        });
    }
    Ok(listings.into())
}

/// Returns each engine's input and output types and the schema of its settings, from which the page's editor
/// builds its forms.
fn describe_engines(api: &ApiState) -> Result<Value> {
    let engines = api.control.components.engines.iter().map(|kind| {
        let takes: Vec<_> = kind.takes.iter().map(|data| data.name).collect();
        (
            kind.name,
            json!({ "takes": takes, "gives": kind.gives.map(|data| data.name), "schema": (kind.schema)() }),
        )
    });
    Ok(json!({ "engines": Value::from_iter(engines), "common": schemars::schema_for!(CommonSettings) }))
}

/// Returns the running graph as it was written, with its secrets hidden, and with each actor's input and
/// output types and each source's channel map.
fn running_graph(api: &ApiState) -> Result<Value> {
    let (Config { original, actors, .. }, revision) =
        api.control.session.call(|session| (session.config().clone(), session.revision))?;
    let maps = actors.iter().filter_map(|actor| Some((&actor.sources[0], actor.plan.channel_map.as_ref()?)));
    let maps = maps.map(|(source, map)| json!({ "source": source, "channels": map.channels() }));
    let actor_details = actors.iter().map(|actor| {
        let states: Vec<_> = actor.routes().collect();
        let takes = Vec::from_iter(actor.plan.takes.iter().map(|data| data.name));
        let gives = actor.plan.gives.map(|data| data.name);

        (&actor.name, json!({ "takes": takes, "gives": gives, "states": states, "sources": actor.sources }))
    });
    Ok(json!({
        "graph": config::hide_secrets(&original),
        "revision": revision,
        "actors": Value::from_iter(actor_details),
        "maps": Value::from_iter(maps),
    }))
}

/// A graph from the page's editor, and the revision of the running graph that it was made from.
#[derive(Deserialize)]
struct Draft {
    graph: ConfigTable,
    revision: u64,
}

/// Returns a graph from the page's editor as the text of a TOML file. Other routes hide the strings in
/// `params`, but this file has their real values. That is allowed because this is a POST route, which only a
/// client that may change the graph can use.
fn draft_to_toml(api: &ApiState, draft: &ConfigTable) -> Result<Value> {
    let running = api.control.session.call(|session| session.config().original.clone())?;
    let with_secrets = Value::from(config::restore_hidden(draft, &running));
    let mut graph = with_secrets.clone();
    remove_credentials(&mut graph);
    let text = toml::to_string(&graph)
        .map_err(|error| UsageError(format!("the draft cannot be written as TOML: {error}")))?;
    let heading =
        if graph == with_secrets { "" } else { "# The credentials in this graph's URLs were left out.\n\n" };
    Ok(format!("{heading}{text}").into())
}

#[derive(Deserialize)]
struct MonitorQuery {
    /// Which part of the monitor to show in detail, such as one channel.
    part: Option<String>,
    /// Whether to return the monitor's whole contents as CSV, for a download.
    #[serde(default)]
    table: bool,
}

fn monitor_route() -> MethodRouter<Arc<ApiState>> {
    let threads = RouteThreads::default();
    get(
        move |State(api): State<Arc<ApiState>>,
              Path(actor): Path<String>,
              Query(query): Query<MonitorQuery>| {
            respond(threads, move || {
                let monitor = api.monitor(&actor)?;
                let monitor = monitor.lock();
                Ok(if query.table { monitor.table().into() } else { monitor.to_json(query.part.as_deref()) })
            })
        },
    )
}

/// Serves the bins of a histogram that an earlier run has saved. `part` chooses one of its spectra.
fn reference_route() -> MethodRouter<Arc<ApiState>> {
    let threads = RouteThreads::default();
    get(
        move |State(api): State<Arc<ApiState>>,
              Path((run, actor)): Path<(u64, String)>,
              Query(query): Query<MonitorQuery>| {
            respond(threads, move || {
                let directory =
                    api.control.session.call(|session| session.config().runs.directory.clone())?;
                let found = Store::new(directory).list()?.into_iter().find(|(number, _)| *number == run);
                let path =
                    found.filter(|_| is_name(&actor)).map(|(_, path)| path.join(format!("{actor}.csv")));
                let text = path.and_then(|path| std::fs::read_to_string(path).ok());
                let text = text.with_context(|| format!("run {run} has no histogram `{actor}`"))?;
                let rows =
                    histogram_csv::read(&text).map_err(|why| anyhow!("`{actor}` of run {run}: {why}"))?;
                let wanted =
                    rows.iter().filter(|row| query.part.as_ref().is_none_or(|part| part == row.spectrum));
                // An infinite edge becomes `null`.
                Ok(wanted.map(|row| json!({ "x": row.x, "y": row.y, "count": row.count })).collect())
            })
        },
    )
}

impl ApiState {
    fn monitor(&self, actor: &str) -> Result<SharedMonitor<dyn Monitor>> {
        self.monitors.find(actor).ok_or_else(|| anyhow!("`{actor}` has nothing to show"))
    }
}
