//! The routes of the page's graph editor.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use readout_appliance::config::{self, CommonSettings, Config, ConfigTable};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiState, get_route, message_json, post_route};

pub(super) fn routes() -> Router<Arc<ApiState>> {
    Router::new()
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
        .route("/page/graph/merge", post_route(merge_into_running))
        .route(
            "/page/graph/save",
            post_route(|api, revision| api.control.save(Some(revision)).map(message_json)),
        )
        // The text has the file's comments and the strings in `params`, which other routes hide. It is a POST
        // route, so only a client that may change the graph can use it.
        .route(
            "/page/graph/toml",
            post_route(|api, Draft { graph, .. }| api.control.draft_as_toml(&graph).map(Value::from)),
        )
}

/// Returns each engine's input and output types and the schema of its settings, from which the page's editor
/// builds its forms.
fn describe_engines(api: &ApiState) -> Result<Value> {
    let engines = api.control.components.engines.iter().map(|kind| {
        let takes: Vec<_> = kind.takes.iter().chain(kind.also_takes).map(|data| data.name).collect();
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
        let takes =
            Vec::from_iter(actor.plan.takes.iter().chain(actor.kind.also_takes).map(|data| data.name));
        let gives = actor.plan.gives.map(|data| data.name);

        let details = json!({
            "takes": takes,
            "gives": gives,
            "states": states,
            "sources": actor.sources,
            "is_recorder": actor.plan.recorder.is_some(),
        });
        (&actor.name, details)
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

/// A graph from the page's editor, and the graph that it was made from.
#[derive(Deserialize)]
struct Edits {
    base: ConfigTable,
    graph: ConfigTable,
}

/// Returns the running graph, as the page sees it, with the edits that were made to an earlier graph.
fn merge_into_running(api: &ApiState, edits: Edits) -> Result<Value> {
    let (running, revision) =
        api.control.session.call(|session| (session.config().original.clone(), session.revision))?;
    let running = config::hide_secrets(&running);
    let config::Merged { graph, conflicts } = config::merge(&edits.base, &edits.graph, &running);
    Ok(json!({ "base": { "graph": running, "revision": revision }, "graph": graph, "conflicts": conflicts }))
}
