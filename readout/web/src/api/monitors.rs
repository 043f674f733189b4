//! The routes that serve what engines show on the page, and the histograms of reference runs.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::extract::{Path, Query, State};
use axum::routing::{MethodRouter, get};
use readout_api::{Monitor, SharedMonitor, histogram_csv, is_name};
use readout_store::Store;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiState, post_route, respond};
use crate::connection_limits::RouteThreads;

pub(super) fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/page/monitor/{actor}", monitor_route())
        .route("/page/reference/{run}/{actor}", reference_route())
        .route(
            "/page/clear",
            post_route(|api, actor: String| {
                api.monitor(&actor).map(|monitor| monitor.lock().clear()).map(Value::from)
            }),
        )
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
