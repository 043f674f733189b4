//! Runs that roll over by time or size.

use std::io::Write;

use serde_json::json;

use crate::expected_links_and_counter_skew::connect;
use crate::stream::Link;
use crate::*;

/// Returns the manifest of each run, in order.
pub fn manifests(dir: &Dir) -> Vec<Value> {
    dir.run("readout runs --json").out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn run_path(manifest: &Value) -> String {
    format!("runs/run-{:06}", manifest["run"].as_u64().unwrap())
}

/// Whether `count` runs have opened.
fn has_runs(dir: &Dir, count: usize) -> bool {
    dir.path(format!("runs/run-{count:06}/manifest.json")).exists()
}

#[test]
fn every_hit_is_in_exactly_one_of_the_runs_and_each_run_is_whole_and_replays() {
    let dir = Dir::new();
    let table = "actors.events = { engine = 'event-table', inputs = ['beam'], format = 'csv' }";
    dir.write_live_graph(&["runs.max_seconds = 0.4", FINDER, table]);
    let (mut readout, url) = dir.start_graph("readout");
    dir.run("readout ctl start --beam-gev 3 --condition target=LH2 --notes first");
    dir.run(&format!("hw-sim --to {url} --workload sparse --seconds 3 --run 77 {TRUTH}"));
    readout.wait_for("run 1 closed");
    eventually("the last run closes", || dir.status()["open_runs"] == json!([]));
    let runs = manifests(&dir);
    assert!(runs.len() >= 2);

    let mut hits = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        let path = run_path(run);
        let described = [&run["coda_run"], &run["beam_gev"], &run["conditions"]["target"], &run["notes"]];
        assert_eq!(described, [&json!(77), &json!(3.0), &json!("LH2"), &json!("first")]);
        let continues = (index > 0).then(|| json!({ "run": index, "after": "rollover" }));
        assert_eq!([&run["continues"], &run["completeness"]["complete"]], [&json!(continues), &json!(true)]);
        assert!(dir.run(&format!("readout verify {path}")).out.contains("is sound"));
        hits.extend(hit_rows(&dir.run(&format!("readout decode {path}")).out));
        dir.run(&format!("readout replay {path}"));
        assert!(
            dir.read(&format!("{path}/events.csv"))
                == dir.read(&format!("{path}/replays/run-000001/events.csv"))
        );
    }
    hits.sort();
    assert!(hits == sorted_hits(&dir.text("truth.csv")), "the hits differ");

    // The crate's End has ended the series, so its next run has no conditions.
    dir.run(&format!("hw-sim --to {url} --workload sparse --frames 100 --run 78"));
    eventually("the next run opens", || has_runs(&dir, runs.len() + 1));
    stop(readout, 0);
    let next = &manifests(&dir)[runs.len()];
    assert!(next["coda_run"] == 78 && next["beam_gev"].is_null() && next["continues"].is_null(), "{next}");
}

#[test]
fn frames_that_are_lost_at_a_rollover_are_counted_in_one_run() {
    let dir = Dir::new();
    dir.write_live_graph(&["runs.max_gib = 0.0001"]);
    dir.write("graph.toml", dir.text("graph.toml").replace("links = 2", "links = 1"));
    let (readout, url) = dir.start_graph("readout");
    let link = Link::new(1);
    let mut connection = connect(&url);
    connection.write_all(&link.prestart(5)).unwrap();
    // Every other frame is lost, so there is a lost frame at each rollover.
    let mut sent = 0;
    eventually("the run has rolled over twice", || {
        connection.write_all(&link.frames((sent..sent + 400).step_by(2))).unwrap();
        sent += 400;
        has_runs(&dir, 3)
    });
    connection.write_all(&link.end(sent)).unwrap();
    eventually("the last run closes", || dir.status()["open_runs"] == json!([]));
    stop(readout, 0);

    let runs = manifests(&dir);
    let sum =
        |term: &str| runs.iter().map(|run| run["totals"]["frames"][term].as_u64().unwrap()).sum::<u64>();
    assert_eq!([sum("expected"), sum("complete"), sum("lost")], [sent, sent / 2, sent / 2].map(u64::from));
    let first = &runs[0];
    assert!(first["totals"]["recorded"]["bytes"].as_u64() > Some(100_000), "{first}");
    dir.start("readout replay runs/run-000002 --summary again.json").exits_with_any(&[0, 3]);
    assert_same_counts(&dir.json("again.json")["frames"], &runs[1]["totals"]["frames"]);
}

#[test]
fn a_stop_count_spans_rollovers() {
    let dir = Dir::new();
    dir.write_live_graph(&["runs.max_seconds = 0.2", FINDER]);
    let (mut readout, url) = dir.start_graph("readout");
    dir.run("readout ctl start --events 3e4");
    let simulator = dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED}"));
    readout.wait_for("has its 30000 events");
    eventually("the last run closes", || dir.status()["open_runs"] == json!([]));
    stop(simulator, 0);
    stop(readout, 0);

    let runs = manifests(&dir);
    let counts = Vec::from_iter(runs.iter().map(|run| run["totals"]["events"]["found"].as_u64().unwrap()));
    assert!(counts.len() >= 2 && counts.iter().sum::<u64>() >= 30_000, "{counts:?}");
    for (index, run) in runs.iter().enumerate() {
        let earlier: u64 = counts[..index].iter().sum();
        let expected = json!({
            "events": 30_000, "actor": "beam", "counter": "events.found",
            "earlier": earlier, "counted": counts[index],
        });
        assert_eq!(run["stop_count"], expected);
    }
}

#[test]
fn sources_whose_data_is_merged_roll_over_at_one_frame() {
    let dir = Dir::new();
    let crate_actors = |name: &str| {
        format!(
            "actors.{name} = {{ engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 1 }}
             actors.{name}-hits = {{ engine = 'fadc-decoder', inputs = ['{name}'] }}\n"
        )
    };
    let rest = "actors.beam = { engine = 'acwec', inputs = ['a-hits', 'b-hits'] }
                actors.events = { engine = 'event-table', inputs = ['beam'], format = 'csv' }
                runs.max_seconds = 0.3";
    dir.write("graph.toml", crate_actors("a") + &crate_actors("b") + rest);
    let mut readout = dir.start(&format!("readout run graph.toml {SUMMARY}"));
    let links = [Link::new(1), Link::new(2)];
    let mut connections =
        links.map(|_| connect(readout.wait_for("listening on ").split(' ').next().unwrap()));
    let mut send = |bytes: &dyn Fn(Link) -> Vec<u8>| {
        links.iter().zip(&mut connections).for_each(|(&link, to)| to.write_all(&bytes(link)).unwrap());
    };
    send(&|link| link.prestart(1));
    let mut sent = 0;
    eventually("the runs have rolled over twice", || {
        send(&|link| link.frames(sent..sent + 100));
        sent += 100;
        has_runs(&dir, 3)
    });
    send(&|link| link.end(sent));
    eventually("the last run closes", || dir.status()["open_runs"] == json!([]));
    stop(readout, 0);
    // Each event needs the hits of both crates, so none is found where their runs are paired wrongly.
    assert_same_counts(&dir.json("summary.json")["events"], &stream::truth(&links, sent));
}
