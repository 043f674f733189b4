//! Frames into an ET system, against a stand-in that checks the protocol.

use crate::et_stand_in::{Behaviour, Et, FILE};
use crate::web_page::Page;
use crate::*;

fn sink(et: &Et, input: &str) -> String {
    format!(
        "actors.out = {{ engine = 'et-sink', inputs = ['{input}'], port = {}, file = '{FILE}' }}",
        et.port
    )
}

fn hits_in(et: &Et) -> Vec<[i64; 5]> {
    let mut hits = Vec::from_iter(et.frames().into_iter().flat_map(|frame| frame.hits));
    hits.sort_unstable();
    hits
}

/// The ROC, port, channel, charge and time of each hit of a table, for the frames that `is_wanted` accepts.
fn hits_of(table: &str, is_wanted: impl Fn(i64) -> bool) -> Vec<[i64; 5]> {
    let wanted = hit_rows(table).into_iter().filter(|row| is_wanted(row[0]));
    let mut hits = Vec::from_iter(wanted.map(|row| [row[1], row[2], row[4], row[5], row[6]]));
    hits.sort_unstable();
    assert!(!hits.is_empty());
    hits
}

fn et_counts(summary: &Value) -> [u64; 3] {
    ["frames", "unsent_frames", "oversize_frames"]
        .map(|key| summary["actors"]["out"]["et"][key].as_u64().unwrap())
}

#[test]
fn every_hit_of_a_live_run_reaches_et_in_order_and_a_replay_sends_nothing() {
    let dir = Dir::new();
    let et = Et::start(3000);
    dir.write_live_graph(&[&sink(&et, "vtp")]);
    let (mut readout, url) = dir.start_graph("readout");
    dir.run(&format!("hw-sim --to {url} --links 2 --hits 40 --frames 2000 --stall 2@100+5 {TRUTH}"));
    readout.wait_for("run 1 closed");
    assert!(hits_in(&et) == hits_of(&dir.text("truth.csv"), |_| true), "the hits differ");
    assert!(et.frames().iter().map(|frame| frame.number).eq(0..2000));
    stop(readout, 0);
    assert_eq!(et_counts(&dir.json("summary.json")), [2000, 0, 0]);
    eventually("the sink has closed in good order", || et.system().orderly_closes == 1);
    let events = et.system().events.len();
    assert!(events < 2000 && dir.json("summary.json")["actors"]["out"]["et"]["events"] == events);
    dir.run(&format!("readout replay {RUN}"));
    assert_eq!(et.system().events.len(), events);
}

#[test]
fn given_events_it_sends_the_frames_that_an_event_recorder_writes() {
    let dir = Dir::new();
    let et = Et::start(1 << 20);
    dir.run("hw-sim --to data --workload medium --frames 500");
    let recorder = "actors.kept = { engine = 'event-recorder', inputs = ['beam'] }";
    dir.write_file_graph(&[FINDER, recorder, &sink(&et, "beam")]);
    dir.run(&format!("readout run graph.toml {SUMMARY}"));
    let recorded = dir.run(&format!("readout decode {RUN}/kept-000000.evio")).out;
    let hits = hits_in(&et);
    assert!(hits == hits_of(&recorded, |_| true), "the hits differ");
    assert!(dir.json("summary.json")["hits"]["clustered"] == hits.len() && et.frames().len() == 500);

    dir.write_file_graph(&[&sink(&et, "hits")]);
    dir.start("readout check graph.toml").exits(2).logged("takes frames or events, but `hits` gives hits");
}

#[test]
fn a_slice_with_no_payload_bank_gets_an_empty_one() {
    let dir = Dir::new();
    let et = Et::start(3000);
    let empty = "00000011 00000004 00000008 00000001 00000002 00000204 00000000 c0da0100
                 00000008 00021011 00000006 ff302011 31010003 00034491 44910000 00000003 41050000";
    dir.write("data", hex(&format!("{REAL_RECORD} {empty}")));
    dir.write_file_graph(&[&sink(&et, "vtp")]);
    dir.run("readout run graph.toml");
    let frames = Vec::from_iter(et.frames().iter().map(|frame| (frame.number, frame.hits.len())));
    assert_eq!(frames, [(214_160, 2), (214_161, 0)]);
}

