//! Recording raw data into runs and replaying it, including after a crash and on a full, failing or slow
//! disk.

use crate::*;

/// Starts an appliance that records and finds events, and returns it with its source's URL. `source` and
/// `recorder` are the settings of those two actors, and `more` is TOML that defines further actors.
fn start_appliance(dir: &Dir, source: &str, recorder: &str, more: &str) -> (Process, String) {
    dir.write(
        "graph.toml",
        format!(
            "
        runs.notes = \"3 GeV\\n\\u001b[2J\"
        actors.vtp = {{ engine = 'vtp-source', {source} }}
        actors.raw = {{ engine = 'recorder', inputs = ['vtp'], {recorder} }}
        actors.hits = {{ engine = 'fadc-decoder', inputs = ['vtp'] }}
        actors.beam = {{ engine = 'acwec', inputs = ['hits'] }}
        {more}"
        ),
    );
    dir.start_graph("readout")
}

const TCP: &str = "listen = 'tcp://127.0.0.1:0', links = 2";
const EVENTS: &str = "actors.events = { engine = 'event-table', inputs = ['beam'], format = 'csv' }";

/// The paths of a run's raw files, separated by spaces.
fn raw_files(dir: &Dir, run: &str) -> String {
    let manifest = dir.json(&format!("{run}/manifest.json"));
    let raw = manifest["files"].as_array().unwrap().iter().filter(|file| file["role"] == "raw");
    raw.map(|file| format!("{run}/{} ", file["name"].as_str().unwrap())).collect()
}

#[test]
fn a_live_run_with_faults_replays_to_identical_tables() {
    let dir = Dir::new();
    let tables = format!("{EVENTS}\nactors.members = {{ engine = 'event-hit-table', inputs = ['beam'] }}");
    let (mut readout, url) = start_appliance(&dir, TCP, "split_mib = 1, lz4 = true", &tables);
    let faults = "--loss 0.01 --repeat 0.02 --disorder 0.05 --corrupt 0.01 --wild 1@99 \
                  --stall 2@1000+500 --stall all@2990+10";
    dir.run(&format!("hw-sim --to {url} --workload medium --frames 3000 --first-frame 20 {faults} {TRUTH}"));
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    dir.assert_totals_match_truth();
    assert!(raw_files(&dir, RUN).contains("raw-000002.evio"));
    assert!(dir.run(&format!("readout verify {RUN}")).out.contains("is sound"));

    dir.start(&format!("readout replay {RUN}")).exits(3);
    for table in ["events.csv", "members.parquet"] {
        assert!(
            dir.read(&format!("{RUN}/{table}")) == dir.read(&format!("{RUN}/replays/run-000001/{table}")),
            "{table}"
        );
    }
    assert!(rows(&dir.text(&format!("{RUN}/events.csv"))).iter().any(|event| event[4] == 2));
    dir.assert_hits_match_truth(
        &dir.start(&format!("readout decode {} {SUMMARY}", raw_files(&dir, RUN))).exits(3).out,
    );

    dir.start(&format!("readout replay {RUN} --set beam.min_hits=5 --set beam.mode=density --into again"))
        .exits(3);
    let direct = dir
        .start(&format!("readout cluster {} --min-hits 5 --mode density --hits h.csv", raw_files(&dir, RUN)))
        .exits(3);
    assert!(rows(&direct.out).len() > 1000 && direct.out == dir.text("again/run-000001/events.csv"));
    dir.start(&format!("readout replay {RUN} --set beam.minhits=5"))
        .exits(2)
        .logged("did you mean `min_hits`");
}

#[test]
fn an_unread_table_costs_no_other_data_and_the_replay_sheds_what_was_shed() {
    let dir = Dir::new();
    // Nobody reads this pipe until the run is over.
    dir.run("mkfifo pipe");
    let reader = std::thread::spawn({
        let path = dir.path("pipe");
        move || std::fs::File::open(path).unwrap()
    });
    let (readout, url) = start_appliance(
        &dir,
        TCP,
        "",
        "actors.events = { engine = 'event-table', inputs = ['beam'], path = 'pipe' }",
    );
    dir.run(&format!("hw-sim --to {url} --links 2 --hits 40 --frames 45000 {TRUTH}"));
    readout.signal(Signal::SIGTERM);
    let live = std::io::read_to_string(reader.join().unwrap()).unwrap();
    readout.exits(0).logged("events were dropped");
    let summary = dir.json("summary.json");
    let count = |pointer: &str| summary.pointer(pointer).unwrap().as_u64().unwrap();
    assert_eq!(count("/hits/clustered") + count("/hits/noise"), dir.json("truth.json")["hits"]);
    assert_eq!(rows(&live).len() as u64 + count("/actors/events/missed/events"), count("/events/found"));
    assert_eq!(count("/recorded/frames"), 45_000);
    let table = &dir.json(&format!("{RUN}/manifest.json"))["completeness"]["tables"]["events"];
    let seen = rows(&live).len() as f64 / count("/events/found") as f64;
    assert!(seen < 1.0 && (table["live_time"].as_f64().unwrap() - seen).abs() < 1e-3, "{table}");
    assert!(dir.run(&format!("readout verify {RUN}")).out.contains("`events` did not keep up, and shed"));
    assert!(dir.run("readout runs").out.contains("incomplete"));

    dir.run(&format!("readout replay {RUN}"));
    assert!(dir.text(&format!("{RUN}/replays/run-000001/events.csv")) == live);
    dir.run(&format!("readout replay {RUN} --all {SUMMARY}"));
    dir.assert_events_match_truth(
        &dir.text(&format!("{RUN}/replays/run-000002/events.csv")),
        DEFAULT_ORACLE,
        &[],
    );
}

