//! Benchmarks writing a table of hits, against pyarrow.

use crate::process::Dir;
use crate::timing_helpers::{Spread, TRIALS, make_file, on_appliance_core, report_target, run_on_one_core};

const PYARROW: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/write_with_pyarrow.py");

pub fn hits() -> bool {
    println!("\n`decode -o` on the busy workload, and pyarrow writing the same table from memory,");
    println!("in million rows a second of CPU time: median (range) of {TRIALS}\n");
    println!(
        "| format | `decode` | pyarrow | `decode` ÷ pyarrow | size ÷ pyarrow's |\n|---|---|---|---|---|"
    );
    let dir = Dir::new();
    make_file(&dir, "busy", 4000);
    dir.run("readout decode data -o table.parquet");
    let [parquet, csv] = ["parquet", "csv"].map(|format| {
        let trials = [(); TRIALS].map(|()| {
            let (ours, summary) = run_on_one_core(&dir, &format!("decode data -o ours.{format}"));
            let script = format!("{PYARROW} table.parquet theirs.{format} ours.{format}");
            let theirs = dir.run(&format!("{} python3 {script}", on_appliance_core())).out;
            let theirs: f64 = theirs.trim().parse().unwrap();
            let [our_bytes, their_bytes] = ["ours", "theirs"].map(|name| {
                let path = dir.path(format!("{name}.{format}"));
                let bytes = path.metadata().unwrap().len();
                std::fs::remove_file(path).unwrap();
                bytes as f64
            });
            let rows = summary["hits"]["decoded"].as_f64().unwrap();
            [rows / ours / 1e6, rows / theirs / 1e6, theirs / ours, our_bytes / their_bytes]
        });
        let [ours, theirs, ratio, size] = [0, 1, 2, 3].map(|at| Spread::of(trials.map(|trial| trial[at])));
        println!("| {format} | {ours:.1} | {theirs:.1} | {ratio:.1} | {:.2} |", size.median());
        (ratio.median(), size.median())
    });
    report_target("Parquet 3 times as fast, at most 1.1 times as large", parquet.0 >= 3.0 && parquet.1 <= 1.1)
        & report_target("CSV twice as fast", csv.0 >= 2.0)
}
