//! Benchmarks `readout spectrum`: the cost of measuring spectral lines at given frequencies, and of the
//! survey, which searches for unknown ones.

use crate::process::Dir;
use crate::timing_helpers::{FRAMES_PER_SECOND, Spread, make_file, on_appliance_core, report_target, timed};

/// A cost is the difference of two short times, so it needs more trials than most benchmarks.
const TRIALS: usize = 15;
/// The hits a second of a full link.
const LINK_RATE: f64 = 20_000.0 * FRAMES_PER_SECOND;
/// The most that tracking 16 lines may cost for each hit.
const TARGET_NS: f64 = 1.0;

pub fn lines() -> bool {
    println!("\n`spectrum` from a file on one core, in ns a hit: median (range) of {TRIALS}\n");
    println!(
        "| workload | work | whole command | beyond decoding | ÷ decoding | share of a core at a full link |"
    );
    println!("|---|---|---|---|---|---|");
    let costs = [("busy", 20_000), ("line-rate", 5000)].map(|(workload, frames)| measure(workload, frames));
    let is_met = costs.iter().all(|&cost| cost <= TARGET_NS);
    report_target(&format!("16 lines cost at most {TARGET_NS} ns a hit"), is_met)
}

/// Prints the rows of one workload, and returns the median cost of 16 lines.
fn measure(workload: &str, frames: u64) -> f64 {
    let dir = Dir::new();
    make_file(&dir, workload, frames);
    let lines_hz = (0..16).map(|line| (50.0 * 2.5e6_f64.powf(f64::from(line) / 15.0)).floor().to_string());
    let sixteen = Vec::from_iter(lines_hz).join(",");
    let graph = format!(
        "actors.vtp = {{ engine = 'file-source', files = ['data'] }}
         actors.hits = {{ engine = 'fadc-decoder', inputs = ['vtp'] }}
         actors.lines = {{ engine = 'spectrum', inputs = ['hits'], lines = [{sixteen}], survey = false,
                           per_run = false }}"
    );
    std::fs::write(dir.path("graph.toml"), graph).unwrap();
    let commands = [
        ("reading and decoding", "decode data --count".to_owned()),
        ("16 lines, from 50 Hz to 125 MHz", format!("spectrum data --lines {sixteen}")),
        ("the same lines, for each channel", "run graph.toml".to_owned()),
        ("the survey", "spectrum data".to_owned()),
    ];
    let trials = [(); TRIALS].map(|()| {
        commands.each_ref().map(|(_, command)| {
            let line = format!("{} readout {command} --summary summary.json", on_appliance_core());
            let (seconds, ended) = timed(|| dir.run(&line));
            assert!(!command.contains("--lines") || ended.out.lines().count() == 17);
            1e9 * seconds / dir.json("summary.json")["hits"]["decoded"].as_f64().unwrap()
        })
    });
    let beyond = |index: usize| Spread::of(trials.map(|trial| trial[index] - trial[0]));
    for (index, (work, _)) in commands.iter().enumerate() {
        let whole = Spread::of(trials.map(|trial| trial[index]));
        let ratio = Spread::of(trials.map(|trial| trial[index] / trial[0] - 1.0));
        let share = beyond(index).median() * 1e-9 * LINK_RATE;
        println!("| {workload} | {work} | {whole:.2} | {:.2} | {ratio:.1} | {share:.2} |", beyond(index));
    }
    beyond(1).median()
}
