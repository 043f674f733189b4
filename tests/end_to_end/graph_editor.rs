//! The page's graph editor, in a browser.

use crate::limits_of_live_changes::start_imaging;
use crate::web_page::Page;
use crate::*;

const GRAPH: &str = r#"# The hall's graph. It was in the fleet at nats://shift:hunter2@old-host.

[actors.vtp]
engine = "vtp-source"
listen = "tcp://127.0.0.1:0"

[actors.raw]
engine = "recorder"
inputs = ["vtp"]

[actors.hits]
engine = "fadc-decoder"
inputs = "vtp"

# Tuned in May.
[actors.beam]
engine = "acwec"
inputs = ["hits"]
min_hits = 4    # noise gives three
window_ns = 16

[actors.kinds]
engine = "classify"
inputs = ["beam"]
classes = [
  { state = "maximum_showers", min_charge = 1500.0 },  # above 1 GeV
  { state = "soft" },
]

[actors.events]
engine = "event-table"
inputs = ["beam"]

[actors.trigger]
engine = "trigger"
inputs = ["hits", "beam", "kinds:maximum_showers", "kinds:soft"]
readout_ns = [-100, 100]
lines = [{ name = "any", require = "beam" }]
"#;

fn start_script(dir: &Dir, script: &str, page: &Page) -> Process {
    let screenshots = std::env::var("READOUT_SCREENSHOTS").unwrap_or_default();
    dir.start(&format!(
        "env READOUT={} node {CHECKOUT}/tests/browser/{script}.js http://{}/ {screenshots}",
        process::READOUT,
        page.0
    ))
}

/// Runs a script on [`GRAPH`]. The script asks for each of the `restarts` of the appliance.
fn edit_in_browser(script: &str, restarts: usize) -> Dir {
    let dir = Dir::new();
    dir.write("graph.toml", GRAPH);
    let mut readout = dir.start("readout run graph.toml --http 127.0.0.1:0");
    let page = Page::of(&mut readout);
    let mut script = start_script(&dir, script, &page);
    for _ in 0..restarts {
        script.wait_for("request: restart");
        stop(readout, 0);
        readout = dir.start(&format!("readout run graph.toml --http {}", page.0));
        Page::of(&mut readout);
        dir.write("restarted", "");
    }
    script.exits(0);
    stop(readout, 0);
    dir
}

#[test]
#[ignore = "needs Chromium"]
fn drafts_and_live_changes_go_through_reloads_and_restarts() {
    edit_in_browser("editor-restart", 3);
}

#[test]
#[ignore = "needs Chromium"]
fn mistakes_get_their_reasons_a_download_is_checked_and_removing_the_recorder_asks_first() {
    edit_in_browser("editor-forms", 0).run("readout check saved.toml");
}

#[test]
#[ignore = "needs Chromium"]
fn the_diagram_zooms_and_can_be_edited_by_keyboard() {
    edit_in_browser("editor-diagram", 0);
}

#[test]
#[ignore = "needs Chromium"]
fn a_change_of_an_imagers_geometry_works_or_is_refused() {
    let dir = Dir::new();
    let mut readout = start_imaging(&dir, &[]);
    start_script(&dir, "editor-imager", &Page::of(&mut readout)).exits(0);
    stop(readout, 0);
}
