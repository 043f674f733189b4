//! The web page and the HTTP API: run control, health checks, access control and editing the graph.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::*;

/// A minimal HTTP client for an appliance. It holds the server's address.
pub struct Page(pub String);

impl Page {
    /// Waits for the appliance to log the address of its page.
    pub fn of(readout: &mut Process) -> Self {
        let address = readout.wait_for("the page is at http://");
        Self(address.split('/').next().unwrap().replace("0.0.0.0", "127.0.0.1"))
    }

    /// Sends a request, and returns the status and the body of the response. The `Host` header is the
    /// server's address, unless `headers` has one.
    pub fn request(&self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let host = if headers.contains("Host:") { String::new() } else { format!("Host: {}\r\n", self.0) };
        let mut stream = TcpStream::connect(&self.0).unwrap();
        let mut answer = String::new();
        write!(stream, "{request} HTTP/1.1\r\n{host}{headers}Content-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    #[track_caller]
    pub fn json(&self, request: &str, body: &str) -> Value {
        let (status, text) = self.request(request, "", body);
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }
}

#[test]
fn a_run_stops_at_its_count_whatever_browsers_do_and_the_status_is_the_summary() {
    let dir = Dir::new();
    dir.write_desy_graph();
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    // Half of these clients request megabytes and never read them. The other half never finish their request.
    let stalled = ["GET /plotly.js HTTP/1.1\r\nHost: localhost\r\n\r\n", "GET /api/sta"]
        .repeat(20)
        .into_iter()
        .map(|request| {
            let mut stream = TcpStream::connect(&page.0).unwrap();
            stream.write_all(request.as_bytes()).unwrap();
            stream
        });
    let _stalled: Vec<_> = stalled.collect();
    let simulator =
        dir.start(&format!("hw-sim --scenario desy --to {url} {UNTIL_STOPPED} --truth truth.json"));
    readout.wait_for("run 1 opened");
    assert!(
        page.request("POST /api/run/start", "", r#"{"beam_gv": 3}"#).1.contains("did you mean `beam_gev`?")
    );
    let answer = page.json("POST /api/run/start", r#"{"beam_gev": 3, "position": "2,2", "events": 4000}"#);
    assert_eq!(answer["message"], "run 1 is closed, and run 2 is open");
    readout.wait_for("run 2 closed");
    page.json("POST /api/run/start", "");
    page.json("POST /page/notes", "\"amended\"");
    assert_eq!(page.json("POST /api/run/stop", "")["message"], "run 3 is closed");
    page.json("POST /api/run/start", "");
    stop(simulator, 0);
    readout.wait_for("run 4 closed");
    let status = page.json("GET /api/status", "");
    stop(readout, 0);

    let summary = dir.json("summary.json");
    assert!(
        summary.as_object().unwrap().iter().all(|(key, value)| status[key] == *value),
        "{status}\n{summary}"
    );
    let frames = [&summary["frames"]["complete"], &summary["ignored"]["frames_between_runs"]]
        .map(|count| count.as_u64().unwrap());
    assert!(
        summary["hits"]["dropped"] == 0
            && frames[0] + frames[1] == dir.json("truth.json")["frames"]["expected"]
    );
    assert_eq!(summary["actors"]["vtp"]["links"]["1-1"]["slices"], frames[0]);
    assert!(dir.events_with_states("runs/run-000002/beam-events.csv").len() >= 4000);
    let [second, third] = [2, 3].map(|run| dir.json(&format!("runs/run-00000{run}/manifest.json")));
    assert_eq!(
        [&second["beam_gev"], &second["position"], &third["beam_gev"], &third["notes"]],
        [&json!(3.0), &json!("2,2"), &Value::Null, &json!("amended")]
    );
    let scan = dir.run("readout linearity --config graph.toml runs/run-000002").out;
    let point: Vec<_> = scan.lines().nth(1).unwrap().split(',').collect();
    assert!(point[0] == "3" && (point[1].parse::<f64>().unwrap() - 4500.0).abs() < 45.0, "{scan}");
}

#[test]
fn a_stuck_branch_fails_readyz_but_not_healthz() {
    let dir = Dir::new();
    dir.run("mkfifo stuck.csv");
    let _never_read = std::fs::File::options().read(true).write(true).open(dir.path("stuck.csv")).unwrap();
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'", FINDER, &event_table("stuck", "['beam']")]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    assert_eq!(page.request("GET /readyz", "", "").0, 200);
    dir.run(&format!("hw-sim --to {url} --workload medium --frames 2000"));
    readout.wait_for("ALARM: thread cold-stuck has made no progress");
    let (status, why) = page.request("GET /readyz", "", "");
    assert!(status == 503 && why.contains("thread cold-stuck"), "{why}");
    assert_eq!(page.request("GET /healthz", "", ""), (200, "ok\n".to_owned()));

    let _reader = dir.start("cat stuck.csv");
    readout.wait_for("has ended: thread cold-stuck");
    eventually("the appliance is ready", || page.request("GET /readyz", "", "").0 == 200);
    stop(readout, 0);
}

#[test]
fn another_site_is_refused_and_a_change_needs_the_token() {
    let dir = Dir::new();
    dir.write_live_graph(&["http = { listen = '127.0.0.1:0', hosts = ['daq.example'] }"]);
    let (mut readout, _) = dir.start_graph("env READOUT_TOKEN=correct-horse-battery readout");
    let page = Page::of(&mut readout);
    let token = "Authorization: Bearer correct-horse-battery\r\n";
    for (request, headers, status) in [
        ("GET /", String::new(), 200),
        ("GET /api/status", "Host: DAQ.example:80\r\n".to_owned(), 200),
        ("GET /api/status", "Host: daq.example.other\r\n".to_owned(), 403),
        ("GET /api/status", "Origin: http://other.example\r\n".to_owned(), 403),
        ("GET /api/run/stop", token.to_owned(), 405),
        ("POST /api/run/stop", String::new(), 401),
        ("POST /api/run/stop", token.replace("horse", "house"), 401),
        ("POST /api/run/stop", format!("{token}Origin: null\r\n"), 403),
        ("POST /api/run/stop", format!("{token}Origin: http://127.0.0.1:1\r\n"), 403),
        ("POST /api/run/stop", format!("{token}Origin: http://{}\r\n", page.0), 200),
    ] {
        assert_eq!(page.request(request, &headers, "").0, status, "{request} {headers}");
    }
    dir.start("env READOUT_TOKEN=short readout run graph.toml").exits(2).logged("at least 12");
}

#[test]
#[ignore = "needs root"]
fn off_loopback_and_with_no_token_the_page_is_read_only() {
    let dir = Dir::new();
    let testbed = readout_net::namespace_testbed::Testbed::new(1, 1).unwrap();
    dir.write_live_graph(&["http.listen = '0.0.0.0:0'"]);
    let check = || {
        let (mut readout, _) = dir.start_graph("readout");
        let page = Page::of(&mut readout);
        [("GET /api/status", ""), ("POST /api/run/stop", "")]
            .map(|(request, body)| page.request(request, "", body).0)
    };
    testbed.receiver.ip("link set lo up").unwrap();
    assert_eq!(testbed.receiver.run(check).unwrap(), [200, 403]);
}

#[test]
fn a_graph_from_the_network_cannot_name_a_program_or_a_path() {
    let dir = Dir::new();
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'", FINDER, &event_table("all", "['beam']")]);
    let (mut readout, _) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let running = page.json("GET /page/graph", "");
    let with = |name: &str, actor: Value| {
        let mut draft = running.clone();
        draft["graph"]["actors"][name] = actor;
        page.request("POST /page/graph/apply", "", &draft.to_string())
    };
    for (name, actor) in [
        (
            "plugin",
            json!({ "engine": "process", "inputs": ["hits"], "takes": "hits", "command": ["touch", "made"] }),
        ),
        ("plugin", json!({ "engine": "hit-table", "inputs": ["hits"], "path": "made" })),
        ("all", json!({ "engine": "event-table", "inputs": ["beam"], "path": "made" })),
        ("all", json!({ "engine": "hit-table", "inputs": ["hits"], "path": "all.csv" })),
        ("plugin", json!({ "engine": "channel-map", "inputs": ["hits"], "file": "graph.toml" })),
        ("plugin", json!({ "engine": "file-source", "files": "graph.toml" })),
    ] {
        let (status, why) = with(name, actor);
        assert!(status == 400 && why.contains("could name a file or a program"), "{why}");
    }
    assert!(!dir.path("made").exists());
    let harmless = json!({ "engine": "event-table", "inputs": ["beam"], "format": "csv" });
    assert_eq!(with("plugin", harmless.clone()).0, 200);
    assert!(with("other", harmless).1.contains("someone else has changed the graph"));
}

#[test]
#[ignore = "needs Chromium"]
fn a_shift_in_a_browser() {
    let dir = Dir::new();
    dir.write_desy_graph();
    dir.write(
        "graph.toml",
        dir.text("graph.toml").replace("\"recorder\"", "\"recorder\"\nwarn_free_mib = 1000000000"),
    );
    dir.write(
        "desy-map.csv",
        dir.text("desy-map.csv").replace("A1", "<img src=x>").replace("1,4,8,E5,4,4,1,0,no\n", ""),
    );
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator = dir.start(&format!(
        "hw-sim --scenario desy --to {url} --seconds 300 --hum 1234:0.3:4 \
         --channel 3:5:dead --channel 4:2:noise_hz=200000"
    ));
    dir.run_browser_script("operator-tabs", &format!("http://{}/", page.0));
    stop(simulator, 0);
    stop(readout, 0);

    dir.run("readout check saved.toml").logged("centred, mine");
    assert!(dir.text("spectra.csv").starts_with("spectrum,low,high,count\nsum,"));
    assert!(dir.text("runs/run-000002/beam-spectra.csv").contains("\nsum,44"));
    assert!(dir.text("runs/run-000003/mine.csv").contains("\nsum,44"));
}

#[test]
fn a_graph_from_the_network_cannot_choose_a_secret_and_no_route_gives_one() {
    let dir = Dir::new();
    dir.write("key.txt", "s3cr3t-value");
    let plugin = "actors.plugin = { engine = 'secret-leaker', inputs = ['hits'], panics = false, \
               secrets.key.file = 'key.txt' }";
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'", plugin]);
    let program = std::path::Path::new(process::READOUT).with_file_name("examples/test-engines");
    let (mut readout, _) = dir.start_graph(program.to_str().unwrap());
    let page = Page::of(&mut readout);
    let running = page.json("GET /page/graph", "");
    assert!(running.to_string().contains("key.txt") && !running.to_string().contains("s3cr3t"));
    for source in [json!({ "file": "graph.toml" }), json!({ "env": "HOME" })] {
        let mut draft = running.clone();
        draft["graph"]["actors"]["plugin"]["secrets"]["key"] = source;
        let (status, why) = page.request("POST /page/graph/apply", "", &draft.to_string());
        assert!(status == 400 && why.contains("could name a file or a program"), "{why}");
    }
}
