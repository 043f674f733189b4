//! Building frames from several links: how many links are expected, frame counters that differ between
//! crates, and timestamps that do not give the real time.

use std::io::Write;
use std::net::TcpStream;

use crate::stream::{Link, bytes, interleaved, truth};
use crate::*;

const TCP: &str = "tcp://127.0.0.1:0";

pub fn connect(url: &str) -> TcpStream {
    TcpStream::connect(url.split_once("://").unwrap().1).unwrap()
}

#[test]
fn by_default_frames_are_built_from_every_link_that_sends() {
    // With the first of these flags, the run ends while the source is still waiting for more links to appear.
    // With the second, it outlasts that wait.
    for simulator in
        ["--workload sparse --frames 500 --flat-out", "--crates 3 --links 2 --hits 30 --frames 9000"]
    {
        let dir = Dir::new();
        dir.assert_events_match_truth(
            &dir.run_live(&format!("cluster {TCP}"), simulator, 0).out,
            DEFAULT_ORACLE,
            &[],
        );
    }
}

#[test]
fn a_link_beyond_those_asked_for_is_named_and_the_run_can_be_built_again_with_it() {
    let dir = Dir::new();
    let ended =
        dir.run_live(&format!("cluster {TCP} --links 1 --record runs"), "--workload sparse --frames 2000", 3);
    ended.logged("2000 slices were left out, because they are from more links than `links` allows");
    dir.start(&format!("readout cluster {RUN}")).exits(3).logged("unbuilt-000000.evio holds slices");
    dir.assert_events_match_truth(
        &dir.run(&format!("readout cluster {RUN} --links 2 {SUMMARY}")).out,
        DEFAULT_ORACLE,
        &[],
    );
}

#[test]
fn a_service_takes_other_links_in_its_next_run_and_warns_when_there_are_fewer() {
    let dir = Dir::new();
    let source = format!("actors.vtp = {{ engine = 'vtp-source', listen = '{TCP}' }}");
    dir.write("graph.toml", format!("{source}\nactors.raw = {{ engine = 'recorder', inputs = 'vtp' }}"));
    let (mut readout, url) = dir.start_graph("readout");
    for (run, rocs) in [(1, &[1][..]), (2, &[2, 3]), (3, &[3, 1, 2]), (4, &[3])] {
        let links = Vec::from_iter(rocs.iter().map(|&roc| Link::new(roc)));
        let stream = [links[0].prestart(run), interleaved(&links, 0..600), links[0].end(600)].concat();
        connect(&url).write_all(&stream).unwrap();
        readout.wait_for(&format!("run {run} closed"));
        let totals = &dir.json(&format!("runs/run-00000{run}/manifest.json"))["totals"];
        assert!(totals["frames"]["complete"] == 600 && totals["slices"]["late"] == 0, "{totals:#}");
        assert!(rocs.iter().all(|roc| totals["actors"]["vtp"]["links"][format!("{roc}-1")]["slices"] == 600));
    }
    stop(readout, 0).logged("only 1 links are sending, and the crates or the last run had 3");
}

const APART: &str = "the frame counters of ROC 2 link mask 1 and ROC 1 link mask 1 are";

/// Two links whose frame counters differ by `frames`.
fn links_apart(frames: u32) -> [Link; 2] {
    [Link { ahead: 668_877, ..Link::new(1) }, Link { ahead: 668_877 + frames, ..Link::new(2) }]
}

#[test]
fn counters_that_are_apart_in_files_are_named_and_an_offset_puts_them_right() {
    let dir = Dir::new();
    let links = links_apart(8318);
    dir.write("both", interleaved(&links, 0..3000));
    for link in links {
        dir.write(&link.roc.to_string(), link.frames(0..3000));
    }
    for files in ["both", "2 1"] {
        let ended = dir.start(&format!("readout cluster {files}")).exits(3);
        ended.logged(&format!("{APART} 8318 apart")).logged("--links 1-1,2-1@-8318");
        let events = dir.run(&format!("readout cluster {files} --links 1-1,2-1@-8318 {SUMMARY}")).out;
        assert_eq!(dir.json("summary.json")["events"], truth(&links, 3000));
        assert_eq!(rows(&events)[0][0], 668_877 << 16);
    }
}

