//! Benchmarks of a whole crate's four links: how clustering scales with cores, what the serial stages cost,
//! and whether receive threads change any result.

use nix::sys::signal::Signal;
use readout_net::namespace_testbed::Testbed;
use readout_runtime::allowed_cores;
use serde_json::Value;

use crate::af_xdp_frame_loss::testbed;
use crate::process::Dir;
use crate::timing_helpers::{
    FRAMES_PER_SECOND, Spread, make_file, on_appliance_core, on_sender_core, report_target, timed,
};

/// The lowest and the highest core that this process may use.
fn two_cores() -> [usize; 2] {
    let cores = allowed_cores();
    [cores[0], cores[cores.len() - 1]]
}

/// Compares `cluster` on two cores with `cluster` on one. Two separate copies of the command, one on each
/// core, show the most that this host allows.
pub fn from_a_file() -> bool {
    const ROUNDS: usize = 9;
    println!("\n`cluster --count` on a cached file of the crate workload: median (range) of {ROUNDS}\n");
    println!("| mode | million hits/s, one core | two cores ÷ one | two copies ÷ one | same events |");
    println!("|---|---|---|---|---|");
    let dir = Dir::new();
    make_file(&dir, "crate", 6000);
    let [low, high] = two_cores();
    let one_core = on_appliance_core();
    let both_cores = format!("taskset -c {low},{high}");
    let mut all_met = true;
    for mode in ["window", "density"] {
        let command = format!("readout cluster data --min-hits 48 --mode {mode}");
        let seconds = |placements: &[&str]| {
            let start = |pinned| dir.start(&format!("{pinned} {command} --count"));
            let run = || {
                for copy in Vec::from_iter(placements.iter().map(start)) {
                    copy.exits(0);
                }
            };
            timed(run).0
        };
        let rounds = [(); ROUNDS].map(|()| {
            let one = seconds(&[&one_core]);
            [one, one / seconds(&[&both_cores]), 2.0 * one / seconds(&[&one_core, &on_sender_core()])]
        });
        dir.run(&format!("{one_core} {command} -o one.csv --summary summary.json"));
        dir.run(&format!("{both_cores} {command} -o two.csv"));
        let is_same = dir.run("sha256sum one.csv").out[..64] == dir.run("sha256sum two.csv").out[..64];
        dir.run("rm one.csv two.csv");
        let hits = dir.json("summary.json")["hits"]["decoded"].as_f64().unwrap();
        let rate = Spread::of(rounds.map(|[seconds, ..]| hits / seconds / 1e6));
        let [two, copies] = [1, 2].map(|column| Spread::of(rounds.map(|round| round[column])));
        println!("| {mode} | {rate} | {two:.2} | {copies:.2} | {is_same} |");
        all_met &= is_same && two.median() >= 1.8;
    }
    report_target("two cores at 1.8 times one, with the same events", all_met)
}

/// Sends the crate workload over TCP to a graph that has only some stages on the highest core. Everything
/// else, the sender included, is on the lowest. Returns the share of a core that those stages would take at a
/// crate's real frame rate, by the time for which their thread had work.
fn load_of_high_core(dir: &Dir, source: &str, others: &str) -> f64 {
    const FRAMES: f64 = 2000.0;
    let source = format!("engine = 'vtp-source', listen = 'tcp://127.0.0.1:0', links = 4, {source}");
    std::fs::write(dir.path("graph.toml"), format!("actors.vtp = {{ {source} }}\n{others}")).unwrap();
    let mut readout = dir.start("readout run graph.toml --summary summary.json");
    let send =
        format!("{} hw-sim --to {} --workload crate --frames {FRAMES}", on_sender_core(), readout.url());
    let status = || serde_json::from_str::<Value>(&dir.run("readout ctl status --json").out).unwrap();
    let busy_seconds = || status()["busy_seconds"][format!("hot-{}", two_cores()[1])].as_f64().unwrap();
    // The first run gives the buffers their memory, and is not measured.
    let [warm, measured] = [1, 2].map(|run| {
        dir.run(&format!("{send} --run {run}"));
        while status()["open_runs"][0].is_object() {}
        busy_seconds()
    });
    readout.signal(Signal::SIGTERM);
    readout.exits(0);
    let summary = dir.json("summary.json");
    assert!(summary["frames"]["complete"].as_f64() == Some(2.0 * FRAMES) && summary["hits"]["dropped"] == 0);
    (measured - warm) / FRAMES * FRAMES_PER_SECOND
}