#[test]
fn the_same_frames_give_the_same_raw_file_however_they_arrive() {
    let workload = "--links 2 --hits 300 --frames 1500 --run 7";
    // On a busy host a record may take so long to fill that a flush ends it, and the attempt is repeated.
    eventually("a file and live links give the same raw file", || {
        let dir = Dir::new();
        dir.run(&format!("hw-sim --to data {workload}"));
        dir.run("readout decode data --count --record runs");
        dir.run_live("decode tcp://127.0.0.1:0 --links 2 --count --record live", workload, 0);
        let raw = dir.read(&format!("{RUN}/raw-000000.evio"));
        assert!(raw.len() > 1 << 20);
        raw == dir.read("live/run-000001/raw-000000.evio")
    });
}

#[test]
fn a_flat_out_tcp_sender_is_slowed_and_nothing_is_shed() {
    let dir = Dir::new();
    let ended = dir.run_live(
        "decode tcp://127.0.0.1:0 --links 2 --record runs",
        "--links 2 --hits 2 --frames 150000 --flat-out",
        0,
    );
    assert_eq!(dir.assert_hits_match_truth(&ended.out)["recorded"]["frames"], 150_000);
}

#[test]
fn late_slices_go_into_a_side_file_and_a_full_replay_uses_them() {
    let dir = Dir::new();
    let (mut readout, url) = start_appliance(&dir, TCP, "", EVENTS);
    dir.run(&format!("hw-sim --to all.evio --workload medium --frames 400 {TRUTH}"));
    let send =
        |silent| dir.run(&format!("hw-sim --to {url} --workload medium --frames 400 --no-control {silent}"));
    send("--stall 2@100+300");
    let raw = dir.path(format!("{RUN}/raw-000000.evio"));
    eventually("the partial frames are recorded", || raw.metadata().is_ok_and(|file| file.len() > 300_000));
    eventually("every partial frame is built", || dir.status()["frames"]["partial"] == 300);
    send("--stall 1@0+400 --stall 2@0+100");
    readout.wait_for("came after its frame was built");
    stop(readout, 0);
    let summary = dir.json("summary.json");
    assert!(summary["slices"]["late"] == 300 && summary["frames"]["partial"] == 300, "{summary}");

    dir.run(&format!("readout replay {RUN}"));
    assert!(
        dir.read(&format!("{RUN}/events.csv")) == dir.read(&format!("{RUN}/replays/run-000001/events.csv"))
    );
    dir.run(&format!("readout replay {RUN} --all {SUMMARY}"));
    dir.assert_events_match_truth(
        &dir.text(&format!("{RUN}/replays/run-000002/events.csv")),
        DEFAULT_ORACLE,
        &[],
    );
}

#[test]
fn prestart_and_end_give_each_run_its_own_directory_and_totals() {
    let dir = Dir::new();
    let (mut readout, url) = start_appliance(&dir, TCP, "", EVENTS);
    dir.run(&format!("hw-sim --to {url} --workload medium --frames 300 --run 45 --runs 2 --flat-out"));
    readout.wait_for("run 2 closed");
    dir.run(&format!("hw-sim --to {url} --workload medium --frames 200 --run 45 {TRUTH}"));
    readout.wait_for("run 3 closed");
    stop(readout, 0);
    for (run, coda_run, frames) in [(1, 45, 300), (2, 46, 300), (3, 45, 200)] {
        let manifest = dir.json(&format!("runs/run-00000{run}/manifest.json"));
        assert!(
            manifest["coda_run"] == coda_run && manifest["totals"]["frames"]["complete"] == frames,
            "{manifest:#}"
        );
        assert!(manifest["version"] == 1 && manifest["settings"]["actors"]["beam"]["window_ns"] == 16);
        assert!(
            dir.run(&format!("readout verify runs/run-00000{run}"))
                .out
                .contains(&format!(" {frames} raw frames"))
        );
    }
    dir.write("summary.json", dir.json("runs/run-000003/manifest.json")["totals"].to_string());
    dir.assert_events_match_truth(&dir.text("runs/run-000003/events.csv"), DEFAULT_ORACLE, &[]);
    let list = dir.run("readout runs").out;
    assert!(
        list.lines().count() == 4 && list.matches("closed").count() == 3 && list.contains("3 GeV  [2J"),
        "{list}"
    );
}