#[test]
fn counters_that_are_apart_live_are_alarmed_at_once_and_a_replay_puts_them_right() {
    // With a difference of 50 million frames, one link's slices are too far ahead to be held until the other
    // link's matching slices arrive.
    for difference in [1090, 50_000_000] {
        let dir = Dir::new();
        let links = links_apart(difference);
        dir.write_live_graph(&[FINDER, "actors.events = { engine = 'event-table', inputs = ['beam'] }"]);
        let (mut readout, url) = dir.start_graph("readout");
        let mut connection = connect(&url);
        let mut frames = 0;
        eventually("the alarm is raised while the links still send", || {
            connection.write_all(&interleaved(&links, frames..frames + 1000)).unwrap();
            frames += 1000;
            frames > 20_000 && dir.status()["actors"]["vtp"]["links_apart"] == 1
        });
        connection.write_all(&links[0].end(0)).unwrap();
        readout.wait_for(&format!("{APART} {difference} apart"));
        readout.wait_for("run 1 closed");
        stop(readout, 0);
        assert_eq!(dir.json("summary.json")["slices"]["unbuilt"].as_u64() > Some(0), difference > 20_000);
        assert!(dir.run("readout runs").out.contains("incomplete"));

        let list = format!("[{{roc=1,mask=1}},{{roc=2,mask=1,frame_offset=-{difference}}}]");
        dir.run(&format!("readout replay {RUN} --set vtp.links={list} {SUMMARY}"));
        let summary = dir.json("summary.json");
        assert!(
            summary["events"] == truth(&links, frames) && summary["frames"]["complete"] == frames,
            "{summary}"
        );
    }
}

#[test]
fn with_an_offset_the_raw_files_keep_what_was_sent_and_replay_alike() {
    let dir = Dir::new();
    let links = links_apart(5000);
    let mut readout =
        dir.start(&format!("readout cluster {TCP} --links 1-1,2-1@-5000 --record runs {SUMMARY}"));
    connect(&readout.url()).write_all(&interleaved(&links, 0..2000)).unwrap();
    let live = readout.exits(0).out;
    assert_eq!(dir.json("summary.json")["events"], truth(&links, 2000));
    assert!(dir.run(&format!("readout inspect {RUN}")).out.contains("668877 to 675876"));
    dir.run(&format!("readout replay {RUN}"));
    assert!(dir.text(&format!("{RUN}/replays/run-000001/events.csv")) == live);
    assert!(dir.run(&format!("readout cluster {RUN}")).out == live);
}

#[test]
fn timestamps_that_are_not_times_are_reported_once_and_can_be_ignored() {
    let dir = Dir::new();
    let link = Link::new(1);
    // Lay the slices out as CODA's software sends them: a prefix, one EVIO 6 record of many slices, and a
    // trailer.
    let slices = Vec::from_iter(
        (1..=500).map(|frame| link.slice(frame, (100 + 10 * frame).into(), &link.hits(frame))),
    );
    let index = Vec::from_iter(slices.iter().map(|slice| 4 * slice.len() as u32));
    let event_bytes: u32 = index.iter().sum();
    let words = 14 + 500 + event_bytes / 4;
    let header = [1, 4 * words + 56, words, 1, 14, 500, 2000, 6, 0, 0xc0da_0100, event_bytes, 0, 0, 0, 0, 0];
    let trailer = hex("e 2 e 0 0 30000206 0 c0da0100 0 0 0 0 0 0");
    dir.write("data", [bytes(header), bytes(index), bytes(slices.concat()), trailer].concat());
    dir.write("plain", link.frames(1..=500));
    let hits = dir.run("readout decode plain").out;
    assert_eq!(rows(&hits).len(), 200);

    let ended = dir.start("readout decode data --record runs").exits(3);
    assert!(
        ended.err.matches("--time-from number").count() == 1 && ended.out == HIT_COLUMNS,
        "{}",
        ended.err
    );
    assert!(dir.run("readout decode data --time-from number").out == hits);
    dir.run(&format!("readout replay {RUN} --set source.time_from=number"));
    assert!(dir.text(&format!("{RUN}/replays/run-000001/hits.csv")) == hits);
}

pub const ROC_SIMULATOR: &str = "samples/coda/roc-simulator.bin";

/// Checks `events`, hits.csv and summary.json after `cluster` has read the [`ROC_SIMULATOR`] capture with
/// [`ROC_SIMULATOR_FLAGS`].
#[track_caller]
pub fn assert_roc_simulator_results(dir: &Dir, events: &str) {
    let hits = rows(&dir.text("hits.csv"));
    assert_eq!((hits.len(), hits.iter().map(|hit| hit[5]).sum::<i64>()), (16_008, 65_309_879));
    // Reproduce the checksum that comes with the sample. It is the sum, over all hits, of the time within the
    // frame plus the frame's timestamp as sent, which is 100 + 10 times the frame number.
    assert_eq!(hits.iter().map(|hit| hit[6] - (hit[0] << 16) + 100 + 10 * hit[0]).sum::<i64>(), 685_628_328);
    let oracle = Oracle { min_hits: 2, window_ns: 400, ..DEFAULT_ORACLE };
    let expected = oracle.events(&Vec::from_iter(hits.iter().map(|hit| (hit[6], hit[5]))), &[]);
    assert!(
        expected.len() > 100
            && rows(events).iter().map(|row| &row[..5]).eq(expected.iter().map(|row| &row[..]))
    );
    let summary = dir.json("summary.json");
    assert!(summary["damage"].as_object().unwrap().values().all(|count| count == 0), "{summary}");
    assert!(summary["frames"]["complete"] == 2001 && summary["frames"]["expected"] == 2001, "{summary}");
}

