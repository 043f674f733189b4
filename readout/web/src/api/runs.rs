//! The routes that start, stop and list runs.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use readout_api::nearest;
use readout_appliance::config::ConfigTable;
use readout_appliance::exit_codes::UsageError;
use readout_appliance::operator_commands::StartOptions;
use readout_appliance::runs::{Manifest, RunListing};
use readout_store::Store;
use serde_json::{Value, json};

use super::{ApiState, get_route, message_json, post_route};

/// How many of the newest runs the page lists.
const MAX_RUNS: usize = 500;

pub(super) fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/api/run/start", post_route(start_run))
        .route("/api/run/stop", post_route(|api, _: ConfigTable| api.control.stop_run().map(message_json)))
        .route("/page/notes", post_route(|api, notes| api.control.set_notes(notes).map(Value::from)))
        .route("/page/runs", get_route(list_runs))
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
