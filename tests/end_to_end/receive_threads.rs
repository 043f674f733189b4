//! Live sources whose queues and sockets are divided among receive threads.

use crate::*;

const FOUR_LINKS: &str = "--links 4 --hits 12000 --frames 150";

/// The values of `receive_cores` to compare: none, and the first and the last core that the tests may use.
fn placements() -> [Vec<usize>; 2] {
    let mut ends = readout_runtime::allowed_cores();
    ends.drain(1..ends.len().max(2) - 1);
    [Vec::new(), ends]
}

/// Writes a graph that records four links, and tabulates their hits and events.
fn write_graph(dir: &Dir, listen: &str, cores: &[usize]) {
    let source = format!("engine = 'vtp-source', listen = {listen}, links = 4, receive_cores = {cores:?}");
    let lines = [
        &format!("actors.vtp = {{ {source}, stop_at_end = true }}"),
        "actors.raw = { engine = 'recorder', inputs = ['vtp'] }",
        DECODER,
        "actors.beam = { engine = 'acwec', inputs = ['hits'], min_hits = 8 }",
        "actors.events = { engine = 'event-table', inputs = ['beam'], format = 'csv' }",
    ];
    dir.write("graph.toml", lines.join("\n"));
}

/// Returns the events of the first run, and its recorded hits in the order of the raw files.
fn results(dir: &Dir) -> [String; 2] {
    let summary = dir.json("summary.json");
    assert_same_counts(&summary["recorded"]["frames"], &dir.json("truth.json")["frames"]["expected"]);
    let events = dir.text(&format!("{RUN}/events.csv"));
    dir.assert_totals_match_truth();
    assert!(events.lines().count() > 10_000);
    [events, dir.run(&format!("readout decode {RUN}")).out]
}

/// Starts the graph on four sockets, and returns it with hw-sim's flags for sending to them.
fn start_on_sockets(dir: &Dir) -> (Process, String) {
    let mut readout = dir.start(&format!("readout run graph.toml {SUMMARY}"));
    let listening = readout.wait_for("listening on ");
    let urls = listening.split(' ').filter(|word| word.contains("://"));
    (readout, urls.map(|url| format!(" --to {url}")).collect())
}

#[test]
fn four_sockets_on_two_threads_give_the_same_tables_and_recording_as_on_one() {
    for scheme in ["tcp", "udp"] {
        let [one, two] = placements().map(|cores| {
            let dir = Dir::new();
            write_graph(&dir, &format!("{:?}", vec![format!("{scheme}://127.0.0.1:0"); 4]), &cores);
            let (readout, targets) = start_on_sockets(&dir);
            let threads = dir.status()["graph"]["vtp"]["receive_threads"].as_array().unwrap().len();
            assert!(threads + 1 >= cores.len() && threads <= cores.len());
            dir.run(&format!("hw-sim {targets} {FOUR_LINKS} --truth truth.json"));
            readout.exits(0);
            results(&dir)
        });
        assert!(one == two, "{scheme}");
    }
}

#[test]
#[cfg(feature = "af-xdp")]
#[ignore = "needs root"]
fn four_af_xdp_links_on_two_threads_give_the_same_tables_and_recording_as_on_one() {
    use readout_net::namespace_testbed::Testbed;
    let [one, two] = placements().map(|cores| {
        let testbed = Testbed::new(2, 2).unwrap();
        let dir = Dir::new();
        write_graph(&dir, "['xdp://vtp0:7001-7002', 'xdp://vtp1:7001-7002']", &cores);
        let (readout, _) = af_xdp::listen(&testbed, &dir, "readout run graph.toml");
        let targets = [0, 1].map(|pair| format!("--to udp://{}:7001-7002", Testbed::address(pair))).join(" ");
        let line = format!("hw-sim {targets} {FOUR_LINKS} --truth truth.json");
        testbed.sender.run(|| drop(dir.run(&line))).unwrap();
        readout.exits(0);
        assert_eq!(dir.json("summary.json")["kernel"]["bypassed"], 0);
        results(&dir)
    });
    assert!(one == two);
}

#[test]
fn receive_threads_count_losses_in_their_own_run_and_outlast_a_reload() {
    let dir = Dir::new();
    let [_, cores] = placements();
    write_graph(&dir, &format!("{:?}", ["udp://127.0.0.1:0"; 4]), &cores);
    dir.write("graph.toml", dir.text("graph.toml").replace(", stop_at_end = true", ""));
    let (mut readout, targets) = start_on_sockets(&dir);
    let mut losses = Vec::new();
    for run in 1..=2 {
        let faults = "--mtu 1500 --loss 0.01 --repeat 0.01 --disorder 0.02";
        dir.run(&format!("hw-sim {targets} --links 4 --hits 2000 --frames 200 {faults} --run {run} {TRUTH}"));
        readout.wait_for(&format!("run {run} closed"));
        let totals = &dir.json(&format!("runs/run-00000{run}/manifest.json"))["totals"];
        assert_same_counts(&totals["frames"], &dir.json("truth.json")["frames"]);
        losses.push(totals["udp"]["incomplete_records"].clone());
        dir.write("graph.toml", dir.text("graph.toml").replace("min_hits = 8", "min_hits = 5"));
        dir.run("readout ctl reload");
    }
    assert_same_counts(&losses[0], &losses[1]);
    stop(readout, 0);
}

#[test]
fn receive_cores_are_checked() {
    let dir = Dir::new();
    let core = readout_runtime::allowed_cores()[0];
    for (flags, why) in [
        ("udp://127.0.0.1:0 --receive-cores 9999", "this process may use cores"),
        (&format!("udp://127.0.0.1:0 --receive-cores {core},{core}"), "none twice"),
        ("udp://127.0.0.1:0 --receive-cores 0-1", "with commas between"),
        ("udp://127.0.0.1:0 --receive-cores 0 1", "`1` is no URL"),
        ("data --receive-cores 0", "only for live sources"),
    ] {
        dir.start(&format!("readout decode {flags}")).exits(2).logged(why);
    }
}
