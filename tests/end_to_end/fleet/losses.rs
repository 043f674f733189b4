//! A job that loses packets says what was in them.

use super::*;
use crate::event_ids::{SERIES, columns};

const STREAM: &str = "readout-application-test";

/// The places in the stream of the packets in one queue, in the order in which they were stored.
fn queued(url: &str, queue: &str) -> Vec<u64> {
    let last = request(url, &format!("$JS.API.STREAM.INFO.{STREAM}"), b"")["state"]["last_seq"].as_u64();
    let is_in_queue = |place: &u64| {
        let found = request(url, &format!("$JS.API.STREAM.MSG.GET.{STREAM}"), &at(*place));
        found["message"]["subject"] == format!("readout.application.test.{queue}")
    };
    (1..=last.unwrap()).filter(is_in_queue).collect()
}

fn at(place: u64) -> Vec<u8> {
    format!("{{\"seq\":{place}}}").into()
}

fn delete(url: &str, place: u64) {
    assert_eq!(request(url, &format!("$JS.API.STREAM.MSG.DELETE.{STREAM}"), &at(place))["success"], true);
}

/// Sends `data`, deletes the packets that `choose` picks, and has a receiver keep the rest in runs.
fn lose(dir: &Dir, automaton: &str, choose: impl Fn(&[u64]) -> Vec<u64>) -> Ended {
    dir.write("small.conf", "max_payload: 262144");
    let nats = dir.nats("-c small.conf");
    let both = bridges(&nats.url, "hits", automaton, "");
    let (sink, source) = both.split_once('\n').unwrap();
    dir.file_graph(&[sink]);
    dir.run("readout run graph.toml");
    choose(&queued(&nats.url, "hits.find.acwec")).into_iter().for_each(|place| delete(&nats.url, place));
    let _worker = dir.worker(&nats.url, "");
    let events = "actors.events = { engine = 'event-table', inputs = ['back'], format = 'csv' }";
    dir.write("graph.toml", [source, events].join("\n"));
    dir.start(&format!("readout run graph.toml {SUMMARY}")).exits(1)
}

#[test]
#[ignore = "needs NATS"]
fn the_totals_the_journal_and_the_flags_tell_of_each_lost_packet() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload medium --frames 5000 {TRUTH}"));
    // Every hit is in an event, and most frames have one near an edge.
    let automaton =
        FIND.replace(".engine = 'acwec'", " = { engine = 'acwec', min_hits = 1, window_ns = 600 }");
    let ended = lose(&dir, &automaton, |all| vec![all[0], all[3], all[4], all[all.len() - 2]]);

    let journal = dir.text(&format!("{RUN}/journal.jsonl"));
    let entries = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let gap = |entry: Value| Some(entry["from_ns"].as_i64()?..entry["to_ns"].as_i64()?);
    let gaps = Vec::from_iter(entries.filter_map(gap));
    let sent = rows(&dir.text("truth.csv"));
    let is_kept = |&(time_ns, _): &(i64, i64)| gaps.iter().all(|gap| !gap.contains(&time_ns));
    let kept = Vec::from_iter(sent.iter().map(|row| (row[6], row[5])).filter(is_kept));
    let expected = Oracle { min_hits: 1, window_ns: 600, ..WINDOW }.events(&kept, &gaps);
    assert!(gaps.len() == 3 && expected.iter().any(|event| event[4] == 2), "{journal}");
    let events = dir.text(&format!("{RUN}/events.csv"));
    assert!(columns(&events, ["start_ns", "end_ns", "hits", "charge", "flags"]) == expected);
    assert!(columns(&events, ["event"]).concat().into_iter().eq(0..expected.len() as i64));

    let lost = sent.len() - kept.len();
    let frames: i64 = gaps.iter().map(|gap| (gap.end - gap.start) / 65_536).sum();
    for totals in [&dir.json("summary.json"), &dir.json(&format!("{RUN}/manifest.json"))["totals"]] {
        assert!(totals["hits"]["decoded"] == sent.len() && totals["hits"]["dropped"] == lost, "{totals}");
        let fleet =
            serde_json::json!({ "lost": 4, "set_aside": 0, "lost_frames": frames, "lost_hits": lost });
        assert_eq!(totals["fleet"], fleet);
    }
    ended.says(&format!("+ {lost} dropped")).says(&format!("{lost} hits did not come back"));
}

#[test]
#[ignore = "needs NATS"]
fn a_run_of_which_no_packet_comes_is_a_run_with_every_hit_dropped() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload sparse --frames 20 {TRUTH}"));
    lose(&dir, FIND, |all| all[..all.len() - 1].to_vec());
    let hits = &dir.json(&format!("{RUN}/manifest.json"))["totals"]["hits"];
    assert!(hits["dropped"] == 200 && dir.json("truth.json")["hits"] == 200, "{hits}");
}

#[test]
#[ignore = "needs NATS"]
fn a_job_that_is_stopped_counts_what_was_on_its_way_as_dropped() {
    let dir = Dir::new();
    let nats = dir.nats("");
    dir.run("hw-sim --to data --workload sparse --frames 20");
    let mut job = dir.start(&format!("readout cluster data --count --nats {} {SUMMARY}", nats.url));
    job.wait_for("waiting for a worker");
    stop(job, 1).says("200 decoded = 0 clustered + 0 noise + 0 masked + 200 dropped");
    assert_eq!(dir.json("summary.json")["fleet"]["lost_hits"], 200);
}

#[test]
#[ignore = "needs NATS"]
fn a_receiver_that_has_lost_a_packet_gives_no_event_the_id_of_another() {
    let dir = Dir::new();
    dir.write("small.conf", "max_payload: 262144");
    let nats = dir.nats("-c small.conf");
    let _worker = dir.worker(&nats.url, "");
    dir.run("hw-sim --to data --workload medium --frames 2000");
    dir.sorting_automaton();
    dir.send_to_be_sorted(&nats.url);
    dir.receive_sorted(&nats.url, "small").exits(0);
    let places = queued(&nats.url, "big");
    delete(&nats.url, places[places.len() / 2]);
    dir.receive_sorted(&nats.url, "big").exits(1);

    dir.has_part("own.csv", "small.csv");
    let own = dir.by_id("own.csv");
    let mut counted = dir.by_id("big.csv");
    let moved = counted.split_off(&(SERIES / 2));
    assert!(!counted.is_empty() && !moved.is_empty());
    assert!(counted.iter().all(|(id, event)| own[id] == *event));
    assert!(dir.json("big.json")["hits"]["dropped"].as_u64() > Some(0));
}
