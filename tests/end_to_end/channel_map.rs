//! The `channel-map` engine: masks, time offsets, live changes of the map and maps that do not fit the data.

use crate::*;

const FRAME_NS: i64 = 65_536;

/// A pseudo-random time offset for a channel, in ticks from `-reach` to `reach`. `None` if the channel is
/// masked or left out of the map.
fn offset_ticks(seed: i64, reach: i64, slot: i64, channel: i64) -> Option<i64> {
    let mixed = (slot * 16 + channel + seed) * 7919 % 1009;
    (mixed % 11 != 0).then_some(mixed % (2 * reach + 1) - reach)
}

/// Writes map.csv with the offsets and masks that [`offset_ticks`] gives.
fn write_map(dir: &Dir, seed: i64, reach: i64) {
    let mut map = "roc,slot,channel,x,y,offset_ns,mask\n".to_owned();
    for (slot, channel) in
        (3..=10).chain(13..=20).flat_map(|slot| (0..16).map(move |channel| (slot, channel)))
    {
        match offset_ticks(seed, reach, slot, channel) {
            // Write the offset up to 1 ns away from a whole number of 4 ns ticks. The difference must have no
            // effect.
            Some(ticks) => {
                map += &format!("1,{slot},{channel},{channel},{slot},{},no\n", 4 * ticks + channel % 3 - 1)
            }
            None if channel % 2 == 0 => map += &format!("1,{slot},{channel},{channel},{slot},0,yes\n"),
            None => {}
        }
    }
    dir.write("map.csv", map);
}

const MAP: &str = "actors.map = { engine = 'channel-map', inputs = ['hits'], file = 'map.csv' }";

/// Returns the time and charge that each hit should have after the channel map. Hits are left out if they are
/// masked, or if their offset moves them into a frame that was not sent.
fn mapped_hits(hits: &[Vec<i64>], seed: i64, reach: i64) -> Vec<(i64, i64)> {
    let frames: std::collections::HashSet<_> = hits.iter().map(|hit| hit[0]).collect();
    let mapped_hits =
        hits.iter().filter_map(|hit| Some((hit[6] - 4 * offset_ticks(seed, reach, hit[3], hit[4])?, hit[5])));
    mapped_hits.filter(|(time, _)| frames.contains(&time.div_euclid(FRAME_NS))).collect()
}

#[test]
fn offsets_of_both_signs_give_the_events_of_the_oracle() {
    let dir = Dir::new();
    for (seed, reach, workload, oracle) in [
        (1, 0, "--hits 300 --frames 400", DEFAULT_ORACLE),
        (2, 2, "--hits 300 --frames 400", DEFAULT_ORACLE),
        (
            3,
            3,
            "--hits 9000 --frames 40 --first-frame 7",
            Oracle { density: true, window_ns: 8, ..DEFAULT_ORACLE },
        ),
        (4, 500, "--hits 9000 --frames 40", DEFAULT_ORACLE),
        (
            5,
            500,
            "--hits 300 --frames 600 --loss 0.1",
            Oracle { density: true, window_ns: 400, ..DEFAULT_ORACLE },
        ),
    ] {
        dir.run(&format!("hw-sim --to data {workload} --seed {seed} {TRUTH}"));
        write_map(&dir, seed, reach);
        let mode = if oracle.density { "density" } else { "window" };
        let finder = format!(
            "actors.beam = {{ engine = 'acwec', inputs = ['map'], mode = '{mode}', window_ns = {}, \
             replicas = {} }}",
            oracle.window_ns,
            1 + seed % 2
        );
        dir.write_file_graph(&[MAP, &finder, &event_table("all", "['beam']")]);
        dir.run(&format!("readout run graph.toml {SUMMARY}"));

        let hits = rows(&dir.text("truth.csv"));
        let kept = mapped_hits(&hits, seed, reach);
        let frames: std::collections::BTreeSet<_> = hits.iter().map(|hit| hit[0]).collect();
        // Time offsets could have moved a lost frame's hits into the frame before or after it, so each lost
        // frame makes a gap of three frames.
        let lost = (hits[0][0]..dir.json("truth.json")["frames"]["expected"].as_i64().unwrap())
            .filter(|frame| !frames.contains(frame));
        let gaps: Vec<_> = lost.map(|frame| (frame - 1) * FRAME_NS..(frame + 2) * FRAME_NS).collect();
        let expected = oracle.events(&kept, &gaps);
        assert!(expected.len() > 1000 && dir.event_rows("all.csv") == expected, "{seed}");
        let totals = dir.assert_totals_match_truth()["hits"].clone();
        let clustered = expected.iter().map(|event| event[2] as usize).sum::<usize>();
        assert_eq!(
            [&totals["masked"], &totals["clustered"], &totals["noise"]],
            [hits.len() - kept.len(), clustered, kept.len() - clustered]
        );
    }
}

