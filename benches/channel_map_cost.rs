//! Benchmarks the cost of a channel map, with and without time offsets.

use crate::process::Dir;
use crate::timing_helpers::{Spread, TRIALS, make_file, on_appliance_core, timed};

pub fn offsets() -> bool {
    println!("\nThe busy workload from a file through ACWEC on one core: median (range) of {TRIALS}\n");
    let dir = Dir::new();
    make_file(&dir, "busy", 20_000);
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
        let results = cases.each_ref().map(|(_, graph)| {
            std::fs::write(dir.path("graph.toml"), graph).unwrap();
            let (seconds, _) = timed(|| {
                dir.run(&format!("{} readout run graph.toml --summary summary.json", on_appliance_core()))
            });
            (seconds, dir.json("summary.json"))
        });
        let [plain, same, moved] = results.each_ref().map(|(_, summary)| summary);
        assert!(plain["events"] == same["events"] && plain["events"] != moved["events"]);
        assert!(
            plain["hits"]["decoded"] == moved["hits"]["decoded"]
                && moved["hits"]["masked"].as_u64() < Some(10)
        );
        results.each_ref().map(|(seconds, _)| plain["hits"]["decoded"].as_f64().unwrap() / seconds / 1e6)
    });
    println!("| channel map | million hits a second | × none |\n|---|---|---|");
    for (index, (name, _)) in cases.iter().enumerate() {
        let [rate, ratio] =
            [trials.map(|trial| trial[index]), trials.map(|trial| trial[index] / trial[0])].map(Spread::of);
        println!("| {name} | {rate} | {ratio:.2} |");
    }
    true
}
