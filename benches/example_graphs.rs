//! Benchmarks the example graphs, each against its finders alone, and the cost of `define`.

use crate::process::Dir;
use crate::timing_helpers::{Spread, TRIALS, make_file, report_target, run_graph, run_on_one_core};

/// Returns an example graph that reads the file `data`, with only the actors that `is_kept` accepts.
fn example(text: &str, is_kept: impl Fn(&str) -> bool) -> String {
    let mut graph: toml::Table = text.replace(":8080", ":0").parse().unwrap();
    let actors = graph["actors"].as_table_mut().unwrap();
    actors.retain(|name, _| is_kept(name));
    actors["vtp"] = toml::toml! { engine = "file-source" files = "data" }.into();
    graph.to_string()
}

pub fn desy() -> bool {
    const SECONDS: f64 = 3.0;
    println!("\nconfigs/desy.toml without its recorder, at a million showers a second, by CPU time:");
    println!("median (range) of {TRIALS}\n");
    let dir = Dir::new();
    std::fs::write(dir.path("desy-map.csv"), include_str!("../configs/desy-map.csv")).unwrap();
    let graph = example(include_str!("../configs/desy.toml"), |actor| actor != "raw");
    dir.run(&format!("hw-sim --scenario desy --beam-hz 1000000 --seconds {SECONDS} --to data"));
    dir.run("sync data");
    let trials = [(); TRIALS].map(|()| {
        let (bare, found) =
            run_on_one_core(&dir, "cluster data --count --mode density --min-hits 3 --window-ns 20");
        let (whole, summary) = run_graph(&dir, &graph);
        let showers = summary["actors"]["beam-events"]["rows"].as_f64().unwrap();
        assert!(showers > 0.9e6 * SECONDS && summary["hits"]["decoded"] == found["hits"]["decoded"]);
        let hits = found["hits"]["decoded"].as_f64().unwrap();
        [whole / SECONDS, hits / whole / 1e6, hits / bare / 1e6, whole / bare]
    });
    let [cores, whole, bare, ratio] = [0, 1, 2, 3].map(|at| Spread::of(trials.map(|trial| trial[at])));
    println!("| cores | million hits a second | the same for `cluster --count` | cost ÷ that of `cluster` |");
    println!("|---|---|---|---|\n| {cores:.2} | {whole:.1} | {bare} | {ratio:.1} |");
    report_target("at most 4 times the cost of `cluster --count`", ratio.median() <= 4.0)
}

pub fn pi0() -> bool {
    const SECONDS: f64 = 3.0;
    const FINDERS: [&str; 6] = ["vtp", "hits", "map", "ecal", "scint", "veto"];
    println!("\nAll of configs/pi0.toml from a file, by CPU time: median (range) of {TRIALS}\n");
    let dir = Dir::new();
    std::fs::write(dir.path("pi0-map.csv"), include_str!("../configs/pi0-map.csv")).unwrap();
    let graph = example(include_str!("../configs/pi0.toml"), |_| true);
    let finders = example(include_str!("../configs/pi0.toml"), |actor| FINDERS.contains(&actor));
    println!("| triggers a second | cores | triggers for each CPU second | cost ÷ the finders' |");
    println!("|---|---|---|---|");
    let [(_, quiet_ratio), (busiest, busy_ratio)] = [2000, 100_000].map(|decay_hz| {
        dir.run(&format!(
            "hw-sim --scenario pi0 --to data --seconds {SECONDS} --decay-hz {decay_hz} --truth truth.json"
        ));
        dir.run("sync data");
        let accepted = dir.json("truth.json")["pi0"]["accepted_decays"].as_f64().unwrap();
        let trials = [(); TRIALS].map(|()| {
            let (bare, found) = run_graph(&dir, &finders);
            let (seconds, summary) = run_graph(&dir, &graph);
            let count = |pointer: &str| summary.pointer(pointer).unwrap().as_f64().unwrap();
            assert!(count("/actors/pairs/rows") > 0.9 * accepted && count("/recorded/missed_frames") == 0.0);
            assert_eq!(summary["actors"]["ecal"], found["actors"]["ecal"]);
            let triggers = count("/actors/trig/triggers");
            [triggers / SECONDS, seconds / SECONDS, triggers / seconds, seconds / bare]
        });
        let [triggers, cores, rate, ratio] = [0, 1, 2, 3].map(|at| Spread::of(trials.map(|trial| trial[at])));
        println!("| {:.0} | {cores:.2} | {rate} | {ratio:.1} |", triggers.median());
        (rate.median(), ratio.median())
    });
    report_target("100,000 triggers a second", busiest >= 1e5)
        & report_target("at most 5 times the cost of its finders", quiet_ratio.max(busy_ratio) <= 5.0)
}

