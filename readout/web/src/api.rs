//! The routes. Those under `/api` are public, and those under `/page` are the page's own.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use readout_api::{Monitor, Monitors, SharedMonitor, nearest};
use readout_appliance::config;
use readout_appliance::config::{CommonSettings, Config, ConfigError, ConfigTable};
use readout_appliance::control::{Control, StartOptions};
use readout_appliance::exit::UsageError;
use readout_appliance::runs::{Manifest, RunListing};
use readout_console::credentials::{remove_credentials, without_credentials};
use readout_store::Store;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::connections::Threads;

const MAX_BODY_BYTES: usize = 1 << 20;
/// Only the newest runs are listed.
const MAX_RUNS: usize = 500;

struct App {
    control: Arc<Control>,
    monitors: Monitors,
}

pub fn routes(control: Arc<Control>, monitors: Monitors) -> Router {
    Router::new()
        .route("/api/status", look(|app| Ok(app.control.session.status()?.to_json())))
        .route("/api/fleet", look(fleet))
        .route("/api/run/start", change(start))
        .route("/api/run/stop", change(|app, _: ConfigTable| app.control.order(None).map(done)))
        .route("/page/state", look(state))
        .route(
            "/page/seen",
            change(|app, ids: Vec<u64>| {
                app.control.session.call(move |session| session.alarms.dismiss(&ids)).map(Value::from)
            }),
        )
        .route("/page/notes", change(|app, notes| app.control.amend(notes).map(Value::from)))
        .route("/page/runs", look(runs))
        .route("/page/engines", look(engines))
        .route("/page/graph", look(graph))
        .route(
            "/page/graph/check",
            change(|app, Draft { graph, revision }| {
                app.control.check_draft(&graph, revision).map(|_| Value::Null)
            }),
        )
        .route(
            "/page/graph/apply",
            change(|app, Draft { graph, revision }| app.control.apply_draft(&graph, revision).map(done)),
        )
        .route("/page/graph/toml", change(|app, Draft { graph, .. }| to_toml(app, &graph)))
        .route("/page/monitor/{actor}", monitor())
        .route(
            "/page/clear",
            change(|app, actor: String| {
                app.monitor(&actor).map(|monitor| monitor.lock().clear()).map(Value::from)
            }),
        )
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(App { control, monitors }))
}

/// Does work that may block, and answers with its result as JSON or its error as text.
async fn answer(threads: Threads, work: impl FnOnce() -> Result<Value> + Send + 'static) -> Response {
    match threads.run(work).await {
        Ok(value) => Json(value).into_response(),
        Err(error) => {
            let is_theirs = error.is::<UsageError>() || error.is::<ConfigError>();
            let status = if is_theirs { StatusCode::BAD_REQUEST } else { StatusCode::CONFLICT };
            (status, without_credentials(&format!("{error:#}\n"))).into_response()
        }
    }
}

fn look(work: fn(&App) -> Result<Value>) -> MethodRouter<Arc<App>> {
    let threads = Threads::default();
    get(move |State(app): State<Arc<App>>| answer(threads, move || work(&app)))
}

/// An empty body stands for `{}`.
fn change<T: DeserializeOwned + 'static>(work: fn(&App, T) -> Result<Value>) -> MethodRouter<Arc<App>> {
    let threads = Threads::default();
    post(move |State(app): State<Arc<App>>, body: Bytes| {
        answer(threads, move || {
            let body = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body });
            work(&app, body.map_err(|error| UsageError(format!("the request's JSON is wrong: {error}")))?)
        })
    })
}

fn done(message: String) -> Value {
    json!({ "message": message })
}

fn start(app: &App, request: ConfigTable) -> Result<Value> {
    if let Some(key) = request.keys().find(|key| !StartOptions::KEYS.contains(&key.as_str())) {
        return Err(UsageError(format!(
            "unknown key `{key}`{}",
            nearest(key, StartOptions::KEYS.into_iter())
        ))
        .into());
    }
    let start = serde_json::from_value(request.into()).map_err(|error| UsageError(error.to_string()))?;
    app.control.order(Some(start)).map(done)
}

