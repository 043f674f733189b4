//! Benchmarks `readout cluster` on files: its speed against a baseline and against another build, and how it
//! scales with file size.

use std::io::Read;

use crate::event_finding_baseline;
use crate::process::Dir;
use crate::timing_helpers::{
    Cost, Spread, TRIALS, cpu_timed, make_file, on_appliance_core, pinned, read_cost, report_target,
    start_measured, timed, wait_for_cost,
};

/// For each hw-sim workload: its name, the `min_hits` to use, a number of frames that takes a good fraction
/// of a second, and the target speed of `readout cluster` as a multiple of the baseline's.
const WORKLOADS: [(&str, usize, u64, f64); 5] = [
    ("sparse", 4, 2_000_000, 0.7),
    ("medium", 4, 200_000, 2.5),
    ("busy", 4, 30_000, 5.5),
    ("line-rate", 16, 15_000, 10.0),
    ("crate", 48, 4000, 10.0),
];

/// Compares the speed of `cluster --count` on a file with that of the simple implementation in
/// `event_finding_baseline`, and with that of only reading the file.
pub fn cluster() -> bool {
    println!(
        "\n`cluster --count` from a cached file on one core, in million hits a second of CPU time: \
         median (range) of {TRIALS}\n"
    );
    println!(
        "| workload | reading only | baseline | window | × baseline | AVX2 × baseline | window ÷ density | \
         peak MB |\n|---|---|---|---|---|---|---|---|"
    );
    let mut targets = Vec::new();
    for (workload, min_hits, frames, target) in WORKLOADS {
        let dir = Dir::new();
        make_file(&dir, workload, frames);
        let trials = [(); TRIALS].map(|()| {
            let read = || {
                let mut file = std::fs::File::open(dir.path("data")).unwrap();
                let mut piece = vec![0; 128 << 10];
                while file.read(&mut piece).unwrap() > 0 {}
            };
            let (reading, ()) = pinned(|| cpu_timed(read));
            let (baseline, found) =
                pinned(|| cpu_timed(|| event_finding_baseline::cluster(&dir.path("data"), min_hits, 16)));
            // A virtual machine returns idle memory to its host, and the first run after a pause pays to get
            // it back. So that run is not used.
            let cases = [("window", ""), ("window", ""), ("window", "avx2"), ("density", "")];
            let [_, (window, measured), (avx2, with_avx2), (density, _)] = cases.map(|(mode, isa)| {
                let timer =
                    format!("{} env READOUT_ISA={isa} time -q -o cost -f %U,%S,%M", on_appliance_core());
                let flags = format!("--min-hits {min_hits} --mode {mode} --count --summary summary.json");
                (cpu_timed(|| dir.run(&format!("{timer} readout cluster data {flags}"))).0, read_cost(&dir))
            });
            for Cost { summary, .. } in [&measured, &with_avx2] {
                let results = ["/hits/decoded", "/events/found", "/events/charge"]
                    .map(|path| summary.pointer(path).unwrap().clone());
                assert_eq!(results, [found.hits, found.events, found.charge]);
            }
            let [reading, baseline, window, avx2, density] =
                [reading, baseline, window, avx2, density].map(|seconds| found.hits as f64 / seconds / 1e6);
            [
                reading,
                baseline,
                window,
                window / baseline,
                avx2 / baseline,
                window / density,
                measured.peak_mb,
            ]
        });
        let [reading, baseline, window, ratio, avx2, density, peak] =
            std::array::from_fn(|column| Spread::of(trials.map(|trial| trial[column])));
        println!(
            "| {workload} | {:.0} | {baseline} | {window} | {ratio:.2} | {avx2:.2} | {density:.2} | {:.0} |",
            reading.median(),
            peak.median()
        );
        targets.push((format!("{workload} at {target} times the baseline"), ratio.median() >= target));
        if workload == "line-rate" {
            targets.push(("line-rate at 6 times the baseline with AVX2".to_owned(), avx2.median() >= 6.0));
        }
        targets.push((
            format!("{workload} in density mode within 1.5 times, and under 200 MB"),
            density.median() <= 1.5 && peak.median() < 200.0,
        ));
    }
    let mut all_met = true;
    for (target, met) in targets {
        all_met &= report_target(&target, met);
    }
    all_met
}

/// Compares the speed of `cluster --count` with that of another build, which `READOUT_REFERENCE` names.
pub fn against_reference() -> bool {
    const PAIRS: usize = 15;
    let Ok(reference) = std::env::var("READOUT_REFERENCE") else {
        println!("\n`reference` is skipped: set READOUT_REFERENCE to the path of another build of readout");
        return true;
    };
    println!("\n`cluster --count` on one core, in turn with {reference}: median (range) of {PAIRS}\n");
    println!("| workload | speed ÷ the reference's |\n|---|---|");
    let mut slowest = f64::INFINITY;
    for (workload, min_hits, frames, _) in WORKLOADS {
        let dir = Dir::new();
        make_file(&dir, workload, frames);
        let seconds = |program: &str| {
            let command =
                format!("{} {program} cluster data --count --min-hits {min_hits}", on_appliance_core());
            timed(|| dir.run(&command)).0
        };
        let ratio = Spread::of((0..PAIRS).map(|_| seconds(&reference) / seconds("readout")));
        println!("| {workload} | {ratio:.2} |");
        slowest = slowest.min(ratio.median());
    }
    report_target("every workload at 0.95 times the reference or more", slowest >= 0.95)
}

/// Checks that neither the peak memory nor the time per hit grows with the size of the file.
pub fn scale() -> bool {
    println!("\n`cluster --count` on a busy file and on one ten times the size: median (range) of 3\n");
    println!(
        "| file MB | recorded | elapsed ns a hit | of which our own code | peak MB |\n|---|---|---|---|---|"
    );
    let [small, large] = [15_000, 150_000].map(|frames| {
        let dir = Dir::new();
        make_file(&dir, "busy", frames);
        [false, true].map(|record| {
            let trials = [(); 3].map(|()| {
                let arguments = if record { "cluster data --record runs" } else { "cluster data" };
                let (seconds, cost) = timed(|| wait_for_cost(&dir, start_measured(&dir, arguments)));
                assert_eq!(
                    cost.summary
                        .pointer(if record { "/recorded/frames" } else { "/frames/complete" })
                        .unwrap(),
                    frames
                );
                dir.run("rm -rf runs");
                let hits = cost.summary["hits"]["decoded"].as_f64().unwrap();
                [1e9 * seconds / hits, 1e9 * cost.user_seconds / hits, cost.peak_mb]
            });
            let [elapsed, user_time, peak] =
                [0, 1, 2].map(|column| Spread::of(trials.map(|trial| trial[column])));
            let size = dir.path("data").metadata().unwrap().len() / 1_000_000;
            println!(
                "| {size} | {} | {elapsed:.1} | {user_time:.1} | {peak} |",
                if record { "yes" } else { "no" }
            );
            // When recording, the disk sets the elapsed time, so compare user CPU time instead.
            [if record { user_time } else { elapsed }.median(), peak.median()]
        })
    });
    let is_flat =
        small.as_flattened().iter().zip(large.as_flattened()).all(|(small, large)| *large < 1.3 * small);
    report_target("memory and time a hit (when recording, our own) within 1.3 times", is_flat)
}
