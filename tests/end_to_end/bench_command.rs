//! Tests `readout bench`. Its figures are compared with each other and with injected delays, and never with a
//! fixed speed, which would depend on the machine.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;

use crate::*;

fn ns(spans: &Value, span: &str, key: &str) -> u64 {
    spans[span][key].as_u64().unwrap_or_else(|| panic!("no {span}.{key} in {spans}"))
}

/// Starts `readout bench --serve`, and returns it with the `--sender` flag that points to it.
fn sender(dir: &Dir) -> (Process, String) {
    let mut sender = dir.start("readout bench --serve 127.0.0.1:0");
    let flag = format!("--sender {}", sender.url());
    (sender, flag)
}

#[test]
#[ignore = "needs root"]
fn every_path_is_timed_stage_by_stage_and_the_outputs_agree() {
    let dir = Dir::new();
    let flags = "--only latency --seconds 0.1 --rounds 1 --workload sparse";
    let table =
        dir.run(&format!("readout bench {flags} --json out.json --hdr-log out.hlog --plot out.svg")).out;
    let report = dir.json("out.json");
    let plot = dir.text("out.svg");
    let paths = report["paths"].as_object().unwrap();
    assert!(paths.keys().eq(["xdp", "udp", "udp-plain", "tcp", "tcp-plain", "xdp+tcp"]), "{report}");
    assert_eq!((&report["version"], &report["jitter_ns"]["frames"]), (&1.into(), &1526.into()));
    for (path, results) in paths {
        let latency = &results["latency"];
        let spans = &latency["spans_ns"];
        assert!(spans.as_object().unwrap().values().all(|span| span["frames"] == 1526), "{path}: {spans}");
        for key in ["p50", "p99_99", "max"] {
            let [stages, sent, due, settle] =
                [&["build", "decode", "cluster"][..], &["from_sent"], &["from_due"], &["settle"]]
                    .map(|names| names.iter().map(|name| ns(spans, name, key)).max().unwrap());
            assert!(0 < stages && stages <= sent && sent <= due.min(settle), "{path}: {spans}");
        }
        let [all, bare] = ["from_sent", "bare_from_sent"].map(|span| ns(spans, span, "p50") as i64);
        assert_eq!(
            (&latency["above_bare_ns"][0], &latency["clock_error_ns"]),
            (&(all - bare).into(), &0.into())
        );
        assert!(!latency["shortfalls"].as_array().unwrap().contains(&"events_differ".into()), "{path}");
        let row = table.lines().rfind(|line| line.starts_with(&format!("{path} "))).unwrap();
        let shown: f64 = row.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!((shown - all as f64 / 1e3).abs() <= 0.5 && plot.contains(&format!("{path} (veth)")), "{row}");
    }

    let log = dir.read("out.hlog");
    let mut intervals = 0;
    for entry in IntervalLogIterator::new(&log) {
        let LogEntry::Interval(interval) = entry.unwrap() else { continue };
        let bytes = BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
        let times: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
        let figures = match interval.tag().unwrap().as_str().split_once('.').unwrap() {
            ("host", _) => &report["jitter_ns"],
            (path, span) => &paths[path]["latency"]["spans_ns"][span],
        };
        assert_eq!([&figures["p99"], &figures["max"]], [times.value_at_quantile(0.99), times.max()]);
        intervals += 1;
    }
    assert_eq!(intervals, 1 + 6 * 9);
}

#[test]
fn a_stall_of_a_sender_on_another_host_shows_from_when_frames_were_due() {
    let dir = Dir::new();
    let (sender, flag) = sender(&dir);
    let flags = "--paths tcp-plain --only latency --seconds 1 --rounds 1 --workload sparse --json out.json";
    let bench = dir.start(&format!("readout bench {flag} {flags}"));
    // The sender is stopped for most of the time, so about half of the frames wait 100 ms or more to leave.
    eventually("the bench ends", || {
        sender.signal(Signal::SIGSTOP);
        std::thread::sleep(Duration::from_millis(300));
        sender.signal(Signal::SIGCONT);
        std::thread::sleep(Duration::from_millis(50));
        dir.path("out.json").metadata().is_ok_and(|file| file.len() > 0)
    });
    assert!(bench.exits(0).out.contains("across the two hosts may be off by"));
    let latency = &dir.json("out.json")["paths"]["tcp-plain"]["latency"];
    for span in ["send", "from_due", "bare_from_due"] {
        assert!(ns(&latency["spans_ns"], span, "p90") >= 100_000_000, "{latency}");
    }
    assert!(latency["clock_error_ns"].as_u64() > Some(0) && ns(&latency["spans_ns"], "from_sent", "max") > 0);
}

