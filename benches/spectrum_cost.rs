//! Benchmarks `readout spectrum`: the cost of measuring spectral lines at given frequencies, and of the
//! survey, which searches for unknown ones.

use crate::process::Dir;
use crate::timing_helpers::{Spread, TRIALS, make_file, on_appliance_core, report_target, timed};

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
            let (seconds, ended) = timed(|| {
                dir.run(&format!("{} readout {command} data --summary summary.json", on_appliance_core()))
            });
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
    report_target("16 lines cost at most 5 ns a hit", costs[1][1].median() <= 5.0)
}
