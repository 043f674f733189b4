//! What a channel map and tracked lines cost.

use crate::process::Dir;
use crate::{Spread, TRIALS, make_file, pins, timed, verdict};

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
    let mapped = |reach_ns: i32| {
        let slots = (3..=10).chain(13..=20).flat_map(|slot| (0..16).map(move |channel| (slot, channel)));
        let rows = slots.map(|(slot, channel)| {
            let offset_ns = reach_ns * ((slot + channel) % 3 - 1);
            format!("{{ roc = 1, slot = {slot}, channel = {channel}, x = {channel}, y = {slot}, offset_ns = {offset_ns} }},")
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
            let (seconds, _) =
                timed(|| dir.run(&format!("{} readout run graph.toml --summary summary.json", pins()[1])));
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

pub fn lines() -> bool {
    println!(
        "\n`spectrum` of the busy workload from a file on one core, in ns a hit: median (range) of {TRIALS}\n"
    );
    let dir = Dir::new();
    make_file(&dir, "busy", 20_000);
    let sixteen =
        Vec::from_iter((0..16).map(|line| (50 * 5u64.pow(line / 2) * u64::from(1 + line % 2)).to_string()))
            .join(",");
    let commands =
        ["decode --count".to_owned(), format!("spectrum --lines {sixteen}"), "spectrum".to_owned()];
    let trials = [(); TRIALS].map(|()| {
        commands.each_ref().map(|command| {
            let (seconds, ended) =
                timed(|| dir.run(&format!("{} readout {command} data --summary summary.json", pins()[1])));
            assert!(!command.contains("--lines") || ended.out.lines().count() == 17);
            1e9 * seconds / dir.json("summary.json")["hits"]["decoded"].as_f64().unwrap()
        })
    });
    println!("| work | whole command | beyond decoding |\n|---|---|---|");
    let costs = [0, 1, 2].map(|index| {
        [trials.map(|trial| trial[index]), trials.map(|trial| trial[index] - trial[0])].map(Spread::of)
    });
    for (name, [whole, beyond]) in
        ["reading and decoding", "16 lines, from 50 Hz to 7.8 MHz", "the survey"].iter().zip(&costs)
    {
        println!("| {name} | {whole:.1} | {beyond:.1} |");
    }
    verdict("16 lines cost at most 5 ns a hit", costs[1][1].median() <= 5.0)
}
