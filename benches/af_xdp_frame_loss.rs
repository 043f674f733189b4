//! Checks that no frame is lost through AF_XDP at the VTP's true frame rate. The sender runs on one core, and
//! the appliance on another.

use std::path::Path;

use nix::sys::signal::Signal;
use readout_net::namespace_testbed::Testbed;
use serde_json::Value;

use crate::process::Dir;
use crate::timing_helpers::{
    Cost, FRAMES_PER_SECOND, on_appliance_core, on_sender_core, report_target, start_measured, wait_for_cost,
};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const MEMORY_STORAGE: &str = "/dev/shm";

/// Takes as much memory as a full link fills in `seconds`, and then frees it on another thread, a little
/// ahead of that link. A virtual machine may return memory to its host seconds after it is freed, and getting
/// that back is slower than a link.
fn supply_free_memory(seconds: u32) {
    const TENTH_OF_A_SECOND_BYTES: usize = 128 << 20;
    let take = |_| {
        let mut memory = readout_runtime::map_memory(TENTH_OF_A_SECOND_BYTES).unwrap();
        memory.chunks_mut(4096).for_each(|page| page[0] = 1);
        memory
    };
    let mut taken = Vec::from_iter((0..10 * (seconds + 3)).map(take));
    taken.truncate(taken.len() - 15);
    std::thread::spawn(move || {
        while taken.pop().is_some() {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    });
}

/// Creates two network namespaces joined by a veth pair. Without root, it prints a note and returns `None`.
pub fn testbed() -> Option<Testbed> {
    Testbed::new(1, 1).inspect_err(|error| println!("skipped: it needs root ({error})")).ok()
}

/// Runs `readout` with `arguments` in the testbed's receiving namespace, while hw-sim sends to it with
/// `flags` from the other namespace.
pub fn run_live(bed: &Testbed, dir: &Dir, arguments: &str, flags: &str) -> Cost {
    let mut readout = bed.receiver.run(|| start_measured(dir, arguments)).unwrap();
    let scheme = if readout.url().contains("tcp") { "tcp" } else { "udp" };
    send(bed, dir, scheme, flags);
    readout.signal(Signal::SIGTERM);
    wait_for_cost(dir, readout)
}

fn send(bed: &Testbed, dir: &Dir, scheme: &str, flags: &str) {
    let line = format!(
        "{} hw-sim --to {scheme}://{}:7001 {flags} --truth truth.json",
        on_sender_core(),
        Testbed::address(0)
    );
    bed.sender.run(|| dir.run(&line)).unwrap();
    // Give the appliance time to empty its buffers before it is signalled. It cannot be left to stop at the
    // sender's End event, because full buffers would drop that event too.
    std::thread::sleep(std::time::Duration::from_secs(1));
}

/// Repeats `trial` until it has passed three times or failed three times, and returns whether it passed. A
/// trial passes if it loses nothing, and its hits and events equal those in the summary `from_file`.
fn three_of_five(dir: &Dir, from_file: &Value, mut trial: impl FnMut() -> Cost) -> bool {
    println!(
        "| frames sent | complete | missed by actors | as from a file | sender frames/s | peak MB |\n\
         |---|---|---|---|---|---|"
    );
    let mut passed = 0;
    let mut failed = 0;
    while passed < 3 && failed < 3 {
        let Cost { summary, peak_mb, .. } = trial();
        let truth = dir.json("truth.json");
        let sent = &truth["frames"]["expected"];
        let rate = truth["frames_per_second"].as_f64().unwrap();
        let complete = &summary["frames"]["complete"];
        let actors = summary["actors"].as_object().unwrap();
        let missed: Vec<_> = actors
            .iter()
            .filter(|(_, counts)| counts.get("missed").is_some())
            .map(|(name, _)| &**name)
            .collect();
        let mut finders = from_file["actors"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, counts)| counts.get("events").is_some());
        let same = finders.all(|(name, counts)| {
            ["hits", "events"].iter().all(|group| counts[group] == actors[name][group])
        });
        println!("| {sent} | {complete} | {} | {same} | {rate:.0} | {peak_mb:.0} |", missed.join(" "));
        let is_paced = (rate / FRAMES_PER_SECOND - 1.0).abs() < 0.01;
        let is_recorded = summary.get("recorded").is_none_or(|recorded| recorded["frames"] == *sent);
        let is_whole = complete == sent && missed.is_empty() && same && is_recorded;
        if is_whole && is_paced && summary["backend"] == "af_xdp" {
            passed += 1;
        } else {
            failed += 1;
        }
    }
    passed == 3
}