#[test]
fn after_a_kill_the_data_is_there_and_the_next_start_closes_the_run() {
    let dir = Dir::new();
    let (mut readout, url) = start_appliance(&dir, TCP, "", EVENTS);
    dir.run(&format!(
        "hw-sim --to {url} --workload medium --frames 100 --first-frame 500 --no-control {TRUTH}"
    ));
    readout.wait_for("run 1 opened");
    // hw-sim has stopped without an End event, and has sent too little data to fill one of the recorder's
    // EVIO records.
    let raw = format!("{RUN}/raw-000000.evio");
    eventually("the frames reach the file", || {
        dir.status()["recorded"]["frames"] == 100
            && dir.path(&raw).metadata().is_ok_and(|file| file.len() > 100_000)
    });
    readout.signal(Signal::SIGKILL);
    drop(readout);
    dir.assert_hits_match_truth(&dir.run(&format!("readout decode {raw} {SUMMARY}")).out);
    dir.start(&format!("readout verify {RUN}")).exits(1).logged("still open");

    // Append a partial record, as if the kill had come in the middle of a write.
    let whole = dir.read(&raw);
    let torn = hex("1000 9 e 1 4 6 0 c0da0100 3fc4 0 0 0 0 0 3fc4 ff0");
    dir.write(&raw, [&whole[..], &torn].concat());
    let (mut readout, url) = start_appliance(&dir, TCP, "", EVENTS);
    readout.wait_for("was interrupted, and is now closed");
    dir.run(&format!("hw-sim --to {url} --workload sparse --frames 10"));
    stop(readout, 0).logged("run 2 closed");
    assert!(dir.read(&raw) == whole && dir.read(&format!("{raw}.torn")) == torn);
    assert_eq!(dir.json(&format!("{RUN}/manifest.json"))["state"], "interrupted");
    assert!(
        dir.run(&format!("readout verify {RUN}")).out.contains("interrupted, and what it holds is sound")
    );
    dir.run(&format!("readout replay {RUN} {SUMMARY}"));
    dir.assert_events_match_truth(
        &dir.text(&format!("{RUN}/replays/run-000001/events.csv")),
        DEFAULT_ORACLE,
        &[],
    );
}

#[test]
fn a_run_that_was_killed_before_its_manifest_is_closed_with_its_data() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --frames 100");
    dir.run("readout decode data --count --record runs");
    std::fs::remove_file(dir.path(format!("{RUN}/manifest.json"))).unwrap();
    dir.start(&format!("readout verify {RUN}")).exits(1).logged("the next start there closes it");
    dir.run("readout decode data --count --record runs").logged("was interrupted, and is now closed");
    assert!(dir.run(&format!("readout verify {RUN}")).out.contains("is sound: 2 files, 100 raw frames"));
}

#[test]
fn verify_names_a_file_that_has_changed_or_gone() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --frames 100");
    dir.run("readout decode data --count --record runs");
    let raw = format!("{RUN}/raw-000000.evio");
    let mut bytes = dir.read(&raw);
    bytes[5003] ^= 1;
    dir.write(&raw, bytes);
    dir.start(&format!("readout verify {RUN}")).exits(3).logged("raw-000000.evio: its checksum");
    dir.start(&format!("readout replay {RUN}")).exits(3).logged("raw-000000.evio has changed");
    std::fs::remove_file(dir.path(&raw)).unwrap();
    dir.start(&format!("readout verify {RUN}")).exits(3).logged("raw-000000.evio: No such file");
    dir.start(&format!("readout replay {RUN}")).exits(1).logged("no raw data");
}

