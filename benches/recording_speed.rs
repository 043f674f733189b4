//! Benchmarks the recorder against the disk's own speed.

use crate::process::Dir;
use crate::timing_helpers::{Spread, TRIALS, make_file, on_appliance_core, report_target, timed};

/// Two seconds of a full link, which is 2.4 GB. The recording therefore includes a change of file.
const FRAMES: u64 = 30_000;

/// Records a cached file of a full link's data, alternately with `dd` writing as many bytes to the same disk.
pub fn disk() -> bool {
    println!("\nwriting to the disk, with the final sync, in MB/s: median (range) of {TRIALS}\n");
    let dir = Dir::new();
    make_file(&dir, "line-rate", FRAMES);
    let bytes = dir.path("data").metadata().unwrap().len();
    let core = on_appliance_core();
    let rate = |command: &str| {
        // The file system first finishes releasing the blocks of the previous trial.
        dir.run("sync --file-system data");
        1e-6 * bytes as f64 / timed(|| dir.run(&format!("{core} {command}"))).0
    };
    let trials = [(); TRIALS].map(|()| {
        let dd = rate("dd if=data of=copy bs=16M oflag=direct conv=fsync");
        dir.run("rm copy");
        let recorder = rate("readout decode data --count --record runs");
        let verdict = dir.run("readout verify runs/run-000001").out;
        assert!(
            verdict.contains("is sound") && verdict.contains(&format!(" {FRAMES} raw frames")),
            "{verdict}"
        );
        dir.run("rm -r runs");
        [dd, recorder]
    });
    let ratio = Spread::of(trials.map(|[dd, recorder]| recorder / dd));
    let [dd, recorder] = [0, 1].map(|index| Spread::of(trials.map(|trial| trial[index])));
    println!("| `dd bs=16M oflag=direct conv=fsync` | `decode --record` | ratio |\n|---|---|---|");
    println!("| {dd} | {recorder} | {ratio:.2} |");
    report_target("the recorder reaches at least 0.9 of the rate of dd", ratio.median() >= 0.9)
}
