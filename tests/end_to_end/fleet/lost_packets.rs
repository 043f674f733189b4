//! A fleet job that loses packets reports the frames and hits that they held.
//!
//! How a sender divides its data into packets depends on timing, so these tests must hold for any division. A
//! packet ends only at a frame edge that no event can cross. The first two packets hold up to 1 MB each,
//! because the sender may not yet know the server's limit, and later ones keep within that limit.

use super::*;
use crate::event_ids::{SERIES, columns};
use crate::stream::Link;

const STREAM: &str = "readout-application-test";

/// Returns the NATS sequence numbers of the packets in one queue, in the order in which they were stored.
fn queued(url: &str, queue: &str) -> Vec<u64> {
    let last = request(url, &format!("$JS.API.STREAM.INFO.{STREAM}"), b"")["state"]["last_seq"].as_u64();
    let is_in_queue = |sequence: &u64| {
        let found = request(url, &format!("$JS.API.STREAM.MSG.GET.{STREAM}"), &message_query(*sequence));
        found["message"]["subject"] == format!("readout.application.test.{queue}")
    };
    (1..=last.unwrap()).filter(is_in_queue).collect()
}

/// The body of a JetStream request about the message with this sequence number.
fn message_query(sequence: u64) -> Vec<u8> {
    format!("{{\"seq\":{sequence}}}").into()
}

fn delete(url: &str, sequence: u64) {
    assert_eq!(
        request(url, &format!("$JS.API.STREAM.MSG.DELETE.{STREAM}"), &message_query(sequence))["success"],
        true
    );
}

/// Sends the hits of the file `data` to the fleet, and deletes from the server the packets that `choose`
/// picks. Then runs a receiving graph, which writes the remaining events into a run and exits with 1.
fn lose_packets(dir: &Dir, automaton: &str, choose: impl Fn(&[u64]) -> Vec<u64>) -> Ended {
    dir.write("small.conf", "max_payload: 262144");
    let nats = dir.nats("-c small.conf");
    let both = bridges(&nats.url, "hits", automaton, "");
    let (sink, source) = both.split_once('\n').unwrap();
    dir.write_file_graph(&[sink]);
    dir.run("readout run graph.toml");
    for sequence in choose(&queued(&nats.url, "hits.find.acwec")) {
        delete(&nats.url, sequence);
    }
    let _worker = dir.worker(&nats.url, "");
    let events = "actors.events = { engine = 'event-table', inputs = ['back'], format = 'csv' }";
    dir.write("graph.toml", [source, events].join("\n"));
    dir.start(&format!("readout run graph.toml {SUMMARY}")).exits(1)
}

#[test]
#[ignore = "needs NATS"]
fn the_totals_the_journal_and_the_flags_show_each_lost_packet() {
    let dir = Dir::new();
    // Every frame has 300 hits, and the first and the last are 400 ns from the frame's edges. With a window
    // of 600 ns, no event crosses an edge, so a packet can end at any edge, and the 6 MB make at least 16
    // packets. There is also an event near each side of every edge, so any lost packet has flagged events
    // beside it.
    const FRAMES: u32 = 5000;
    let link = Link::new(1);
    let mut data = link.prestart(1);
    let mut sent = Vec::new();
    for frame in 0..FRAMES {
        let mut words = Vec::new();
        for index in 0..300 {
            let tick = 100 + index * 16_184 / 299;
            let charge = link.charge(frame, index);
            words.push(tick << 17 | (index % 16) << 13 | charge);
            sent.push((i64::from(frame) * 65_536 + 4 * i64::from(tick), i64::from(charge)));
        }
        data.extend(link.frame_with(frame, &words));
    }
    data.extend(link.end(FRAMES));
    dir.write("data", data);
    let automaton =
        FIND.replace(".engine = 'acwec'", " = { engine = 'acwec', min_hits = 1, window_ns = 600 }");
    // Delete the run's first packet, two adjacent ones and the run's last. The very last packet in the queue
    // only marks the end of the job, and is kept.
    let ended = lose_packets(&dir, &automaton, |all| vec![all[0], all[3], all[4], all[all.len() - 2]]);

    let journal = dir.text(&format!("{RUN}/journal.jsonl"));
    let entries = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let gap = |entry: Value| Some(entry["from_ns"].as_i64()?..entry["to_ns"].as_i64()?);
    let gaps = Vec::from_iter(entries.filter_map(gap));

    let is_kept = |&(time_ns, _): &(i64, i64)| gaps.iter().all(|gap| !gap.contains(&time_ns));
    let kept = Vec::from_iter(sent.iter().copied().filter(is_kept));
    let expected = Oracle { min_hits: 1, window_ns: 600, ..DEFAULT_ORACLE }.events(&kept, &gaps);
    assert!(gaps.len() == 3 && gaps[0].start == 0 && gaps[2].end == i64::from(FRAMES) * 65_536, "{journal}");
    assert_eq!(expected.iter().filter(|event| event[4] == 2).count(), 4);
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
    ended.logged(&format!("+ {lost} dropped")).logged(&format!("{lost} hits did not come back"));
}

#[test]
#[ignore = "needs NATS"]
fn a_run_of_which_no_packet_comes_is_a_run_with_every_hit_dropped() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload sparse --frames 20 {TRUTH}"));
    lose_packets(&dir, FIND, |all| all[..all.len() - 1].to_vec());
    let hits = &dir.json(&format!("{RUN}/manifest.json"))["totals"]["hits"];
    assert!(hits["dropped"] == 200 && dir.json("truth.json")["hits"] == 200, "{hits}");
}

#[test]
#[ignore = "needs NATS"]
fn a_job_that_is_stopped_counts_the_hits_in_flight_as_dropped() {
    let dir = Dir::new();
    let nats = dir.nats("");
    dir.run("hw-sim --to data --workload sparse --frames 20");
    let mut job = dir.start(&format!("readout cluster data --count --nats {} {SUMMARY}", nats.url));
    job.wait_for("waiting for a worker");
    stop(job, 1).logged("200 decoded = 0 clustered + 0 noise + 0 masked + 200 dropped");
    assert_eq!(dir.json("summary.json")["fleet"]["lost_hits"], 200);
}

#[test]
#[ignore = "needs NATS"]
fn a_receiver_that_has_lost_a_packet_gives_no_event_the_id_of_another() {
    let dir = Dir::new();
    dir.write("small.conf", "max_payload: 262144");
    let nats = dir.nats("-c small.conf");
    // A worker may store its results slightly out of order. With one thread and at least 16 packets, the
    // middle one in the queue still has events both before and after it.
    let _worker = dir.worker(&nats.url, "--threads 1");
    dir.run("hw-sim --to data --workload medium --frames 5000");
    dir.write_sorting_automaton();
    dir.send_to_be_sorted(&nats.url);
    dir.receive_sorted(&nats.url, "small").exits(0);
    let sequences = queued(&nats.url, "big");
    delete(&nats.url, sequences[sequences.len() / 2]);
    dir.receive_sorted(&nats.url, "big").exits(1);

    dir.assert_subset("local.csv", "small.csv");
    let local = dir.events_by_id("local.csv");
    let mut counted = dir.events_by_id("big.csv");
    let renumbered = counted.split_off(&(SERIES / 2));
    assert!(!counted.is_empty() && !renumbered.is_empty());
    assert!(counted.iter().all(|(id, event)| local[id] == *event));
    assert!(dir.json("big.json")["hits"]["dropped"].as_u64() > Some(0));
}
