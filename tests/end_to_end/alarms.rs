//! Alarms and history: the default conditions, users' own, the views that show them, and the files that keep
//! them.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::net::UnixDatagram;

use serde_json::json;

use crate::user_engines::{example_program, faulty};
use crate::web_page::Page;
use crate::*;

const HTTP: &str = "http.listen = '127.0.0.1:0'";
/// A recorder that raises no alarm about the disk that the tests happen to run on.
const RECORDER: &str = "actors.raw = { engine = 'recorder', inputs = ['vtp'], warn_free_mib = 0 }";

/// Writes a graph that receives links over TCP, with `source` added to the settings of its source.
fn write_graph(dir: &Dir, source: &str, lines: &[&str]) {
    let source = format!("actors.vtp = {{ engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', {source} }}");
    dir.write("graph.toml", [&[&*source, HTTP, DECODER, FINDER], lines].concat().join("\n"));
}

fn send(dir: &Dir, url: &str, flags: &str) -> Process {
    dir.start(&format!("hw-sim --to {url} --links 2 --hits 20 {UNTIL_STOPPED} {flags}"))
}

impl Page {
    fn alarms(&self) -> Vec<Value> {
        self.json("GET /api/alarms", "").as_array().unwrap().clone()
    }

    fn alarm(&self, id: &str) -> Value {
        self.alarms().into_iter().find(|alarm| alarm["id"] == id).unwrap_or_default()
    }

    /// Waits until an alarm is active, or has ended, and returns it.
    #[track_caller]
    pub fn await_alarm(&self, id: &str, active: bool) -> Value {
        eventually(&format!("{id} has active = {active}"), || self.alarm(id)["active"] == active);
        self.alarm(id)
    }
}

