//! What an operator enters for a run: its notes, conditions, stop count and quality mark.

use serde_json::json;

use crate::run_on_close::listed;
use crate::run_rollover::manifests;
use crate::web_page::Page;
use crate::*;

fn start_crate(dir: &Dir, url: &str) -> Process {
    dir.start(&format!("hw-sim --to {url} --workload sparse --no-control {UNTIL_STOPPED}"))
}

#[test]
fn conditions_notes_and_the_stop_count_carry_on_through_restarts_until_a_stop() {
    let dir = Dir::new();
    dir.write_live_graph(&[FINDER]);
    let reached = || dir.status()["goal"]["reached"].as_u64().unwrap();
    let (readout, _) = dir.start_graph("readout");
    dir.run("readout ctl start --beam-gev 2,5 --condition hv=1200 --events 1e9 --notes cosmics");
    drop(readout);

    let mut earlier = 0;
    for (number, signal) in [(1, Signal::SIGKILL), (2, Signal::SIGTERM), (3, Signal::SIGKILL)] {
        let (mut readout, url) = dir.start_graph("readout");
        assert!(reached() >= earlier);
        let _simulator = start_crate(&dir, &url);
        readout.wait_for(&format!("run {number} opened"));
        let stop_count = || dir.json(&format!("runs/run-00000{number}/manifest.json"))["stop_count"].clone();
        let mut counts = std::collections::BTreeSet::new();
        // Once the manifest has had two more counts, the first of them is certain to be saved.
        eventually("the count rises", || {
            counts.insert(stop_count()["counted"].as_u64().unwrap());
            counts.len() >= 3
        });
        assert!(stop_count()["earlier"].as_u64() >= Some(earlier));
        earlier += counts.iter().nth(1).unwrap();
        if number == 3 {
            dir.run("readout ctl stop");
        }
        readout.signal(signal);
        if signal == Signal::SIGTERM {
            readout.exits(0);
        }
    }
    let (mut readout, url) = dir.start_graph("readout");
    let _simulator = start_crate(&dir, &url);
    readout.wait_for("run 4 opened");
    stop(readout, 0);

    let runs = manifests(&dir);
    for (index, run) in runs[..3].iter().enumerate() {
        let entered = [&run["beam_gev"], &run["conditions"], &run["stop_count"]["events"], &run["notes"]];
        assert_eq!(entered, [&json!(2.5), &json!({ "hv": 1200 }), &json!(1_000_000_000), &json!("cosmics")]);
        assert_eq!(run["continues"], json!((index > 0).then(|| json!({ "run": index, "after": "restart" }))));
    }
    assert!(runs[0]["state"] == "interrupted" && runs[0]["stop_count"]["counted"].as_u64() > Some(0));
    let count = |run: usize, key: &str| runs[run]["stop_count"][key].as_u64().unwrap();
    assert_eq!(count(2, "earlier"), count(1, "earlier") + count(1, "counted"));
    assert!(["beam_gev", "stop_count", "continues"].iter().all(|key| runs[3][key].is_null()), "{}", runs[3]);
}

#[test]
fn conditions_do_not_carry_on_after_a_long_break() {
    let dir = Dir::new();
    dir.write_live_graph(&[FINDER]);
    let (readout, _) = dir.start_graph("readout");
    dir.run("readout ctl start --events 5");
    stop(readout, 0);
    dir.run("find runs -name control-*.json -exec touch -d -2hours {} +");
    let (readout, _) = dir.start_graph("readout");
    assert_eq!(dir.status()["goal"], Value::Null);
    stop(readout, 0).logged("do not carry on: the appliance has been down for over an hour");
}

#[test]
fn runs_are_filtered_by_their_conditions_and_amended_with_the_old_values_kept() {
    let dir = Dir::new();
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'"]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    for (options, why) in [
        ("--beam-gev 1,000", "could mean 1000 or 1.000"),
        ("--events 1,000", "digits alone"),
        ("--events 1000", "no actor of this graph finds events"),
        ("--condition target", "NAME=VALUE"),
    ] {
        dir.start(&format!("readout ctl start {options}")).exits(2).logged(why);
    }
    let _simulator = start_crate(&dir, &url);
    readout.wait_for("run 1 opened");
    dir.run("readout ctl start --condition target=LH2 --condition current_na=50 --notes typo");
    readout.wait_for("run 2 opened");
    page.json("POST /api/run/start", r#"{"conditions": {"target": "carbon", "current_na": 200}}"#);
    readout.wait_for("run 3 opened");
    dir.start("readout amend runs/run-000003 --quality good").exits(1).logged("still open");
    page.json("POST /api/run/amend", r#"{"run": 1, "quality": "bad"}"#);
    assert_eq!(page.request("POST /api/run/amend", "", r#"{"run": 1, "quality": "fine"}"#).0, 400);
    stop(readout, 0);

    dir.run("readout amend runs/run-000002 --quality Good --notes right --condition current_na=55");
    let amended = dir.json("runs/run-000002/manifest.json");
    let old = amended["amendments"].as_array().unwrap().iter().map(|old| json!([old["key"], old["was"]]));
    let conditions = json!({ "current_na": 50, "target": "LH2" });
    assert_eq!(
        Value::from_iter(old),
        json!([["notes", "typo"], ["quality", null], ["conditions", conditions]])
    );
    dir.run("readout verify runs/run-000002");
    for (filter, runs) in [
        ("target=lh2", &[2][..]),
        ("current_na>=55", &[2, 3]),
        ("current_na>=55 --where quality=none", &[3]),
        ("quality!=bad", &[2, 3]),
        ("notes~RIGHT", &[2]),
        ("target=", &[1]),
    ] {
        assert_eq!(listed(&dir, filter), runs, "{filter}");
    }
    dir.start("readout runs --where traget=LH2").exits(2).logged("did you mean `target`?");
}

#[test]
#[ignore = "needs Chromium"]
fn the_run_form_and_the_runs_tab_in_a_browser() {
    let dir = Dir::new();
    dir.write_desy_graph();
    // The script makes a directory read-only, which root would otherwise ignore.
    let is_root = std::os::unix::fs::MetadataExt::uid(&dir.path("graph.toml").metadata().unwrap()) == 0;
    let program = if is_root { "setpriv --bounding-set -dac_override readout" } else { "readout" };
    for (script, signal) in [("run-form", Signal::SIGKILL), ("run-form-after-restart", Signal::SIGTERM)] {
        let (mut readout, url) = dir.start_graph(program);
        let page = Page::of(&mut readout);
        let _simulator =
            dir.start(&format!("hw-sim --scenario desy --to {url} --beam-hz 500 --no-control --seconds 300"));
        dir.run_browser_script(script, &format!("http://{}/", page.0));
        readout.signal(signal);
    }
}
