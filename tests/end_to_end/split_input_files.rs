//! A run that is split over several input files, by crate, thread or time, gives the same result however it
//! was split and in whatever order the files are named. The byte order of hit words is tested here too.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::stream::{Link, interleaved, truth};
use crate::*;

const FRAMES: u32 = 3000;

fn crates() -> [Link; 2] {
    [Link::new(1), Link::new(2)]
}

/// Clusters `files`, asserts that they make up one complete run of the two crates, and returns the events.
#[track_caller]
fn cluster_whole(dir: &Dir, files: &str) -> String {
    let events = dir.run(&format!("readout cluster {files} {SUMMARY}")).out;
    let summary = dir.json("summary.json");
    assert_eq!(summary["events"], truth(&crates(), FRAMES), "{files}");
    assert!(summary["runs"] == 1 && summary["frames"]["complete"] == FRAMES, "{files}: {summary}");
    assert_eq!(summary["frames"]["expected"], FRAMES);
    events
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 24, max_shrink_iters: 0, failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn files_split_by_crate_thread_and_time_may_be_named_in_any_order(
        by_crate: bool,
        has_controls: bool,
        threads in 1..4_u32,
        block in prop::sample::select(&[1_u32, 7, 400][..]),
        part_frames in prop::sample::select(&[FRAMES, 1100, 250][..]),
        order in prop::collection::vec(any::<u32>(), 72),
    ) {
        let dir = Dir::new();
        dir.write("whole", interleaved(&crates(), 0..FRAMES));
        let crates = crates();
        let mut names = Vec::new();
        for links in crates.chunks(if by_crate { 1 } else { 2 }) {
            for thread in 0..threads {
                let frames = Vec::from_iter((0..FRAMES).filter(|frame| frame / block % threads == thread));
                let parts = Vec::from_iter(frames.chunk_by(|a, b| a / part_frames == b / part_frames));
                for (index, frames) in parts.iter().enumerate() {
                    let mut bytes = interleaved(links, frames.iter().copied());
                    if has_controls && index == 0 {
                        bytes = [links[0].prestart(7), bytes].concat();
                    }
                    if has_controls && index == parts.len() - 1 {
                        bytes.extend(links[0].end(FRAMES));
                    }
                    let name = format!("roc{}.thread{thread}.evio.{index}", links[0].roc);
                    dir.write(&name, bytes);
                    names.push((order[names.len()], name));
                }
            }
        }
        names.sort();
        let names: String = names.into_iter().map(|(_, name)| name + " ").collect();
        prop_assert!(cluster_whole(&dir, &names) == cluster_whole(&dir, "whole"));
    }
}

#[test]
fn a_file_that_was_split_in_mid_record_is_joined() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to stream --format stream --workload medium --frames 300 {TRUTH}"));
    dir.run("hw-sim --to lz4 --format evio6-lz4 --workload medium --frames 300");
    // Pieces of 777 bytes hold no whole record. A single cut at byte 160 falls between a record's length
    // prefix and the record.
    for (file, bytes) in [("stream", 100_001), ("stream", 777), ("stream", 160), ("lz4", 100_003)] {
        let pieces = Dir::new();
        let content = dir.read(file);
        let cuts = if bytes == 160 {
            vec![&content[..bytes], &content[bytes..]]
        } else {
            content.chunks(bytes).collect()
        };
        let mut names = String::new();
        for (index, piece) in cuts.iter().enumerate().rev() {
            pieces.write(&format!("piece.{index}"), piece);
            names += &format!("{} ", pieces.path(format!("piece.{index}")).display());
        }
        dir.assert_hits_match_truth(&dir.run(&format!("readout decode {names} {SUMMARY}")).out);
    }
}

#[test]
fn two_runs_stay_apart_whatever_their_parts_are_called() {
    let dir = Dir::new();
    let second = crates().map(|link| Link { seed: 1, ..link });
    for (name, links, cut) in [("a", crates(), 1000), ("b", second, 1400)] {
        dir.write(&format!("{name}.0"), interleaved(&links, 0..cut));
        dir.write(&format!("{name}.1"), interleaved(&links, cut..FRAMES));
    }
    let events = dir
        .run(&format!("readout cluster b.1 a.1 a.0 b.0 {SUMMARY}"))
        .logged("there were 2 runs")
        .out
        .clone();
    assert_eq!(dir.json("summary.json")["frames"]["complete"], 2 * FRAMES);
    for (run, links) in [(1, second), (2, crates())] {
        let run_events = rows(&events).into_iter().filter(|row| row[5] == run);
        assert_eq!(run_events.map(|row| row[3]).sum::<i64>(), truth(&links, FRAMES)["charge"]);
    }
}

