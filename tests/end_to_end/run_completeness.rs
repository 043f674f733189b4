//! What a run's manifest, `readout runs` and `readout verify` report about its completeness and its times,
//! and reading a run that an earlier release recorded.

use std::io::Write;
use std::net::UdpSocket;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::expected_links_and_counter_skew::connect;
use crate::stream::Link;
use crate::*;

fn manifest(dir: &Dir, run: u32) -> Value {
    dir.json(&format!("runs/run-{run:06}/manifest.json"))
}

/// Starts an appliance that records one link.
fn start_recorder(dir: &Dir, scheme: &str) -> (Process, String) {
    let source =
        format!("actors.vtp = {{ engine = 'vtp-source', listen = '{scheme}://127.0.0.1:0', links = 1 }}");
    dir.write("graph.toml", source + "\nactors.raw = { engine = 'recorder', inputs = 'vtp' }");
    dir.start_graph("readout")
}

#[test]
fn a_run_without_gaps_is_complete_and_one_with_gaps_lists_them() {
    let dir = Dir::new();
    for faults in ["", "--stall all@100+30 --stall 2@500+20"] {
        dir.run(&format!("hw-sim --to data --workload sparse --frames 1000 {faults}"));
        dir.run("readout cluster data --record runs");
    }
    let whole = json!({ "complete": true, "live_time": 1.0, "missing": [] });
    let mut expected = whole.clone();
    expected["tables"] = json!({ "events": whole });
    assert_eq!(manifest(&dir, 1)["completeness"], expected);
    assert!(
        dir.run(&format!("readout verify {RUN}"))
            .out
            .contains("is sound: 2 files, 1000 raw frames\nas it was taken, it is complete")
    );

    let missing = json!(["30 frames never arrived", "20 frames lack a link"]);
    let table = &manifest(&dir, 2)["completeness"]["tables"]["events"];
    assert_eq!(*table, json!({ "complete": false, "live_time": 0.95, "missing": missing }));
    let verdict = dir.run("readout verify runs/run-000002").out;
    assert!(
        verdict.contains("INCOMPLETE, with a live time of 95.00%\n  30 frames never arrived"),
        "{verdict}"
    );
    let list = dir.run("readout runs").out;
    let columns =
        |line: usize| Vec::from_iter(list.lines().nth(line).unwrap().split_whitespace().skip(3).take(4));
    assert_eq!(
        [columns(1), columns(2)],
        [["closed", "1000", "0", "100.00%"], ["incomplete", "1000", "50", "95.00%"]]
    );
}

#[test]
fn a_run_whose_recorder_was_out_of_the_graph_for_a_time_is_incomplete() {
    let dir = Dir::new();
    let (readout, url) = start_recorder(&dir, "tcp");
    let simulator = dir.start(&format!("hw-sim --to {url} --links 1 --hits 1 {UNTIL_STOPPED}"));
    let await_more_frames = || {
        let built = || {
            let status: Value = serde_json::from_str(&dir.run("readout ctl status --json").out).unwrap();
            status["frames"]["complete"].as_u64().unwrap()
        };
        let before = built();
        eventually("more frames are built", || built() > before + 1000);
    };
    let with_recorder = dir.text("graph.toml");
    let without = with_recorder.replace("raw = { engine = 'recorder'", "hits = { engine = 'fadc-decoder'");
    for graph in [without, with_recorder] {
        await_more_frames();
        dir.write("graph.toml", graph);
        dir.run("readout ctl reload");
    }
    await_more_frames();
    stop(simulator, 0);
    stop(readout, 0);

    let manifest = manifest(&dir, 1);
    let count = |group: &str, name: &str| manifest["totals"][group][name].as_u64().unwrap();
    let (built, recorded) = (count("frames", "complete"), count("recorded", "frames"));
    let completeness = &manifest["completeness"];
    assert_eq!(completeness["missing"], json!([format!("{} frames were not recorded", built - recorded)]));
    let live_time = completeness["live_time"].as_f64().unwrap();
    assert!(built > recorded + 1000 && (live_time - recorded as f64 / built as f64).abs() < 1e-9);
}

