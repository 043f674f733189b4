//! `readout view`, and the same view from the live page: closed, open, interrupted and damaged runs.

use std::os::unix::fs::{FileExt, symlink};

use serde_json::json;

use crate::web_page::Page;
use crate::*;

/// Tables of events and of their hits in both formats, and histograms with one axis and with two.
const RESULTS: &str = "
actors.events = { engine = 'event-table', inputs = ['beam'] }
actors.events-text = { engine = 'event-table', inputs = ['beam'], format = 'csv' }
actors.members = { engine = 'event-hit-table', inputs = ['beam'] }
actors.members-text = { engine = 'event-hit-table', inputs = ['beam'], format = 'csv' }
actors.spectra = { engine = 'histogram', inputs = ['beam'], bins = 64 }
actors.sizes = { engine = 'histogram', inputs = ['beam'], x = 'hits', bins = 20, max = 20 }
actors.grid = { engine = 'hit-histogram', inputs = ['hits'], x = 'charge', bins = 512, y = 'channel', \
                y_bins = 16, y_max = 16 }";

/// What happens to two alarms, of which one is raised twice.
const ALARM_CHANGES: [(&str, &str, &str); 6] = [
    ("raised", "frames-lost:vtp", "03:00:00"),
    ("raised", "disk", "03:00:01"),
    ("ended", "frames-lost:vtp", "03:01:30"),
    ("seen", "frames-lost:vtp", "03:02:00"),
    ("raised", "frames-lost:vtp", "03:03:00"),
    ("seen", "disk", "03:04:00"),
];
/// An integer that a double cannot hold.
const LONG_INTEGER: i64 = (1 << 62) + 1;

impl Dir {
    fn view(&self, run: &str) -> (Process, Page) {
        let mut viewer = self.start(&format!("readout view {run} --http 127.0.0.1:0"));
        let page = Page::of(&mut viewer);
        (viewer, page)
    }

    /// Records a run with [`RESULTS`] from `frames` frames of 300 hits.
    fn record_results(&self, frames: u32) {
        self.run(&format!("hw-sim --to data --workload medium --frames {frames}"));
        let recorder = "actors.raw = { engine = 'recorder', inputs = ['vtp'] }";
        self.write_file_graph(&[recorder, FINDER, RESULTS]);
        self.run("readout run graph.toml");
    }

    /// Returns the cells of each row of one of the run's CSV tables.
    fn cells(&self, name: &str) -> Vec<Value> {
        self.text(&format!("{RUN}/{name}")).lines().skip(1).map(|line| line.split(',').collect()).collect()
    }

    fn add_alarms_to_journal(&self) {
        let mut journal = self.text(&format!("{RUN}/journal.jsonl"));
        for (change, id, time) in ALARM_CHANGES {
            let utc = format!("2026-01-01T{time}Z");
            let text = format!("<b>{id}</b>");
            let entry = json!({
                "entry": "alarm", "change": change, "utc": utc, "id": id, "level": "alarm", "text": text,
            });
            journal += &format!("{entry}\n");
        }
        journal += &format!("{}\n", json!({ "entry": "clock", "frame": 1, "time_ns": LONG_INTEGER }));
        self.write(&format!("{RUN}/journal.jsonl"), journal + "{\"entry\":\"li");
    }

    /// Lists every file below the directory with its size and its times of change.
    fn listing(&self) -> String {
        self.run("find . -printf %p,%s,%T@,%C@\\n").out
    }
}

impl Page {
    #[track_caller]
    fn view(&self, route: &str) -> Value {
        self.json(&format!("GET /page/view/{route}"), "")
    }

