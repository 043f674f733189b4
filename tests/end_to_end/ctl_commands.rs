//! `readout ctl` and SIGHUP: changing the graph, starting and stopping runs, and tapping arcs while data
//! flows.

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::*;

/// Starts hw-sim at a low rate, and waits until its frames arrive. It sends until it is stopped.
fn start_stream(dir: &Dir, url: &str) -> Process {
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 10 {UNTIL_STOPPED} {TRUTH}"));
    wait_for_frames(dir);
    simulator
}

/// Waits until 300 more frames have been built.
fn wait_for_frames(dir: &Dir) {
    let frames = || dir.status()["frames"]["complete"].as_u64().unwrap();
    let before = frames();
    eventually("frames flow", || frames() > before + 300);
}

/// The changes of the graph that the first run's journal lists.
fn changes(dir: &Dir) -> Vec<Value> {
    let journal = dir.text(&format!("{RUN}/journal.jsonl"));
    let entries = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.filter(|entry| entry["entry"] == "change").collect()
}

#[test]
fn a_setting_changes_at_the_recorded_frame_and_a_replay_follows_it() {
    let dir = Dir::new();
    dir.write_live_graph(&[FINDER, &event_table("all", "['beam']")]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = start_stream(&dir, &url);
    let answer = dir.run("readout ctl set beam.min_hits=2 beam.window_ns=400 beam.replicas=2").out;
    wait_for_frames(&dir);
    assert!(dir.run("readout ctl restart hits").out.ends_with(": restarted hits\n"));
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);

    let [change, _] = &changes(&dir)[..] else { panic!("not two changes") };
    assert!(
        answer.contains(&format!(
            "at frame {} of vtp: changed beam (min_hits, replicas, window_ns)",
            change["frame"]
        )),
        "{answer}"
    );
    let hits = rows(&dir.text("truth.csv")).into_iter().map(|hit| (hit[6], hit[5]));
    let (before, after): (Vec<_>, Vec<_>) = hits.partition(|hit| Some(hit.0) < change["time_ns"].as_i64());
    let expected = [
        DEFAULT_ORACLE.events(&before, &[]),
        Oracle { min_hits: 2, window_ns: 400, ..DEFAULT_ORACLE }.events(&after, &[]),
    ];
    // Hits that the event finder still held when its settings changed are judged by the new settings, so
    // events near the change are not compared.
    let is_far_from_change =
        |event: &&[i64; 5]| (event[0] - change["time_ns"].as_i64().unwrap()).abs() > 2000;
    assert!(expected.iter().all(|events| events.iter().filter(is_far_from_change).count() > 100));
    assert!(
        dir.event_rows("all.csv")
            .iter()
            .filter(is_far_from_change)
            .eq(expected.iter().flatten().filter(is_far_from_change))
    );
    let totals = dir.assert_totals_match_truth()["hits"].clone();
    assert_eq!(totals["clustered"].as_u64().unwrap() + totals["noise"].as_u64().unwrap(), totals["decoded"]);

    dir.run(&format!("readout replay {RUN}"));
    assert!(dir.read("all.csv") == dir.read(&format!("{RUN}/replays/run-000001/all.csv")));
}