#[test]
fn a_new_map_takes_over_with_no_hit_lost_and_a_replay_needs_no_file() {
    let dir = Dir::new();
    write_map(&dir, 1, 500);
    dir.write_live_graph(&[MAP, "actors.all = { engine = 'hit-table', inputs = ['map'], path = 'all.csv' }"]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 30 {UNTIL_STOPPED} {TRUTH}"));
    readout.wait_for("run 1 opened");
    let mut maps = vec![(0, 1, 500)];
    for (seed, reach) in [(2, 0), (3, 400), (4, 500)] {
        let first = dir.status()["frames"]["complete"].as_u64();
        eventually("frames flow", || dir.status()["frames"]["complete"].as_u64() > first);
        write_map(&dir, seed, reach);
        let answer = dir.run("readout ctl reload").out;
        maps.push((answer.split(' ').nth(6).unwrap().parse().unwrap(), seed, reach));
    }
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);

    let sent = rows(&dir.text("truth.csv"));
    let expected = sent.iter().filter_map(|hit| {
        let &(_, seed, reach) = maps.iter().rfind(|map| map.0 <= hit[0])?;
        let time = hit[6] - 4 * offset_ticks(seed, reach, hit[3], hit[4])?;
        // The second map has no offsets, so it passes on its last frame without waiting for the next. A hit
        // that the third map moves back into that frame comes too late, and is masked.
        let is_late = hit[0] == maps[2].0 && time < hit[0] * FRAME_NS;
        (!is_late && (0..=sent[sent.len() - 1][0]).contains(&time.div_euclid(FRAME_NS)))
            .then(|| [&[time / FRAME_NS], &hit[1..6], &[time]].concat())
    });
    let mut expected: Vec<_> = expected.collect();
    expected.sort();
    assert!((1..sent.len()).contains(&expected.len()) && sorted_hits(&dir.text("all.csv")) == expected);
    assert_eq!(dir.json("summary.json")["actors"]["map"]["hits"]["masked"], sent.len() - expected.len());
    std::fs::remove_file(dir.path("map.csv")).unwrap();
    dir.run(&format!("readout replay {RUN}"));
    assert!(dir.read("all.csv") == dir.read(&format!("{RUN}/replays/run-000001/all.csv")));
}

#[test]
fn check_names_the_line_of_a_map_and_a_cut_that_needs_one() {
    let dir = Dir::new();
    dir.write("map.csv", "\u{feff}ROC;Slot;Channel;X;Y;Gain\r\n1;3;0;0;0;1,5\r\n\r\n1;3;16;0;0;1\r\n");
    dir.write_file_graph(&[MAP]);
    dir.start("readout check graph.toml")
        .exits(2)
        .logged("graph.toml, line 3")
        .logged_line_number(3)
        .logged("map.csv: line 4: channel 16");
    let kinds = "actors.kinds = { engine = 'classify', inputs = ['beam'], \
                 classes = [{ state = 'a', min_rows = 4 }] }";
    dir.write_file_graph(&[FINDER, kinds]);
    dir.start("readout check graph.toml").exits(2).logged("a cut on `rows` needs a `channel-map`");
}

