//! The command that is run for each closed run, and the clean-up of old runs.

use serde_json::json;

use crate::web_page::Page;
use crate::*;

/// Notes each call in `calls`. It fails for a run while a file `fail-RUN` exists, hangs while `hang` exists,
/// and otherwise copies the run to `archive`.
const COMMAND: &str = r#"
run=$(basename "$2")
echo "$1 $run$READOUT_TOKEN" >> calls
if [ -e hang ]; then sleep 600 & echo $! > sleeper; wait; fi
if [ -e "fail-$run" ]; then echo "copying"; echo "the tape is full" >&2; exit 7; fi
mkdir -p archive && cp -r "$2" archive/
"#;

fn write_graph(dir: &Dir, settings: &str) {
    dir.write("command.sh", COMMAND);
    let command = "runs.on_close = ['sh', 'command.sh', '$HOME;x']";
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'", command, settings]);
}

fn take_run(dir: &Dir, readout: &mut Process, url: &str, number: u32) {
    dir.run(&format!("hw-sim --to {url} --workload sparse --frames 200 --run {number}"));
    readout.wait_for(&format!("run {number} closed"));
}

/// Returns the numbers of the runs that pass `filter`.
pub fn listed(dir: &Dir, filter: &str) -> Vec<u32> {
    let list = dir.run(&format!("readout runs --where {filter}")).out;
    list.lines().skip(1).map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect()
}

/// Waits until the process that the hanging command has started is gone.
fn await_end_of_sleeper(dir: &Dir) {
    let process = format!("/proc/{}", dir.text("sleeper").trim());
    eventually("the command's child is gone", || !std::path::Path::new(&process).exists());
}

#[test]
fn a_failing_command_is_retried_and_only_runs_whose_command_succeeded_are_removed() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload sparse --frames 100");
    dir.run("readout cluster data --record runs");
    write_graph(&dir, "runs.keep_runs = 1");
    dir.write("fail-run-000002", "");
    let (mut readout, url) = dir.start_graph("env READOUT_TOKEN=correct-horse-battery readout");
    let page = Page::of(&mut readout);
    for number in 2..=4 {
        take_run(&dir, &mut readout, &url, number);
    }
    readout.wait_for("run 3 is removed");
    eventually("run 4 is archived", || listed(&dir, "on_close=done") == [4]);
    assert_eq!([listed(&dir, "run>0"), listed(&dir, "on_close=failed")], [vec![1, 2, 4], vec![2]]);
    assert!(dir.run("readout runs").out.contains("[on_close: exit status: 7: the tape is full]"));
    let alarm = page.await_alarm("runs:on-close", true);
    assert!(alarm["text"].as_str().unwrap().contains("the tape is full"), "{alarm}");

    std::fs::remove_file(dir.path("fail-run-000002")).unwrap();
    readout.wait_for("run 2 is removed");
    page.await_alarm("runs:on-close", false);
    stop(readout, 0);
    assert_eq!(listed(&dir, "run>0"), [1, 4]);
    let calls = |run: u32| dir.text("calls").matches(&format!("$HOME;x run-00000{run}\n")).count();
    assert!(calls(1) == 0 && calls(2) >= 2 && calls(3) == 1 && calls(4) == 1, "{}", dir.text("calls"));
    for run in ["archive/run-000002", "archive/run-000003", "runs/run-000004"] {
        dir.run(&format!("readout verify {run}"));
    }
}

#[test]
fn after_a_kill_the_command_runs_for_the_run_that_awaited_it_and_for_the_one_that_was_open() {
    let dir = Dir::new();
    write_graph(&dir, "");
    dir.write("hang", "");
    let (mut readout, url) = dir.start_graph("readout");
    take_run(&dir, &mut readout, &url, 1);
    let simulator = dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED}"));
    readout.wait_for("run 2 opened");
    eventually("the command hangs", || dir.path("sleeper").metadata().is_ok_and(|file| file.len() > 0));
    drop((readout, simulator));
    await_end_of_sleeper(&dir);

    std::fs::remove_file(dir.path("hang")).unwrap();
    let (mut readout, url) = dir.start_graph("readout");
    eventually("both runs are archived", || {
        ["1", "2"].iter().all(|run| dir.path(format!("runs/on-close/done/run-00000{run}")).exists())
    });
    assert_eq!(dir.json("archive/run-000002/manifest.json")["state"], "interrupted");
    dir.run("readout verify archive/run-000002");

    // An amendment reaches the archive too, and so does the run that a stop closes.
    dir.run(&format!("readout amend {RUN} --quality bad"));
    readout.wait_for("has succeeded for run 2");
    readout.wait_for("has succeeded for run 1");
    assert_eq!(dir.json("archive/run-000001/manifest.json")["quality"], "bad");
    let _simulator = dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED}"));
    readout.wait_for("run 3 opened");
    stop(readout, 0);
    assert_eq!(dir.json("archive/run-000003/manifest.json")["state"], "closed");
}

