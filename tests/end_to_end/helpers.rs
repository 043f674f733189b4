//! Constants, graph fragments and assertions that the end-to-end tests share.

use crate::*;

/// Flags that make hw-sim write the totals and the hits that it sent, which the tests call the truth.
pub const TRUTH: &str = "--truth truth.json --truth-hits truth.csv";
/// The flag that makes readout write its totals.
pub const SUMMARY: &str = "--summary summary.json";
/// Makes hw-sim send for longer than any test needs, even on a slow machine. The test then stops it.
pub const UNTIL_STOPPED: &str = "--seconds 170";

/// The brute-force reference event finder, with the default settings of `acwec`.
pub const DEFAULT_ORACLE: Oracle =
    Oracle { density: false, min_hits: 4, window_ns: 16, max_span_ns: 1_000_000 };

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// The directory of a test's first run.
pub const RUN: &str = "runs/run-000001";

pub const HIT_COLUMNS: &str = "frame,roc,port,slot,channel,charge,time_ns,run\n";
/// The two hits of [`REAL_RECORD`], as rows of a hit table.
pub const REAL_HITS: &str = "214160,2,15,3,0,2897,14035229244,1\n214160,2,15,3,9,3252,14035229272,1\n";

/// The record in which a real crate sent its frame 214160, as 32-bit words in hexadecimal.
pub const REAL_RECORD: &str = "00000016 00000003 00000008 00000001 00000002 00000204 00000000 c0da0100
                           0000000d 00021011 00000007 ff302011 31010003 00034490 44900000 00000003
                           41850001 0000008f 00000003 000f0000 4d1e0b51 4d2d2cb4";

/// The two hits of [`REAL_RECORD`] in the legacy 2020-22 link format, as 32-bit words in hexadecimal.
pub const LEGACY_RECORD: &str = "c0da2019 c0da0001  0 60 30 30 c0da2019 101 0  0 34490  0 e  0 218f400
                      80000000 30009 c c c c c c c  80008203 4d1e0b51 4d2d2cb4";

/// Converts 32-bit words in hexadecimal to big-endian bytes.
pub fn hex(dump: &str) -> Vec<u8> {
    dump.split_whitespace().flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_be_bytes()).collect()
}

/// Reverses the bytes of each 32-bit word.
pub fn byte_swapped(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(4).flat_map(|word| word.iter().rev().copied()).collect()
}

/// Parses a CSV table of integers, and skips its heading.
pub fn rows(csv: &str) -> Vec<Vec<i64>> {
    csv.lines().skip(1).map(|line| line.split(',').map(|field| field.parse().unwrap()).collect()).collect()
}

/// Parses a hit table, and keeps only the seven columns that hw-sim's truth.csv has.
pub fn hit_rows(csv: &str) -> Vec<Vec<i64>> {
    rows(csv).into_iter().map(|row| row[..7].to_vec()).collect()
}

pub fn sorted_hits(csv: &str) -> Vec<Vec<i64>> {
    let mut rows = hit_rows(csv);
    rows.sort();
    rows
}

/// One row of a CSV table, by the names of its columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Row(std::collections::BTreeMap<String, String>);

impl Row {
    /// Parses a CSV table that has no quoted fields.
    pub fn all(csv: &str) -> Vec<Self> {
        let mut lines = csv.lines().map(|line| line.split(',').map(str::to_owned));
        let heading = lines.next().expect("a heading");
        lines.map(|fields| Self(heading.clone().zip(fields).collect())).collect()
    }

    /// Returns `None` for an empty cell.
    #[track_caller]
    pub fn optional<T: std::str::FromStr<Err: std::fmt::Debug>>(&self, column: &str) -> Option<T> {
        let cell = self.0.get(column).unwrap_or_else(|| panic!("no `{column}` in {self:?}"));
        (!cell.is_empty()).then(|| cell.parse().unwrap())
    }

    #[track_caller]
    pub fn integer(&self, column: &str) -> i64 {
        self.optional(column).unwrap()
    }

    #[track_caller]
    pub fn real(&self, column: &str) -> f64 {
        self.optional(column).unwrap()
    }
}

