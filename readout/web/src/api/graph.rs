//! The routes of the page's graph editor.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use readout_appliance::config::{self, CommonSettings, Config, ConfigTable};
use readout_appliance::exit_codes::UsageError;
use readout_console::redact_credentials::remove_credentials;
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
        .route("/page/graph/toml", post_route(|api, Draft { graph, .. }| draft_to_toml(api, &graph)))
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