/// Returns the changes that a run's journal lists for one alarm.
fn journal_changes(dir: &Dir, run: u32, id: &str) -> Vec<String> {
    let journal = dir.text(&format!("runs/run-{run:06}/journal.jsonl"));
    let entries = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let own = entries.filter(|entry| entry["entry"] == "alarm" && entry["id"] == id);
    own.map(|entry| entry["change"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_view_shows_the_same_alarm_and_the_journals_of_its_runs_have_it() {
    let dir = Dir::new();
    write_graph(&dir, "links = 2", &[RECORDER]);
    let systemd = UnixDatagram::bind(dir.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let (mut readout, url) =
        dir.start_graph(&format!("env NOTIFY_SOCKET={} readout", dir.path("notify").display()));
    let page = Page::of(&mut readout);
    let simulator = send(&dir, &url, "--stall 2@3000+100000000");
    let text = "ALARM: vtp: the link of ROC 1, mask 2 is silent";
    let mut message = [0; 4096];
    eventually("systemd's status has the alarm", || {
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).contains(text)
    });
    drop(systemd);

    let id = "missing-link:vtp:1-2";
    let alarm = page.alarm(id);
    assert_eq!(
        [&alarm["level"], &alarm["active"], &alarm["seen"]],
        [&json!("alarm"), &json!(true), &json!(false)]
    );
    alarm["since"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let (status, lines) = page.request("GET /readyz", "", "");
    assert!(status == 503 && lines.contains(text), "{lines}");
    let metric = format!("readout_alarm_active{{id=\"{id}\",level=\"alarm\"}} 1\n");
    assert!(page.request("GET /metrics", "", "").1.contains(&metric));
    for command in ["top --once --interval 0.1", "ctl status"] {
        assert!(dir.run(&format!("readout {command}")).out.contains(text), "{command}");
    }
    assert!(dir.status()["alarms"].as_array().unwrap().iter().any(|alarm| alarm["id"] == id));

    dir.start("readout ctl seen missing-link:vtp:1-3").exits(2).logged(&format!("did you mean `{id}`"));
    assert_eq!(dir.run(&format!("readout ctl seen {id}")).out, "1 alarm is marked as seen\n");
    assert!(page.alarm(id)["seen"] == true && page.alarm("frames-lost:vtp")["seen"] == false);
    dir.run("readout ctl start");
    stop(simulator, 0);
    dir.run("readout ctl stop");
    page.await_alarm(id, false);
    assert!(
        dir.run("readout ctl alarms")
            .out
            .lines()
            .any(|line| line.starts_with(id) && !line.contains("ACTIVE"))
    );
    assert_eq!(stop(readout, 0).err.matches(text).count(), 1);
    assert_eq!(journal_changes(&dir, 1, id), ["raised", "seen"]);
    assert_eq!(journal_changes(&dir, 2, id)[0], "raised");
    dir.run("readout verify runs/run-000001");
}

#[test]
fn a_good_run_and_a_clean_restart_raise_nothing_and_the_history_carries_on() {
    let dir = Dir::new();
    write_graph(&dir, "links = 2", &[RECORDER]);
    let values = |page: &Page, label: &str| {
        let charts = page.json("GET /page/history/600", "");
        let trace = charts["traces"].as_array().unwrap().iter().find(|trace| trace["label"] == label);
        let values = trace.map_or(&[][..], |trace| trace["values"].as_array().unwrap());
        Vec::from_iter(values.iter().filter_map(Value::as_f64))
    };
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator = send(&dir, &url, "");
    let has_true_rate = |rates: &[f64]| rates.iter().any(|rate| (rate * 65_536e-9 - 1.0).abs() < 0.05);
    eventually("the history has the rate of frames", || has_true_rate(&values(&page, "frames complete")));
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    let before = values(&page, "frames complete");
    assert!(values(&page, "free")[0] > 0.0 && dir.status()["disk"]["free_bytes"].as_u64() > Some(0));
    stop(readout, 0);

    let (mut readout, _) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    eventually("the history is restored", || values(&page, "frames complete").starts_with(&before));
    // Whether the disk is filling depends on the machine.
    let alarms = page.alarms();
    assert!(alarms.iter().all(|alarm| alarm["id"] == "disk:filling"), "{alarms:?}");
    stop(readout, 0);
}

#[test]
fn a_link_that_never_sends_is_missing_and_a_start_with_no_data_is_a_warning() {
    let dir = Dir::new();
    write_graph(&dir, "links = 3", &[]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    assert_eq!(page.await_alarm("not-recording:vtp", true)["level"], "warning");
    dir.run("readout ctl start");
    assert_eq!(page.await_alarm("silence:vtp", true)["level"], "warning");
    let (status, lines) = page.request("GET /readyz", "", "");
    assert!(status == 200 && lines.contains("warning: vtp: a run has been started"), "{lines}");
    let _simulator = send(&dir, &url, "");
    assert_eq!(
        page.await_alarm("missing-link:vtp", true)["text"],
        "vtp: a link is missing: only 2 of 3 are sending"
    );
    page.await_alarm("silence:vtp", false);
}

#[test]
fn a_crate_that_died_with_the_appliance_is_silent_after_the_restart_until_the_run_is_stopped() {
    let dir = Dir::new();
    write_graph(&dir, "links = 2", &[RECORDER]);
    let (readout, url) = dir.start_graph("readout");
    let simulator = send(&dir, &url, "");
    eventually("the run has its manifest", || dir.path("runs/run-000001/manifest.json").exists());
    eventually("the process is noted as running", || dir.path("runs/monitoring/alarms.json").exists());
    drop((readout, simulator));

    let (mut readout, _) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let alarm = page.await_alarm("silence:vtp", true);
    assert_eq!(alarm["level"], "alarm");
    assert_eq!(alarm["text"], "vtp: NO DATA: a run was open before the restart, and no frame has come since");
    dir.run("readout ctl stop");
    page.await_alarm("silence:vtp", false);

    // A start that is still waiting for its first frame goes on waiting.
    dir.run("readout ctl start --beam-gev 3");
    stop(readout, 0);
    let (mut readout, _) = dir.start_graph("readout");
    let alarm = Page::of(&mut readout).await_alarm("silence:vtp", true);
    assert_eq!(alarm["text"], "vtp: a run has been started, and no frame has come yet");
}

#[test]
fn what_a_stuck_actor_misses_is_counted_and_lowers_the_live_time_while_it_is_stuck() {
    let dir = Dir::new();
    dir.run("mkfifo stuck.csv");
    let _never_read = File::options().read(true).write(true).open(dir.path("stuck.csv")).unwrap();
    let table = "actors.stuck = { engine = 'hit-table', inputs = 'hits', path = 'stuck.csv' }";
    write_graph(&dir, "links = 2", &[RECORDER, table]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let _simulator = send(&dir, &url, "");
    let status = || page.json("GET /api/status", "");
    eventually("the live time is low", || {
        status()["live_time"]["recent"].as_f64().is_some_and(|it| it < 0.5)
    });
    let stuck = &status()["actors"]["stuck"];
    let (hits, frames) = (stuck["missed"]["hits"].as_f64().unwrap(), stuck["dead_frames"].as_f64().unwrap());
    assert!((hits / frames / 20.0 - 1.0).abs() < 0.1, "{stuck}");
    let text = page.await_alarm("shedding:stuck", true)["text"].to_string();
    assert!(text.contains("hits have been shed") && !text.contains(": 0 hits"), "{text}");
}

#[test]
fn a_users_alarm_follows_its_expression_and_can_be_added_live() {
    let dir = Dir::new();
    let alarms = [
        RECORDER,
        "alarms.flowing = { when = 'rate(beam.events.found) > 10 and run_seconds > 1', text = 'a <b>eam' }",
        "alarms.link = { when = \"total('vtp.links.1-2.slices') > 0 and disk_free_gib > 0\", \
         level = 'warning' }",
        "alarms.patient = { when = 'frames.expected >= 0', for_s = 3600 }",
        "alarms.never = { when = 'rate(hits.decoded) < 0 or beam.frames.expected > 0' }",
    ];
    write_graph(&dir, "links = 2", &alarms);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator = send(&dir, &url, "");
    assert_eq!(page.await_alarm("flowing", true)["text"], "a <b>eam");
    assert_eq!(page.await_alarm("link", true)["level"], "warning");
    assert!(
        page.await_alarm("no-counter:never", true)["text"].as_str().unwrap().contains("beam has no such")
    );
    stop(simulator, 0);
    page.await_alarm("flowing", false);

    dir.write("graph.toml", dir.text("graph.toml").replace("3600", "0.5"));
    assert!(page.alarm("patient").is_null() && page.alarm("never").is_null());
    dir.run("readout ctl reload");
    page.await_alarm("patient", true);
    stop(readout, 0);
    dir.run("readout replay runs/run-000001");
}

#[test]
fn a_mistake_in_a_users_alarm_is_named() {
    let dir = Dir::new();
    for (settings, why) in [
        ("when = 'rate(frames.lots) > 0'", "did you mean `frames.lost`?"),
        ("when = 'baem.events.found > 0'", "no actor is named `baem`; did you mean `beam`?"),
        ("when = 'rate(lines.physics.fired) < 1'", "no line or state is named `physics`"),
        ("when = 'rate(vtp.links.1-2.slices) < 1'", "at character"),
        ("when = 'rate(frames.lost)'", "this is no condition"),
        ("when = 'hits_count() > 0'", "is for events"),
        ("when = 'runs > 0', for_s = -1", "`alarms.mine.for_s`"),
        ("when = 'runs > 0', level = 'major'", "`warning` or `alarm`"),
        ("text = 'no expression'", "when"),
    ] {
        write_graph(&dir, "links = 2", &[&format!("alarms.mine = {{ {settings} }}")]);
        dir.start("readout check graph.toml").exits(2).logged(why);
    }
}

#[test]
fn an_unreadable_file_of_alarms_is_kept_and_a_second_appliance_has_its_own() {
    let dir = Dir::new();
    write_graph(&dir, "links = 2", &[RECORDER]);
    std::fs::create_dir_all(dir.path("runs/monitoring")).unwrap();
    dir.write("runs/monitoring/alarms.json", r#"{ "version": 2, "running": false, "alarms": [] }"#);
    let (mut first, _) = dir.start_graph("readout");
    first.wait_for("cannot read alarms.json");
    assert!(dir.text("runs/monitoring/alarms.json.unreadable").contains("2"));
    let second = dir.start("readout run graph.toml --socket second.sock");
    eventually("the second has a file", || dir.path("runs/monitoring-2/alarms.json").exists());
    stop(second, 0);
    stop(first, 0);
    let texts = ["monitoring", "monitoring-2"].map(|name| dir.text(&format!("runs/{name}/alarms.json")));
    assert!(texts[0].contains("cannot read") && !texts[1].contains("cannot read"), "{texts:?}");
}

/// The script asks for each step on its standard error, and then checks the page.
#[test]
#[ignore = "needs Chromium"]
fn each_default_alarm_is_raised_seen_and_ended_in_a_browser_and_outlives_a_kill() {
    let dir = Dir::new();
    dir.run("mkfifo stuck.csv");
    let _never_read = File::options().read(true).write(true).open(dir.path("stuck.csv")).unwrap();
    write_graph(&dir, "allow = ['127.0.0.1']", &[RECORDER]);
    let program = format!("env READOUT_TOKEN=correct-horse-battery {}", example_program("test-engines"));
    let (mut readout, url) = dir.start_graph(&program);
    let page = Page::of(&mut readout);
    let good_graph = dir.text("graph.toml");
    let reload = |graph: &str| {
        dir.write("graph.toml", graph);
        dir.run("readout ctl reload");
    };
    let mut browser = dir.start_browser_script("alarms", &format!("http://{}/", page.0));

    browser.wait_for("step: eight links, of which the last stalls");
    let simulator = dir.start(&format!(
        "hw-sim --to {url} --crates 2 --links 4 --hits 1 {UNTIL_STOPPED} --stall 8@20000+9999999"
    ));
    browser.wait_for("step: the crates die");
    simulator.signal(Signal::SIGSTOP);
    browser.wait_for("step: kill the appliance");
    drop((readout, simulator));
    browser.wait_for("step: start it again");
    let good_graph = good_graph.replace(HTTP, &format!("http.listen = '{}'", page.0));
    dir.write("graph.toml", &good_graph);
    let (mut readout, url) = dir.start_graph(&program);
    Page::of(&mut readout);

    browser.wait_for("step: many faults at once");
    let full_disk =
        good_graph.replace("warn_free_mib = 0", "warn_free_mib = 4000000000, stop_free_mib = 4000000000");
    reload(
        &[full_disk, faulty("error", "on_failure = 'bypass'"), event_table("stuck", "['beam']")].join("\n"),
    );
    let simulator = send(&dir, &url, "--loss 0.3");
    browser.wait_for("step: mend them");
    let _reader = dir.start("cat stuck.csv");
    stop(simulator, 0);
    reload(&good_graph);
    browser.wait_for("step: a good run");
    let _simulator = send(&dir, &url, "");
    browser.wait_for("step: remove the recorder");
    reload(&good_graph.replace(RECORDER, ""));
    browser.wait_for("step: kill the appliance");
    let ids = |page: &Page| BTreeSet::from_iter(page.alarms().iter().map(|alarm| alarm["id"].to_string()));
    let before = ids(&page);
    drop(readout);
    let (mut readout, _) = dir.start_graph(&program);
    Page::of(&mut readout);
    browser.exits(0);
    assert!(ids(&page).is_superset(&before));
}