#[test]
fn a_run_that_a_failure_cut_short_is_incomplete_and_so_is_its_replay() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --frames 20000 --hits 100");
    dir.write("fail.sh", "printf r >&0; head -c 2 >/dev/null; exit 7");
    dir.write_file_graph(&[
        "actors.raw = { engine = 'recorder', inputs = ['vtp'] }",
        "actors.plugin = { engine = 'process', inputs = ['hits'], takes = 'hits', \
         command = ['sh', 'fail.sh'] }",
    ]);
    dir.start("readout run graph.toml").exits(1);
    let completeness = &manifest(&dir, 1)["completeness"];
    assert!(completeness["live_time"].is_null() && completeness["complete"] == false, "{completeness}");
    assert!(dir.run(&format!("readout verify {RUN}")).out.contains("cut short by a failure: plugin:"));
    dir.write_file_graph(&[FINDER, &event_table("events", "['beam']")]);
    dir.run(&format!("readout replay {RUN} --config graph.toml"));
    assert!(dir.run(&format!("readout runs {RUN}/replays")).out.contains("cut short by a failure"));
}

#[test]
fn a_run_whose_crate_dies_before_its_end_has_lost_its_tail() {
    let dir = Dir::new();
    let link = Link::new(1);
    let (mut readout, url) = start_recorder(&dir, "tcp");
    connect(&url).write_all(&[link.prestart(7), link.frames(0..500)].concat()).unwrap();
    readout.wait_for("run 1 opened");
    eventually("the frames are recorded", || dir.status()["recorded"]["frames"] == 500);
    connect(&url).write_all(&link.run(8, 500)).unwrap();
    readout.wait_for("run 2 closed");
    stop(readout, 0).logged("had a Prestart and no End");
    let completeness = &manifest(&dir, 1)["completeness"];
    assert!(
        completeness["live_time"].is_null() && completeness["missing"][0].as_str().unwrap().contains("tail")
    );
    assert_eq!(manifest(&dir, 2)["completeness"]["complete"], true);
}

#[test]
fn frames_from_before_the_appliance_started_are_not_lost() {
    let link = Link::new(1);
    // A link that reconnects may or may not repeat its Prestart.
    for prestart in [Vec::new(), link.prestart(7)] {
        let dir = Dir::new();
        let (mut readout, url) = start_recorder(&dir, "tcp");
        connect(&url)
            .write_all(&[prestart, link.frames(9_300_000..9_301_000), link.end(9_301_010)].concat())
            .unwrap();
        readout.wait_for("run 1 closed");
        stop(readout, 0);
        let frames = json!({ "expected": 1010, "complete": 1000, "partial": 0, "lost": 10 });
        assert_eq!(manifest(&dir, 1)["totals"]["frames"], frames);
        dir.run(&format!("readout decode {RUN} --count {SUMMARY}"));
        assert_eq!(dir.json("summary.json")["frames"], frames);
    }
}

#[test]
fn a_run_whose_prestart_was_lost_has_no_coda_number() {
    let dir = Dir::new();
    let link = Link::new(1);
    let (mut readout, url) = start_recorder(&dir, "udp");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut count = 0_u32;
    for (run, coda_run) in [(1, Some(41)), (2, None), (3, Some(43))] {
        let prestart = coda_run.map(|number| link.prestart(number));
        for record in
            prestart.into_iter().chain((0..60).map(|frame| link.frames([frame]))).chain([link.end(60)])
        {
            count += 1;
            // Send the record with an EJFAT reassembly header in place of its 8-byte TCP length prefix.
            let header = stream::bytes([0x1000_0001, 0, record.len() as u32 - 8, 0, count]);
            socket.send_to(&[&header, &record[8..]].concat(), url.split_once("://").unwrap().1).unwrap();
        }
        readout.wait_for(&format!("run {run} closed"));
        assert_eq!(manifest(&dir, run)["coda_run"], json!(coda_run));
    }
    stop(readout, 0);
}

#[test]
fn a_start_just_after_the_crate_s_end_makes_no_empty_run() {
    let dir = Dir::new();
    dir.write_live_graph(&[]);
    let (mut readout, url) = dir.start_graph("readout");
    for (gev, pace) in [(1, ""), (2, "--flat-out"), (3, "")] {
        dir.run(&format!("readout ctl start --beam-gev {gev}"));
        dir.run(&format!("hw-sim --to {url} --workload sparse --frames 3000 {pace}"));
    }
    dir.run("readout ctl start");
    readout.wait_for("run 3 closed");
    stop(readout, 0);
    assert_eq!(dir.json("summary.json")["runs"], 3);
    for run in 1..=3 {
        let manifest = manifest(&dir, run);
        assert!(
            manifest["beam_gev"] == f64::from(run) && manifest["totals"]["frames"]["complete"] == 3000,
            "{manifest:#}"
        );
    }
}

