//! One crate's frames are dealt out in blocks to several appliances, and the appliances' results are merged.

use super::*;

const BLOCK_FRAMES: i64 = 16;
const BLOCK_NS: i64 = BLOCK_FRAMES * 65_536;

/// Starts one of three appliances, in a new directory. It takes every third block of frames, starting at
/// block `index`.
fn start_appliance(index: usize, scheme: &str, more: &str) -> (Dir, Process, String) {
    let dir = Dir::new();
    let share = format!("{{ index = {index}, of = 3, block_frames = {BLOCK_FRAMES} }}");
    let graph = format!(
        "actors.vtp = {{ engine = 'vtp-source', listen = '{scheme}://127.0.0.1:0', links = 2,
                         share = {share}, stop_at_end = true }}
         actors.raw = {{ engine = 'recorder', inputs = ['vtp'] }}
         actors.spectra = {{ engine = 'hit-histogram', inputs = ['hits'] }}
         actors.events = {{ engine = 'event-table', inputs = ['beam'], format = 'csv' }}"
    );
    dir.write(
        "graph.toml",
        [&graph, DECODER, "actors.beam = { engine = 'acwec', inputs = ['hits'], window_ns = 200 }", more]
            .join("\n"),
    );
    let (readout, url) = dir.start_graph("readout");
    (dir, readout, url)
}

#[test]
#[ignore = "needs NATS"]
fn appliances_flag_their_edges_and_their_totals_and_histograms_merge() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let group = format!("fleet = {{ nats = '{}', group = 'hall' }}", nats.url);
    let appliances = [0, 1, 2].map(|index| start_appliance(index, "udp", &group));
    let targets: String = appliances.iter().map(|(.., url)| format!(" --to {url}")).collect();
    let flags = "--links 2 --frames 1000 --run 7 --framing ejfat --loss 0.05";
    dir.run(&format!("hw-sim --deal {BLOCK_FRAMES} {targets} {flags} {TRUTH}"));
    let dirs = appliances.map(|(dir, readout, _)| {
        readout.exits(0);
        dir
    });

    dir.run(&format!("readout fleet --nats {} merge hall -o merged {SUMMARY}", nats.url));
    let summary = dir.assert_totals_match_truth();
    assert!(summary["frames"]["lost"].as_u64() > Some(0) && summary["coda_run"] == 7);
    let hits = rows(&dir.text("truth.csv"));
    let mut spectra = std::collections::BTreeMap::new();
    for hit in &hits {
        *spectra.entry((hit[1], hit[3], hit[4], hit[5] / 32 * 32)).or_insert(0) += 1;
    }
    let row =
        |((roc, slot, channel, low), count)| format!("{roc}-{slot}-{channel},{low},{},{count}", low + 32);
    assert!(
        dir.text("merged/spectra.csv").lines().skip(1).eq(spectra.into_iter().map(row)),
        "the spectra differ"
    );

    let found: usize =
        dirs.iter().map(|share_dir| share_dir.event_rows(&format!("{RUN}/events.csv")).len()).sum();
    assert_eq!(summary["events"]["found"], found);
    dirs[1].run(&format!("readout replay {RUN} --into again --summary again.json"));
    dirs[1].assert_same_table(&format!("{RUN}/events.csv"), "again/run-000001/events.csv");
    assert_same_counts(&dirs[1].json("again.json")["frames"], &dirs[1].json("summary.json")["frames"]);
    dir.start(&format!("readout fleet --nats {} merge hall --run 8", nats.url))
        .exits(1)
        .logged("nothing of run 8");
}

#[test]
fn a_share_has_the_events_of_its_own_blocks_and_flags_those_at_their_edges() {
    let dir = Dir::new();
    let appliances = [0, 1, 2].map(|index| start_appliance(index, "tcp", ""));
    let targets: String = appliances.iter().map(|(.., url)| format!(" --to {url}")).collect();
    dir.run(&format!("hw-sim --deal {BLOCK_FRAMES} {targets} --links 2 --hits 1000 --frames 160 {TRUTH}"));
    let hits = rows(&dir.text("truth.csv"));
    for (index, (share_dir, readout, _)) in (0..).zip(appliances) {
        readout.exits(0);
        let share_hits: Vec<_> =
            hits.iter().filter(|hit| hit[6] / BLOCK_NS % 3 == index).map(|hit| (hit[6], hit[5])).collect();
        let others: Vec<_> = (0..13)
            .filter(|block| block % 3 != index)
            .map(|block| block * BLOCK_NS..(block + 1) * BLOCK_NS)
            .collect();
        let events = share_dir.event_rows(&format!("{RUN}/events.csv"));
        assert!(
            events == Oracle { window_ns: 200, ..DEFAULT_ORACLE }.events(&share_hits, &others),
            "share {index}"
        );
        assert!(events.iter().any(|event| event[4] == 2));
        let frames = if index == 0 { 64 } else { 48 };
        assert_eq!(
            share_dir.json("summary.json")["frames"],
            serde_json::json!({ "expected": frames, "complete": frames, "partial": 0, "lost": 0 })
        );
    }
}

#[test]
fn frames_of_another_share_are_set_aside() {
    let (dir, readout, url) = start_appliance(1, "tcp", "");
    dir.run(&format!("hw-sim --to {url} --links 2 --frames 96"));
    readout.exits(0).logged("another appliance's frame");
    let summary = dir.json("summary.json");
    assert_eq!((&summary["frames"]["complete"], &summary["slices"]["foreign"]), (&32.into(), &128.into()));
}
