//! The figures of docs/performance.md. `scripts/bench [NAME...]` runs those named, or all.
//!
//! Figures come from the binaries that users run or, for a kernel, from its code. Every run's results are checked.

mod actors;
mod baseline;
mod detector;
#[cfg(feature = "fleet")]
mod fleet;
mod imaging;
mod live;
#[cfg(feature = "fleet")]
#[path = "../tests/support/nats_server.rs"]
mod nats;
#[path = "../tests/support/run_commands.rs"]
mod process;
#[path = "../tests/support/simulated_telescope.rs"]
mod telescope;

use std::io::Read;
use std::process::ExitCode;
use std::time::Instant;

use serde_json::Value;

use crate::live::{live, testbed};
use crate::process::{Dir, Process};

const TRIALS: usize = 5;
const FRAMES_PER_SECOND: f64 = 1e9 / 65_536.0;

/// Each workload, its `min_hits`, enough frames for a fair fraction of a second, and its target against the baseline.
const WORKLOADS: [(&str, usize, u64, f64); 4] = [
    ("sparse", 4, 2_000_000, 0.7),
    ("medium", 4, 200_000, 1.3),
    ("busy", 4, 30_000, 3.0),
    ("line-rate", 16, 15_000, 5.0),
];

type Benchmark = fn() -> bool;

fn main() -> ExitCode {
    let all: [(&str, Benchmark); _] = [
        ("cluster", cluster),
        ("scale", scale),
        ("xdp", live::busy),
        ("line-rate", live::line_rate),
        ("record", live::record),
        ("desy", live::desy),
        ("tcp", tcp),
        ("paths", paths),
        ("chain", actors::chain),
        ("python", actors::python),
        ("offsets", detector::offsets),
        ("lines", detector::lines),
        ("incremental-fft", imaging::incremental_fft),
        ("ducc0", imaging::ducc0),
        ("image-size", imaging::size),
        #[cfg(feature = "fleet")]
        ("fleet", fleet::fleet),
    ];
    let named: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    if let Some(unknown) = named.iter().find(|name| all.iter().all(|(known, _)| known != name)) {
        eprintln!("no benchmark is named {unknown}; there are {}", all.map(|(name, _)| name).join(", "));
        return ExitCode::from(2);
    }
    let chosen = all.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|other| other == name));
    if chosen.filter(|(_, run)| !run()).count() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The prefixes that put the sender and the appliance each on a core of its own.
fn pins() -> [String; 2] {
    let cores = readout_runtime::allowed_cores();
    [cores[0], cores[cores.len() - 1]].map(|core| format!("taskset -c {core}"))
}

fn verdict(target: &str, met: bool) -> bool {
    println!("target: {target}: {}", if met { "met" } else { "MISSED" });
    met
}

struct Spread(Vec<f64>);

impl Spread {
    fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = f.precision().unwrap_or(0);
        write!(f, "{:.digits$} ({:.digits$}-{:.digits$})", self.median(), self.0[0], self.0[self.0.len() - 1])
    }
}

/// What a run of `readout` took.
struct Cost {
    user_seconds: f64,
    cpu_seconds: f64,
    peak_mb: f64,
    summary: Value,
}

/// Starts `readout` on the appliance's core, under GNU time.
fn measure(dir: &Dir, arguments: &str) -> Process {
    dir.start(&format!(
        "{} time -q -o cost -f %U,%S,%M readout {arguments} --count --summary summary.json",
        pins()[1]
    ))
}

fn cost(dir: &Dir, readout: Process) -> Cost {
    // Missing frames of a recording is exit 1, and is for the caller to see in the totals.
    let ended = readout.exits_with_any(&[0, 1]);
    assert!(ended.out.is_empty() && !ended.err.contains("damaged"), "{}", ended.err);
    let fields: Vec<f64> = dir.text("cost").trim().split(',').map(|field| field.parse().unwrap()).collect();
    Cost {
        user_seconds: fields[0],
        cpu_seconds: fields[0] + fields[1],
        peak_mb: fields[2] * 1024e-6,
        summary: dir.json("summary.json"),
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

/// Runs `work` on the appliance's core.
fn pinned<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let core = *core_affinity::get_core_ids().unwrap().last().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| core_affinity::set_for_current(core).then(work)).join().unwrap().unwrap()
    })
}

fn make_file(dir: &Dir, workload: &str, frames: u64) {
    dir.run(&format!("hw-sim --to data --workload {workload} --frames {frames}"));
    // Otherwise the kernel's writing of it is timed along with us.
    dir.run("sync data");
}

