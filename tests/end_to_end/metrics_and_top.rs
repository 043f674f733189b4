//! The Prometheus metrics at `/metrics`, the alert rules in configs/alerts.yml, and `readout top`.

use std::collections::BTreeMap;

use crate::telescope::Telescope;
use crate::web_page::Page;
use crate::*;

const LINKS: [&str; 2] = ["1-1", "1-2"];

/// A running appliance, with the URL of its source and a client for its HTTP server.
struct Appliance {
    dir: Dir,
    readout: Process,
    url: String,
    page: Page,
}

impl Appliance {
    fn start(dir: Dir) -> Self {
        let (mut readout, url) = dir.start_graph("readout");
        Self { page: Page::of(&mut readout), dir, readout, url }
    }

    /// Starts a graph that records two links and finds their events, with the extra actors in `more`.
    fn links(more: &[&str]) -> Self {
        let dir = Dir::new();
        dir.write_live_graph(&[&["http.listen = '127.0.0.1:0'", FINDER], more].concat());
        Self::start(dir)
    }

    /// Starts the DESY example with a file source and an imager added, so that every kind of built-in counter
    /// exists, and sends it one run.
    fn everything() -> Self {
        let dir = Dir::new();
        dir.write_desy_graph();
        dir.run("hw-sim --to data --frames 10");
        Telescope { times: 4, channels: 1, by_baseline: false }.write(&dir.path("sky"));
        let more = "[actors]
            file = { engine = 'file-source', files = ['data'] }
            sky = { engine = 'uvfits-source', file = 'sky' }
            imager = { engine = 'imager', inputs = ['sky'], size = 32 }";
        dir.write("graph.toml", dir.text("graph.toml") + more);
        let mut appliance = Self::start(dir);
        appliance.send("--scenario desy --frames 500");
        appliance
    }