#[test]
fn a_rate_is_claimed_only_where_three_fresh_trials_lost_nothing() {
    let dir = Dir::new();
    dir.run("readout bench --paths tcp-plain --only rate --seconds 0.1 --ceiling 100 --json out.json");
    let rate = &dir.json("out.json")["paths"]["tcp-plain"]["rate"];
    let trials = rate["trials"].as_array().unwrap();
    let highest = &rate["highest"];
    // TCP loses nothing, so each trial receives all its hits, except those of its last showers that fall
    // after its last frame.
    for trial in trials {
        let [asked, hits, bits] =
            ["hits_per_frame", "hits_per_second", "bits_per_second"].map(|key| trial[key].as_f64().unwrap());
        assert!((hits * 65_536e-9 / asked - 1.0).abs() < 0.001 && bits > 32.0 * hits, "{trial}");
        assert!(trial["shortfall"] != "events_differ" && trial["shortfall"] != "frames_lost", "{trial}");
    }
    assert_eq!(trials[0]["hits_per_frame"], 100);

    // A busy host may sustain any rate or none, so check only that the reported rate follows from the trials.
    let claimed = if highest.is_null() { 0 } else { highest["hits_per_frame"].as_u64().unwrap() };
    let passed = |trial: &&Value| trial.get("shortfall").unwrap().is_null();
    if claimed > 0 {
        let is_at_claimed = |trial: &&Value| trial["hits_per_frame"] == claimed;
        let confirmations = trials.iter().rev().take_while(is_at_claimed).take(5);
        assert!(confirmations.filter(passed).count() >= 3, "{rate}");
        assert_eq!(trials.iter().filter(is_at_claimed).find(passed), Some(highest));
    }
    if claimed == 100 {
        assert_eq!(rate.get("limit"), Some(&Value::Null));
    } else {
        // The rates that are tried go up in 20 steps of 5 hits per frame. The step above the reported rate
        // must have failed at least twice.
        let above = trials.iter().filter(|trial| trial["hits_per_frame"] == claimed + 5);
        let failures: Vec<_> = above.filter(|trial| !passed(trial)).collect();
        assert!(failures.len() >= 2 && rate["limit"] == failures[0]["shortfall"], "{rate}");
    }
}

#[test]
fn a_wrong_call_is_refused_before_anything_is_measured() {
    let dir = Dir::new();
    for (flags, why) in [
        ("--seconds 0", "from 0.1 to 600"),
        ("--cores 99999", "and not 99999"),
        ("--interface lo", "not provided:\n  --sender"),
        ("--only rate --plot a.svg", "leaves out"),
        ("--json a --hdr-log a", "named for two outputs"),
    ] {
        dir.start(&format!("readout bench {flags}")).exits(2).logged(why);
    }
    dir.start("readout bench --json no/such/file").exits(1).logged("cannot write no/such/file");

    let (mut sender, flag) = sender(&dir);
    let mut http_client = std::net::TcpStream::connect(flag.split(' ').nth(1).unwrap()).unwrap();
    std::io::Write::write_all(&mut http_client, b"GET / HTTP/1.1\r\n").unwrap();
    sender.wait_for("it is not `readout bench` of this version");
    dir.start(&format!("readout bench {flag} --paths xdp")).exits(1).logged("AF_XDP needs --interface");
}