#[test]
fn each_crate_s_file_may_hold_several_runs() {
    let dir = Dir::new();
    for link in crates() {
        dir.write(&link.roc.to_string(), [link.run(5, FRAMES), link.run(6, 40), link.run(7, 900)].concat());
    }
    dir.run("readout cluster 2 1 --count --record runs");
    for (run, frames) in [(1, FRAMES), (2, 40), (3, 900)] {
        let manifest = dir.json(&format!("runs/run-00000{run}/manifest.json"));
        assert!(
            manifest["coda_run"] == 4 + run && manifest["completeness"]["complete"] == true,
            "{manifest:#}"
        );
        assert_eq!(manifest["totals"]["events"], truth(&crates(), frames));
    }
}

#[test]
fn parts_may_overlap_be_pipes_or_be_named_twice() {
    let dir = Dir::new();
    dir.write("early", interleaved(&crates(), 0..1600));
    dir.write("late", interleaved(&crates(), 1500..FRAMES));
    let events = cluster_whole(&dir, "late early ./early");
    dir.write("1", Link::new(1).frames(0..FRAMES));
    dir.write("2", Link::new(2).frames(0..FRAMES));
    dir.write("pipes.sh", format!("{} cluster <(cat 2) <(cat 1)", process::READOUT));
    assert!(dir.run("bash pipes.sh").out == events);
}

#[test]
fn a_run_s_directory_is_a_source_and_keeps_its_number_and_settings() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --frames 900 --frame-ns 8192 --hits 800 {TRUTH}"));
    let graph = "actors.vtp = { engine = 'file-source', files = 'data', frame_ns = 8192 }
                 actors.raw = { engine = 'recorder', inputs = ['vtp'], split_mib = 1 }";
    dir.write("graph.toml", graph);
    for _ in 0..2 {
        dir.run("readout run graph.toml");
    }
    assert!(dir.path("runs/run-000002/raw-000001.evio").exists());
    let events = dir.run(&format!("readout cluster runs/run-000002 {SUMMARY}")).out;
    dir.assert_events_match_truth(&events, DEFAULT_ORACLE, &[]);
    assert!(rows(&events).iter().all(|row| row[5] == 2));

    let both = rows(&dir.run("readout cluster runs/run-000002 runs/run-000001").out);
    assert!(
        both.chunk_by(|a, b| a[5] == b[5])
            .map(|run| (run[0][5], run.len()))
            .eq([2, 1].map(|run| (run, both.len() / 2)))
    );
    std::fs::remove_file(dir.path("runs/run-000002/raw-000001.evio")).unwrap();
    dir.start("readout cluster runs/run-000002").exits(3).logged("raw-000001.evio is missing");
    dir.start("readout cluster runs").exits(1).logged("not that of a run with raw data");
}

#[test]
fn hit_words_in_the_other_byte_order_give_the_true_hits() {
    let dir = Dir::new();
    let link = Link::new(1);
    let swap = |frame| Vec::from_iter(link.hits(frame).into_iter().map(u32::swap_bytes));
    dir.write("plain", link.frames(0..FRAMES));
    dir.write("swapped", Vec::from_iter((0..FRAMES).flat_map(|frame| link.frame_with(frame, &swap(frame)))));
    let hits = dir.run("readout decode plain").out;
    assert_eq!(rows(&hits).len(), 1200);
    for flags in ["", "--hit-order big", "--hit-order little"] {
        assert!(dir.run(&format!("readout decode swapped {flags}")).out == hits, "{flags}");
    }
    let live = dir.run_live("decode tcp://127.0.0.1:0 --links 1 --record runs", "--replay swapped", 0);
    assert!(live.logged("make sense only as little-endian").out == hits);
    assert!(dir.run(&format!("readout decode {RUN}")).out == hits);

    // One of the record's two hit words is valid in either byte order, so `readout` has too little evidence
    // to swap their bytes unless `--hit-order` tells it to.
    dir.write("few", hex(&REAL_RECORD.replace("4d1e0b51 4d2d2cb4", "510b1e4d b42c2d4d")));
    assert_eq!(dir.start("readout decode few").exits(3).logged("--hit-order little").out, HIT_COLUMNS);
    assert_eq!(dir.run("readout decode few --hit-order little").out, [HIT_COLUMNS, REAL_HITS].concat());
}

