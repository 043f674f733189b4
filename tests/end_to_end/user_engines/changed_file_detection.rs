//! A run's journal has a SHA-256 of each file of a user engine, and a replay reports the files that have
//! changed.

use serde_json::{Value, json};

use super::*;

/// The file names and hashes of each `engine` entry in the first run's journal.
fn fingerprints(dir: &Dir) -> Vec<Value> {
    let journal = dir.text(&format!("{RUN}/journal.jsonl"));
    let entries = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.filter(|entry| entry["entry"] == "engine").map(|entry| entry["files"].clone()).collect()
}

fn sha256(dir: &Dir, name: &str) -> String {
    dir.run(&format!("sha256sum {name}")).out[..64].to_owned()
}

fn replay(dir: &Dir, more: &str, code: i32) -> Ended {
    dir.start(&format!("readout replay {RUN} --run-programs {more}")).exits(code)
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_script_its_modules_and_its_inputs_are_each_named_when_they_change() {
    let (dir, _) = with_data();
    let script = "import json, sys, readout, early
open(sys.argv[2], 'a').write('more')
for batch in readout.batches():
    import late
";
    let files =
        [("plugin.py", script), ("gains.txt", "1\n"), ("early.py", "a = 1\n"), ("late.py", "b = 1\n")];
    for (name, text) in files {
        dir.write(name, text);
    }
    dir.write("output.txt", "");
    dir.write_file_graph(&[RECORDER, &program("['python3', './plugin.py', 'gains.txt', 'output.txt']", "")]);
    dir.run("readout run graph.toml");
    let names = ["./plugin.py", "gains.txt", "early.py", "late.py"];
    let expected = Value::from_iter(names.map(|name| (name, sha256(&dir, name))));
    assert_eq!(fingerprints(&dir).last(), Some(&expected));
    replay(&dir, "", 0);
    for (name, text) in files {
        dir.write(name, format!("{text}# edited\n"));
        let ended = replay(&dir, "", 3);
        ended.logged(&format!("{name} has changed since the run"));
        assert_eq!(ended.err.matches("has changed").count(), 1);
        dir.write(name, text);
    }
    std::fs::remove_file(dir.path("gains.txt")).unwrap();
    replay(&dir, "", 3).logged("plugin: gains.txt was part of it in the run, and cannot be read now");
}

#[test]
fn a_program_that_is_rebuilt_during_a_run_has_both_fingerprints() {
    let dir = Dir::new();
    let body = "readout_batch batch = readout_open(); while (readout_next(&batch)) {}";
    compile(&dir, body);
    let first = json!({ "./plugin": sha256(&dir, "plugin") });
    dir.write_live_graph(&[&program("['./plugin']", "")]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED}"));
    readout.wait_for("run 1 opened");
    compile(&dir, &format!("puts(\"new\"); {body}"));
    dir.run("readout ctl restart plugin");
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    assert_eq!(fingerprints(&dir), [first, json!({ "./plugin": sha256(&dir, "plugin") })]);
    replay(&dir, "", 3).logged("plugin: ./plugin has changed since the run");
    // A replay that is given another command does not report that the program differs.
    replay(&dir, "--set plugin.command=[\"env\",\"./plugin\"]", 0);
}

#[test]
fn a_rust_engine_is_known_by_its_executable_and_a_run_with_no_fingerprints_replays() {
    let (dir, _) = with_data();
    let appliance = example_program("test-engines");
    dir.write_file_graph(&[
        RECORDER,
        FINDER,
        "actors.join = { engine = 'join-counter', inputs = ['hits', 'beam'] }",
    ]);
    dir.run(&format!("{appliance} run graph.toml"));
    let sha256 = sha256(&dir, &appliance);
    assert_eq!(fingerprints(&dir), [json!({ &appliance: sha256 })]);
    dir.run(&format!("{appliance} replay {RUN}"));

    let path = format!("{RUN}/journal.jsonl");
    let journal = dir.text(&path);
    dir.write(&path, journal.replace(&sha256, &"0".repeat(64)));
    dir.start(&format!("{appliance} replay {RUN}")).exits(3).logged("join: this executable is not the");
    dir.write(&path, String::from_iter(journal.split_inclusive('\n').filter(|line| !line.contains(&sha256))));
    dir.run(&format!("{appliance} replay {RUN}"));
}