/// Writes map.csv with every channel of some FADC modules, each given as its ROC and slot.
fn write_modules(dir: &Dir, modules: &[(u16, u8)]) {
    let rows = modules.iter().flat_map(|(roc, slot)| {
        (0..16).map(move |channel| format!("{roc} {slot} {channel} {channel} {slot}\n"))
    });
    dir.write("map.csv", format!("# crate slot chan x y\n{}", String::from_iter(rows)));
}

#[test]
fn a_map_of_other_crates_or_slots_fails_and_one_of_a_part_does_not() {
    let dir = Dir::new();
    dir.run("hw-sim --to one --scenario desy --frames 300");
    dir.write_desy_graph();
    for (modules, why) in [
        (&[(11, 3), (11, 4)], "the map has ROC 11 (slots 3, 4), and the data has ROC 1 (slots 3, 4)"),
        (&[(1, 13), (1, 15)], "the map has ROC 1 (slots 13, 15), and the data has ROC 1 (slots 3, 4)"),
    ] {
        write_modules(&dir, modules);
        for command in ["scan one", "calibrate one", "linearity 3=one"] {
            dir.start(&format!("readout {command} --config graph.toml --set map.file=map.csv"))
                .exits(1)
                .logged(why);
        }
    }

    dir.run(&format!("hw-sim --to data --crates 2 --links 1 --ports 1 --hits 50 --frames 100 {TRUTH}"));
    let hits = rows(&dir.text("truth.csv"));
    let slot = hits[0][3] as u8;
    dir.write_file_graph(&[MAP]);
    write_modules(&dir, &[(1, slot), (12, slot)]);
    dir.start("readout run graph.toml").exits(1).logged("ROC 12").logged("ROC 2");

    write_modules(&dir, &[(1, slot)]);
    dir.run(&format!("readout run graph.toml {SUMMARY}")).logged("the map has no row for ROC 2 (slot");
    let unlisted = hits.iter().filter(|hit| hit[1] == 2).count();
    assert_same_counts(&dir.json("summary.json")["actors"]["map"]["hits"]["masked"], &unlisted.into());

    write_modules(&dir, &[(1, slot), (2, slot), (3, slot)]);
    assert!(!dir.run("readout run graph.toml").err.contains("warning"));
}

#[test]
fn a_live_graph_with_a_map_of_another_crate_raises_an_alarm_and_keeps_recording() {
    let dir = Dir::new();
    write_modules(&dir, &[(11, 3)]);
    dir.write_live_graph(&[MAP]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 10 {UNTIL_STOPPED} {TRUTH}"));
    readout
        .wait_for("ALARM: map: no hit is in a channel of the map: the map has ROC 11 (slot 3), and the data");
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    let summary = dir.json("summary.json");
    let recorded = &summary["actors"]["raw"]["recorded"]["frames"];
    assert_same_counts(recorded, &dir.json("truth.json")["frames"]["complete"]);
}

#[test]
#[ignore = "needs the samples"]
fn the_sample_maps_mask_what_they_should() {
    let dir = decode_real_samples::with_samples();
    let parts = Vec::from_iter((0..=10).map(|part| format!("samples/faults/parts/run.evio.{part}")));
    let source = format!("actors.vtp = {{ engine = 'file-source', files = {parts:?} }}");
    let start = |name: &str| {
        let map = MAP.replace("map.csv", &format!("samples/faults/maps/{name}"));
        let finder = FINDER.replace("'hits'", "'map'");
        dir.write("graph.toml", [&source, DECODER, &map, &finder].join("\n"));
        dir.start(&format!("readout run graph.toml {SUMMARY}"))
    };
    for name in ["clean.csv", "spaces.txt", "other-headings.csv"] {
        start(name).exits(0);
        let summary = dir.json("summary.json");
        assert_eq!([&summary["hits"]["masked"], &summary["events"]["charge"]], [0, 1_009_627], "{name}");
    }
    start("row-commented-out.csv").exits(0);
    assert_eq!(dir.json("summary.json")["hits"]["masked"], 74);
    start("wrong-crate.csv").exits(1).logged("the map has ROC 11").logged("the data has ROC 1 (");
}
