//! Serves the page's HTML, style sheet and scripts, which are compiled into the binary.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use include_dir::{Dir, include_dir};

const JAVASCRIPT_TYPE: &str = "text/javascript; charset=utf-8";

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/page");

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
    let files = FILES.files().map(|file| (format!("/{}", file.path().display()), file.contents()));
    let files = files.chain([("/".to_owned(), front_page.as_bytes())]);
    let router =
        Router::new().route("/plotly.js", get(async || ([(CONTENT_TYPE, JAVASCRIPT_TYPE)], PLOTLY.as_str())));
    files.fold(router, |router, (path, contents)| {
        let headers = [(CONTENT_TYPE, content_type(&path))];
        router.route(&path, get(move || async move { (headers, contents) }))
    })
}

fn content_type(path: &str) -> &'static str {
    match path.rsplit_once('.') {
        Some((_, "js")) => JAVASCRIPT_TYPE,
        Some((_, "css")) => "text/css; charset=utf-8",
        _ => "text/html; charset=utf-8",
    }
}
