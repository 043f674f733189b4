//! Reading input files: every supported format, damaged files, and the variants that other programs write.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

#[test]
fn every_format_gives_the_hits_that_were_sent_despite_faults() {
    for format in ["evio6", "evio6-lz4", "evio4", "stream"] {
        let dir = Dir::new();
        let faults = "--loss 0.05 --repeat 0.05 --disorder 0.05 --stall 3@100+400";
        dir.run(&format!(
            "hw-sim --to data --format {format} --crates 2 --links 2 --hits 40 --frames 900 {faults} {TRUTH}"
        ));
        let summary = dir.assert_hits_match_truth(
            &dir.run(&format!("readout decode data {SUMMARY}")).logged("lack a link").out,
        );
        assert!(summary["backend"] == "file" && summary["slices"]["repeated"].as_u64() > Some(0));
    }
}

#[test]
fn corruption_loses_only_the_damaged_data_and_is_reported_with_its_offset() {
    for format in ["evio6", "evio6-lz4", "stream"] {
        let dir = Dir::new();
        let faults = "--corrupt 0.03 --wild 2@300";
        dir.run(&format!(
            "hw-sim --to data --format {format} --workload medium --frames 600 {faults} {TRUTH}"
        ));
        let summary = dir.assert_hits_match_truth(
            &dir.start(&format!("readout decode data {SUMMARY}")).exits(3).logged("data, byte offset").out,
        );
        assert_same_counts(&summary["damage"]["hit_word"], &dir.json("truth.json")["slices"]["with_bad_hit"]);
        assert_eq!(summary["damage"]["wild"], 1);
    }
}

#[test]
fn a_cut_file_keeps_its_whole_frames_and_the_next_part_is_read() {
    let dir = Dir::new();
    dir.run("hw-sim --to 1.evio --workload medium --frames 100 --no-control");
    dir.run("hw-sim --to 2.evio --workload medium --frames 100 --no-control --first-frame 100");
    let whole = rows(&dir.run("readout decode 1.evio 2.evio").out);
    assert_eq!((whole[0][0], whole[whole.len() - 1][0]), (0, 199));
    let bytes = dir.read("1.evio");
    let frame_60 =
        bytes.windows(4).enumerate().filter(|(_, word)| *word == hex("ff601002")).nth(60).unwrap().0 - 4;
    dir.write("1.evio", &bytes[..frame_60 + 1000]);
    let cut = dir.start("readout decode 1.evio 2.evio").exits(3);
    cut.logged(&format!("1.evio, byte offset {frame_60}: skipped a header or record that is cut short"));
    assert!(rows(&cut.out).iter().eq(whole.iter().filter(|row| !(60..100).contains(&row[0]))));
}

#[test]
fn a_length_past_the_limit_is_refused_and_loses_no_frame() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --frames 50 {TRUTH}"));
    let mut bytes = dir.read("data");
    bytes[56] = 0x7f;
    dir.write("data", bytes);
    dir.assert_hits_match_truth(
        &dir.start(&format!("readout decode data {SUMMARY}"))
            .exits(3)
            .logged("offset 56: skipped a length beyond the limit")
            .out,
    );
}

#[test]
fn an_unusable_file_is_reported_with_the_reason_and_the_others_are_read() {
    let dir = Dir::new();
    dir.write("good", hex(REAL_RECORD));
    for (content, why) in [
        (hex("b 1 8 1 0 204 0 c0da0100  2 00010101 5"), "valid EVIO but not streaming data"),
        (vec![], "it is empty"),
        (b"frame,roc\n1,2\n".repeat(100), "not an EVIO 4 or 6 file"),
        (byte_swapped(&hex("a1b2c3d4 40002 0 0 ffff 1")), "no VTP traffic"),
    ] {
        dir.write("bad", content);
        dir.start("readout cluster bad").exits(1).logged(why);
        dir.start("readout inspect bad").exits(1).logged(why);
        assert!(dir.start("readout decode bad good").exits(3).logged(why).out.ends_with(REAL_HITS));
    }
    dir.start("readout decode good missing").exits(1).logged("cannot read missing");
}