/// Runs a `readout` command with `flags` on a workload that arrives through AF_XDP, and records it under
/// `runs` if that is given.
fn receive(command: &str, workload: &str, flags: &str, runs: Option<&Path>) -> bool {
    let Some(bed) = testbed() else { return true };
    let dir = Dir::new();
    let record = runs.map_or(String::new(), |runs| format!("--record {}", runs.display()));
    dir.run("mkfifo data");
    let writer = dir.start(&format!("hw-sim --to data {workload}"));
    let from_file = wait_for_cost(&dir, start_measured(&dir, &format!("{command} data {flags}"))).summary;
    writer.exits(0);
    let trial = || {
        if runs.is_some_and(|runs| runs.starts_with(MEMORY_STORAGE)) {
            supply_free_memory(8);
        }
        let cost = run_live(&bed, &dir, &format!("{command} xdp://vtp0:7001 {flags} {record}"), workload);
        if let Some(runs) = runs {
            let is_whole = cost.summary["recorded"]["frames"] == cost.summary["frames"]["complete"];
            dir.start(&format!("readout verify {}/run-000001", runs.display())).exits(if is_whole {
                0
            } else {
                3
            });
            std::fs::remove_dir_all(dir.path(runs)).unwrap();
        }
        cost
    };
    report_target("no frame lost in three runs of five", three_of_five(&dir, &from_file, trial))
}

pub fn busy() -> bool {
    println!("\nThe busy workload through AF_XDP for 60 s\n");
    receive("cluster", "--workload busy --seconds 60", "--links 2", None)
}

pub fn record() -> bool {
    println!("\nThe busy workload through AF_XDP for 20 s, and recorded\n");
    receive("cluster", "--workload busy --seconds 20", "--links 2", Some(Path::new("runs")))
}

pub fn line_rate() -> bool {
    println!("\nThe line-rate workload through AF_XDP for 60 s\n");
    receive("cluster", "--workload line-rate --seconds 60", "--min-hits 16", None)
}

pub fn record_link() -> bool {
    println!("\nThe line-rate workload through AF_XDP for 8 s, decoded and recorded to {MEMORY_STORAGE}\n");
    let memory = tempfile::tempdir_in(MEMORY_STORAGE).unwrap();
    receive("decode", "--workload line-rate --seconds 8", "--links 1", Some(&memory.path().join("runs")))
}

/// Records the busy workload on a core that it shares with far more physics than the core can do.
pub fn overload() -> bool {
    const FINDERS: usize = 16;
    const SECONDS: f64 = 10.0;
    println!(
        "\nThe busy workload through AF_XDP for {SECONDS} s, recorded, with {FINDERS} finders on its core\n"
    );
    let Some(bed) = testbed() else { return true };
    let dir = Dir::new();
    let mut physics = "actors.hits = { engine = 'fadc-decoder', inputs = ['vtp'] }\n".to_owned();
    for index in 0..FINDERS {
        physics += &format!("actors.beam{index} = {{ engine = 'acwec', inputs = ['hits'] }}\n");
    }
    let start = |source: &str| {
        std::fs::write(dir.path("graph.toml"), format!("{physics}actors.vtp = {source}")).unwrap();
        let core = on_appliance_core();
        dir.start(&format!(
            "{core} time -q -o cost -f %U,%S,%M readout run graph.toml --summary summary.json"
        ))
    };
    dir.run("hw-sim --to data --workload busy --seconds 1");
    let load = wait_for_cost(&dir, start("{ engine = 'file-source', files = 'data' }")).cpu_seconds;
    println!("From a file, the physics takes {load:.1} times the core.\n");
    println!(
        "| frames sent | complete | recorded | hits shed | every hit counted | peak MB |\n\
         |---|---|---|---|---|---|"
    );
    let trial = || {
        let source = "{ engine = 'vtp-source', listen = 'xdp://vtp0:7001', links = 2 }
                      actors.raw = { engine = 'recorder', inputs = ['vtp'] }";
        let mut readout = bed.receiver.run(|| start(source)).unwrap();
        readout.url();
        send(&bed, &dir, "udp", &format!("--workload busy --seconds {SECONDS}"));
        readout.signal(Signal::SIGTERM);
        let Cost { summary, peak_mb, .. } = wait_for_cost(&dir, readout);
        let truth = dir.json("truth.json");
        let sent = &truth["frames"]["expected"];
        let complete = &summary["frames"]["complete"];
        let recorded = &summary["recorded"]["frames"];
        let hits = &summary["actors"]["beam0"]["hits"];
        let [clustered, noise, shed] =
            ["clustered", "noise", "dropped"].map(|name| hits[name].as_u64().unwrap());
        let is_counted = truth["hits"] == clustered + noise + shed;
        let share = 100 * shed / (clustered + noise + shed);
        println!("| {sent} | {complete} | {recorded} | {share}% | {is_counted} | {peak_mb:.0} |");
        dir.start("readout verify runs/run-000001").exits(if recorded == complete { 0 } else { 3 });
        std::fs::remove_dir_all(dir.path("runs")).unwrap();
        complete == sent && recorded == sent && shed > 0 && is_counted
    };
    let passed = (0..3).filter(|_| trial()).count();
    report_target(
        "physics twice too slow, and every frame recorded in three runs",
        load >= 2.0 && passed == 3,
    )
}