#[test]
fn a_graph_s_cost_is_charged_to_its_actors_and_its_outputs_are_left_alone() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload busy --frames 500");
    let graph = "runs.directory = 'runs'
        actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0' }
        actors.raw = { engine = 'recorder', inputs = ['vtp'] }
        actors.et = { engine = 'et-sink', inputs = ['vtp'], file = '/none', port = 1 }
        actors.hits = { engine = 'fadc-decoder', inputs = ['vtp'] }
        actors.beam = { engine = 'acwec', inputs = ['hits'] }
        actors.table = { engine = 'event-table', inputs = ['beam'], path = 'events.csv' }";
    std::fs::write(dir.path("graph.toml"), graph).unwrap();
    std::fs::write(dir.path("events.csv"), "kept").unwrap();
    let ended = dir.run("readout bench --graph graph.toml data --json cost.json");
    assert!(ended.err.contains("`et` is left out") && ended.out.contains("One core"), "{}", ended.err);
    assert!(dir.text("events.csv") == "kept" && !dir.path("runs").exists());

    let cost = dir.json("cost.json");
    assert_eq!(cost["hits"], 500 * 5000);
    assert_eq!(cost["data_seconds"], 500.0 * 65_536.0 / 1e9);
    let actors = cost["actors"].as_array().unwrap();
    let seconds = |name: &str| {
        actors.iter().find(|actor| actor["name"] == name).unwrap()["cpu_seconds"].as_f64().unwrap()
    };
    let each = ["vtp", "raw", "hits", "beam", "table"].map(seconds);
    assert!(actors.len() == each.len() && each.iter().all(|&seconds| seconds > 0.0), "{cost}");
    assert!(each.iter().sum::<f64>() <= cost["cpu_seconds"].as_f64().unwrap() + 1e-9, "{cost}");
    assert!(seconds("table") > seconds("hits"), "formatting rows costs more than checking words: {cost}");

    dir.start("readout bench --graph graph.toml").exits(2).logged("<DATA>");
    dir.start("readout bench --graph graph.toml data --paths udp").exits(2).logged("cannot be used with");
}

#[test]
fn no_cost_is_given_for_work_that_was_not_the_live_work() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --links 2 --hits 100 --frames 200");
    dir.run("hw-sim --to short --links 2 --hits 100 --frames 200 --frame-ns 32768");
    let bench = |more: &str, arguments: &str| {
        let graph = "actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 6 }
            actors.hits = { engine = 'fadc-decoder', inputs = ['vtp'] }
            actors.beam = { engine = 'acwec', inputs = ['hits'] }";
        dir.write("graph.toml", format!("{graph}\n{more}"));
        dir.start(&format!("readout bench --graph graph.toml {arguments}"))
    };
    bench("", "data").exits(0).logged("2 links of the data, and the graph has 6").logged("under 1 s");
    bench("", "short").exits(1).logged("`frame_ns`");
    dir.start("env READOUT_ISA=AVX readout bench --graph graph.toml data").exits(2).logged("portable");

    dir.write_file_graph(&[
        "actors.beam = { engine = 'acwec', inputs = ['hits'] }",
        "actors.kept = { engine = 'event-recorder', inputs = ['beam'] }",
    ]);
    dir.run("readout run graph.toml");
    bench("", "runs/run-000001").exits(2).logged("only triggered hits");
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_program_s_work_is_its_actor_s_and_its_waiting_is_told() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --links 2 --hits 100 --frames 10");
    dir.write_file_graph(&["actors.own = { engine = 'process', inputs = ['hits'], takes = 'hits', \
                            command = ['python3', 'own.py'], on_failure = 'bypass', deadline_ms = 60000 }"]);
    let bench = |statement: &str| {
        let program =
            "import readout, sys, time\nfor batch in readout.batches():\n    start = time.process_time()";
        dir.write("own.py", format!("{program}\n    {statement}\n"));
        dir.start("readout bench --graph graph.toml data --json cost.json")
    };
    bench("while time.process_time() < start + 0.5: pass").exits(0);
    let costliest = &dir.json("cost.json")["actors"][0];
    assert!(costliest["name"] == "own" && costliest["cpu_seconds"].as_f64() >= Some(0.5), "{costliest}");
    let out = bench("time.sleep(1)").exits(0).out;
    assert!(out.contains("does not keep up") && out.contains("s of waiting"), "{out}");
    bench("sys.exit(3)").exits(1).logged("`own` has failed");
}