    /// Sends one run, and waits until its frames are counted and no run is open.
    fn send(&mut self, flags: &str) {
        self.dir.run(&format!("hw-sim --to {} --truth truth.json {flags}", self.url));
        let truth = self.dir.json("truth.json")["frames"]["expected"].as_f64().unwrap();
        eventually("the run is closed", || {
            let values = self.values();
            values.get(r#"frames_expected_total{actor="vtp"}"#).copied() >= Some(truth)
                && values["open_runs"] == 0.0
        });
    }

    /// Sends the run with this number, and waits until every actor has finished with it.
    fn send_run(&mut self, run: u32, flags: &str) {
        self.send(flags);
        self.readout.wait_for(&format!("run {run} closed"));
        eventually("no run is open", || self.values()["open_runs"] == 0.0);
    }

    fn metrics(&self) -> String {
        let (status, text) = self.page.request("GET /metrics", "", "");
        assert_eq!(status, 200, "{text}");
        text
    }

    /// Returns the value of each Prometheus series. The key is the series' name, without the prefix
    /// `readout_`, followed by its labels.
    fn values(&self) -> BTreeMap<String, f64> {
        let text = self.metrics();
        let mut values = BTreeMap::new();
        for (series, value) in text.lines().filter_map(|line| line.strip_prefix("readout_")?.rsplit_once(' '))
        {
            assert!(
                values.insert(series.to_owned(), value.parse().unwrap()).is_none(),
                "{series} is there twice"
            );
        }
        values
    }
}

#[test]
fn the_metrics_are_the_truth_for_each_link_arc_and_actor_and_outlast_a_change() {
    let mut appliance = Appliance::links(&[]);
    assert_eq!(appliance.values()[r#"missed_total{actor="beam",data="hits"}"#], 0.0);
    appliance.send_run(1, "--workload medium --frames 2000 --stall 2@100+30");
    let values = appliance.values();
    let hits = appliance.dir.json("truth.json")["hits"].as_f64().unwrap();
    let of_link = |name: &str, link| values[&format!(r#"links_{name}_total{{actor="vtp",link="{link}"}}"#)];
    assert_eq!(LINKS.map(|link| of_link("slices", link)), [2000.0, 1970.0]);
    assert_eq!(LINKS.map(|link| of_link("words", link)).iter().sum::<f64>(), hits);
    for (series, value) in [
        (r#"frames_partial_total{actor="vtp"}"#, 30.0),
        (r#"kernel_drops_total{actor="vtp"}"#, 0.0),
        (r#"hits_decoded_total{actor="beam"}"#, hits),
        (r#"arc_items_total{actor="hits",from="vtp"}"#, 2000.0),
        (r#"arc_items_total{actor="beam",from="hits"}"#, hits),
        (r#"actor_replicas{actor="beam",engine="acwec"}"#, 1.0),
    ] {
        assert_eq!(values[series], value, "{series}");
    }

    appliance.dir.run("readout ctl set beam.min_hits=5 beam.replicas=2");
    appliance.send_run(2, "--workload medium --frames 2001 --run 2");
    let values = appliance.values();
    for actor in ["vtp", "raw", "hits", "beam"] {
        assert_eq!(values[&format!(r#"latency_seconds_count{{actor="{actor}"}}"#)], 4001.0, "{actor}");
    }
    stop(appliance.readout, 0);
}

#[test]
fn a_slow_engine_shows_in_the_latency_from_there_on() {
    let slow = "actors.slow = { engine = 'process', inputs = ['beam'], takes = 'events', \
                command = ['python3', 'slow.py'] }";
    let dir = Dir::new();
    dir.write("slow.py", "import readout, time\nfor batch in readout.batches(): time.sleep(0.07)");
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'", FINDER, slow, &event_table("after", "['slow']")]);
    let mut appliance = Appliance::start(dir);
    appliance.send_run(1, "--workload medium --frames 100");
    let values = appliance.values();
    for actor in ["slow", "after"] {
        let value =
            |part: &str, more: &str| values[&format!(r#"latency_seconds_{part}{{actor="{actor}"{more}}}"#)];
        assert_eq!([value("bucket", r#",le="0.065536""#), value("bucket", r#",le="+Inf""#)], [0.0, 100.0]);
        assert!(value("sum", "") >= 100.0 * 0.07);
    }
    let sum = |actor: &str| values[&format!(r#"latency_seconds_sum{{actor="{actor}"}}"#)];
    assert!(sum("slow") - sum("beam") >= 6.0, "{values:#?}");
    stop(appliance.readout, 0);
}

#[test]
fn every_metric_is_defined_and_every_one_that_an_alert_names_is_served() {
    let appliance = Appliance::everything();
    let metrics = appliance.metrics();
    let manual = [include_str!("../../docs/monitoring.md"), include_str!("../../docs/formats.md")].concat();
    let is_defined =
        |name: &str| manual.lines().any(|line| line.starts_with('|') && line.contains(&format!("`{name}`")));
    let counters = include_str!("../../docs/counters.md").replace('[', "");
    for (name, help) in metrics.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split_once(' ')) {
        let is_counter = counters.contains(&format!("` | {}", &help[..help.len().min(20)]));
        assert!(is_counter || is_defined(name), "{name} needs a row in docs/counters.md");
    }
    assert!(metrics.contains("# HELP readout_frames_complete_total ") && metrics.contains("cause=\"wild\""));
    for cause in metrics.split("cause=\"").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(is_defined(cause), "damage.{cause} needs a row in docs/formats.md");
    }
    assert!(metrics.contains("readout_refreshes_total{") && metrics.contains("readout_files_bytes_total{"));

    let rules = include_str!("../../configs/alerts.yml");
    assert!(rules.matches("- alert: ").count() >= 5);
    for rule in rules.split("- alert: ").skip(1) {
        let words = |after: &'static str| {
            rule.split(after)
                .skip(1)
                .map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
        };
        let series = |name: &str| {
            let is_of_metric =
                |line: &&str| line.split(['{', ' ']).next() == Some(&format!("readout_{name}"));
            metrics.lines().find(is_of_metric).unwrap_or_else(|| panic!("readout_{name} is not served"))
        };
        let served: String = words("readout_").map(series).collect();
        for label in words("$labels.").filter(|&label| label != "instance") {
            assert!(served.contains(&format!("{label}=")), "nothing has `{label}` in {rule}");
        }
    }
    stop(appliance.readout, 0);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_passes_the_metrics_and_the_alert_rules() {
    let appliance = Appliance::everything();
    appliance.dir.write("metrics", appliance.metrics());
    appliance.dir.write("check", "promtool check metrics <metrics");
    appliance.dir.run("sh check");
    appliance.dir.run(&format!("promtool check rules --lint-fatal {CHECKOUT}/configs/alerts.yml"));
    appliance.dir.run(&format!("promtool test rules {CHECKOUT}/tests/alerts.yml"));
    stop(appliance.readout, 0);
}

#[test]
fn top_shows_each_link_and_actor_and_what_to_do_about_trouble() {
    Dir::new().start("readout top").exits(1).logged("no `readout run` answers at readout.sock");
    let mut appliance = Appliance::links(&[]);
    appliance.send_run(1, "--workload sparse --frames 1000 --stall 2@100+30");
    let screen = appliance.dir.run("readout top --interval 0.1").out;
    let row = |first: &str| {
        let line = screen.lines().find(|line| line.starts_with(first)).unwrap_or_else(|| panic!("{screen}"));
        Vec::from_iter(line.split_whitespace()).join(" ")
    };
    assert!(row("frames.partial").starts_with("frames.partial vtp 0 30 Find the link"), "{screen}");
    assert_eq!([row("run "), row("1-2 ")], ["run none is open", "1-2 vtp 0 - 0"]);
    assert!(row("beam ").starts_with("beam acwec hot-") && !screen.contains("frames.lost  "), "{screen}");
    stop(appliance.readout, 0);
}
