//! An event has the same id in every table, whichever routes, merges, replicas and user engines it passes
//! through.

use std::collections::{BTreeMap, BTreeSet};

use crate::*;

/// The size of one series, or block, of event ids. Event finders whose events are merged each take their ids
/// from a different series.
pub const SERIES: i64 = 10_000_000_000_000;

const CLASSES: &str = "actors.kinds = { engine = 'classify', inputs = ['beam'], classes = [
    { state = 'big', min_charge = 12000 }, { state = 'slow', min_span_ns = 12 }] }";

/// Parses a CSV table of integers, and returns only the columns in `names`.
pub fn columns<const N: usize>(csv: &str, names: [&str; N]) -> Vec<[i64; N]> {
    let heading = Vec::from_iter(csv.lines().next().unwrap().split(','));
    let places = names.map(|name| heading.iter().position(|column| *column == name).expect(name));
    let row = |line: &str| places.map(|place| line.split(',').nth(place).unwrap().parse().unwrap());
    csv.lines().skip(1).map(row).collect()
}

/// Returns a TOML line that defines the actor `name`, which writes the hits of the events of `input` to
/// NAME.csv.
pub fn members(name: &str, input: &str) -> String {
    format!("actors.{name} = {{ engine = 'event-hit-table', inputs = ['{input}'], path = '{name}.csv' }}")
}

impl Dir {
    /// Reads the start and the charge of each event in a table, indexed by id. Asserts that the table is not
    /// empty and that its ids are unique.
    #[track_caller]
    pub fn events_by_id(&self, name: &str) -> BTreeMap<i64, [i64; 2]> {
        let rows = columns(&self.text(name), ["event", "start_ns", "charge"]);
        let events = BTreeMap::from_iter(rows.iter().map(|&[id, start_ns, charge]| (id, [start_ns, charge])));
        assert!(!rows.is_empty() && events.len() == rows.len(), "{name} is empty, or has an id twice");
        events
    }

    /// Asserts that the table `part` has some but not all of the events of the table `all`, with the same
    /// ids.
    #[track_caller]
    pub fn assert_subset(&self, all: &str, part: &str) {
        let events = self.events_by_id(all);
        let subset = self.events_by_id(part);
        assert!(subset.len() < events.len(), "{part} has every event");
        assert!(subset.iter().all(|(id, event)| events.get(id) == Some(event)), "{part} has other ids");
    }

    /// Joins the tables `events` and `hits` on their `event` column, and asserts that each event's start time
    /// and charge agree with its hits.
    #[track_caller]
    pub fn assert_hits_join(&self, events: &str, hits: &str) {
        let mut joined = BTreeMap::new();
        for [id, time_ns, charge] in columns(&self.text(hits), ["event", "time_ns", "charge"]) {
            joined.entry(id).or_insert([time_ns, 0])[1] += charge;
        }
        assert!(
            self.events_by_id(events).iter().all(|(id, event)| joined.get(id) == Some(event)),
            "{events}"
        );
    }

    fn ids(&self, name: &str) -> Vec<i64> {
        columns(&self.text(name), ["event"]).concat()
    }
}

#[test]
fn routes_merges_joins_and_replicas_keep_each_id() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 700 --runs 2");
    let tables = ["all", "big", "isolated", "merged", "members", "big-members"];
    let [one, several] = [1, 3].map(|replicas| {
        dir.write_file_graph(&[
            &FINDER.replace("inputs", &format!("replicas = {replicas}, inputs")),
            &CLASSES.replace("classes", &format!("replicas = {replicas}, classes")),
            "actors.veto = { engine = 'coincidence', inputs = ['kinds:slow', 'kinds:big'], veto = true,
                window_ns = 1000 }",
            &event_table("all", "['beam']"),
            &event_table("big", "['kinds:big']"),
            &event_table("isolated", "['veto']"),
            &event_table("merged", "['veto', 'kinds:big']"),
            &members("members", "beam"),
            &members("big-members", "kinds:big"),
        ]);
        dir.run(&format!("readout run graph.toml {SUMMARY}"));
        tables.map(|name| dir.read(&format!("{name}.csv")))
    });
    assert!(one == several);
    let found = dir.json("summary.json")["events"]["found"].as_i64().unwrap();
    assert!(dir.ids("all.csv").into_iter().eq(0..found));
    for part in ["big.csv", "isolated.csv", "merged.csv"] {
        dir.assert_subset("all.csv", part);
        dir.assert_hits_join(part, "members.csv");
    }
    dir.assert_hits_join("big.csv", "big-members.csv");
}

