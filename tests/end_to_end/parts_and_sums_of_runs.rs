//! Offline work: `--from`, `--to` and `--channels`, and replays of many runs.

use crate::*;

/// The rows of a table of hits that are in the range of time, and in channels 2 to 5 of slot 9.
fn chosen(hits: &[Vec<i64>], time_ns: Range<i64>) -> Vec<Vec<i64>> {
    let is_chosen = |hit: &&Vec<i64>| time_ns.contains(&hit[6]) && hit[3] == 9 && (2..=5).contains(&hit[4]);
    hits.iter().filter(is_chosen).cloned().collect()
}

#[test]
fn a_part_of_a_stream_or_a_run_has_exactly_its_hits_and_most_bytes_are_not_read() {
    let dir = Dir::new();
    dir.run(&format!(
        "hw-sim --to data --links 2 --ports 2 --hits 600 --frames 24000 --disorder 0.02 {TRUTH}"
    ));
    let recorder = "actors.raw = { engine = 'recorder', inputs = ['vtp'], split_mib = 40 }";
    let table = "actors.table = { engine = 'hit-table', inputs = ['hits'], format = 'csv' }";
    dir.write_file_graph(&[recorder]);
    dir.run("readout run graph.toml");
    dir.write_file_graph(&[table]);
    let hits = sorted_hits(&dir.text("truth.csv"));
    for time_ns in [0..1_000_000, 1_000_000_100..1_080_000_050, 1_570_000_000..1_900_000_000] {
        let part = format!("--from {}ns --to {}ns --channels 1-9-2..5", time_ns.start, time_ns.end);
        let expected = chosen(&hits, time_ns);
        assert!(expected.len() > 50);
        for input in ["data", RUN] {
            // The kernel counts what a process has read, and adds what its children have.
            dir.write(
                "read",
                format!("{} decode {input} {part} -o part.csv; cat /proc/$$/io", process::READOUT),
            );
            let io = dir.run("sh read").out;
            let bytes: u64 = io.split_whitespace().nth(1).unwrap().parse().unwrap();
            assert!(bytes < dir.path("data").metadata().unwrap().len() / 2, "{input} {part}: {bytes}");
            assert!(sorted_hits(&dir.text("part.csv")) == expected, "{input} {part}");
        }
        dir.run(&format!("readout replay {RUN} --config graph.toml {part} --into again"));
        assert!(sorted_hits(&dir.text("again/run-000001/table.csv")) == expected, "{part}");
        std::fs::remove_dir_all(dir.path("again")).unwrap();

        let events = rows(&dir.run(&format!("readout cluster data {part} --min-hits 1")).out);
        let times = Vec::from_iter(expected.iter().map(|hit| (hit[6], hit[5])));
        let wanted = Oracle { min_hits: 1, ..DEFAULT_ORACLE }.events(&times, &[]);
        assert!(events.iter().map(|event| &event[..4]).eq(wanted.iter().map(|event| &event[..4])));
    }
    let ended = dir.run("readout decode data --count --to 1ms --channels 1-9-2,3");
    assert!(!ended.logged("no hit is in `3`").logged(" masked").err.contains("`1-9-2`"));
    dir.start("readout decode data --count --from 5s").exits(1).logged("no frame is in the chosen range");
    dir.start("readout decode data --count --from 5").exits(2).logged("with its unit");
    dir.start("readout decode data --count --from 2s --to 1s").exits(2).logged("later than --from");
}

#[test]
fn a_file_of_two_runs_is_searched_whole_even_if_it_is_named_like_a_recording() {
    let dir = Dir::new();
    dir.run("hw-sim --to late --frames 100 --first-frame 5000 --run 1");
    dir.run(&format!("hw-sim --to early --frames 100 --run 2 {TRUTH}"));
    dir.write("mine-000000.evio", [dir.read("late"), dir.read("early")].concat());
    let found = sorted_hits(&dir.run("readout decode mine-000000.evio --to 10ms").out);
    assert!(!found.is_empty() && found == sorted_hits(&dir.text("truth.csv")));
}

#[test]
fn many_runs_replay_at_once_and_their_histograms_add_up() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 300 --runs 3");
    dir.write_file_graph(&[
        FINDER,
        "actors.raw = { engine = 'recorder', inputs = ['vtp'] }",
        "actors.sizes = { engine = 'histogram', inputs = ['beam'], x = 'hits', bins = 2, min = 5, max = 7 }",
        &event_table("all", "['beam']"),
    ]);
    dir.run("readout run graph.toml");
    let runs = "runs/run-000001 runs/run-000002 runs/run-000003";
    assert!(
        !dir.run(&format!("readout replay {runs} --sum total")).logged("are in total").err.contains("vary")
    );
    let events = dir.event_rows("all.csv");
    let sizes = [4..5, 5..6, 6..7, 7..100];
    let counts = sizes.map(|size| events.iter().filter(|event| size.contains(&event[2])).count() as i64);
    let sum = dir.table("total/sizes.csv");
    assert!(sum.iter().map(|bin| bin.integer("count")).eq(counts.into_iter().filter(|&count| count > 0)));
    for run in runs.split(' ') {
        assert!(
            dir.read(&format!("{run}/sizes.csv")) == dir.read(&format!("{run}/replays/run-000001/sizes.csv"))
        );
    }

    dir.write(
        "graph.toml",
        dir.text("graph.toml").replace("max = 7", "max = 9").replace("'acwec'", "'acwec', min_hits = 5"),
    );
    dir.run("readout run graph.toml");
    dir.start(&format!("readout replay {runs} runs/run-000004 --sum total"))
        .exits(2)
        .logged("its `max` varies");
    dir.run(&format!("readout replay {RUN} runs/run-000004 --sum total --set sizes.max=7"))
        .logged("the settings of `beam` vary");
    dir.start(&format!("readout replay {RUN} {RUN} --sum total")).exits(2).logged("twice");
}