#[test]
fn the_quirks_of_other_writers_are_read() {
    let slice = |roc: u32, frame: u32| {
        format!("c {roc:x}1011 7 ff302011 31010003 {frame:x} {frame:x}0000 0 41850001 0 2 f0000 00020005")
    };
    let filler = "8 31091 7 ff302091 31010003 1 10000 0 41850000";
    let dir = Dir::new();
    // A file as JLab's Hall B writes it: little-endian, with no count of ROCs, one ROC id repeated, and an
    // empty filler slice in place of a missing one.
    let hall_b = format!(
        "4e 1 8 2 0 204 0 c0da0100
         24 ff601000 8 ff312000 32010003 0 0 0 42010002 20000 20000 {} {}
         20 ff601000 8 ff312000 32010003 1 10000 0 42010002 20000 20000 {} {filler}",
        slice(2, 0),
        slice(3, 0),
        slice(2, 1),
    );
    dir.write("hall-b", byte_swapped(&hex(&hall_b)));
    // A file as the coda-fb frame builder writes it. It has no index, every record is marked as the last and
    // has an unknown type, and a frame's number differs from the numbers in its slices.
    let record = |frame| {
        format!(
            "25 0 e 1 0 80004206 0 c0da0100 17 0 0 0 0 0
             16 ff601001 7 ff312001 32010003 a34dd 0 0 42010001 20000 {}",
            slice(2, frame)
        )
    };
    dir.write(
        "coda-fb",
        hex(&format!("4556494f 0 e 0 0 6 0 c0da0100 0 0 0 0 0 0 {} {}", record(0), record(1))),
    );

    let first = "0,2,15,3,0,5,4,1\n";
    let second = "1,2,15,3,0,5,65540,1\n";
    assert_eq!(dir.run("readout decode coda-fb").out, [HIT_COLUMNS, first, second].concat());
    let hall_b = dir.run("readout decode hall-b");
    assert_eq!(
        hall_b.logged("2 expected = 1 complete + 1 partial").out,
        [HIT_COLUMNS, first, "0,3,15,3,0,5,4,1\n", second].concat()
    );
}

#[test]
fn a_link_that_is_seen_once_is_not_expected_and_stands_in_for_no_other() {
    for frames in [40, 3000] {
        let dir = Dir::new();
        dir.run(&format!("hw-sim --to data --workload sparse --frames {frames}"));
        let mut bytes = dir.read("data");
        let header =
            bytes.windows(4).enumerate().filter(|(_, word)| *word == hex("00011022")).nth(20).unwrap().0;
        bytes[header + 1] = 17;
        dir.write("data", bytes);
        dir.run("readout cluster data").logged(&format!("{} complete + 1 partial", frames - 1));
    }
}

#[test]
fn a_recording_of_a_legacy_link_is_complete_although_its_empty_frames_name_no_crate() {
    let dir = Dir::new();
    let frame = |number: u32| match number % 3 {
        2 => format!("0 3c c c c0da2019 101 0 0 {number:x} 0 0 0 {number:x}0000 80000000 80008203 4d1e0b51"),
        _ => format!("0 30 0 0 c0da2019 101 0 0 {number:x} 0 0 0 {number:x}0000"),
    };
    dir.write("legacy", byte_swapped(&hex(&(0..600).map(frame).collect::<Vec<_>>().join(" "))));
    let first = dir.run("readout decode legacy --record runs");
    let again = dir.run("readout decode runs/run-000001/raw-000000.evio");
    assert!(rows(&first.out).len() == 200 && again.logged("600 complete").out == first.out);
}

#[test]
fn drift_chamber_hits_are_never_read_as_pulses() {
    let dir = Dir::new();
    let words = REAL_RECORD.replace("4d1e0b51 4d2d2cb4", "20000001 00500001");
    dir.write("dcrb", hex(&words.replace("0000008f", "0000018f")));
    dir.write("unmarked", hex(&words));
    for source in ["dcrb", "unmarked --dcrb-rocs 2"] {
        assert_eq!(dir.run(&format!("readout decode {source} {SUMMARY}")).out, HIT_COLUMNS);
        assert_eq!(dir.json("summary.json")["dcrb"]["hits"], 2);
        let wires = "frame,roc,port,slot,channel,time_ns,run\n\
                     214160,2,15,3,48,14035190080,1\n214160,2,15,3,77,14035190080,1\n";
        assert_eq!(dir.run(&format!("readout decode {source} --dcrb")).out, wires);
    }
    assert_eq!(rows(&dir.run("readout decode dcrb --fadc-rocs 2").out).len(), 2);
}

#[test]
fn another_frame_length_is_named_and_can_be_set() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --frames 300 --frame-ns 8192 --hits 40 {TRUTH}"));
    dir.start("readout cluster data").exits(3).logged("if frames last 8192 ns, say so with --frame-ns");
    dir.assert_events_match_truth(
        &dir.run(&format!("readout cluster data --frame-ns 8192 {SUMMARY}")).out,
        DEFAULT_ORACLE,
        &[],
    );
}