#[test]
fn cluster_counts_from_0_and_on_through_the_runs() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 200 --runs 3");
    dir.run(&format!("readout cluster data -o all.csv --hits members.csv --record runs {SUMMARY}"));
    let summary = dir.json("summary.json");
    assert!(
        summary["runs"] == 3
            && dir.ids("all.csv").into_iter().eq(0..summary["events"]["found"].as_i64().unwrap())
    );
    dir.assert_hits_join("all.csv", "members.csv");
}

#[test]
fn finders_that_meet_have_different_ids_and_others_start_at_0() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 200");
    let graph = |more: &str| {
        dir.write_file_graph(&[
            FINDER,
            &format!("actors.wide = {{ engine = 'acwec', inputs = ['hits'], window_ns = 40, {more} }}"),
            "actors.apart = { engine = 'acwec', inputs = ['hits'], min_hits = 5 }",
            "actors.near = { engine = 'coincidence', inputs = ['beam', 'apart'] }",
            &event_table("both", "['beam', 'wide']"),
            &event_table("second", "['wide']"),
            &event_table("third", "['apart']"),
            &members("members", "wide"),
        ]);
        dir.start("readout run graph.toml")
    };
    for (more, first) in [("", SERIES), ("event_series = 899", 899 * SERIES)] {
        graph(more).exits(0);
        assert_eq!(["both.csv", "second.csv", "third.csv"].map(|name| dir.ids(name)[0]), [0, first, 0]);
        dir.assert_subset("both.csv", "second.csv");
        dir.assert_hits_join("second.csv", "members.csv");
    }
    graph("event_series = 900").exits(2).logged("is not from 0 to 899");
    graph("event_series = 1").exits(0);
    dir.write(
        "graph.toml",
        dir.text("graph.toml").replace("actors.beam = {", "actors.beam = { event_series = 1,"),
    );
    dir.start("readout check graph.toml").exits(2).logged("that another finder's have in `both`");
}

#[test]
fn a_rust_engine_keeps_ids_and_its_copies_get_new_ones() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 700");
    let program = std::path::Path::new(process::READOUT).with_file_name("examples/test-engines");
    let [one, several] = [1, 3].map(|replicas| {
        let plugin =
            format!("actors.plugin = {{ engine = 'duplicator', inputs = ['beam'], replicas = {replicas} }}");
        dir.write_file_graph(&[
            FINDER,
            &plugin,
            &event_table("all", "['beam']"),
            &event_table("after", "['plugin']"),
        ]);
        dir.run(&format!("{} run graph.toml", program.display()));
        dir.events_by_id("after.csv")
    });
    let mut expected = dir.events_by_id("all.csv");
    let even = Vec::from_iter(expected.values().filter(|[_, charge]| charge % 2 == 0).copied());
    expected.extend((SERIES..).zip(even.iter().flat_map(|&[start_ns, _]| [[start_ns, 1], [start_ns, 2]])));
    assert!(even.len() > 100 && one == expected && several == expected);
}