    #[track_caller]
    fn view_rows(&self, query: &str) -> Vec<Value> {
        self.view(&format!("rows?{query}"))["rows"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn assert_refuses(&self, route: &str, why: &str) {
        let (status, text) = self.request(&format!("GET /page/view/{route}"), "", "");
        assert!(status == 409 && text.contains(why), "{route}: {status} {text}");
    }
}

fn fault_of<'a>(summary: &'a Value, name: &str) -> &'a Value {
    &summary["files"].as_array().unwrap().iter().find(|file| file["name"] == name).unwrap()["fault"]
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[test]
fn any_page_of_a_table_and_any_events_hits_are_those_in_the_files() {
    let dir = Dir::new();
    dir.record_results(1000);
    let (viewer, page) = dir.view(RUN);
    let hits = dir.cells("members-text.csv");
    let events = dir.cells("events-text.csv");
    let second_group = 1 << 18;
    assert!(hits.len() > second_group + 100);
    assert_eq!(page.view_rows(&format!("file=members.parquet&from={}", second_group - 50)), {
        &hits[second_group - 50..second_group + 50]
    });
    for file in ["members.parquet", "members-text.csv"] {
        let first = page.view(&format!("rows?file={file}"));
        assert_eq!(first["rows"], json!(hits[..100]));
        let second = page.view(&format!("rows?file={file}&from={}", first["next"]));
        assert_eq!(second["rows"], json!(hits[100..200]));
        assert_eq!(page.view_rows(&format!("file={file}&before={}", second["next"])), hits[100..200]);
        assert_eq!(page.view_rows(&format!("file={file}&before={}", second["position"])), hits[..100]);
        for past_end in ["from", "before"] {
            let last = page.view_rows(&format!("file={file}&{past_end}={}", u64::MAX));
            assert_eq!(last, hits[hits.len() - 100..]);
        }
        let middle = page.view_rows(&format!("file={file}&from={}", first["end"].as_u64().unwrap() / 2));
        assert!(hits.windows(100).any(|rows| rows == middle));
    }
    for index in [0, 1, events.len() / 3, events.len() - 1] {
        let [start_ns, id] = [0, 5].map(|column| events[index][column].as_str().unwrap());
        for file in ["events.parquet", "events-text.csv"] {
            assert_eq!(page.view_rows(&format!("file={file}&time_ns={start_ns}"))[0], events[index]);
        }
        let members = Vec::from_iter(hits.iter().filter(|hit| hit[7] == id));
        assert_eq!(members.len().to_string(), events[index][2]);
        assert_eq!(page.view(&format!("hits?event={id}&time_ns={start_ns}"))["rows"], json!(members));
    }

    // With the CSV table gone, the hits come from the Parquet table.
    std::fs::remove_file(dir.path(format!("{RUN}/members-text.csv"))).unwrap();
    let last = events.last().unwrap();
    let [start_ns, id] = [0, 5].map(|column| last[column].as_str().unwrap());
    let found = page.view(&format!("hits?event={id}&time_ns={start_ns}"));
    assert_eq!(found["rows"], Value::from_iter(hits.iter().filter(|hit| hit[7] == id).cloned()));

    // A table that has lost its footer and its last row group still gives the rows before.
    let table =
        std::fs::File::options().write(true).open(dir.path(format!("{RUN}/members.parquet"))).unwrap();
    table.set_len(table.metadata().unwrap().len() - 5000).unwrap();
    let rows = page.view_rows(&format!("file=members.parquet&from={}", u64::MAX));
    assert_eq!(rows, hits[second_group - 100..second_group]);

    // A table of 200 GB, which is all one hole but for its two ends.
    let huge = std::fs::File::create(dir.path(format!("{RUN}/huge.csv"))).unwrap();
    huge.write_all_at(b"time_ns,run\n1,1\n", 0).unwrap();
    huge.write_all_at(format!("\n{LONG_INTEGER},1\n{LONG_INTEGER}").as_bytes(), 200 << 30).unwrap();
    assert_eq!(page.view_rows("file=huge.csv"), [json!(["1", "1"]), json!(["(damaged)"])]);
    let last = page.view_rows(&format!("file=huge.csv&before={}", u64::MAX));
    assert_eq!(last, [json!(["(damaged)"]), json!([LONG_INTEGER.to_string(), "1"])]);
    stop(viewer, 0);
}

#[test]
fn the_first_releases_run_and_its_replay_are_shown_and_nothing_is_changed() {
    let dir = Dir::new();
    dir.run(&format!("cp -r {CHECKOUT}/tests/fixtures/release-1 runs"));
    dir.run(&format!("readout replay {RUN}"));
    let before = dir.listing();
    let (viewer, page) = dir.view(RUN);
    assert!(page.request("GET /", "", "").1.contains("view-main.js"));
    for (request, headers, status) in [
        ("GET /page/view/summary", "Host: other.example\r\n", 403),
        ("GET /page/view/summary", "Origin: http://other.example\r\n", 403),
        ("POST /page/view/summary", "", 405),
        ("POST /api/run/start", "", 404),
    ] {
        assert_eq!(page.request(request, headers, "").0, status, "{request} {headers}");
    }

    let summary = page.view("summary");
    assert_eq!([&summary["listing"]["state"], &summary["listing"]["live_time"]], ["incomplete", "99.40%"]);
    assert_eq!([&summary["unsaved"], &summary["replays"]], [&json!([]), &json!([1])]);
    assert!(summary["files"].as_array().unwrap().iter().all(|file| file["fault"].is_null()), "{summary}");
    assert_eq!(page.view("rows?file=members.parquet")["end"], 2457);
    assert_eq!(page.view("hits?event=1&time_ns=120144")["rows"].as_array().unwrap().len(), 16);
    assert_eq!(page.view("journal?kind=change")["entries"][0]["text"], "beam.min_hits: 4 → 5");
    let spectrum = page.view("histogram?file=spectra.csv&spectrum=1-3-1");
    assert_eq!(spectrum["x"], json!({ "title": "charge", "low": 0.0, "width": 1024.0 }));
    assert_eq!(numbers(&spectrum["counts"]), [53.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    let (_, download) = page.request("GET /page/view/download?file=spectra.csv", "", "");
    assert_eq!(download, dir.text(&format!("{RUN}/spectra.csv")));

    let (replay_viewer, replay_page) = dir.view(&format!("{RUN}/replays/run-000001"));
    assert!(replay_page.view("summary")["manifest"]["replay_of"].is_string());
    assert_eq!(replay_page.view("summary"), page.view("summary?replay=1"));
    assert_eq!(replay_page.view("histogram?file=spectra.csv&spectrum=1-3-1"), spectrum);
    stop(replay_viewer, 0);
    stop(viewer, 0);
    assert_eq!(dir.listing(), before);

    dir.start("readout view runs").exits(2).logged("such as runs/run-000001");
    dir.start("readout view .").exits(2).logged("not a run's directory");
    dir.start(&format!("readout view {RUN}/events.csv")).exits(2).logged("give a run's directory");
    dir.start("readout view absent").exits(1).logged("cannot read absent");
}

#[test]
fn damage_to_one_file_costs_only_that_file_and_no_other_directory_is_read() {
    let dir = Dir::new();
    dir.record_results(20);
    let (viewer, page) = dir.view(RUN);
    let in_run = |name: &str| dir.path(format!("{RUN}/{name}"));
    let grid = page.view("histogram?file=grid.csv");
    assert_eq!([&grid["x"]["width"], &grid["y"]["title"]], [&json!(32.0), &json!("channel")]);
    let mut expected = vec![vec![0.0; 256]; 16];
    for hit in dir.table(&format!("{RUN}/members-text.csv")) {
        expected[hit.integer("channel") as usize][hit.integer("charge") as usize / 32] += 1.0;
    }
    assert_eq!(grid["counts"], json!(expected));

    dir.write("outside.csv", "spectrum,low,high,count\nsum,0,1,1\n");
    symlink(dir.path("outside.csv"), in_run("link.csv")).unwrap();
    symlink(dir.path("runs"), in_run("replays")).unwrap();
    dir.run(&format!("mkfifo {RUN}/pipe.csv"));
    for route in ["rows", "histogram", "download"] {
        page.assert_refuses(&format!("{route}?file=link.csv"), "symbolic link");
        page.assert_refuses(&format!("{route}?file=pipe.csv"), "not a regular file");
        for outside in ["../../outside.csv".into(), dir.path("outside.csv")] {
            page.assert_refuses(&format!("{route}?file={}", outside.display()), "not");
        }
    }
    page.assert_refuses("summary?replay=1", "no replay 1");
    page.assert_refuses("download?file=manifest.json", "only histograms");

    let mut manifest = dir.json(&format!("{RUN}/manifest.json"));
    manifest["settings"]["actors"]["own"] =
        json!({ "engine": "process", "command": ["touch", "started"], "params": { "key": "hunter2" } });
    manifest["totals"]["events"]["charge"] = LONG_INTEGER.into();
    dir.write(&format!("{RUN}/manifest.json"), manifest.to_string());
    dir.add_alarms_to_journal();
    let change = json!({ "entry": "change", "settings": manifest["settings"] }).to_string();
    let journal = dir.text(&format!("{RUN}/journal.jsonl"));
    dir.write(&format!("{RUN}/journal.jsonl"), change.replace("hunter2", "hunter3") + "\n" + &journal);
    std::fs::remove_file(in_run("spectra.csv")).unwrap();
    dir.write(&format!("{RUN}/grid.csv"), dir.text(&format!("{RUN}/grid.csv")).replacen(",1,", ",x,", 1));
    let summary = page.view("summary");
    assert_eq!(fault_of(&summary, "spectra.csv"), "it is missing");
    assert_eq!(fault_of(&summary, "grid.csv"), "its checksum is wrong");
    assert_eq!(summary["manifest"]["totals"]["events"]["charge"], LONG_INTEGER.to_string());
    assert!(!format!("{summary}{}", page.view("journal")).contains("hunter"));
    assert!(!dir.path("started").exists());
    page.assert_refuses("histogram?file=grid.csv", "is no row of a histogram");

    let alarms = page.view("alarms");
    let times = alarms["alarms"].as_array().unwrap().iter().map(|alarm| {
        ["raised", "ended", "seen"].map(|key| alarm[key].as_str().map_or("", |utc| &utc[11..19]))
    });
    let expected = [["03:00:00", "03:01:30", "03:02:00"], ["03:00:01", "", "03:04:00"], ["03:03:00", "", ""]];
    assert_eq!(Vec::from_iter(times), expected);
    assert_eq!(alarms["unread"], json!(["Lines of the journal that are damaged or unfinished: 1."]));

    // A damaged Parquet table gives rows or a reason, wherever the damage is.
    let table = dir.read(&format!("{RUN}/events.parquet"));
    for offset in (0..table.len()).step_by(table.len() / 100) {
        let mut damaged = table.clone();
        damaged[offset..].iter_mut().take(4).for_each(|byte| *byte = 0xff);
        dir.write(&format!("{RUN}/events.parquet"), damaged);
        let (status, text) = page.request("GET /page/view/rows?file=events.parquet", "", "");
        assert!(status == 200 || text.starts_with("cannot read events.parquet"), "{offset}: {text}");
    }

    // Without the manifest and the journal, a histogram's axis comes from its bins.
    let sizes = page.view("histogram?file=sizes.csv");
    std::fs::rename(in_run("manifest.json"), dir.path("manifest.json")).unwrap();
    std::fs::remove_file(in_run("journal.jsonl")).unwrap();
    symlink(dir.path("manifest.json"), in_run("manifest.json")).unwrap();
    assert!(page.view("summary")["manifest_error"].as_str().unwrap().contains("symbolic link"));
    let bare = page.view("histogram?file=sizes.csv");
    assert_eq!(bare["x"], json!({ "title": "x", "low": 4.0, "width": 1.0 }));
    assert!(numbers(&sizes["counts"])[4..].starts_with(&numbers(&bare["counts"])));

    std::fs::remove_dir_all(dir.path(RUN)).unwrap();
    page.assert_refuses("summary", "may have been removed");
    stop(viewer, 0);
}

#[test]
fn the_live_page_shows_an_open_run_and_then_the_interrupted_one_with_its_parts() {
    let dir = Dir::new();
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'", FINDER, RESULTS]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator = dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED}"));
    readout.wait_for("run 1 opened");
    eventually("the Parquet table's first rows can be read", || {
        dir.path(format!("{RUN}/events.parquet.tail")).exists()
            && page.view_rows("run=1&file=events.parquet").len() == 100
    });
    assert_eq!(page.view_rows("run=1&file=events.parquet"), page.view_rows("run=1&file=events-text.csv"));
    assert_eq!(page.view("summary?run=1")["listing"]["state"], "open");
    page.assert_refuses("summary?run=2", "run 2 is not on disk");
    for (setting, part) in [("x=charge", "sizes.csv"), ("bins=10", "sizes.2.csv")] {
        dir.run(&format!("readout ctl set sizes.{setting}"));
        eventually("the part is saved", || dir.text(&format!("{RUN}/journal.jsonl")).contains(part));
    }
    eventually("both changes are in the journal", || page.view("journal?run=1&kind=change")["count"] == 2);
    readout.signal(Signal::SIGKILL);
    drop((readout, simulator));

    let (mut readout, _) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    eventually("the run is recovered", || page.view("summary?run=1")["listing"]["state"] == "interrupted");
    let summary = page.view("summary?run=1");
    let unsaved = summary["unsaved"].as_array().unwrap().iter().map(|unsaved| &unsaved["actor"]);
    assert_eq!(Vec::from_iter(unsaved), ["grid", "sizes", "spectra"]);
    for (file, title) in [("sizes.csv", "hits"), ("sizes.2.csv", "charge")] {
        let axis = &page.view(&format!("histogram?run=1&file={file}"))["x"];
        assert_eq!(*axis, json!({ "title": title, "low": 0.0, "width": 1.0 }));
    }
    assert_eq!(page.view_rows("run=1&file=events.parquet"), dir.cells("events-text.csv")[..100]);
    stop(readout, 0);
}

#[test]
#[ignore = "needs Chromium"]
fn the_browser_shows_every_tab_of_a_run_and_then_that_it_was_removed() {
    let dir = Dir::new();
    dir.write_pi0_graph();
    let live = "engine = \"vtp-source\"\nlisten = \"tcp://127.0.0.1:0\"";
    let more = "[actors.fired]\nengine = 'event-table'\ninputs = ['trig']\n
                [actors.members]\nengine = 'event-hit-table'\ninputs = ['trig']\n
                [actors.hum]\nengine = 'spectrum'\ninputs = ['map']\nlines = [50, 100]\ngroups = 'slot'";
    let graph = dir.text("graph.toml").replace(live, "engine = 'file-source'\nfiles = 'data'");
    dir.write("graph.toml", graph + more);
    dir.run("hw-sim --scenario pi0 --dark-hz 200 --to data --frames 6000");
    dir.run("readout run graph.toml --notes <i>target-in</i>");
    dir.add_alarms_to_journal();
    dir.write(&format!("{RUN}/wide.csv"), format!("time_ns\n{LONG_INTEGER}\n"));
    let (viewer, page) = dir.view(RUN);
    dir.run_browser_script("view-of-a-run", &format!("http://{}/", page.0));
    stop(viewer, 0);
}

#[test]
#[ignore = "needs Chromium"]
fn the_runs_tab_leads_to_an_interrupted_run_and_to_its_replay() {
    let dir = Dir::new();
    let spectra = "actors.spectra = { engine = 'hit-histogram', inputs = ['hits'] }";
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'", spectra]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED}"));
    readout.wait_for("run 1 opened");
    eventually("frames are recorded", || dir.status()["recorded"]["bytes"].as_u64() > Some(2_000_000));
    drop((readout, simulator));
    let (mut readout, _) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    eventually("the run is recovered", || page.view("summary?run=1")["listing"]["state"] == "interrupted");
    dir.start(&format!("readout replay {RUN}")).exits_with_any(&[0, 3]);
    dir.run_browser_script("view-from-runs-tab", &format!("http://{}/", page.0));
    stop(readout, 0);
}