fn state(app: &App) -> Result<Value> {
    let status = app.control.session.status()?;
    Ok(json!({ "status": status.to_json(), "alarms": status.alarms, "revision": status.revision }))
}

fn fleet(app: &App) -> Result<Value> {
    let servers = app.control.session.call(|session| session.config().servers())?;
    let servers = servers.ok_or_else(|| anyhow!("this graph is in no fleet"))?;
    app.control.components.fleet_client()?.status(&servers)
}

fn runs(app: &App) -> Result<Value> {
    let directory = app.control.session.call(|session| session.config().runs.directory.clone())?;
    let runs = if directory.exists() { Store::new(directory).list()? } else { Vec::new() };
    let listing = |(number, path): (u64, std::path::PathBuf)| match Manifest::read(&path)
        .and_then(|manifest| RunListing::new(manifest, &path))
    {
        Ok(listing) => json!(listing),
        Err(error) => json!({ "run": number, "state": "unreadable", "notes": format!("{error:#}") }),
    };
    Ok(runs.into_iter().rev().take(MAX_RUNS).map(listing).collect())
}

fn engines(app: &App) -> Result<Value> {
    let engines = app.control.components.engines.iter().map(|kind| {
        let takes: Vec<_> = kind.takes.iter().map(|data| data.name).collect();
        (
            kind.name,
            json!({ "takes": takes, "gives": kind.gives.map(|data| data.name), "schema": (kind.schema)() }),
        )
    });
    Ok(json!({ "engines": Value::from_iter(engines), "common": schemars::schema_for!(CommonSettings) }))
}

/// The graph as it was given, less what may be secret, and what follows from it.
fn graph(app: &App) -> Result<Value> {
    let (Config { original, actors, .. }, revision) =
        app.control.session.call(|session| (session.config().clone(), session.revision))?;
    let maps = actors.iter().filter_map(|actor| Some((&actor.sources[0], actor.plan.detector.as_ref()?)));
    let maps = maps.map(|(source, map)| json!({ "source": source, "channels": map.channels() }));
    let known = actors.iter().map(|actor| {
        let states: Vec<_> = actor.states.iter().map(|state| state.as_str()).collect();
        let takes = Vec::from_iter(actor.plan.takes.iter().map(|data| data.name));
        let gives = actor.plan.gives.map(|data| data.name);

        (&actor.name, json!({ "takes": takes, "gives": gives, "states": states, "sources": actor.sources }))
    });
    Ok(json!({
        "graph": config::hide_secrets(&original),
        "revision": revision,
        "actors": Value::from_iter(known),
        "maps": Value::from_iter(maps),
    }))
}

/// An edited graph, and the revision that it was made from.
#[derive(Deserialize)]
struct Draft {
    graph: ConfigTable,
    revision: u64,
}

/// The file of a draft. It has the running graph's `params`, since this request needs the right to change
/// them.
fn to_toml(app: &App, draft: &ConfigTable) -> Result<Value> {
    let running = app.control.session.call(|session| session.config().original.clone())?;
    let whole = Value::from(config::restore_hidden(draft, &running));
    let mut graph = whole.clone();
    remove_credentials(&mut graph);
    let text = toml::to_string(&graph).map_err(|error| UsageError(format!("this is no graph: {error}")))?;
    let heading =
        if graph == whole { "" } else { "# The credentials in this graph's URLs were left out.\n\n" };
    Ok(format!("{heading}{text}").into())
}

#[derive(Deserialize)]
struct View {
    part: Option<String>,
    #[serde(default)]
    table: bool,
}

fn monitor() -> MethodRouter<Arc<App>> {
    let threads = Threads::default();
    get(move |State(app): State<Arc<App>>, Path(actor): Path<String>, Query(view): Query<View>| {
        answer(threads, move || {
            let monitor = app.monitor(&actor)?;
            let monitor = monitor.lock();
            Ok(if view.table { monitor.table().into() } else { monitor.to_json(view.part.as_deref()) })
        })
    })
}

impl App {
    fn monitor(&self, actor: &str) -> Result<SharedMonitor<dyn Monitor>> {
        self.monitors.find(actor).ok_or_else(|| anyhow!("`{actor}` has nothing to show"))
    }
}
