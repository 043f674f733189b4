//! Clustering and reading on several threads, with data that has no quiet frame edge.

use crate::*;

#[test]
fn a_crate_is_clustered_exactly_by_any_number_of_replicas_in_both_modes() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload crate --frames 7 {TRUTH}"));
    let hits: Vec<_> = rows(&dir.text("truth.csv")).iter().map(|row| (row[6], row[5])).collect();
    // With 4 hits, nearly every window is crowded, and a density cluster goes on until it is cut.
    for (mode, min_hits) in [("window", 48), ("window", 4), ("density", 48), ("density", 4)] {
        let oracle = Oracle { density: mode == "density", min_hits, window_ns: 16, max_span_ns: 100_000 };
        let expected = oracle.events(&hits, &[]);
        assert!(expected.len() >= 4);
        for replicas in [1, 3] {
            let settings = format!("mode = '{mode}', min_hits = {min_hits}, max_span_ns = 100000");
            let finder = FINDER.replace("inputs", &format!("replicas = {replicas}, {settings}, inputs"));
            dir.write_file_graph(&[&finder, &event_table("events", "['beam']")]);
            dir.run(&format!("readout run graph.toml {SUMMARY}"));
            assert!(dir.event_rows("events.csv") == expected, "{settings}, {replicas} replicas");
            let totals = &dir.json("summary.json")["hits"];
            let clustered = expected.iter().map(|event| event[2]).sum::<i64>();
            assert!(totals["clustered"] == clustered && totals["noise"] == hits.len() as i64 - clustered);
        }
    }
}

#[test]
fn replicas_can_be_added_and_removed_in_mid_run_without_changing_an_event() {
    let dir = Dir::new();
    let write_graph = |replicas: usize| {
        let settings =
            format!("replicas = {replicas}, mode = 'density', min_hits = 6, window_ns = 400, inputs");
        let table = "actors.events = { engine = 'event-table', inputs = ['beam'], format = 'csv' }";
        dir.write_live_graph(&[&FINDER.replace("inputs", &settings), table]);
    };
    write_graph(1);
    let (readout, url) = dir.start_graph("readout");
    let sender = dir.start(&format!("hw-sim --to {url} --workload medium {UNTIL_STOPPED}"));
    for replicas in [3, 2, 1, 2] {
        let frames = || dir.status()["frames"]["complete"].as_u64().unwrap_or(0);
        let before = frames();
        eventually("more frames have come", || frames() > before + 500);
        write_graph(replicas);
        dir.run("readout ctl reload");
    }
    drop(sender);
    stop(readout, 0);
    dir.run(&format!("taskset -c {} readout replay {RUN} --into again", readout_runtime::allowed_cores()[0]));
    let events = dir.text(&format!("{RUN}/events.csv"));
    assert!(events.lines().count() > 10_000 && events == dir.text("again/run-000001/events.csv"));
}

#[test]
fn a_large_file_gives_the_same_result_when_it_is_read_ahead() {
    let core = readout_runtime::allowed_cores()[0];
    // The second file's frames are too large for the space before each chunk, and its end is cut off.
    for (flags, cut) in [("--workload busy --frames 1000", 0), ("--links 4 --hits 400000 --frames 13", 777)] {
        let dir = Dir::new();
        dir.run(&format!("hw-sim --to data {flags}"));
        let data = dir.read("data");
        dir.write("data", &data[..data.len() - cut]);
        let [one_core, all_cores] = [format!("taskset -c {core}"), String::new()].map(|pinned| {
            dir.write_file_graph(&["actors.beam = { engine = 'acwec', inputs = ['hits'], replicas = 1 }"]);
            dir.start(&format!("{pinned} readout run graph.toml {SUMMARY}")).exits_with_any(&[0, 3]);
            let summary = dir.json("summary.json");
            ["frames", "hits", "events"].map(|group| summary[group].clone())
        });
        for (one_core, all_cores) in one_core.iter().zip(&all_cores) {
            assert_same_counts(one_core, all_cores);
        }
    }
}
