//! What the benchmarks share: pinning, timing, measuring a process, and summarising trials.

use std::time::Instant;

use readout_bench::host_info::cpu_seconds;
use serde_json::Value;

use crate::process::{Dir, Process};

/// How many times a measurement is repeated, unless its benchmark says otherwise.
pub const TRIALS: usize = 5;
pub const FRAMES_PER_SECOND: f64 = 1e9 / 65_536.0;

/// A `taskset` prefix that pins a command to the sender's core: the lowest core that this process may use.
pub fn on_sender_core() -> String {
    format!("taskset -c {}", readout_runtime::allowed_cores()[0])
}

/// A `taskset` prefix that pins a command to the appliance's core: the highest core that this process may
/// use.
pub fn on_appliance_core() -> String {
    format!("taskset -c {}", readout_runtime::allowed_cores().last().unwrap())
}

/// Prints whether a target was met, and returns `met`.
pub fn report_target(target: &str, met: bool) -> bool {
    println!("target: {target}: {}", if met { "met" } else { "MISSED" });
    met
}

/// The sorted results of repeated trials. They print as `median (lowest-highest)`.
pub struct Spread(Vec<f64>);

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = f.precision().unwrap_or(0);
        write!(f, "{:.digits$} ({:.digits$}-{:.digits$})", self.median(), self.0[0], self.0[self.0.len() - 1])
    }
}

/// The CPU time, peak memory and summary of one run of `readout`.
pub struct Cost {
    pub user_seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mb: f64,
    pub summary: Value,
}

/// Starts `readout` on the appliance's core, under GNU time.
pub fn start_measured(dir: &Dir, arguments: &str) -> Process {
    dir.start(&format!(
        "{} time -q -o cost -f %U,%S,%M readout {arguments} --count --summary summary.json",
        on_appliance_core()
    ))
}

/// Waits for a `readout` that runs under GNU time to exit, and reads its CPU time, peak memory and summary.
pub fn wait_for_cost(dir: &Dir, readout: Process) -> Cost {
    // `readout` exits with 1 or 3 if it misses frames. The caller checks for that in the totals.
    let ended = readout.exits_with_any(&[0, 1, 3]);
    assert!(ended.out.is_empty() && !ended.err.contains("damaged"), "{}", ended.err);
    read_cost(dir)
}

/// Reads what GNU time and `readout` have written to `cost` and summary.json.
pub fn read_cost(dir: &Dir) -> Cost {
    let fields: Vec<f64> = dir.text("cost").trim().split(',').map(|field| field.parse().unwrap()).collect();
    Cost {
        user_seconds: fields[0],
        cpu_seconds: fields[0] + fields[1],
        peak_mb: fields[2] * 1024e-6,
        summary: dir.json("summary.json"),
    }
}

/// Runs `work`, and returns the elapsed seconds and the result of `work`.
pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

/// Runs `work`, and returns the CPU seconds of this process and of the programs that `work` ran, and its
/// result.
pub fn cpu_timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let now = || cpu_seconds().unwrap().iter().sum::<f64>();
    let before = now();
    let result = work();
    (now() - before, result)
}

/// Runs `readout` on one core. Returns the CPU seconds of all its threads and programs, and its summary.
pub fn run_on_one_core(dir: &Dir, arguments: &str) -> (f64, Value) {
    let command = format!("{} readout {arguments} --summary summary.json", on_appliance_core());
    let (seconds, _) = cpu_timed(|| dir.run(&command));
    let _ = std::fs::remove_dir_all(dir.path("runs"));
    (seconds, dir.json("summary.json"))
}

/// Like [`run_on_one_core`], for the text of a graph.
pub fn run_graph(dir: &Dir, graph: &str) -> (f64, Value) {
    std::fs::write(dir.path("graph.toml"), graph).unwrap();
    run_on_one_core(dir, "run graph.toml")
}

/// Runs `work` on a thread that is pinned to the highest allowed core, where the benchmarks also run
/// `readout`.
pub fn pinned<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let core = *core_affinity::get_core_ids().unwrap().last().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| core_affinity::set_for_current(core).then(work)).join().unwrap().unwrap()
    })
}

/// Writes `frames` frames of a hw-sim workload to the file `data`.
pub fn make_file(dir: &Dir, workload: &str, frames: u64) {
    dir.run(&format!("hw-sim --to data --workload {workload} --frames {frames}"));
    // Flush the file now, so that the kernel's write-back is not part of the timing.
    dir.run("sync data");
}