#[test]
fn a_command_that_hangs_is_killed_with_its_children_and_the_page_cannot_change_it() {
    let dir = Dir::new();
    write_graph(&dir, "runs.on_close_seconds = 1");
    dir.write("hang", "");
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    take_run(&dir, &mut readout, &url, 1);
    readout.wait_for("has failed for run 1, and will be retried: it was killed after the 1 s");
    std::fs::remove_file(dir.path("hang")).unwrap();
    await_end_of_sleeper(&dir);
    readout.wait_for("has succeeded for run 1");

    let running = page.json("GET /page/graph", "");
    for (key, value) in
        [("on_close", json!(["touch", "made"])), ("on_close", json!([])), ("keep_runs", json!(0))]
    {
        let mut draft = running.clone();
        draft["graph"]["runs"][key] = value;
        let (status, why) = page.request("POST /page/graph/apply", "", &draft.to_string());
        assert!(status == 400 && why.contains("only in the graph's file"), "{why}");
    }
    stop(readout, 0);
}

#[test]
fn a_job_waits_for_its_command_and_fails_with_it() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload sparse --frames 100");
    let recorder = "actors.raw = { engine = 'recorder', inputs = ['vtp'] }";
    dir.write_file_graph(&[recorder, "runs.on_close = ['./absent']"]);
    dir.start("readout run graph.toml").exits(1).logged("cannot start `./absent`");
    // A command may move the run away.
    std::fs::create_dir(dir.path("moved")).unwrap();
    dir.write_file_graph(&[recorder, "runs.on_close = ['mv', '-t', 'moved']"]);
    dir.run("readout run graph.toml");
    dir.run("readout replay moved/run-000002");
    assert!(listed(&dir, "run>0").is_empty() && dir.path("moved/run-000001").exists());
    assert!(!dir.path("moved/run-000002/replays/on-close").exists());

    for (setting, why) in [
        ("runs.keep_runs = 3", "needs `on_close`"),
        ("runs.keep_free_gib = 3", "needs `on_close`"),
        ("runs.max_seconds = 0", "is not from 0.1"),
        ("runs.max_gib = nan", "finite"),
        ("runs.on_close = ['']", "name of a program"),
    ] {
        dir.write_file_graph(&[recorder, setting]);
        dir.start("readout check graph.toml").exits(2).logged(why);
    }
}

#[test]
#[ignore = "needs root"]
fn the_clean_up_removes_no_more_runs_than_free_the_space() {
    let dir = Dir::new();
    record_and_replay::mount(&dir, "-t tmpfs -o size=64m tmpfs");
    // Each run takes about 6 MiB, so three of them leave more than 43 MiB free, and four leave less.
    dir.run("hw-sim --to data --hits 1500 --frames 1000");
    let recorder =
        "actors.raw = { engine = 'recorder', inputs = ['vtp'], warn_free_mib = 1, stop_free_mib = 1 }";
    dir.write_file_graph(&[recorder, "runs.on_close = ['true']"]);
    for _ in 1..=4 {
        dir.run("readout run graph.toml");
    }
    write_graph(&dir, "runs.keep_free_gib = 0.042");
    let (mut readout, _) = dir.start_graph("readout");
    readout.wait_for("run 1 is removed");
    stop(readout, 0);
    assert_eq!(listed(&dir, "run>0"), [2, 3, 4]);
    dir.run("umount runs");
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_the_clean_up_keeps_free_is_not_filling() {
    let dir = Dir::new();
    record_and_replay::mount(&dir, "-t tmpfs -o size=1g tmpfs");
    write_graph(&dir, "");
    let graph = dir.text("graph.toml").replace("'recorder'", "'recorder', warn_free_mib = 64");
    dir.write("graph.toml", &graph);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator = dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED}"));
    assert_eq!(page.await_alarm("disk:filling", true)["level"], "warning");
    dir.write("graph.toml", graph + "\nruns.keep_free_gib = 0.1");
    dir.run("readout ctl reload");
    page.await_alarm("disk:filling", false);
    assert!(dir.status()["disk"]["full_in_seconds"].is_null());
    stop(simulator, 0);
    stop(readout, 0);
    dir.run("umount runs");
}
