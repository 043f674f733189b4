//! Benchmarks configs/pi0.toml at a high trigger rate, and the cost of `define`.

use serde_json::Value;

use crate::process::Dir;
use crate::timing_helpers::{Spread, TRIALS, make_file, on_appliance_core, read_cost, report_target};

/// Runs graph.toml on one core. Returns the CPU seconds of all its threads and programs, and its summary.
fn run_graph(dir: &Dir, graph: &str) -> (f64, Value) {
    std::fs::write(dir.path("graph.toml"), graph).unwrap();
    let timer = format!("{} time -q -o cost -f %U,%S,%M", on_appliance_core());
    dir.run(&format!("{timer} readout run graph.toml --summary summary.json"));
    let _ = std::fs::remove_dir_all(dir.path("runs"));
    let cost = read_cost(dir);
    (cost.cpu_seconds, cost.summary)
}

pub fn pi0() -> bool {
    println!("\nAll of configs/pi0.toml from a file, on one core: median (range) of {TRIALS}\n");
    let dir = Dir::new();
    std::fs::write(dir.path("pi0-map.csv"), include_str!("../configs/pi0-map.csv")).unwrap();
    let graph = include_str!("../configs/pi0.toml")
        .replace("\"vtp-source\"\nlisten = \"tcp://127.0.0.1:46100\"", "'file-source'\nfiles = 'data'")
        .replace(":8080", ":0");
    println!("| decays a second | triggers for each second of data | cores | triggers for each CPU second |");
    println!("|---|---|---|---|");
    let [_, busiest] = [2000, 100_000].map(|decay_hz| {
        const SECONDS: f64 = 3.0;
        dir.run(&format!(
            "hw-sim --scenario pi0 --to data --seconds {SECONDS} --decay-hz {decay_hz} --truth truth.json"
        ));
        dir.run("sync data");
        let accepted = dir.json("truth.json")["pi0"]["accepted_decays"].as_f64().unwrap();
        let trials = [(); TRIALS].map(|()| {
            let (seconds, summary) = run_graph(&dir, &graph);
            let count = |pointer: &str| summary.pointer(pointer).unwrap().as_f64().unwrap();
            assert!(count("/actors/pairs/rows") > 0.9 * accepted && count("/recorded/missed_frames") == 0.0);
            (seconds, count("/actors/trig/triggers"))
        });
        let triggers = trials[0].1;
        let cores = Spread::of(trials.map(|(seconds, _)| seconds / SECONDS));
        let rate = Spread::of(trials.map(|(seconds, _)| triggers / seconds));
        println!("| {decay_hz} | {:.0} | {cores:.2} | {rate} |", triggers / SECONDS);
        rate.median()
    });
    report_target("100,000 triggers a second", busiest >= 1e5)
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