pub fn define() -> bool {
    const COLUMNS: [(&str, &str, &str); 5] = [
        ("mean", "charge / hits", "e.charge / e.hits"),
        ("length", "end_ns - start_ns", "e.end_ns - e.start_ns"),
        ("root", "sqrt(charge) * 0.5 + 2", "np.sqrt(e.charge) * 0.5 + 2"),
        ("is_big", "charge > 9000 and hits >= 5", "(e.charge > 9000) & (e.hits >= 5)"),
        ("density", "hits / (length + 4)", "e.hits / (e['length'] + 4)"),
    ];
    println!("\nFive columns on the events of the busy workload, on one core: median (range) of {TRIALS}\n");
    let dir = Dir::new();
    make_file(&dir, "busy", 10_000);
    let graph = |more: &str| {
        format!(
            "actors.vtp = {{ engine = 'file-source', files = 'data' }}
            actors.hits = {{ engine = 'fadc-decoder', inputs = ['vtp'] }}
            actors.beam = {{ engine = 'acwec', inputs = ['hits'] }}
            {more}"
        )
    };
    let list = |entry: fn(&(&str, &str, &str)) -> String| String::from_iter(COLUMNS.iter().map(entry));
    let expressions = list(|(name, text, _)| format!(", columns.{name} = '{text}'"));
    let kinds = list(|(name, ..)| format!(", columns.{name} = 'real'"));
    let statements = list(|(name, _, text)| format!("    e['{name}'] = {text}\n"));
    let program = "import numpy as np, readout\nfor batch in readout.batches():\n    e = batch.events\n";
    std::fs::write(dir.path("five.py"), program.to_owned() + &statements).unwrap();
    let python = "engine = 'process', command = ['python3', 'five.py'], takes = 'events'";
    // Several copies of the actor raise its cost well above the noise in the cost of the rest.
    const COPIES: usize = 8;
    let copies = |settings: &str| {
        let actor = |index| format!("actors.five{index} = {{ inputs = ['beam'], {settings} }}\n");
        graph(&String::from_iter((0..COPIES).map(actor)))
    };
    let graphs =
        [graph(""), copies(&format!("engine = 'define'{expressions}")), copies(&format!("{python}{kinds}"))];
    let trials = [(); TRIALS].map(|()| {
        let [(bare, summary), with @ ..] = graphs.each_ref().map(|graph| run_graph(&dir, graph));
        assert!(with.iter().all(|(_, other)| other["events"] == summary["events"]));
        let events = summary["events"]["found"].as_f64().unwrap() * COPIES as f64;
        with.map(|(seconds, _)| (seconds - bare) * 1e9 / events)
    });
    let [define, python] = [0, 1].map(|index| Spread::of(trials.map(|trial| trial[index])));
    println!(
        "| engine | ns for each event |\n|---|---|\n| `define` | {define:.1} |\n| Python | {python:.1} |"
    );
    let is_met = define.median() < 20.0 || define.median() < python.median() / 10.0;
    report_target("under 20 ns an event, or a tenth of Python", is_met)
}