#[test]
#[ignore = "needs the samples"]
fn the_sample_run_is_the_same_in_each_of_its_three_divisions() {
    let dir = decode_real_samples::with_samples();
    for folder in ["faults/parts", "faults/crates", "faults/threads"] {
        let mut files = decode_real_samples::names(&dir, folder, "");
        files.sort();
        dir.run(&format!("readout cluster {} {SUMMARY}", files.join(" ")));
        let summary = dir.json("summary.json");
        assert_eq!(summary["events"], serde_json::json!({ "found": 550, "charge": 1_009_627 }));
        assert!(summary["runs"] == 1 && summary["frames"]["complete"] == 2750, "{summary}");
    }
}

#[test]
fn the_crates_of_one_energy_make_its_events_together() {
    let dir = Dir::new();
    for link in crates() {
        let hit = |frame: u32, channel: u32| {
            let scatter =
                (frame * 4 + link.roc * 2 + channel).wrapping_mul(0x9e37_79b9).wrapping_pow(3) >> 25;
            100 << 17 | channel << 13 | (1000 + scatter)
        };
        let frames = (0..FRAMES).flat_map(|frame| link.frame_with(frame, &[hit(frame, 0), hit(frame, 1)]));
        dir.write(&format!("crate{}", link.roc), Vec::from_iter(frames));
    }
    dir.write(
        "graph.toml",
        "[actors.vtp]\nengine = 'vtp-source'\nlisten = 'tcp://127.0.0.1:0'\n\
         [actors.hits]\nengine = 'fadc-decoder'\ninputs = ['vtp']\n\
         [actors.beam]\nengine = 'acwec'\ninputs = ['hits']\nmin_hits = 2\n",
    );
    let table = dir.run("readout linearity --config graph.toml 2=crate2 2=crate1").out;
    let point = Vec::from_iter(table.lines().nth(1).unwrap().split(','));
    assert_eq!(point[8], FRAMES.to_string(), "{table}");
    assert!((point[1].parse::<f64>().unwrap() - 4.0 * 1063.5).abs() < 10.0, "{table}");
}

#[test]
fn runs_of_one_number_get_different_ones_and_a_changed_recording_is_named() {
    let dir = Dir::new();
    for seed in 1..=3 {
        dir.write(&format!("data{seed}"), Link { seed, ..Link::new(1) }.run(seed, 100));
        dir.run(&format!("readout decode data{seed} --count --record runs{seed}"));
    }
    let hits = dir.run("readout decode data3 runs1/run-000001 runs2/run-000001").out;
    let mut runs = Vec::from_iter(hits.lines().skip(1).map(|row| row.rsplit(',').next().unwrap()));
    runs.dedup();
    assert_eq!(runs, ["2", "1", "3"]);

    let name = "runs1/run-000001/raw-000000.evio";
    let mut raw = dir.read(name);
    let word = Link { seed: 1, ..Link::new(1) }.hits(50)[0].to_be_bytes();
    let place = raw.windows(4).position(|bytes| bytes == word).unwrap();
    raw[place + 3] ^= 1;
    dir.write(name, raw);
    dir.start("readout decode runs1/run-000001").exits(3).logged("has changed since it was recorded");
}

#[test]
fn hit_words_that_are_possible_in_both_orders_and_look_swapped_are_named() {
    let dir = Dir::new();
    for (name, swap) in [("plain", false), ("swapped", true)] {
        let word = |frame: u32| (frame * 37 + 1) << 17 | 3 << 13 | (20 + frame % 100);
        let sent = |frame| if swap { word(frame).swap_bytes() } else { word(frame) };
        dir.write(
            name,
            Vec::from_iter((0..200).flat_map(|frame| Link::new(1).frame_with(frame, &[sent(frame)]))),
        );
    }
    let plain = dir.run("readout decode plain");
    assert_eq!(rows(&plain.out).len(), 200);
    assert!(!plain.err.contains("warning"), "{}", plain.err);
    dir.run("readout decode swapped").logged("give --hit-order little");
    assert!(dir.run("readout decode swapped --hit-order little").out == plain.out);
}
