//! Benchmarks the cost of a channel map, with and without time offsets.

use crate::process::Dir;
use crate::timing_helpers::{Spread, TRIALS, make_file, report_target, run_graph};

pub fn offsets() -> bool {
    println!("\nThe busy workload from a file through ACWEC by CPU time: median (range) of {TRIALS}\n");
    let dir = Dir::new();
    make_file(&dir, "busy", 60_000);
    let graph = |input: &str, map: &str| {
        format!(
            "actors.vtp = {{ engine = 'file-source', files = 'data' }}
            actors.hits = {{ engine = 'fadc-decoder', inputs = ['vtp'] }}
            actors.beam = {{ engine = 'acwec', inputs = ['{input}'] }}
            {map}"
        )
    };
    let mapped = |max_offset_ns: i32| {
        let slots = (3..=10).chain(13..=20).flat_map(|slot| (0..16).map(move |channel| (slot, channel)));
        let rows = slots.map(|(slot, channel)| {
            let offset_ns = max_offset_ns * ((slot + channel) % 3 - 1);
            format!(
                "{{ roc = 1, slot = {slot}, channel = {channel}, x = {channel}, y = {slot}, \
                 offset_ns = {offset_ns} }},"
            )
        });
        graph(
            "map",
            &format!(
                "actors.map = {{ engine = 'channel-map', inputs = ['hits'], channels = [{}] }}",
                String::from_iter(rows)
            ),
        )
    };
    let cases = [
        ("none", graph("hits", "")),
        ("with no offsets", mapped(0)),
        ("with offsets of −4, 0 and +4 ns", mapped(4)),
    ];
    let trials = [(); TRIALS].map(|()| {
        let results = cases.each_ref().map(|(_, graph)| run_graph(&dir, graph));
        let [plain, same, moved] = results.each_ref().map(|(_, summary)| summary);
        assert!(plain["events"] == same["events"] && plain["events"] != moved["events"]);
        assert!(
            plain["hits"]["decoded"] == moved["hits"]["decoded"]
                && moved["hits"]["masked"].as_u64() < Some(30)
        );
        results.each_ref().map(|(seconds, _)| plain["hits"]["decoded"].as_f64().unwrap() / seconds / 1e6)
    });
    println!("| channel map | million hits a second | × none |\n|---|---|---|");
    let [_, no_offsets, offsets] = std::array::from_fn(|index| {
        let [rate, ratio] =
            [trials.map(|trial| trial[index]), trials.map(|trial| trial[index] / trial[0])].map(Spread::of);
        println!("| {} | {rate} | {ratio:.2} |", cases[index].0);
        ratio.median()
    });
    report_target("0.9 times the speed, with no offsets", no_offsets >= 0.9)
        & report_target("0.8 times the speed, with offsets", offsets >= 0.8)
}
