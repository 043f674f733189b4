//! The command line: wrong arguments, wrong graph files, and the commands `check`, `graph`, `engines`,
//! `inspect` and `demo`.

use std::process::{Command, Stdio};

use crate::*;

const GRAPH: &str = "[actors.vtp]
engine = \"vtp-source\"
listen = \"xdp://ens1f0:19522\"
links = 2
core = 2000

[actors.hits]
engine = \"fadc-decoder\"
inputs = [\"vtp\"]

[actors.beam]
engine = \"acwec\"
inputs = [\"hits\"]
min_hits = 4
window_ns = 16
";

#[test]
fn check_needs_no_device_and_run_refuses_a_core_that_is_not_there() {
    let dir = Dir::new();
    for text in [GRAPH.to_owned(), format!("\u{feff}{}", GRAPH.replace('\n', "\r\n"))] {
        dir.write("graph.toml", text);
        dir.run("readout check graph.toml").logged("is valid");
    }
    dir.start("readout run graph.toml").exits(2).logged("actors.vtp.core");
}

#[test]
fn a_wrong_graph_is_refused_with_its_line_and_the_remedy() {
    let dir = Dir::new();
    for (right, wrong, line, why) in [
        ("window_ns", "windows_ns", 15, "`actors.beam.windows_ns`: unknown key; did you mean `window_ns`?"),
        ("min_hits", "Min_Hits", 14, "did you mean `min_hits`?"),
        ("inputs = [\"hits\"]", "input = [\"hits\"]", 13, "did you mean `inputs`?"),
        ("engine = \"acwec\"", "engin = \"acwec\"", 12, "`engine` is missing; is `engin` meant"),
        ("\"acwec\"", "\"acwek\"", 12, "did you mean `acwec`?"),
        ("[actors.vtp]", "[actor.vtp]", 1, "did you mean `actors`?"),
        ("[\"hits\"]", "[\"vtp\"]", 13, "`beam` takes hits, but `vtp` gives frames"),
        ("[\"hits\"]", "[\"hit\"]", 13, "no actor is named `hit`; did you mean `hits`?"),
        ("min_hits = 4", "min_hits = 0", 14, "0 is not from 1 to"),
        ("window_ns = 16", "window_ns = -4", 15, "-4 is not from 0 to"),
        ("window_ns = 16", "window_ns = \"16\"", 15, "expected a whole number, not the text"),
        ("window_ns = 16", "mode = \"dbscan\"", 15, "expected `window` or `density`"),
        ("links = 2", "links = 65", 4, "from 1 to 64"),
        ("[\"hits\"]", "[]", 13, "needs an input that gives hits"),
        ("[\"hits\"]", "[\"hits\", \"hits\"]", 13, "the same hits twice"),
        ("[\"hits\"]", "[\"hits:beam\"]", 13, "only events have states"),
        ("links = 2", "replicas = 2", 4, "can have no replicas"),
        ("min_hits = 4", "on_failure = 'bypass'", 14, "gives what it takes"),
        ("xdp://ens1f0:19522", "ens1f0:19522", 3, "must start with"),
        ("listen = \"xdp://ens1f0:19522\"", "", 1, "`listen` is missing"),
        ("[actors.beam]", "[actors.\"../beam\"]", 11, "an actor's name"),
        ("min_hits = 4", "min_hits = ", 14, "TOML parse error"),
        (
            "min_hits = 4\nwindow_ns = 16",
            "[actors.a]\nengine = 'classify'\ninputs = ['a']\nclasses = [{ state = 'b' }]",
            16,
            "a cycle runs through `a`",
        ),
    ] {
        dir.write("graph.toml", GRAPH.replace(right, wrong));
        dir.start("readout check graph.toml").exits(2).logged_line_number(line).logged(why);
    }
}

#[test]
fn graphs_and_engines_describe_themselves() {
    let dir = Dir::new();
    dir.write("graph.toml", GRAPH);
    assert!(dir.run("readout graph graph.toml").out.contains("\"hits\" -> \"beam\" [label=\"hits\"];"));
    let engines = dir.run("readout engines").out;
    for line in ["acwec (takes hits, gives events)", "min_hits = 4  (1 to 1000000)", "listen (required)"] {
        assert!(engines.contains(line), "{engines}");
    }
    assert!(!dir.start("readout engines zzz").exits(2).logged("zzz").err.contains("did you mean"));
    dir.start("readout engines recoder").exits(2).logged("did you mean `recorder`?");
}

#[test]
fn every_example_graph_is_valid() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let configs: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|ending| ending == "toml")).collect();
    assert!(configs.len() >= 4);
    for config in configs {
        Dir::new().run(&format!("readout check {}", config.display()));
    }
}