fn cluster() -> bool {
    println!(
        "\n`cluster --count` from a cached file on one core, in million hits a second: median (range) of {TRIALS}\n"
    );
    println!(
        "| workload | reading only | baseline | window | × baseline | share of reading | window ÷ density | peak MB |\n|---|---|---|---|---|---|---|---|"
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
            let (reading, ()) = pinned(|| timed(read));
            let (plain, found) = pinned(|| timed(|| baseline::cluster(&dir.path("data"), min_hits, 16)));
            let [(window, ours), (density, _)] = ["window", "density"].map(|mode| {
                timed(|| {
                    cost(&dir, measure(&dir, &format!("cluster data --min-hits {min_hits} --mode {mode}")))
                })
            });
            let results = ["/hits/decoded", "/events/found", "/events/charge"]
                .map(|path| ours.summary.pointer(path).unwrap().clone());
            assert_eq!(results, [found.hits, found.events, found.charge]);
            let [reading, plain, window, density] =
                [reading, plain, window, density].map(|seconds| found.hits as f64 / seconds / 1e6);
            [reading, plain, window, window / plain, window / reading, window / density, ours.peak_mb]
        });
        let [reading, plain, window, ratio, share, density, peak] =
            std::array::from_fn(|column| Spread::of(trials.map(|trial| trial[column])));
        println!(
            "| {workload} | {:.0} | {plain} | {window} | {ratio:.2} | {:.0}% | {density:.2} | {:.0} |",
            reading.median(),
            100.0 * share.median(),
            peak.median()
        );
        targets.push((format!("{workload} at {target} times the baseline"), ratio.median() >= target));
        targets.push((
            format!("{workload} in density mode within 1.5 times, and under 200 MB"),
            density.median() <= 1.5 && peak.median() < 200.0,
        ));
    }
    targets.iter().filter(|(target, met)| !verdict(target, *met)).count() == 0
}

fn scale() -> bool {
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
                let (seconds, cost) = timed(|| cost(&dir, measure(&dir, arguments)));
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
            let [elapsed, own, peak] = [0, 1, 2].map(|column| Spread::of(trials.map(|trial| trial[column])));
            let size = dir.path("data").metadata().unwrap().len() / 1_000_000;
            println!("| {size} | {} | {elapsed:.1} | {own:.1} | {peak} |", if record { "yes" } else { "no" });
            // When recording, the elapsed time is the disk's.
            [if record { own } else { elapsed }.median(), peak.median()]
        })
    });
    let is_flat =
        small.as_flattened().iter().zip(large.as_flattened()).all(|(small, large)| *large < 1.3 * small);
    verdict("memory and time a hit (when recording, our own) within 1.3 times", is_flat)
}

fn paths() -> bool {
    let plot = concat!(env!("CARGO_TARGET_TMPDIR"), "/latency.svg");
    println!("\n{}the plot is in {plot}", Dir::new().run(&format!("readout bench --plot {plot}")).out);
    true
}

fn tcp() -> bool {
    println!(
        "\n`decode --count` of one flat-out TCP link over veth with no segmentation offload: median (range) of {TRIALS}\n"
    );
    let Some(bed) = testbed() else { return true };
    let dir = Dir::new();
    // A VTP sends no segment longer than the MTU. AF_XDP forces that on a veth, so the kernel gets the same.
    bed.sender.run(|| dir.run("ethtool -K vtp0 tso off")).unwrap();
    println!("| MTU | source | Gbit/s |\n|---|---|---|");
    for mtu in [1500, 8000] {
        for side in [&bed.sender, &bed.receiver] {
            side.ip(&format!("link set vtp0 mtu {mtu}")).unwrap();
        }
        let sources = ["tcp://0.0.0.0:7001", "tcp://0.0.0.0:7001 --no-io-uring", "xdp+tcp://vtp0:7001"];
        let trials = [(); TRIALS].map(|()| {
            sources.map(|source| {
                let cost = live(
                    &bed,
                    &dir,
                    &format!("decode {source}"),
                    "--workload line-rate --frames 10000 --flat-out",
                );
                assert_eq!(cost.summary["frames"]["complete"], 10_000);
                let bytes = cost.summary["actors"]["source"]["bytes"]
                    [cost.summary["backend"].as_str().unwrap()]
                .as_f64()
                .unwrap();
                let rate = dir.json("truth.json")["frames_per_second"].as_f64().unwrap();
                8e-9 * bytes / 10_000.0 * rate
            })
        });
        for (index, source) in sources.iter().enumerate() {
            println!("| {mtu} | `{source}` | {:.1} |", Spread::of(trials.map(|trial| trial[index])));
        }
    }
    true
}