#[test]
fn a_bad_change_is_refused_and_the_old_graph_runs_on() {
    let dir = Dir::new();
    let good = [FINDER, &event_table("all", "['beam']")].map(str::to_owned);
    dir.write_live_graph(&[&good[0], &good[1]]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = start_stream(&dir, &url);
    for (edit, why) in [
        ("beam.minhits=5", "did you mean `min_hits`?"),
        ("bean.min_hits=5", "did you mean `beam`?"),
        ("beam.inputs=vtp", "`beam` takes hits, but `vtp` gives frames"),
        ("beam.window_ns=inf", "must be finite"),
        ("vtp.links=1", "a source cannot change"),
        ("all.event_numbers=false", "would overwrite all.csv"),
    ] {
        dir.start(&format!("readout ctl set {edit}")).exits(2).logged(why);
    }
    let absent =
        "actors.plugin = { engine = 'process', inputs = ['hits'], takes = 'hits', command = ['./absent'] }";
    dir.write_live_graph(&[&good[0].replace("'] }", "'], min_hits = 5 }"), &good[1], absent]);
    dir.start("readout ctl reload").exits(1).logged("cannot start `./absent`");
    dir.write("graph.toml", "[actors");
    readout.signal(Signal::SIGHUP);
    readout.wait_for("TOML parse error");
    wait_for_frames(&dir);
    stop(simulator, 0);
    stop(readout, 0).logged("ALARM: the change is refused, and the graph runs on as it was");
    dir.assert_events_match_truth(&dir.text("all.csv"), DEFAULT_ORACLE, &[]);
    assert!(changes(&dir).is_empty() && !dir.path("readout.sock").exists());
    dir.start("readout ctl status").exits(1).logged("no `readout run` answers");
}

#[test]
fn start_and_stop_cut_runs_from_a_stream_and_any_arc_can_be_tapped() {
    let dir = Dir::new();
    let kinds = "actors.kinds = { engine = 'classify', inputs = ['beam'], \
                 classes = [{ state = 'big', min_charge = 12000 }] }";
    dir.write_live_graph(&[FINDER, kinds]);
    let (readout, url) = dir.start_graph("readout");
    let simulator = start_stream(&dir, &url);
    let taps = ["vtp", "hits", "kinds:big"].map(|arc| dir.run(&format!("readout ctl tap {arc} -n 7")).out);
    dir.start("readout ctl tap raw").exits(2).logged("gives nothing");
    assert_eq!(dir.run("readout ctl start --notes 3GeV").out, "run 1 is closed, and run 2 is open\n");
    wait_for_frames(&dir);
    let status = dir.run("readout ctl status").out;
    assert!(status.starts_with("run      2") && status.contains("classify"), "{status}");
    assert_eq!(dir.run("readout ctl stop").out, "run 2 is closed\n");
    eventually("frames are passed over", || {
        dir.status()["ignored"]["frames_between_runs"].as_u64() > Some(300)
    });
    assert_eq!(dir.run("readout ctl start").out, "run 3 is open\n");
    wait_for_frames(&dir);
    stop(simulator, 0);
    stop(readout, 0);

    let sent = sorted_hits(&dir.text("truth.csv"));
    assert!(taps.iter().all(|tap| tap.lines().count() == 8) && taps[0].starts_with("frame,time_ns,links"));
    assert!(rows(&taps[1]).iter().all(|hit| sent.binary_search(hit).is_ok()));
    assert!(taps[2].lines().skip(1).all(|line| line.ends_with(",big")));

    let runs = [1, 2, 3].map(|run| {
        dir.run(&format!("readout verify runs/run-00000{run}"));
        sorted_hits(&dir.run(&format!("readout decode runs/run-00000{run}/raw-000000.evio")).out)
    });
    assert!(runs.iter().all(|hits| hits.len() > 1000));
    assert!(sent.starts_with(&runs[..2].concat()) && sent.ends_with(&runs[2]));
    let summary = dir.json("summary.json");
    let frames = [&summary["frames"]["complete"], &summary["ignored"]["frames_between_runs"]];
    assert_eq!(
        frames.iter().flat_map(|count| count.as_u64()).sum::<u64>(),
        dir.json("truth.json")["frames"]["expected"]
    );
    assert_eq!(dir.json("runs/run-000002/manifest.json")["notes"], "3GeV");
}

/// A Python engine that writes its process id to the file `pid` after its first batch.
const PID_WRITER: &str = "import os, readout
for number, batch in enumerate(readout.batches()):
    batch.hits.keep = batch.hits.charge > 99
    if number == 0:
        with open('new', 'w') as file: file.write(str(os.getpid()))
        os.rename('new', 'pid')
";

/// Writes the graph for reload number `step`. The actor `beam` and its table never change. From step to step,
/// the other actors are added, removed, replaced or given a different number of replicas.
fn write_graph_version(dir: &Dir, step: usize) {
    let plugin = "actors.plugin = { engine = 'process', inputs = ['hits'], takes = 'hits', \
                  command = ['python3', 'plugin.py'] }";
    let mode = ["window", "density"][step / 2 % 2];
    let other = format!(
        "actors.other = {{ engine = 'acwec', inputs = ['plugin'], mode = '{mode}', replicas = {} }}",
        1 + step % 3
    );
    let last = match step % 4 {
        0 => "",
        1 => "actors.last = { engine = 'coincidence', inputs = ['beam', 'other'] }",
        2 => "actors.last = { engine = 'classify', inputs = ['other'], classes = [{ state = 'any' }] }",
        _ => "actors.last = { engine = 'histogram', inputs = ['other'] }",
    };
    dir.write_live_graph(&[FINDER, &event_table("all", "['beam']"), plugin, &other, last]);
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_hundred_reloads_and_ten_kills_leave_the_recording_and_another_branch_as_they_were() {
    let disturbed = Dir::new();
    let undisturbed = Dir::new();
    for dir in [&disturbed, &undisturbed] {
        dir.write("plugin.py", PID_WRITER);
        write_graph_version(dir, 0);
    }
    let (mut readout, url) = disturbed.start_graph("readout");
    let simulator = start_stream(&disturbed, &url);
    for step in 1..=100 {
        write_graph_version(&disturbed, step);
        if step % 2 == 0 {
            disturbed.run("readout ctl reload");
        } else {
            readout.signal(Signal::SIGHUP);
        }
        readout.wait_for("the graph has changed at frame");
        if step % 10 == 5 {
            eventually("the engine has had a batch", || disturbed.path("pid").exists());
            let child = Pid::from_raw(disturbed.text("pid").parse().unwrap());
            std::fs::remove_file(disturbed.path("pid")).unwrap();
            kill(child, Signal::SIGKILL).unwrap();
            readout.wait_for("plugin: `python3 plugin.py` has ended (signal: 9");
            // Wait for the restart only after the first four kills. After the later ones, the next reload
            // restarts the engine before its back-off has ended.
            if step < 40 {
                readout.wait_for("plugin: is running again");
            }
        }
    }
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    disturbed.assert_events_match_truth(&disturbed.text("all.csv"), DEFAULT_ORACLE, &[]);
    let summary = disturbed.json("summary.json");
    let frames = &disturbed.json("truth.json")["frames"]["expected"];
    assert!(changes(&disturbed).len() >= 100 && summary["actors"]["plugin"]["failures"] == 10, "{summary}");
    let actors = &summary["actors"];
    assert_same_counts(&actors["plugin"]["missed"]["hits"], &actors["other"]["hits"]["dropped"]);

    let (mut readout, url) = undisturbed.start_graph("readout");
    undisturbed.run(&format!("hw-sim --to {url} --links 2 --hits 10 --frames {frames}"));
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    assert!(disturbed.read("all.csv") == undisturbed.read("all.csv"));
    // The recorder ends EVIO records on a timer, so compare the files' decoded frames and not their bytes.
    let [first, second] = [&disturbed, &undisturbed]
        .map(|dir| dir.run(&format!("readout decode {RUN}/raw-000000.evio {SUMMARY}")).out);
    assert!(first == second);
    assert_same_counts(
        &disturbed.json("summary.json")["frames"],
        &undisturbed.json("summary.json")["frames"],
    );
}