#[test]
fn wrong_arguments_are_refused_before_any_file_is_written() {
    let dir = Dir::new();
    dir.write("data.csv", hex(REAL_RECORD));
    for (line, why) in [
        ("readout cluster data.csv --min-hits 0 -o out.csv", "--min-hits: 0 is not from 1"),
        ("readout decode data.csv -o out.root", ".csv or .parquet"),
        ("readout decode data.csv -o ./data.csv", "would be overwritten"),
        ("readout cluster data.csv -o out.csv --summary ./out.csv", "named for two outputs"),
        ("readout decode data.csv udp://127.0.0.1:0", "all files or all live"),
        ("readout decode udp://127.0.0.1:0 --links 0", "--links: must be from 1 to 64"),
        ("readout decode udp://127.0.0.1", "and a port"),
        ("hw-sim --to out.csv --links 4 --ports 5", "16 ports"),
        ("hw-sim --to out.csv --stall 2@1+1", "a link that is not there"),
        ("hw-sim --to out.csv --loss 5", "from 0 to 1"),
    ] {
        dir.start(line).exits(2).logged(why);
    }
    assert!(!dir.path("out.csv").exists() && dir.read("data.csv") == hex(REAL_RECORD));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_a_full_device_does_not() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --frames 1000");
    let mut command = Command::new(process::READOUT);
    let mut child = command
        .arg("decode")
        .arg(dir.path("data"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr)), (Some(0), "".into()));
    dir.start("readout decode data -o /dev/full").exits(1).logged("cannot write /dev/full");
    dir.start("readout decode data -o /dev/full --record runs").exits(1).logged("the run goes on");
    assert!(dir.run("readout verify runs/run-000001").out.contains("1000 raw frames"));
}

#[test]
fn count_does_the_work_and_inspect_describes_the_file() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload line-rate --frames 5 --run 45 {TRUTH}"));
    let events = dir.run(&format!("readout cluster data --min-hits 16 {SUMMARY}")).out;
    assert_eq!(dir.run(&format!("readout cluster data --min-hits 16 --count {SUMMARY}")).out, "");
    dir.assert_events_match_truth(&events, Oracle { min_hits: 16, ..DEFAULT_ORACLE }, &[]);
    let report = dir.run("readout inspect data").out;
    for fact in
        ["EVIO 6, big-endian", "Prestart (run 45), Go, End (5 frames sent)", "0 to 4", "port 16 (slot 20)"]
    {
        assert!(report.contains(fact), "{report}");
    }
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let dir = Dir::new();
    let files = [1, 1, 2].map(|seed| {
        dir.run(&format!("hw-sim --to data --frames 50 --loss 0.1 --seed {seed}"));
        dir.read("data")
    });
    assert!(files[0] == files[1] && files[0] != files[2]);
}

#[test]
fn the_demo_shows_rates_and_ends_on_the_totals() {
    let ended = Dir::new().run("readout demo --seconds 1.5");
    ended
        .logged("beam events/s")
        .logged("the page is at http://127.0.0.1:")
        .logged("lines: found a line at 123");
    assert!(ended.out.contains("frames   22888 expected"), "{}", ended.out);
}