/// Runs the DESY example at a million showers a second, and then at lower rates until no frame is lost.
pub fn desy() -> bool {
    let Some(bed) = testbed() else { return true };
    let dir = Dir::new();
    let example = std::fs::read_to_string(format!("{CHECKOUT}/configs/desy.toml")).unwrap();
    let example = example.replace("desy-map.csv", &format!("{CHECKOUT}/configs/desy-map.csv"));
    let live_source = "engine = \"vtp-source\"\nlisten = \"tcp://127.0.0.1:46100\"";
    let file_source = "engine = 'file-source'\nfiles = 'data'";
    std::fs::write(dir.path("file.toml"), example.replace(live_source, file_source)).unwrap();
    std::fs::write(dir.path("live.toml"), example.replace("tcp://127.0.0.1:46100", "xdp://vtp0:7001"))
        .unwrap();
    let start = |graph| {
        dir.start(&format!(
            "{} time -q -o cost -f %U,%S,%M readout run {graph} --summary summary.json",
            on_appliance_core()
        ))
    };
    let is_loss_free = |beam_hz: &u32| {
        // hw-sim cannot generate showers as fast as they must be sent, so write them to a file first, and
        // send them from there.
        dir.run(&format!("hw-sim --scenario desy --beam-hz {beam_hz} --seconds 10 --to data"));
        let from_file = wait_for_cost(&dir, bed.receiver.run(|| start("file.toml")).unwrap());
        let hits = from_file.summary["hits"]["decoded"].as_f64().unwrap();
        let load = 10.0 * from_file.cpu_seconds;
        println!(
            "\nconfigs/desy.toml with its page asked for, at {beam_hz} showers and \
             {:.1} million hits a second, for 10 s.",
            hits / 1e7
        );
        println!("From a file it takes {load:.0}% of a core.\n");
        let trial = || {
            std::fs::remove_dir_all(dir.path("runs")).unwrap();
            let mut readout = bed.receiver.run(|| start("live.toml")).unwrap();
            readout.wait_for("the page is at");
            let each_second = ["state", "monitor/all-hits", "monitor/beam-spectra?part=sum", "monitor/lines"];
            let requests = format!("page/{{{}}}", each_second.repeat(30).join(","));
            let browser = format!("{} curl -s --rate 4/s http://127.0.0.1:8080/{requests}", on_sender_core());
            let _browser = bed.receiver.run(|| dir.start(&browser)).unwrap();
            send(&bed, &dir, "udp", "--replay data");
            readout.signal(Signal::SIGTERM);
            wait_for_cost(&dir, readout)
        };
        three_of_five(&dir, &from_file.summary, trial)
    };
    let best =
        [1_000_000, 900_000, 800_000, 700_000, 600_000, 400_000, 200_000].into_iter().find(is_loss_free);
    report_target("no frame lost at 1 MHz, in three runs of five", best == Some(1_000_000))
}