/// Measures each stage that cannot be divided among threads, with its input coming from another core.
pub fn serial_stages() -> bool {
    println!("\nThe serial stages, as a share of one core at four full links: median (range) of 3\n");
    println!("| stage | share of a core |\n|---|---|");
    let dir = Dir::new();
    let [low, high] = two_cores();
    let decoder =
        |core| format!("actors.hits = {{ engine = 'fadc-decoder', inputs = ['vtp'], core = {core} }}\n");
    // Replicas are fed and collected by the thread of the actor before them, which here is the source's.
    let replicas = format!("replicas = 2, core = [{low}, {low}]");
    let finder = |mode| {
        format!(
            "actors.hits = {{ engine = 'fadc-decoder', inputs = ['vtp'], {replicas} }}
             actors.beam = {{ engine = 'acwec', inputs = ['hits'], mode = '{mode}', min_hits = 48, \
                              {replicas} }}"
        )
    };
    let high_source = format!("core = {high}, receive_cores = [{low}]");
    let stages = [
        ("aligner", high_source.clone(), decoder(low)),
        ("aligner, distributing and stitching, `window`", high_source.clone(), finder("window")),
        ("aligner, distributing and stitching, `density`", high_source, finder("density")),
    ];
    let mut all_met = true;
    for (stage, source, others) in stages {
        let load = Spread::of((0..3).map(|_| load_of_high_core(&dir, &source, &others)));
        println!("| {stage} | {load:.3} |");
        all_met &= load.median() < 0.5;
    }
    let low_source = format!("core = {low}, receive_cores = []");
    let load = Spread::of((0..3).map(|_| load_of_high_core(&dir, &low_source, &decoder(high))));
    println!("| decoder, which can have replicas | {load:.3} |");
    report_target("each serial stage under half a core", all_met)
}

/// Receives four links through AF_XDP on one receive thread and on two, and compares what is written.
pub fn receive_threads() -> bool {
    println!("\nFour links of 500 hits a frame through AF_XDP for 3 s\n");
    if testbed().is_none() {
        return true;
    }
    println!(
        "| receive cores | frames complete | SHA-256 of the raw file | of the events |\n|---|---|---|---|"
    );
    let [low, high] = two_cores();
    let [one, two] = [format!("{high}"), format!("{low},{high}")].map(|cores| {
        let bed = Testbed::new(4, 1).unwrap();
        let dir = Dir::new();
        let sources = (0..4).map(|pair| format!(" xdp://{}:7001", Testbed::interface(pair)));
        let flags = format!("--links 4 --receive-cores {cores} -o events.csv --record runs");
        let line = format!("readout cluster {} {flags} --summary summary.json", String::from_iter(sources));
        let mut readout = bed.receiver.run(|| dir.start(&line)).unwrap();
        readout.url();
        let targets =
            String::from_iter((0..4).map(|pair| format!(" --to udp://{}:7001", Testbed::address(pair))));
        bed.sender.run(|| dir.run(&format!("hw-sim {targets} --links 4 --hits 2000 --seconds 3"))).unwrap();
        readout.exits(0);
        let complete = dir.json("summary.json")["frames"]["complete"].clone();
        let digests = ["runs/run-000001/raw-000000.evio", "events.csv"]
            .map(|file| dir.run(&format!("sha256sum {file}")).out[..16].to_owned());
        println!("| {cores} | {complete} | {} |", digests.join(" | "));
        (complete, digests)
    });
    report_target("the same raw file and events on two receive threads as on one", one == two)
}
