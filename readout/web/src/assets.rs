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

/// The page of a graph that is running.
pub const LIVE_PAGE: &str = include_str!("page/index.html");
/// The page of a run on disk.
pub const RUN_VIEW: &str = include_str!("page/view.html");

/// Serves `front_page` at `/`, and every other file under its name.
pub fn routes(front_page: &'static str) -> Router {
    let files = files![
        "alarms.css",
        "alarms.js",
        "alarm-sound.js",
        "history-charts.js",
        "ticker.js",
        "token-dialog.js",
        "amend-run.js",
        "api.js",
        "badge.js",
        "channel-faults.js",
        "channel-names.js",
        "charge-histogram.js",
        "colour-scale.js",
        "counting-statistics.js",
        "cut-proposal.js",
        "detector-layout.js",
        "detector-map.js",
        "detector-panel.js",
        "dom.js",
        "editor.css",
        "event-panel.js",
        "fault-list.js",
        "final-answers.js",
        "fleet-tab.js",
        "format.js",
        "graph-actor-form.js",
        "graph-actors.js",
        "graph-diagram.js",
        "graph-diagram-input.js",
        "graph-draft.js",
        "graph-editor.js",
        "graph-file-notice.js",
        "graph-layout.js",
        "graph-viewport.js",
        "histogram-plots.js",
        "histogram-monitor.js",
        "histograms-tab.js",
        "image-tab.js",
        "rate-spectrum-tab.js",
        "main.js",
        "map-zoom.js",
        "narrow-screens.css",
        "panels.css",
        "plot.js",
        "rate-panels.js",
        "reference-run.js",
        "run-control.js",
        "runs-tab.js",
        "runs.css",
        "schema-form.js",
        "spectrum-choice.js",
        "spectrum-panel.js",
        "statistics.js",
        "style.css",
        "trigger-panel.js"
    ];
    let view_files = files![
        "view-alarms.js",
        "view-events.js",
        "view-histograms.js",
        "view-journal.js",
        "view-lines.js",
        "view-main.js",
        "view-requests.js",
        "view-summary.js",
        "view-text.js",
        "view.css"
    ];
    let files = files.into_iter().chain(view_files).chain([("/", front_page), ("/view.html", RUN_VIEW)]);
    let router =
        Router::new().route("/plotly.js", get(async || ([(CONTENT_TYPE, JAVASCRIPT_TYPE)], PLOTLY.as_str())));
    files.fold(router, |router, (path, text)| {
        router.route(path, get(move || async move { ([(CONTENT_TYPE, content_type(path))], text) }))
    })
}

fn content_type(path: &str) -> &'static str {
    match path.rsplit_once('.') {
        Some((_, "js")) => JAVASCRIPT_TYPE,
        Some((_, "css")) => "text/css; charset=utf-8",
        _ => "text/html; charset=utf-8",
    }
}