/// Polls until `condition` holds, and panics after a minute. `description` states the condition.
#[track_caller]
pub fn eventually(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "timed out waiting until: {description}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Asserts that two counts, or two groups of counts, are equal. It also fails if they are absent or all zero,
/// since those would be equal whatever the program had done.
#[track_caller]
pub fn assert_same_counts(left: &Value, right: &Value) {
    fn has_positive_count(value: &Value) -> bool {
        match value {
            Value::Object(group) => group.values().any(has_positive_count),
            other => other.as_u64() > Some(0),
        }
    }
    assert_eq!(left, right);
    assert!(has_positive_count(left), "nothing was counted: {left}");
}

/// A TOML line that defines the actor `hits`, which decodes the frames of the actor `vtp`.
pub const DECODER: &str = "actors.hits = { engine = 'fadc-decoder', inputs = ['vtp'] }";
/// A TOML line that defines the actor `beam`, which finds events in the output of the actor `hits`.
pub const FINDER: &str = "actors.beam = { engine = 'acwec', inputs = ['hits'] }";

/// Returns a TOML line that defines the actor `name`, which writes the events of `inputs` to NAME.csv.
pub fn event_table(name: &str, inputs: &str) -> String {
    format!("actors.{name} = {{ engine = 'event-table', inputs = {inputs}, path = '{name}.csv' }}")
}

/// Sends SIGTERM, and waits for the process to exit with `code`.
pub fn stop(process: Process, code: i32) -> Ended {
    process.signal(Signal::SIGTERM);
    process.exits(code)
}

impl Ended {
    /// Asserts that standard error contains `text`.
    #[track_caller]
    pub fn logged(&self, text: &str) -> &Self {
        assert!(self.err.contains(text), "no `{text}` in:\n{}", self.err);
        self
    }

    /// Asserts that standard error mentions `line NUMBER`. The whole number must match, so `line 15` does not
    /// count as line 1.
    #[track_caller]
    pub fn logged_line_number(&self, number: u32) -> &Self {
        let text = format!("line {number}");
        let mut continuations = self.err.split(&text).skip(1);
        let is_named = continuations.any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()));
        assert!(is_named, "no `{text}` in:\n{}", self.err);
        self
    }
}

impl Dir {
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn table(&self, name: &str) -> Vec<Row> {
        Row::all(&self.text(name))
    }

    /// Writes graph.toml, in which the actor `vtp` reads the file `data` and the actor `hits` decodes it. The
    /// TOML `lines` are appended.
    pub fn write_file_graph(&self, lines: &[&str]) {
        let source = "actors.vtp = { engine = 'file-source', files = ['data'] }";
        self.write("graph.toml", [&[source, DECODER], lines].concat().join("\n"));
    }

    /// Writes graph.toml, in which the actor `vtp` receives two TCP links, `raw` records them and `hits`
    /// decodes them. The TOML `lines` are appended.
    pub fn write_live_graph(&self, lines: &[&str]) {
        let source = "actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 2 }";
        let recorder = "actors.raw = { engine = 'recorder', inputs = ['vtp'] }";
        self.write("graph.toml", [&[source, recorder, DECODER], lines].concat().join("\n"));
    }

    /// Runs graph.toml with `program`, and returns the process and the URL on which its source listens.
    pub fn start_graph(&self, program: &str) -> (Process, String) {
        let mut readout = self.start(&format!("{program} run graph.toml {SUMMARY}"));
        let url = readout.url();
        (readout, url)
    }

    /// Copies configs/desy.toml to graph.toml, and edits it to use free ports and write its tables as CSV.
    pub fn write_desy_graph(&self) {
        let graph = include_str!("../../configs/desy.toml").replace(":46100", ":0").replace(":8080", ":0");
        self.write("graph.toml", graph.replace("\"event-table\"", "\"event-table\"\nformat = \"csv\""));
        self.write("desy-map.csv", include_str!("../../configs/desy-map.csv"));
    }

    /// Copies configs/pi0.toml to graph.toml, and edits it to use free ports and write its table as CSV.
    pub fn write_pi0_graph(&self) {
        let graph = include_str!("../../configs/pi0.toml").replace(":46100", ":0").replace(":8080", ":0");
        self.write("graph.toml", graph.replace("\"event-table\"", "\"event-table\"\nformat = \"csv\""));
        self.write("pi0-map.csv", include_str!("../../configs/pi0-map.csv"));
    }

    /// Writes the same graph without its recorder, for a test of the page. With a browser on the same cores
    /// the analysis may shed, and a recorder that then misses frames fails the run.
    pub fn write_pi0_graph_without_recorder(&self) {
        self.write_pi0_graph();
        let recorder = "[actors.kept]\nengine = \"event-recorder\"\ninputs = [\"trig\"]\n";
        let graph = self.text("graph.toml");
        assert!(graph.contains(recorder));
        self.write("graph.toml", graph.replace(recorder, ""));
    }