pub const ROC_SIMULATOR_FLAGS: &str = "--time-from number --min-hits 2 --window-ns 400 --hits hits.csv";

#[test]
#[ignore = "needs the samples"]
fn coda_s_roc_simulator_is_read_from_its_file_and_live() {
    let dir = decode_real_samples::with_samples();
    let ended = dir.start(&format!("readout cluster {ROC_SIMULATOR}")).exits(3);
    assert_eq!(ended.err.matches("--time-from number").count(), 1, "{}", ended.err);
    let from_file = dir.run(&format!("readout cluster {ROC_SIMULATOR} {ROC_SIMULATOR_FLAGS} {SUMMARY}")).out;
    assert_roc_simulator_results(&dir, &from_file);

    let mut readout =
        dir.start(&format!("readout cluster {TCP} {ROC_SIMULATOR_FLAGS} --record runs {SUMMARY}"));
    connect(&readout.url()).write_all(&dir.read(ROC_SIMULATOR)).unwrap();
    assert_roc_simulator_results(&dir, &readout.exits(0).out);
    dir.run(&format!("readout verify {RUN}"));
    dir.run(&format!("readout replay {RUN}"));
    assert!(dir.text(&format!("{RUN}/replays/run-000001/events.csv")) == from_file);
}

#[test]
fn a_link_that_joins_late_is_alarmed_and_the_run_is_incomplete() {
    let dir = Dir::new();
    let links = [Link::new(1), Link::new(2)];
    let source = format!("actors.vtp = {{ engine = 'vtp-source', listen = '{TCP}' }}");
    dir.write("graph.toml", format!("{source}\nactors.raw = {{ engine = 'recorder', inputs = 'vtp' }}"));
    let (mut readout, url) = dir.start_graph("readout");
    let mut connection = connect(&url);
    connection.write_all(&links[0].frames(0..500)).unwrap();
    eventually("the first frames are built", || dir.status()["frames"]["complete"] == 500);
    connection.write_all(&[interleaved(&links, 500..900), links[0].end(900)].concat()).unwrap();
    readout.wait_for("ROC 2 link mask 1 has begun to send only now; frames before 500 were built without it");
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    assert_eq!(dir.json("summary.json")["actors"]["vtp"]["links"]["2-1"]["slices"], 400);
    assert!(dir.run("readout runs").out.contains("some link did not send for all of the run"));
}

#[test]
fn a_link_that_lacks_a_part_neither_hides_nor_fakes_counters_that_are_apart() {
    let dir = Dir::new();
    dir.write("1", Link::new(1).frames(1000..3000));
    dir.write("2-early", Link::new(2).frames(0..2000));
    dir.write("2-apart", Link { ahead: 1090, ..Link::new(2) }.frames(0..3000));
    dir.write("3", Link::new(3).frames(0..3000));
    assert!(!dir.run("readout cluster 1 2-early 3").err.contains("apart"));
    dir.start("readout cluster 1 2-apart 3").exits(3).logged("1090 apart").logged("each of the other links");
}

#[test]
fn every_run_that_an_operator_makes_of_links_that_are_apart_is_incomplete() {
    let dir = Dir::new();
    let links = links_apart(1090);
    dir.write_live_graph(&[FINDER]);
    let (readout, url) = dir.start_graph("readout");
    let mut connection = connect(&url);
    let mut frames = 0;
    // Send slowly at first, so that the alarm is raised before the first run has opened.
    eventually("the first alarm is raised", || {
        connection.write_all(&interleaved(&links, frames..frames + 20)).unwrap();
        frames += 20;
        dir.status()["actors"]["vtp"]["links_apart"] == 1
    });
    for run in 1..=2 {
        let start = frames;
        eventually("the alarm is raised", || {
            connection.write_all(&interleaved(&links, frames..frames + 1000)).unwrap();
            frames += 1000;
            frames > start + 10_000 && dir.status()["actors"]["vtp"]["links_apart"] == run
        });
        dir.run(if run == 1 { "readout ctl start" } else { "readout ctl stop" });
    }
    stop(readout, 0);
    assert!(dir.run("readout verify runs/run-000002").out.contains("count their frames apart"));

    let list = "vtp.links=[{roc=1,mask=1},{roc=2,mask=1,frame_offset=-1090}]";
    dir.run(&format!("readout replay runs/run-000002 --set {list}"));
    dir.start("readout scan --config graph.toml runs/run-000001")
        .exits_with_any(&[0, 3])
        .logged("incomplete run");
    let scan = dir.run(&format!("readout scan --config graph.toml --set {list} runs/run-000001"));
    assert!(!scan.err.contains("incomplete run"), "{}", scan.err);
}