#[test]
fn the_manifest_ties_the_crate_s_clock_to_utc() {
    let dir = Dir::new();
    let link = Link { ahead: 1_000_000, ..Link::new(1) };
    let (mut readout, url) = start_recorder(&dir, "tcp");
    let mut connection = connect(&url);
    connection.set_nodelay(true).unwrap();
    let origin = Timestamp::now();
    let at = |frame: u32| origin + Duration::from_nanos(u64::from(frame) << 16);
    // Send each frame only after its real end time, as a crate would. The delay varies with the sleeps.
    let mut sent = 0;
    while sent < 12_000 {
        std::thread::sleep(Duration::from_millis(1));
        let ended = ((Timestamp::now().duration_since(origin).as_nanos() >> 16) as u32).min(12_000);
        connection.write_all(&link.frames(sent..ended)).unwrap();
        sent = ended;
    }
    connection.write_all(&link.end(0)).unwrap();
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    dir.write(
        "graph.toml",
        format!("{}\n{DECODER}\n{FINDER}\n{}", dir.text("graph.toml"), event_table("events", "['beam']")),
    );
    dir.run(&format!("readout replay {RUN} --config graph.toml"));

    let replayed = dir.json(&format!("{RUN}/replays/run-000001/manifest.json"));
    for (manifest, (key, frame)) in [manifest(&dir, 1), replayed]
        .iter()
        .flat_map(|manifest| [("first_frame", 0), ("last_frame", 11_999)].map(|end| (manifest, end)))
    {
        let moment = &manifest[key];
        let number = u64::from(link.ahead + frame);
        assert!(moment["frame"] == number && moment["time_ns"] == number << 16, "{moment}");
        let utc: Timestamp = moment["utc"].as_str().unwrap().parse().unwrap();
        // The manifest's UTC time can never be early. It is late only by the shortest delay among several
        // hundred deliveries, which is small even on a busy machine.
        let error_ms = utc.duration_since(at(frame)).as_secs_f64() * 1e3;
        assert!((-0.1..20.0).contains(&error_ms), "{key} is out by {error_ms} ms");
    }
}

#[test]
fn a_run_of_the_first_release_verifies_replays_and_is_a_source() {
    let dir = Dir::new();
    dir.run(&format!("cp -r {CHECKOUT}/tests/fixtures/release-1 runs"));
    let verdict = dir.run(&format!("readout verify {RUN}")).out;
    assert!(
        verdict.contains("what it holds is sound") && verdict.contains("3 frames lack a link"),
        "{verdict}"
    );
    assert!(dir.run("readout runs").out.contains("incomplete"));
    dir.run(&format!("readout replay {RUN} {SUMMARY}"));
    assert_same_counts(&dir.json("summary.json")["events"], &manifest(&dir, 1)["totals"]["events"]);

    let with_run = |(index, row): (usize, &str)| format!("{row},{}\n", if index == 0 { "run" } else { "1" });
    let events: String = dir.text(&format!("{RUN}/events.csv")).lines().enumerate().map(with_run).collect();
    assert!(
        events.lines().count() > 100 && dir.text(&format!("{RUN}/replays/run-000001/events.csv")) == events
    );
    assert!(
        dir.read(&format!("{RUN}/replays/run-000001/spectra.csv")) == dir.read(&format!("{RUN}/spectra.csv"))
    );
    dir.run(&format!("readout decode {RUN} --count {SUMMARY}"));
    assert_same_counts(&dir.json("summary.json")["frames"], &manifest(&dir, 1)["totals"]["frames"]);
}

#[test]
fn a_dead_crate_s_run_has_lost_its_tail_even_if_an_operator_closes_it() {
    let dir = Dir::new();
    let link = Link::new(1);
    let (readout, url) = start_recorder(&dir, "tcp");
    connect(&url).write_all(&[link.prestart(7), link.frames(0..500)].concat()).unwrap();
    eventually("the frames are recorded", || dir.status()["recorded"]["frames"] == 500);
    dir.run("readout ctl stop");
    stop(readout, 0).logged("had a Prestart and no End");
    assert_eq!(manifest(&dir, 1)["completeness"]["complete"], false);
}
