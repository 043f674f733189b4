//! Drives the binaries as users do, and holds what they say against what was sent.

mod af_xdp;
mod beam_test;
mod bench;
mod books;
mod channel_map;
mod commands;
mod control;
mod crates;
#[cfg(feature = "fleet")]
mod credentials;
mod detector;
mod divided;
mod doctor;
mod engines;
mod event_ids;
mod files;
#[cfg(feature = "fleet")]
mod fleet;
mod graphs;
mod imaging;
mod import;
mod links;
mod merges;
mod monitoring;
mod outputs;
mod page;
mod recording;
mod responsiveness;
mod samples;
mod service;
mod spectrum;
mod strangers;

#[cfg(feature = "fleet")]
#[path = "../support/nats.rs"]
mod nats;
#[path = "../support/oracle.rs"]
mod oracle;
#[path = "../support/process.rs"]
mod process;
#[path = "../support/stream.rs"]
mod stream;
#[path = "../support/telescope.rs"]
mod telescope;

use std::ops::Range;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use oracle::Oracle;
use process::{Dir, Ended, Process};

/// What makes hw-sim write down what it sent, and readout what it got.
const TRUTH: &str = "--truth truth.json --truth-hits truth.csv";
const SUMMARY: &str = "--summary summary.json";

const WINDOW: Oracle = Oracle { density: false, min_hits: 4, window_ns: 16, max_span_ns: 1_000_000 };

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const RUN: &str = "runs/run-000001";

const HIT_COLUMNS: &str = "frame,roc,port,slot,channel,charge,time_ns,run\n";
const REAL_HITS: &str = "214160,2,15,3,0,2897,14035229244,1\n214160,2,15,3,9,3252,14035229272,1\n";

/// Frame 214160 of a real crate, as its link's record.
const REAL_RECORD: &str = "00000016 00000003 00000008 00000001 00000002 00000204 00000000 c0da0100
                           0000000d 00021011 00000007 ff302011 31010003 00034490 44900000 00000003
                           41850001 0000008f 00000003 000f0000 4d1e0b51 4d2d2cb4";

/// The same two hits from a legacy link, as word values.
const LEGACY: &str = "c0da2019 c0da0001  0 60 30 30 c0da2019 101 0  0 34490  0 e  0 218f400
                      80000000 30009 c c c c c c c  80008203 4d1e0b51 4d2d2cb4";

fn hex(dump: &str) -> Vec<u8> {
    dump.split_whitespace().flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_be_bytes()).collect()
}

fn swapped(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(4).flat_map(|word| word.iter().rev().copied()).collect()
}

fn rows(csv: &str) -> Vec<Vec<i64>> {
    csv.lines().skip(1).map(|line| line.split(',').map(|field| field.parse().unwrap()).collect()).collect()
}

/// A table of hits, with only the columns that hw-sim's truth has.
fn hit_rows(csv: &str) -> Vec<Vec<i64>> {
    rows(csv).into_iter().map(|row| row[..7].to_vec()).collect()
}

fn sorted(csv: &str) -> Vec<Vec<i64>> {
    let mut rows = hit_rows(csv);
    rows.sort();
    rows
}

/// Waits for something that another process is doing.
fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A graph's first actors, each as one line of TOML.
const DECODER: &str = "actors.hits = { engine = 'fadc-decoder', inputs = ['vtp'] }";
const FINDER: &str = "actors.beam = { engine = 'acwec', inputs = ['hits'] }";

/// An actor that writes the events of `inputs` to NAME.csv.
fn table(name: &str, inputs: &str) -> String {
    format!("actors.{name} = {{ engine = 'event-table', inputs = {inputs}, path = '{name}.csv' }}")
}

fn stop(readout: Process, code: i32) -> Ended {
    readout.signal(Signal::SIGTERM);
    readout.exits(code)
}

impl Ended {
    #[track_caller]
    fn says(&self, text: &str) -> &Self {
        assert!(self.err.contains(text), "no `{text}` in:\n{}", self.err);
        self
    }
}

impl Dir {
    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Writes graph.toml, in which `vtp` reads the file `data`.
    fn file_graph(&self, lines: &[&str]) {
        let source = "actors.vtp = { engine = 'file-source', files = ['data'] }";
        self.write("graph.toml", [&[source, DECODER], lines].concat().join("\n"));
    }

