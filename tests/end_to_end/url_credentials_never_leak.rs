//! Passwords and keys in a graph's URLs reach their server, but never a log, an HTTP response or a run's
//! files.

use serde_json::{Value, json};

use crate::web_page::Page;
use crate::*;

const SECRET: &str = "hunter2";

#[track_caller]
fn assert_no_secret(text: &str) {
    assert!(!text.is_empty() && !text.contains(SECRET), "{text}");
}

/// A user engine, written as a shell script, that accepts every batch. It fails at its start unless its
/// argument and its parameter arrive unredacted.
const PROGRAM: &str = r#"test "$1 $READOUT_PARAM_site" = 'https://hunter2@db/?key=hunter2 "hall-b"' &&
                         exec stdbuf -o0 tr mb rr >&0"#;

#[test]
#[ignore = "needs NATS"]
fn no_route_log_or_run_has_a_password_and_the_editor_still_works() {
    let dir = Dir::new();
    let nats = dir.nats(&format!("--user shift --pass {SECRET}"));
    let url = nats.url.replace("//", &format!("//shift:{SECRET}@"));
    let archive = |url: &str| {
        format!(
            "actors.out = {{ engine = 'fleet-archive', inputs = ['hits'], takes = 'hits', \
             name = 'a', nats = '{url}' }}"
        )
    };
    let plugin = "actors.plugin = { engine = 'process', inputs = ['hits'], takes = 'hits', \
                  gives = 'nothing', command = ['sh', 'plugin.sh', 'https://hunter2@db/?key=hunter2'], \
                  params = { site = 'hall-b', n = 1 } }";
    dir.write("plugin.sh", PROGRAM);
    let fleet = format!("fleet.nats = '{url}'");
    dir.write_live_graph(&[
        "http.listen = '127.0.0.1:0'",
        &fleet,
        FINDER,
        plugin,
        &archive(&url.replace("nats://", "")),
    ]);
    assert_no_secret(&dir.run("readout graph graph.toml").out);
    let (mut readout, source) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator = dir.start(&format!("hw-sim --to {source} --links 2 --hits 10 {UNTIL_STOPPED}"));
    readout.wait_for("run 1 opened");

    let mut draft = page.json("GET /page/graph", "");
    assert_eq!(draft["graph"]["fleet"]["nats"], nats.url);
    assert_eq!(draft["graph"]["actors"]["plugin"]["params"], json!({ "site": "(hidden)", "n": 1 }));
    let assert_refused = |pointer: &str, value: Value| {
        let mut draft = draft.clone();
        *draft.pointer_mut(pointer).unwrap() = value;
        let (status, why) = page.request("POST /page/graph/apply", "", &draft.to_string());
        assert_eq!(status, 400, "{why}");
        assert_no_secret(&why);
    };
    assert_refused("/graph/fleet/nats", json!("nats://127.0.0.1:1"));
    assert_refused("/graph/actors/out/nats", json!("127.0.0.1:1"));
    assert_refused("/graph/actors/plugin/command/2", json!("https://other/?key=***"));
    assert_refused("/graph/actors/beam", draft["graph"]["actors"]["out"].clone());

    draft["graph"]["actors"]["plugin"]["params"]["n"] = 2.into();
    page.json("POST /page/graph/check", &draft.to_string());
    let applied = page.json("POST /page/graph/apply", &draft.to_string());
    assert!(applied["message"].as_str().unwrap().ends_with("changed plugin (params)"), "{applied}");
    dir.run("readout ctl restart out");
    let saved = page.json("POST /page/graph/toml", &draft.to_string());
    let saved = saved.as_str().unwrap();
    assert!(saved.starts_with("# The credentials") && saved.contains("hall-b"), "{saved}");
    assert_no_secret(saved);
    dir.write("saved.toml", saved);
    dir.run("readout check saved.toml");

    // The next three failures are logged, and become alarms on the page.
    dir.write("graph.toml", format!("fleet.nats = 'shift:{SECRET}@host"));
    assert_no_secret(&dir.start("readout ctl reload").exits(2).logged_line_number(1).err);
    assert_no_secret(&dir.start(&format!("readout ctl set beam.min_hits={url}")).exits(2).err);
    dir.write("plugin.sh", "exit 1");
    assert_no_secret(&dir.start("readout ctl restart plugin").exits(1).err);
    for route in ["api/status", "api/fleet", "page/state", "page/graph", "page/runs", "metrics"] {
        let (status, text) = page.request(&format!("GET /{route}"), "", "");
        assert_eq!(status, 200, "{text}");
        assert_no_secret(&text);
    }
    stop(simulator, 0);
    assert_no_secret(&stop(readout, 0).err);
    for file in ["manifest.json", "journal.jsonl"] {
        let text = dir.text(&format!("{RUN}/{file}"));
        assert!(text.contains("https://db/?key=***"), "{text}");
        assert_no_secret(&text);
    }
}

#[test]
fn a_wrong_call_repeats_no_password_and_no_packet_may_carry_one() {
    let dir = Dir::new();
    for call in ["fleet nats://shift:hunter2@host", "decode tcp://shift:hunter2@host:x"] {
        assert_no_secret(&dir.start(&format!("readout {call}")).exits(2).err);
    }
    let automaton = "application = 'a'\nstates = ['in', 'out']\nstart = 'in'\nfinal = 'out'
        transitions = [{ from = 'in', by = 'plugin', to = 'out' }]
        functions.plugin = { engine = 'process', takes = 'hits', command = ['cut', 'https://hunter2@db'] }";
    dir.write("automaton.toml", automaton);
    let sink =
        "actors.out = { engine = 'fleet-sink', inputs = ['hits'], nats = 'a', automaton = 'automaton.toml' }";
    dir.write_live_graph(&[sink]);
    assert_no_secret(
        &dir.start("readout check graph.toml").exits(2).logged("would travel in every packet").err,
    );
}
