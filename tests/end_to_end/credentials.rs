//! The secrets in a graph's URLs reach their server, and nothing else.

use serde_json::{Value, json};

use crate::page::Page;
use crate::*;

const SECRET: &str = "hunter2";

#[track_caller]
fn is_clean(text: &str) {
    assert!(!text.contains(SECRET), "{text}");
}

/// Passes hits on. It fails at its start unless it is given its settings whole.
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
    let own = "actors.own = { engine = 'process', inputs = ['hits'], takes = 'hits', gives = 'nothing', \
               command = ['sh', 'own.sh', 'https://hunter2@db/?key=hunter2'], \
               params = { site = 'hall-b', n = 1 } }";
    dir.write("own.sh", PROGRAM);
    let fleet = format!("fleet.nats = '{url}'");
    dir.live_graph(&[
        "http.listen = '127.0.0.1:0'",
        &fleet,
        FINDER,
        own,
        &archive(&url.replace("nats://", "")),
    ]);
    is_clean(&dir.run("readout graph graph.toml").out);
    let (mut readout, source) = dir.serve("readout");
    let page = Page::of(&mut readout);
    let simulator = dir.start(&format!("hw-sim --to {source} --links 2 --hits 10 --seconds 170"));
    readout.wait_for("run 1 opened");

    let mut draft = page.json("GET /page/graph", "");
    assert_eq!(draft["graph"]["fleet"]["nats"], nats.url);
    assert_eq!(draft["graph"]["actors"]["own"]["params"], json!({ "site": "(hidden)", "n": 1 }));
    let refusal = |pointer: &str, value: Value| {
        let mut draft = draft.clone();
        *draft.pointer_mut(pointer).unwrap() = value;
        let (status, why) = page.ask("POST /page/graph/apply", "", &draft.to_string());
        assert_eq!(status, 400, "{why}");
        is_clean(&why);
    };
    refusal("/graph/fleet/nats", json!("nats://127.0.0.1:1"));
    refusal("/graph/actors/out/nats", json!("127.0.0.1:1"));
    refusal("/graph/actors/own/command/2", json!("https://other/?key=***"));
    refusal("/graph/actors/beam", draft["graph"]["actors"]["out"].clone());

    draft["graph"]["actors"]["own"]["params"]["n"] = 2.into();
    page.json("POST /page/graph/check", &draft.to_string());
    let applied = page.json("POST /page/graph/apply", &draft.to_string());
    assert!(applied["message"].as_str().unwrap().ends_with("changed own (params)"), "{applied}");
    dir.run("readout ctl restart out");
    let saved = page.json("POST /page/graph/toml", &draft.to_string());
    let saved = saved.as_str().unwrap();
    assert!(saved.starts_with("# The credentials") && saved.contains("hall-b"), "{saved}");
    is_clean(saved);
    dir.write("saved.toml", saved);
    dir.run("readout check saved.toml");

    // These are logged, and become alarms on the page.
    dir.write("graph.toml", format!("fleet.nats = 'shift:{SECRET}@host"));
    is_clean(&dir.start("readout ctl reload").exits(2).says("line 1").err);
    is_clean(&dir.start(&format!("readout ctl set beam.min_hits={url}")).exits(2).err);
    dir.write("own.sh", "exit 1");
    is_clean(&dir.start("readout ctl restart own").exits(1).err);
    for route in ["api/status", "api/fleet", "page/state", "page/graph", "page/runs", "metrics"] {
        let (status, text) = page.ask(&format!("GET /{route}"), "", "");
        assert_eq!(status, 200, "{text}");
        is_clean(&text);
    }
    stop(simulator, 0);
    is_clean(&stop(readout, 0).err);
    for file in ["manifest.json", "journal.jsonl"] {
        let text = dir.text(&format!("{RUN}/{file}"));
        assert!(text.contains("https://db/?key=***"), "{text}");
        is_clean(&text);
    }
}

#[test]
fn a_wrong_call_repeats_no_password_and_no_packet_may_carry_one() {
    let dir = Dir::new();
    for call in ["fleet nats://shift:hunter2@host", "decode tcp://shift:hunter2@host:x"] {
        is_clean(&dir.start(&format!("readout {call}")).exits(2).err);
    }
    let automaton = "application = 'a'\nstates = ['in', 'out']\nstart = 'in'\nfinal = 'out'
        transitions = [{ from = 'in', by = 'own', to = 'out' }]
        functions.own = { engine = 'process', takes = 'hits', command = ['cut', 'https://hunter2@db'] }";
    dir.write("automaton.toml", automaton);
    let sink =
        "actors.out = { engine = 'fleet-sink', inputs = ['hits'], nats = 'a', automaton = 'automaton.toml' }";
    dir.live_graph(&[sink]);
    is_clean(&dir.start("readout check graph.toml").exits(2).says("would travel in every packet").err);
}
