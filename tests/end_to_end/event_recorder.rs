//! `event-recorder` after a crash, on a failing disk, and with other programs as its readers.

use crate::trigger_live::TRIGGER;
use crate::*;

const KEPT: &str = "actors.kept = { engine = 'event-recorder', inputs = ['trig'] }";
const MEMBERS: &str = "actors.members = { engine = 'event-hit-table', inputs = ['trig'], format = 'csv' }";

/// Writes a graph that receives two links and records only the triggered hits.
fn write_graph(dir: &Dir, trigger: &str) {
    let source = "actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 2 }";
    dir.write("graph.toml", [source, DECODER, trigger, KEPT].join("\n"));
}

#[test]
fn after_a_kill_the_next_start_closes_the_run_and_it_replays() {
    let dir = Dir::new();
    write_graph(&dir, TRIGGER);
    let data = "--workload medium --frames 300 --first-frame 500 --no-control";
    let (readout, url) = dir.start_graph("readout");
    dir.run(&format!("hw-sim --to {url} {data}"));
    let [hits, triggers] = ["kept-000000.evio", "kept.triggers.csv"].map(|name| format!("{RUN}/{name}"));
    eventually("the hits reach the file", || {
        dir.path(&hits).metadata().is_ok_and(|file| file.len() > 80_000)
    });
    readout.signal(Signal::SIGKILL);
    drop(readout);
    // The kill has come in the middle of a write to each file.
    dir.write(&hits, [dir.read(&hits), hex("1000 9 e 1 4 6 0 c0da0100 3fc4 0 0 0 0 0 3fc4 ff0")].concat());
    dir.write(&triggers, dir.text(&triggers) + "5243");

    let (mut readout, url) = dir.start_graph("readout");
    readout.wait_for("was interrupted, and is now closed");
    dir.run(&format!("hw-sim --to {url} {data}"));
    eventually("every frame has come", || dir.status()["frames"]["complete"] == 300);
    stop(readout, 0);
    assert!(dir.run(&format!("readout verify {RUN}")).out.contains("what it holds is sound"));
    dir.run(&format!("readout replay {RUN} --into again"));
    let replayed = dir.table("again/run-000001/events.csv");
    let sound = replayed.iter().take_while(|row| row.integer("flags") == 0);
    let whole = dir.table("runs/run-000002/events.csv");
    assert!(sound.clone().count() > 1500 && sound.clone().count() + 2 >= replayed.len());
    assert!(sound.zip(&whole).all(|(replayed, live)| {
        ["trigger_ns", "hits", "charge", "line_both"]
            .iter()
            .all(|it| replayed.integer(it) == live.integer(it))
    }));
}

#[test]
fn a_write_that_fails_stops_the_recording_and_nothing_else() {
    let dir = Dir::new();
    let trigger = TRIGGER.rsplit_once('\n').unwrap().0.replace("[-20, 60]", "[-2000, 2000]");
    write_graph(&dir, &trigger);
    let (mut readout, url) = dir.start_graph("prlimit --fsize=3000000 readout");
    dir.run(&format!("hw-sim --to {url} --workload medium --frames 8000 {TRUTH}"));
    readout.wait_for("run 1 closed");
    stop(readout, 1).logged("RECORDING HAS STOPPED").logged("File too large");
    let recorded = &dir.assert_totals_match_truth()["recorded"];
    let [frames, missed] = ["frames", "missed_frames"].map(|count| recorded[count].as_u64().unwrap());
    assert!(frames > 100 && missed > 100 && frames + missed == 8000);
    let verified = dir.start(&format!("readout verify {RUN}")).exits(3);
    assert!(!verified.logged("were recorded by `kept`").err.contains("checksum"));
    dir.run(&format!("readout replay {RUN} {SUMMARY}")).logged("the recording is incomplete");
    assert_eq!(dir.json("summary.json")["frames"]["complete"], frames);
}

#[test]
fn a_replay_of_raw_files_can_make_a_reduced_run_that_every_command_reads() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 500");
    dir.run("readout decode data --count --record runs");
    dir.write_file_graph(&[TRIGGER, KEPT, MEMBERS]);
    dir.run(&format!("readout replay {RUN} --config graph.toml --into reduced"));
    let reduced = "reduced/run-000001";
    assert!(dir.run(&format!("readout verify {reduced}")).out.contains("is sound"));
    let mut members = sorted_hits(&dir.text(&format!("{reduced}/members.csv")));
    let mut decoded = sorted_hits(&dir.run(&format!("readout decode {reduced} {SUMMARY}")).out);
    // Two hits may be equal in everything, and windows may overlap.
    members.dedup();
    decoded.dedup();
    assert!(members.len() > 10_000 && decoded == members);
    let frames = &dir.json("summary.json")["frames"];
    assert!(frames["complete"] == 500 && frames["lost"] == 0);
    dir.run(&format!("readout replay {reduced} --into again"));
    assert!(dir.read(&format!("{reduced}/events.csv")) == dir.read("again/run-000001/events.csv"));
    for (window, flags, into) in [("[-20,64]", 1, "wider"), ("[-8,60]", 0, "narrower")] {
        let edits = format!("--set trig.readout_ns={window} --set beam.min_hits=9");
        dir.run(&format!("readout replay {reduced} {edits} --into {into}"))
            .logged("changing `beam` cannot change the recorded triggers");
        assert!(dir.event_rows(&format!("{into}/run-000001/events.csv")).iter().all(|row| row[4] == flags));
    }
    dir.start(&format!("readout replay {reduced} --set trig.lines=[]")).exits(2).logged("cannot change");
}

#[test]
#[ignore = "needs pyevio, pyarrow and pandas"]
fn pyevio_reads_the_triggered_hits_and_pandas_the_added_columns() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 200");
    let define = "actors.more = { engine = 'define', inputs = ['trig'], columns = { mean = 'charge / hits', \
                  first = 'hits_min(time_ns, charge > 3900)' } }";
    let parquet = "actors.typed = { engine = 'event-table', inputs = ['more'], path = 'more.parquet' }";
    dir.write_file_graph(&[TRIGGER, KEPT, define, parquet, &event_table("text", "['more']")]);
    dir.run(&format!("readout run graph.toml {SUMMARY}"));
    dir.write("check.py", include_str!("../support/check_triggered_files.py"));
    let hits = &dir.json("summary.json")["recorded"]["hits"];
    assert_eq!(dir.run(&format!("python3 check.py {RUN}/kept-000000.evio")).out, format!("200 {hits}\n"));
}