    /// Writes graph.toml, in which `vtp` takes two TCP links, and `raw` records them.
    fn live_graph(&self, lines: &[&str]) {
        let source = "actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 2 }";
        let recorder = "actors.raw = { engine = 'recorder', inputs = ['vtp'] }";
        self.write("graph.toml", [&[source, recorder, DECODER], lines].concat().join("\n"));
    }

    /// Starts graph.toml with `program`, and returns it with its URL.
    fn serve(&self, program: &str) -> (Process, String) {
        let mut readout = self.start(&format!("{program} run graph.toml {SUMMARY}"));
        let url = readout.url();
        (readout, url)
    }

    /// Copies the DESY example to graph.toml, with ports that are free and tables in CSV.
    fn desy_graph(&self) {
        let graph = include_str!("../../configs/desy.toml").replace(":46100", ":0").replace(":8080", ":0");
        self.write("graph.toml", graph.replace("\"event-table\"", "\"event-table\"\nformat = \"csv\""));
        self.write("desy-map.csv", include_str!("../../configs/desy-map.csv"));
    }

    /// Runs one of the scripts in tests/browser. If READOUT_SCREENSHOTS names a directory, it takes some.
    fn browse(&self, script: &str, url: &str) {
        let pictures = std::env::var("READOUT_SCREENSHOTS").unwrap_or_default();
        self.run(&format!("node {CHECKOUT}/tests/browser/{script}.js {url} {pictures}"));
    }

    fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.run("readout ctl status --json").out).unwrap()
    }

    /// Each event of a table: its first five columns, and the one before `run`.
    fn events(&self, name: &str) -> Vec<([i64; 5], String)> {
        let event = |line: &str| {
            let fields: Vec<_> = line.split(',').collect();
            (std::array::from_fn(|index| fields[index].parse().unwrap()), fields[fields.len() - 2].to_owned())
        };
        self.text(name).lines().skip(1).map(event).collect()
    }

    fn numbers(&self, name: &str) -> Vec<[i64; 5]> {
        self.events(name).into_iter().map(|(numbers, _)| numbers).collect()
    }

    /// Checks each term of the summary's frames, and its hits, against hw-sim's truth.
    #[track_caller]
    fn agrees_with_truth(&self) -> serde_json::Value {
        let summary = self.json("summary.json");
        let truth = self.json("truth.json");
        for term in ["expected", "complete", "partial", "lost"] {
            assert_eq!(summary["frames"][term], truth["frames"][term], "{term}: {summary}\n{truth}");
        }
        assert_eq!(
            (&summary["hits"]["decoded"], &summary["runs"]),
            (&truth["hits"], &truth["runs"]),
            "{summary}"
        );
        assert_eq!(summary["hits"]["dropped"], 0);
        summary
    }

    /// Checks the totals, and that `hits` are exactly those that were sent.
    #[track_caller]
    fn got_every_hit(&self, hits: &str) -> serde_json::Value {
        let summary = self.agrees_with_truth();
        assert!(!rows(hits).is_empty() && sorted(hits) == sorted(&self.text("truth.csv")), "the hits differ");
        summary
    }

    /// Checks `events`, and their totals, against the oracle on the hits that were sent.
    #[track_caller]
    fn got_every_event(&self, events: &str, oracle: Oracle, gaps: &[Range<i64>]) {
        let hits: Vec<_> = rows(&self.text("truth.csv")).iter().map(|row| (row[6], row[5])).collect();
        let expected = oracle.events(&hits, gaps);
        assert!(
            rows(events).iter().map(|row| &row[..5]).eq(expected.iter().map(|row| &row[..])),
            "the events differ"
        );
        let summary = self.agrees_with_truth();
        let sum = |column: usize| expected.iter().map(|row| row[column]).sum::<i64>();
        assert_eq!(summary["events"], serde_json::json!({ "found": expected.len(), "charge": sum(3) }));
        assert_eq!(
            (&summary["hits"]["clustered"], &summary["hits"]["noise"]),
            (&sum(2).into(), &(hits.len() as i64 - sum(2)).into())
        );
    }

    /// Runs a live one-shot command against hw-sim, and expects it to end by itself with `code`.
    fn live(&self, command: &str, simulator: &str, code: i32) -> Ended {
        let mut readout = self.start(&format!("readout {command} {SUMMARY}"));
        self.run(&format!("hw-sim --to {} {TRUTH} {simulator}", readout.url()));
        readout.exits(code)
    }
}
