//! Serves the page's HTML, style sheet and scripts, which are compiled into the binary.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const JAVASCRIPT_TYPE: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($name:literal),*) => { [$((concat!("/", $name), include_str!(concat!("page/", $name)))),*] };
}

/// The source of plotly.js. The `plotly` crate provides it only as HTML, so it is cut out of the first
/// `<script>` element there.
static PLOTLY: LazyLock<String> = LazyLock::new(|| {
    let elements = plotly::Plot::offline_js_sources();
    let script = elements.split_once('>').and_then(|(_, rest)| rest.split_once("</script>"));
    script.map_or("", |(script, _)| script).to_owned()
});

pub fn routes() -> Router {
    let scripts = files![
        "alarms.js",
        "api.js",
        "channel-faults.js",
        "channel-names.js",
        "detector-map.js",
        "dom.js",
        "fleet-tab.js",
        "format.js",
        "graph-diagram.js",
        "graph-editor.js",
        "histogram-and-event-panels.js",
        "histograms-tab.js",
        "image-tab.js",
        "rate-spectrum-tab.js",
        "main.js",
        "plot.js",
        "rate-panels.js",
        "reference-run.js",
        "run-control.js",
        "runs-tab.js",
        "schema-form.js",
        "statistics.js",
        "trigger-panel.js"
    ];
    let others = [
        ("/", include_str!("page/index.html"), "text/html; charset=utf-8"),
        ("/style.css", include_str!("page/style.css"), "text/css; charset=utf-8"),
    ];
    let files = scripts.into_iter().map(|(path, text)| (path, text, JAVASCRIPT_TYPE)).chain(others);
    let router =
        Router::new().route("/plotly.js", get(async || ([(CONTENT_TYPE, JAVASCRIPT_TYPE)], PLOTLY.as_str())));
    files.fold(router, |router, (path, text, content_type)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, content_type)], text) }))
    })
}
