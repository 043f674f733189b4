//! What becomes of the page when a graph has read all of its files.

use std::io::Write;

use serde_json::json;

use crate::telescope::Telescope;
use crate::web_page::Page;
use crate::*;

const IMAGING: &str = "actors.uv = { engine = 'uvfits-source', file = 'data' }
    actors.imager = { engine = 'imager', inputs = ['uv'], size = 48, cell = '1arcsec' }
    actors.view = { engine = 'image-view', inputs = ['imager'] }
    actors.fits = { engine = 'image-file', inputs = ['imager'], path = 'out.fits' }\n";
const RUN_WITH_PAGE: &str = "readout run graph.toml --http 127.0.0.1:0 --summary summary.json";

fn imaging_dir(more_actors: &str) -> Dir {
    let dir = Dir::new();
    Telescope { times: 48, channels: 3, by_baseline: false }.write(&dir.path("data"));
    dir.write("graph.toml", format!("{IMAGING}{more_actors}"));
    dir
}

#[test]
fn a_job_exits_by_itself_unless_it_is_told_to_keep_its_page() {
    let dir = imaging_dir("");
    dir.run(RUN_WITH_PAGE).logged("--keep-page would keep it");
    dir.start("readout run graph.toml --keep-page").exits(2).logged("give --http");

    let dir = imaging_dir("");
    let mut readout = dir.start(&format!("{RUN_WITH_PAGE} --keep-page"));
    let page = Page::of(&mut readout);
    readout.wait_for("the page stays");
    assert!(dir.path("out.fits").exists());
    let used = &dir.json("summary.json")["actors"]["uv"]["visibilities"]["used"];
    assert_same_counts(&page.json("GET /page/monitor/view", "")["visibilities"], used);
    assert_eq!(page.json("GET /page/state", "")["finished"], true);
    let mut draft = page.json("GET /page/graph", "");
    draft["graph"]["actors"]["other"] = json!({ "engine": "image-view", "inputs": ["imager"] });
    let (status, why) = page.request("POST /page/graph/apply", "", &draft.to_string());
    assert!(status == 409 && why.contains("can no longer be changed"), "{why}");
    stop(readout, 0);
}

#[test]
#[ignore = "needs Chromium"]
fn an_open_page_keeps_the_finished_image_and_does_not_hold_up_the_job() {
    // The graph cannot finish until the test has written to this pipe, and closed it.
    let dir = imaging_dir("actors.vtp = { engine = 'file-source', files = ['pipe'] }");
    dir.run("mkfifo pipe");
    dir.run("hw-sim --to frames.evio --frames 10");
    let mut readout = dir.start(RUN_WITH_PAGE);
    let mut pipe = std::fs::File::options().write(true).open(dir.path("pipe")).unwrap();
    let url = readout.wait_for("the page is at ");
    std::thread::scope(|scope| {
        scope.spawn(|| dir.run_browser_script("finished-image", &url));
        eventually("the browser is watching", || dir.path("watching").exists());
        pipe.write_all(&dir.read("frames.evio")).unwrap();
        drop(pipe);
    });
    readout.exits(0);
}