    /// Runs a script from tests/browser. The script saves screenshots if READOUT_SCREENSHOTS names a
    /// directory.
    pub fn run_browser_script(&self, script: &str, url: &str) {
        self.start_browser_script(script, url).exits(0);
    }

    /// Like [`Self::run_browser_script`], but does not wait for the script to end.
    pub fn start_browser_script(&self, script: &str, url: &str) -> Process {
        let screenshots = std::env::var("READOUT_SCREENSHOTS").unwrap_or_default();
        self.start(&format!("node {CHECKOUT}/tests/browser/{script}.js {url} {screenshots}"))
    }

    /// Asks the running appliance for its status.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run("readout ctl status --json").out).unwrap()
    }

    /// Reads an event table. For each event, returns its first five columns as numbers, and its state, which
    /// is the column before `run`.
    pub fn events_with_states(&self, name: &str) -> Vec<([i64; 5], String)> {
        let event = |line: &str| {
            let fields: Vec<_> = line.split(',').collect();
            (std::array::from_fn(|index| fields[index].parse().unwrap()), fields[fields.len() - 2].to_owned())
        };
        self.text(name).lines().skip(1).map(event).collect()
    }

    /// Reads the start, end, hits, charge and flags of each event in an event table.
    pub fn event_rows(&self, name: &str) -> Vec<[i64; 5]> {
        self.events_with_states(name).into_iter().map(|(numbers, _)| numbers).collect()
    }

    /// Asserts that the frames, hits and runs in summary.json are those in truth.json, and returns the
    /// summary.
    #[track_caller]
    pub fn assert_totals_match_truth(&self) -> Value {
        let summary = self.json("summary.json");
        let truth = self.json("truth.json");
        for term in ["expected", "complete", "partial", "lost"] {
            assert_eq!(summary["frames"][term], truth["frames"][term], "{term}: {summary}\n{truth}");
        }
        assert_same_counts(&summary["frames"]["expected"], &truth["frames"]["expected"]);
        assert_same_counts(&summary["hits"]["decoded"], &truth["hits"]);
        assert_same_counts(&summary["runs"], &truth["runs"]);
        assert_eq!(summary["hits"]["dropped"], 0);
        summary
    }

    /// Asserts that the totals are right and that the table `hits` has exactly the hits that were sent.
    /// Returns the summary.
    #[track_caller]
    pub fn assert_hits_match_truth(&self, hits: &str) -> Value {
        let summary = self.assert_totals_match_truth();
        assert!(
            !rows(hits).is_empty() && sorted_hits(hits) == sorted_hits(&self.text("truth.csv")),
            "the hits differ"
        );
        summary
    }

    /// Asserts that the table `events` is not empty, and has the events that the brute-force `oracle` finds
    /// in the hits that were sent. `gaps` are the time ranges in which data is missing. The totals are
    /// checked too.
    #[track_caller]
    pub fn assert_events_match_truth(&self, events: &str, oracle: Oracle, gaps: &[Range<i64>]) {
        assert!(!rows(events).is_empty(), "there are no events");
        self.assert_any_events_match_truth(events, oracle, gaps);
    }

    /// Makes the checks of [`Self::assert_events_match_truth`], but accepts a table with no events.
    #[track_caller]
    pub fn assert_any_events_match_truth(&self, events: &str, oracle: Oracle, gaps: &[Range<i64>]) {
        let hits: Vec<_> = rows(&self.text("truth.csv")).iter().map(|row| (row[6], row[5])).collect();
        let expected = oracle.events(&hits, gaps);
        assert!(
            rows(events).iter().map(|row| &row[..5]).eq(expected.iter().map(|row| &row[..])),
            "the events differ"
        );
        let summary = self.assert_totals_match_truth();
        let sum = |column: usize| expected.iter().map(|row| row[column]).sum::<i64>();
        assert_eq!(summary["events"], serde_json::json!({ "found": expected.len(), "charge": sum(3) }));
        assert_eq!(summary["hits"]["clustered"], sum(2));
        assert_eq!(summary["hits"]["noise"], hits.len() as i64 - sum(2));
    }

    /// Runs `readout COMMAND` on a live source while hw-sim sends to it with the flags `simulator`. The
    /// command must exit by itself with `code`.
    pub fn run_live(&self, command: &str, simulator: &str, code: i32) -> Ended {
        let mut readout = self.start(&format!("readout {command} {SUMMARY}"));
        self.run(&format!("hw-sim --to {} {TRUTH} {simulator}", readout.url()));
        readout.exits(code)
    }
}
