//! The routes of the alarms, and of the strip charts.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use readout_appliance::alarms::Alarm;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiState, get_route, message_json, post_route, respond};
use crate::connection_limits::RouteThreads;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChosenAlarms {
    #[serde(default)]
    ids: Vec<String>,
}

pub(super) fn routes() -> Router<Arc<ApiState>> {
    let threads = RouteThreads::default();
    let charts = move |State(api): State<Arc<ApiState>>, Path(seconds): Path<u32>| {
        respond(threads, move || Ok(json!(api.control.session.charts(seconds)?)))
    };
    Router::new()
        .route("/api/alarms", get_route(|api| Ok(json!(api.control.session.status()?.alarms))))
        .route(
            "/api/alarms/seen",
            post_route(|api, ChosenAlarms { ids }| api.control.mark_seen(ids).map(message_json)),
        )
        .route("/page/seen", post_route(mark_shown_as_seen))
        .route("/page/history/{seconds}", get(charts))
}

/// Marks as seen the alarms that a page has shown, but not one that has since risen in level, or returned
/// with a new beginning.
fn mark_shown_as_seen(api: &ApiState, shown: Vec<Alarm>) -> Result<Value> {
    let was_shown = move |alarm: &Alarm| {
        let is_same = |other: &Alarm| other.id == alarm.id && other.level == alarm.level;
        shown.iter().any(|other| is_same(other) && (other.since == alarm.since || !alarm.active))
    };
    Ok(api.control.session.call(|session| session.mark_seen(was_shown))?.into())
}
