//! The routes that start, stop, list and amend runs.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::{MethodRouter, get};
use readout_api::nearest;
use readout_appliance::config::ConfigTable;
use readout_appliance::exit_codes::UsageError;
use readout_appliance::operator_commands::StartOptions;
use readout_appliance::runs::{AmendOptions, Manifest, RunFilter, RunListing};
use readout_store::Store;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{ApiState, get_route, message_json, post_route, respond};
use crate::connection_limits::RouteThreads;

/// How many of the newest runs that pass its filter the page lists.
const MAX_RUNS: usize = 500;

pub(super) fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/api/run/start", post_route(start_run))
        .route("/api/run/stop", post_route(|api, _: ConfigTable| api.control.stop_run().map(message_json)))
        .route("/api/run/amend", post_route(amend_run))
        .route("/page/run-form", get_route(|api| Ok(json!(api.control.run_form()?))))
        .route("/page/notes", post_route(|api, notes| api.control.set_notes(notes).map(message_json)))
        .route("/page/runs", listing_route())
}

/// Reads a request's options, and refuses any key that is not one of `keys`.
fn read_options<T: DeserializeOwned>(request: ConfigTable, keys: &[&str]) -> Result<T, UsageError> {
    if let Some(key) = request.keys().find(|key| !keys.contains(&key.as_str())) {
        return Err(UsageError(format!("unknown key `{key}`{}", nearest(key, keys.iter().copied()))));
    }
    serde_json::from_value(request.into()).map_err(|error| UsageError(error.to_string()))
}

fn start_run(api: &ApiState, request: ConfigTable) -> Result<Value> {
    api.control.start_run(read_options(request, &StartOptions::KEYS)?).map(message_json)
}

fn amend_run(api: &ApiState, mut request: ConfigTable) -> Result<Value> {
    let number = request.remove("run").and_then(|number| number.as_u64());
    let number = number.ok_or_else(|| UsageError("`run` must be the number of a closed run".to_owned()))?;
    api.control.amend_run(number, &read_options(request, &AmendOptions::KEYS)?).map(message_json)
}

#[derive(Deserialize)]
struct ListingQuery {
    /// A filter, as for `readout runs --where`.
    #[serde(default, rename = "where")]
    filter: String,
}

fn listing_route() -> MethodRouter<Arc<ApiState>> {
    let threads = RouteThreads::default();
    get(move |State(api): State<Arc<ApiState>>, Query(query): Query<ListingQuery>| {
        respond(threads, move || list_runs(&api, RunFilter::parse(&query.filter)?))
    })
}

fn list_runs(api: &ApiState, mut filter: RunFilter) -> Result<Value> {
    let directory = api.control.session.call(|session| session.config().runs.directory.clone())?;
    let runs = if directory.exists() { Store::new(directory).list()? } else { Vec::new() };
    let listing = |(number, path): (u64, std::path::PathBuf)| match Manifest::read(&path)
        .and_then(|manifest| RunListing::new(manifest, &path))
    {
        Ok(listing) => filter.passes(&listing).then(|| json!(listing)),
        Err(error) => (filter.is_empty() && path.exists())
            .then(|| json!({ "run": number, "state": "unreadable", "notes": format!("{error:#}") })),
    };
    let listings = runs.into_iter().rev().filter_map(listing).take(MAX_RUNS).collect();
    filter.check_names()?;
    Ok(listings)
}
