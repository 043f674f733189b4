//! `ctl save`, and what the status says of the graph's file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::web_page::Page;
use crate::*;

const BEAM: &str = "# The finder.\n[actors.beam]\nengine = 'acwec'\ninputs = ['hits']\n\
                    min_hits = 4  # tuned\nwindow_ns = 16\n";

fn start(dir: &Dir, flags: &str) -> (Process, Page) {
    let mut readout = dir.start(&format!("readout run graph.toml --http 127.0.0.1:0 {flags}"));
    let page = Page::of(&mut readout);
    (readout, page)
}

/// Returns `min_hits` and `window_ns` in the running graph.
fn running(page: &Page) -> [u64; 2] {
    let graph = page.json("GET /page/graph", "");
    ["min_hits", "window_ns"].map(|key| graph["graph"]["actors"]["beam"][key].as_u64().unwrap())
}

fn edit_file(dir: &Dir, from: &str, to: &str) {
    assert!(dir.text("graph.toml").contains(from));
    dir.write("graph.toml", dir.text("graph.toml").replace(from, to));
}

#[test]
fn a_save_keeps_the_files_comments_link_and_mode_and_the_edits_of_others() {
    let dir = Dir::new();
    dir.write_live_graph(&[BEAM]);
    fs::rename(dir.path("graph.toml"), dir.path("real.toml")).unwrap();
    symlink("real.toml", dir.path("graph.toml")).unwrap();
    let set_mode = |mode| fs::set_permissions(dir.path("real.toml"), Permissions::from_mode(mode)).unwrap();
    let (readout, page) = start(&dir, "");
    assert!(!dir.run("readout ctl status").out.contains("differs"));

    dir.run("readout ctl set beam.min_hits=6");
    assert_eq!(dir.status()["graph_file"]["unsaved"], json!(["actors.beam.min_hits"]));
    set_mode(0o440);
    dir.start("readout ctl save").exits(1).logged("nothing was saved: cannot write graph.toml");
    set_mode(0o640);
    edit_file(&dir, "window_ns = 16", "window_ns = 20  # by hand");
    eventually("the edit is noticed", || {
        dir.run("readout ctl status")
            .out
            .contains("edits of the file that await a reload: actors.beam.window_ns")
    });
    let edited = dir.text("graph.toml");
    assert!(dir.run("readout ctl save").out.contains("edits of actors.beam.window_ns are kept"));
    assert_eq!(dir.text("real.toml"), edited.replace("min_hits = 4", "min_hits = 6"));
    assert_eq!(dir.path("real.toml").metadata().unwrap().permissions().mode() & 0o777, 0o640);

    dir.run("readout ctl set beam.min_hits=7");
    for (from, to, code, why) in [
        ("min_hits = 6", "min_hits = 8", 1, "gives actors.beam.min_hits another value"),
        ("min_hits = 8", "min_hits = 6\nmode =", 2, "TOML parse error"),
        ("mode =", "mode = 'dense'", 2, "the graph would not be valid"),
    ] {
        edit_file(&dir, from, to);
        let edited = dir.text("graph.toml");
        dir.start("readout ctl save").exits(code).logged(why);
        assert_eq!(dir.text("graph.toml"), edited);
    }
    edit_file(&dir, "mode = 'dense'", "");
    let earlier = page.json("GET /page/graph", "")["revision"].as_u64().unwrap() - 1;
    assert!(page.request("POST /page/graph/save", "", &earlier.to_string()).1.contains("out of date"));
    stop(readout, 0).logged("these live changes were not saved, and are gone: actors.beam.min_hits");
    assert_eq!(running(&start(&dir, "").1), [6, 20]);
}

#[test]
fn a_saved_copy_is_used_until_the_file_is_edited() {
    const FLAG: &str = "--saved-graph saved.toml";
    let dir = Dir::new();
    dir.write_live_graph(&[BEAM]);
    let original = dir.text("graph.toml");
    let (readout, _) = start(&dir, FLAG);
    for edit in ["min_hits=6", "window_ns=20"] {
        dir.run(&format!("readout ctl set beam.{edit}"));
        dir.run("readout ctl save");
    }
    assert!(dir.text("graph.toml") == original && dir.text("saved.toml").contains("min_hits = 6  # tuned"));
    readout.signal(Signal::SIGKILL);

    let (mut readout, page) = start(&dir, FLAG);
    assert!(dir.run("readout ctl reload graph.toml").out.contains("no actor differs"));
    assert_eq!(running(&page), [6, 20]);
    let status = dir.status()["graph_file"].take();
    assert!(status["saved_copy"] == "saved.toml" && status["differences"] == json!([]), "{status}");

    // An invalid file is refused, and leaves the copy in place.
    edit_file(&dir, "min_hits = 4", "min_hits = 0");
    dir.start("readout ctl reload").exits(2);
    assert!(dir.path("saved.toml").exists());
    edit_file(&dir, "min_hits = 0", "min_hits = 5");
    dir.run("readout ctl reload");
    readout.wait_for("graph.toml has been edited since the graph was saved");
    assert_eq!(running(&page), [5, 16]);
    assert!(dir.text("saved.outdated.toml").contains("window_ns = 20"));

    dir.run("readout ctl set beam.window_ns=24");
    dir.run("readout ctl save");
    stop(readout, 0);
    dir.write("graph.toml", original);
    let (mut readout, page) = start(&dir, FLAG);
    readout.wait_for(
        "It differs in actors.beam.min_hits, actors.beam.window_ns. It is kept as saved.outdated-2",
    );
    assert_eq!(running(&page), [4, 16]);
    stop(readout, 0);

    dir.write("saved.toml", "# not ours");
    dir.start(&format!("readout run graph.toml {FLAG}")).exits(2).logged("remove it");
}

#[test]
fn a_download_opens_no_file_that_the_page_names() {
    let dir = Dir::new();
    dir.write_live_graph(&[BEAM]);
    let (_readout, page) = start(&dir, "");
    let mut draft = page.json("GET /page/graph", "");
    draft["graph"]["actors"]["map"] =
        json!({ "engine": "channel-map", "inputs": ["hits"], "file": "graph.toml" });
    let (status, why) = page.request("POST /page/graph/toml", "", &draft.to_string());
    assert!(status == 400 && why.contains("could name a file or a program"), "{why}");
}