#[test]
fn the_alarm_is_active_while_live_frames_are_too_large() {
    let dir = Dir::new();
    let et = Et::start(200);
    let source = "actors.vtp = { engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 1 }";
    dir.write("graph.toml", ["http.listen = '127.0.0.1:0'", source, &sink(&et, "vtp")].join("\n"));
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator = dir.start(&format!("hw-sim --to {url} --hits 100 {UNTIL_STOPPED}"));
    eventually("the alarm names a frame", || {
        page.await_alarm("et:out", true)["text"].to_string().contains("NOT SENT")
    });
    stop(simulator, 0);
    page.await_alarm("et:out", false);
}

#[test]
fn a_frame_larger_than_ets_events_is_counted_and_named_and_the_others_are_whole() {
    let dir = Dir::new();
    let et = Et::start(1440);
    dir.run(&format!("hw-sim --to data --workload medium --frames 300 {TRUTH}"));
    dir.write_file_graph(&[&sink(&et, "vtp")]);
    let ended = dir.start(&format!("readout run graph.toml {SUMMARY}")).exits(3);
    let sent = Vec::from_iter(et.frames().iter().map(|frame| frame.number));
    let first_oversize = (0..).find(|number| !sent.contains(number)).unwrap();
    ended.logged(&format!("frame {first_oversize} is NOT SENT to ET")).logged("they hold 1440 bytes");
    assert!((1..300).contains(&sent.len()));
    assert_eq!(et_counts(&dir.json("summary.json")), [sent.len() as u64, 0, 300 - sent.len() as u64]);
    assert!(
        hits_in(&et) == hits_of(&dir.text("truth.csv"), |frame| sent.contains(&frame)),
        "the hits differ"
    );
}

#[test]
fn an_et_that_is_absent_full_silent_or_restarted_raises_an_alarm_and_costs_the_run_nothing() {
    let dir = Dir::new();
    let et = Et::start(64 << 10);
    et.behave(Behaviour::Down);
    dir.write_live_graph(&["http.listen = '127.0.0.1:0'", &sink(&et, "vtp")]);
    let (mut readout, url) = dir.start_graph("readout");
    let page = Page::of(&mut readout);
    let simulator =
        dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED} --truth truth.json"));
    for (behaviour, why) in [
        (Behaviour::Down, "closed the connection"),
        (Behaviour::Full, "no free events"),
        (Behaviour::Silent, "does not answer"),
        (Behaviour::Down, "closed the connection"),
    ] {
        et.behave(behaviour);
        eventually(why, || page.await_alarm("et:out", true)["text"].as_str().unwrap().contains(why));
        let before = et.system().events.len();
        et.behave(Behaviour::Normal);
        page.await_alarm("et:out", false);
        assert!(et.system().events.len() > before);
    }
    et.behave(Behaviour::Silent);
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);

    let summary = dir.assert_totals_match_truth();
    let [sent, unsent, _] = et_counts(&summary);
    assert_same_counts(&summary["recorded"]["frames"], &summary["frames"]["expected"]);
    assert!(unsent > 0 && summary["frames"]["expected"] == sent + unsent, "{summary}");
    assert!(et.frames().is_sorted_by(|a, b| a.number < b.number) && et.frames().len() as u64 >= sent);
}

#[test]
fn a_refusal_or_a_mistyped_setting_is_named() {
    let dir = Dir::new();
    let et = Et::start(3000);
    dir.run("hw-sim --to data --workload sparse --frames 10");
    dir.write_file_graph(&[&sink(&et, "vtp").replace(FILE, "et_hall")]);
    let ended = dir.start("readout run graph.toml").exits(3);
    ended.logged("`file` must equal `et_start -f` exactly").logged("10 frames did not reach ET");
    et.system().version = 17;
    dir.write_file_graph(&[&sink(&et, "vtp")]);
    dir.start("readout run graph.toml").exits(3).logged("it is version 17");
    assert!(et.frames().is_empty());
    for (settings, why) in
        [("host = 'daq1:11111', file = 'a'", "the port goes in `port`"), ("file = ''", "under 100")]
    {
        dir.write_file_graph(&[&format!(
            "actors.out = {{ engine = 'et-sink', inputs = ['vtp'], {settings} }}"
        )]);
        dir.start("readout check graph.toml").exits(2).logged(why);
    }
}