#[test]
fn runs_in_one_file_are_kept_apart() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload sparse --frames 20 --runs 4 {TRUTH}"));
    dir.assert_hits_match_truth(
        &dir.run(&format!("readout decode data {SUMMARY}")).logged("there were 4 runs").out,
    );
}

#[test]
fn saved_streams_and_captures_can_be_replayed_onto_the_wire() {
    let dir = Dir::new();
    let datagram = hex(&format!("0002c031 00010001 {REAL_RECORD}"));
    let packet = [hex("4500007c 0 40110000 c0000202 c0000201 27134c42 00680000"), datagram].concat();
    dir.write("capture", [hex("a1b2c3d4 20004 0 0 ffff 65  0 0 7c 7c"), packet].concat());
    dir.write("legacy", byte_swapped(&hex(LEGACY_RECORD)));
    for file in ["capture", "legacy"] {
        assert_eq!(dir.run(&format!("readout decode {file}")).out, [HIT_COLUMNS, REAL_HITS].concat());
        assert_eq!(
            dir.run_live("decode tcp://127.0.0.1:0", &format!("--replay {file}"), 0).out,
            [HIT_COLUMNS, REAL_HITS].concat()
        );
    }
}

fn any_oracle() -> impl Strategy<Value = Oracle> {
    let window_ns = prop_oneof![0..40i64, 40..2000i64];
    let max_span_ns = prop_oneof![Just(1_000_000), 0..200_000i64];
    (any::<bool>(), 1..7usize, window_ns, max_span_ns).prop_map(
        |(density, min_hits, window_ns, max_span_ns)| Oracle { density, min_hits, window_ns, max_span_ns },
    )
}

/// A core to pin an actor to, or `None` to leave it unpinned.
fn any_core() -> impl Strategy<Value = Option<usize>> {
    prop::option::of(prop::sample::select(readout_runtime::allowed_cores()))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 24, max_shrink_iters: 0, failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_placement_gives_the_oracle_s_events_and_their_hits(
        oracle in any_oracle(),
        hits in prop::sample::select(&[3u64, 60, 700, 9000][..]),
        cores in prop::array::uniform3(any_core()),
        seed: u32,
    ) {
        let dir = Dir::new();
        let frames = (100_000 / hits).min(700) as i64;
        let faults = format!("--stall 1@3+2 --stall all@7+1 --stall all@{}+1", frames - 1);
        let workload = format!("--links 2 --hits {hits} --frames {frames} --seed {seed}");
        dir.run(&format!("hw-sim --to data {workload} {faults} {TRUTH}"));
        let setting = |core: Option<usize>| core.map(|core| format!("core = {core}")).unwrap_or_default();
        let [source, decoder, acwec] = cores.map(setting);
        let Oracle { min_hits, window_ns, max_span_ns, .. } = oracle;
        let mode = if oracle.density { "density" } else { "window" };
        dir.write("graph.toml", format!("
            actors.file = {{ engine = 'file-source', files = 'data', {source} }}
            actors.hits = {{ engine = 'fadc-decoder', inputs = ['file'], {decoder} }}
            actors.events = {{ engine = 'event-table', inputs = ['beam'], path = '-' }}
            actors.members = {{ engine = 'event-hit-table', inputs = ['beam'], path = 'members.csv' }}
            [actors.beam]
            engine = 'acwec'
            inputs = ['hits']
            mode = '{mode}'
            min_hits = {min_hits}
            window_ns = {window_ns}
            max_span_ns = {max_span_ns}
            {acwec}"));
        let events = dir.run(&format!("readout run graph.toml {SUMMARY}")).out;
        let gaps = [3..5, 7..8, frames - 1..frames].map(|gap| gap.start << 16..gap.end << 16);
        dir.assert_any_events_match_truth(&events, oracle, &gaps);

        let members = rows(&dir.text("members.csv"));
        let mut sums = vec![[0; 2]; rows(&events).len()];
        for hit in members.iter().filter(|hit| hit[7] >= 0) {
            sums[hit[7] as usize] = [sums[hit[7] as usize][0] + 1, sums[hit[7] as usize][1] + hit[5]];
        }
        prop_assert!(rows(&events).iter().all(|event| sums[event[5] as usize] == event[2..4]));
        prop_assert!(members.is_sorted_by_key(|hit| hit[6]));
        prop_assert!(dir.json("truth.json")["hits"] == members.len());
    }
}