#[test]
fn ids_go_on_after_a_stretch_that_was_missed_or_bypassed() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 700");
    let program = std::path::Path::new(process::READOUT).with_file_name("examples/test-engines");
    for on_failure in ["restart", "bypass"] {
        let keys = format!("inputs = ['beam'], how = 'error', at_ns = 20000000, on_failure = '{on_failure}'");
        let bad = format!("actors.bad = {{ engine = 'faulty', {keys} }}");
        dir.write_file_graph(&[
            FINDER,
            &bad,
            &event_table("all", "['beam']"),
            &event_table("after", "['bad']"),
        ]);
        dir.start(&format!("{} run graph.toml", program.display()))
            .exits_with_any(&[0, 3])
            .logged("a bad batch");
        assert_eq!(dir.ids("after.csv").last(), dir.ids("all.csv").last());
        if on_failure == "restart" {
            dir.assert_subset("all.csv", "after.csv");
        } else {
            assert!(dir.events_by_id("after.csv") == dir.events_by_id("all.csv"));
        }
    }
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_program_keeps_the_ids_of_the_events_that_it_keeps_and_its_new_events_are_counted() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 700");
    let start = "import readout\nfor batch in readout.batches():\n    ";
    dir.write("cut.py", format!("{start}batch.events.keep = batch.events.charge % 3 == 0\n"));
    let singles = "at = batch.hits.time_ns[batch.hits.charge > 3900]; batch.add_events(at, at, 1, 1)";
    dir.write("find.py", format!("{start}{singles}\n"));
    let both = "engine = 'process', stateless = true, replicas = 2";
    dir.write_file_graph(&[
        FINDER,
        &format!(
            "actors.cut = {{ {both}, inputs = ['beam'], takes = 'events', command = ['python3', 'cut.py'] }}"
        ),
        &format!(
            "actors.find = {{ {both}, inputs = ['hits'], takes = 'hits', gives = 'events',
                command = ['python3', 'find.py'] }}"
        ),
        &event_table("all", "['beam']"),
        &event_table("kept", "['cut']"),
        &event_table("singles", "['find']"),
    ]);
    dir.run("readout run graph.toml");
    dir.assert_subset("all.csv", "kept.csv");
    let singles = dir.ids("singles.csv");
    assert!(singles.len() > 100 && singles.iter().copied().eq(0..singles.len() as i64));
}

#[test]
fn ids_go_on_through_live_changes_and_show_in_a_tap_and_a_replay_of_a_later_run_has_the_same() {
    let dir = Dir::new();
    dir.write_live_graph(&[
        FINDER,
        CLASSES,
        "actors.wide = { engine = 'acwec', inputs = ['hits'], window_ns = 40 }",
        "actors.all = { engine = 'event-table', inputs = ['beam'], format = 'csv' }",
        "actors.big = { engine = 'event-table', inputs = ['kinds:big'], format = 'csv' }",
        "actors.moved = { engine = 'event-table', inputs = ['beam'], format = 'csv' }",
    ]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 10 {UNTIL_STOPPED}"));
    let tap = |arc: &str| dir.run(&format!("readout ctl tap {arc} -n 5")).out;
    tap("beam");
    dir.run("readout ctl set moved.inputs=[\"wide\"]");
    dir.run("readout ctl start");
    for change in ["beam.replicas=3", "beam.min_hits=5", "moved.inputs=[\"beam\"]", "beam.replicas=1"] {
        tap("beam");
        dir.run(&format!("readout ctl set {change}"));
    }
    dir.write("tap.csv", tap("kinds:big"));
    stop(simulator, 0);
    readout.wait_for("run 2 closed");
    stop(readout, 0);

    let run = "runs/run-000002";
    let all = dir.ids(&format!("{run}/all.csv"));
    assert!(all.iter().copied().eq(0..all.len() as i64));
    dir.assert_subset(&format!("{run}/all.csv"), &format!("{run}/big.csv"));
    dir.assert_subset(&format!("{run}/big.csv"), "tap.csv");
    let moved = dir.events_by_id(&format!("{run}/moved.csv"));
    assert_eq!(BTreeSet::from_iter(moved.keys().map(|id| id / SERIES)), [0, 1].into());
    dir.run(&format!("readout replay {run} --into again"));
    for name in ["all", "big", "moved"] {
        assert!(dir.read(&format!("{run}/{name}.csv")) == dir.read(&format!("again/run-000001/{name}.csv")));
    }
}