/// Asserts that the recorder raised its alarm, that the raw files hold a valid first part of what was sent,
/// and that the event finder still got all of it.
fn assert_only_the_recording_stopped(dir: &Dir, ended: &Ended) {
    ended.logged("RECORDING HAS STOPPED");
    dir.assert_events_match_truth(&ended.out, DEFAULT_ORACLE, &[]);
    let kept = hit_rows(&dir.run(&format!("readout decode {}", raw_files(dir, RUN))).out);
    let sent = rows(&dir.text("truth.csv"));
    assert!(!kept.is_empty() && kept.len() < sent.len() && sent.starts_with(&kept));
    assert!(
        !dir.start(&format!("readout verify {RUN}"))
            .exits(3)
            .logged("were recorded")
            .err
            .contains("checksum")
    );
    assert!(dir.run("readout runs").out.contains("incomplete"));
    let recorded = &dir.json("summary.json")["recorded"];
    let frames = kept[kept.len() - 1][0] + 1;
    assert_eq!(recorded["frames"], frames);
    assert_eq!(
        recorded["missed_frames"].as_i64().unwrap() + frames,
        dir.json("truth.json")["frames"]["expected"]
    );
}

const TO_STDOUT: &str = "actors.events = { engine = 'event-table', inputs = ['beam'], path = '-' }";

#[test]
fn a_write_that_fails_stops_the_recording_and_nothing_else() {
    let dir = Dir::new();
    let mut readout = dir
        .start(&format!("prlimit --fsize=3000000 readout cluster tcp://127.0.0.1:0 --record runs {SUMMARY}"));
    dir.run(&format!("hw-sim --to {} --hits 1000 --frames 1000 --ports 1 {TRUTH}", readout.url()));
    let ended = readout.exits(1);
    ended.logged("File too large");
    assert_only_the_recording_stopped(&dir, &ended);
}

/// Mounts a file system at `runs`, with these arguments to `mount`. Only this thread and its children see it.
pub fn mount(dir: &Dir, arguments: &str) {
    // SAFETY: this affects only the calling thread's view of the mounts.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
    dir.run("mount --make-rprivate /");
    std::fs::create_dir(dir.path("runs")).unwrap();
    dir.run(&format!("mount {arguments} runs"));
}

#[test]
#[ignore = "needs root"]
fn a_filling_disk_raises_an_alarm_and_then_stops_the_recording() {
    let dir = Dir::new();
    mount(&dir, "-t tmpfs -o size=24m tmpfs");
    let (mut readout, url) = start_appliance(&dir, TCP, "warn_free_mib = 23, stop_free_mib = 21", TO_STDOUT);
    dir.run(&format!("hw-sim --to {url} --links 2 --hits 60 --frames 20000 {TRUTH}"));
    readout.wait_for("ALARM: raw: the disk is nearly full");
    readout.wait_for("run 1 closed");
    assert_only_the_recording_stopped(&dir, &stop(readout, 1));
    dir.run("umount runs");
}

#[test]
#[ignore = "needs root"]
fn a_stalled_disk_raises_an_alarm_and_never_stops_physics() {
    let dir = Dir::new();
    dir.run("truncate --size 200M disk");
    dir.run("mkfs.ext4 -q disk");
    mount(&dir, "-o loop disk");
    let (mut readout, url) = start_appliance(&dir, TCP, "warn_free_mib = 0", TO_STDOUT);
    // The recorder's ring holds at most 131,072 frames.
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 10 --frames 160000 {TRUTH}"));
    eventually("recording has begun", || dir.path(format!("{RUN}/raw-000000.evio")).exists());
    dir.run("fsfreeze --freeze runs");
    let sent = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| simulator.exits(0)));
    dir.run("fsfreeze --unfreeze runs");
    assert!(sent.is_ok());
    readout.wait_for("ALARM: raw: the disk is slow");
    readout.wait_for("run 1 closed");
    let ended = stop(readout, 1);
    dir.assert_events_match_truth(&ended.logged("NOT RECORDED").out, DEFAULT_ORACLE, &[]);
    let recorded = &dir.json("summary.json")["recorded"];
    assert_eq!(recorded["frames"].as_u64().unwrap() + recorded["missed_frames"].as_u64().unwrap(), 160_000);
    dir.run(&format!("readout decode --count {} {SUMMARY}", raw_files(&dir, RUN)));
    assert_eq!(dir.json("summary.json")["frames"]["complete"], recorded["frames"]);
    dir.run("umount runs");
}

#[test]
#[ignore = "needs pyevio, pyarrow and pandas"]
fn pyevio_pyarrow_and_pandas_open_the_output_files() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload busy --frames 120 {TRUTH}"));
    dir.run("readout cluster data --record runs -o events.parquet --hits hits.parquet");
    dir.run("readout cluster data -o events.csv --hits hits.csv");
    dir.write("check.py", include_str!("../support/check_output_files.py"));
    assert_eq!(dir.run(&format!("python3 check.py {RUN}/raw-000000.evio")).out, "120 frames\n");
}
