//! User engines that look at a time window of hits find the same events as the brute-force reference, however
//! the hits are batched.

use super::*;

/// The brute-force reference, set to find pairs of hits. Its window is so long that many events cross the
/// edge of a frame.
const PAIRS: Oracle = Oracle { min_hits: 2, window_ns: 4000, ..DEFAULT_ORACLE };

/// Returns the events that the brute-force `oracle` finds in the hits that were sent.
fn expected(dir: &Dir, oracle: Oracle, gaps: &[Range<i64>]) -> Vec<[i64; 5]> {
    let hits: Vec<_> = rows(&dir.text("truth.csv")).iter().map(|hit| (hit[6], hit[5])).collect();
    let events = oracle.events(&hits, gaps);
    assert!(events.iter().filter(|event| event[0] >> 16 != event[1] >> 16).count() > 20);
    events
}

fn in_rust(more: &str) -> String {
    format!("actors.plugin = {{ engine = 'pairs-in-rust', inputs = ['hits'], span_ns = 4000, {more} }}")
}

fn in_python(script: &str, more: &str) -> String {
    program(&format!("['python3', '{script}']"), &format!("gives = 'events', params.min_hits = 2, {more}"))
}

/// Asserts that the actor which the TOML line `plugin` defines finds the same events as [`PAIRS`]: live, in a
/// replay, and from the recorded file.
fn assert_live_replay_and_file_agree(dir: &Dir, appliance: &str, plugin: &str) {
    dir.write_live_graph(&[plugin, &event_table("all", "['plugin']")]);
    let (mut readout, url) = dir.start_graph(appliance);
    dir.run(&format!("hw-sim --to {url} --workload sparse --frames 4000 {TRUTH}"));
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    let events = expected(dir, PAIRS, &[]);
    assert!(dir.event_rows("all.csv") == events, "live");
    dir.run(&format!("{appliance} replay {RUN} --run-programs"));
    assert!(dir.read(&format!("{RUN}/replays/run-000001/all.csv")) == dir.read("all.csv"), "replayed");
    std::fs::copy(dir.path(format!("{RUN}/raw-000000.evio")), dir.path("data")).unwrap();
    dir.write_file_graph(&[plugin, &event_table("again", "['plugin']")]);
    dir.run(&format!("{appliance} run graph.toml"));
    assert!(dir.event_rows("again.csv") == events, "from a file");
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn the_python_example_finds_the_same_events_live_in_a_replay_and_from_a_file() {
    let example = format!("{SDK}/examples/showers.py");
    assert_live_replay_and_file_agree(&Dir::new(), "readout", &in_python(&example, "window_ns = 4000"));
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_program_that_declares_no_window_finds_the_same_events_live_in_a_replay_and_from_a_file() {
    let dir = Dir::new();
    let example = std::fs::read_to_string(format!("{SDK}/examples/showers.py")).unwrap();
    dir.write("plugin.py", example.replace("batch.window_ns", "4000"));
    assert_live_replay_and_file_agree(&dir, "readout", &in_python("plugin.py", ""));
}

#[test]
fn a_rust_engine_finds_the_same_events_with_replicas_or_with_no_declared_window() {
    for more in ["declares = true, replicas = 3", "declares = false"] {
        assert_live_replay_and_file_agree(&Dir::new(), &example_program("test-engines"), &in_rust(more));
    }
}

#[test]
fn events_have_the_flags_and_members_of_the_built_in_finder() {
    let dir = Dir::new();
    let faults = "--stall all@1000+300 --stall 2@2047+2 --stall 1@3000+1";
    dir.run(&format!("hw-sim --to data --workload sparse --frames 4000 {faults} {TRUTH}"));
    let gaps = [1000..1300, 2047..2049, 3000..3001].map(|frames| frames.start << 16..frames.end << 16);
    let events = expected(&dir, PAIRS, &gaps);
    assert!(events.iter().any(|event| event[4] == 2));
    for replicas in [1, 3] {
        dir.write_file_graph(&[
            &in_rust(&format!("declares = true, replicas = {replicas}")),
            "actors.join = { engine = 'join-counter', inputs = ['hits', 'plugin'] }",
            &event_table(&format!("by-{replicas}"), "['plugin']"),
        ]);
        dir.run(&format!("{} run graph.toml {SUMMARY}", example_program("test-engines")));
        assert!(dir.event_rows(&format!("by-{replicas}.csv")) == events);
        let members = &dir.json("summary.json")["actors"]["join"]["own"]["members"];
        assert_eq!(*members, events.iter().map(|event| event[2]).sum::<i64>());
    }
}

#[test]
fn live_changes_cut_no_window_and_are_replayed() {
    let dir = Dir::new();
    let appliance = example_program("test-engines");
    let plugin = in_rust("declares = true").replace("4000", "20000");
    dir.write_live_graph(&[&plugin, &event_table("all", "['plugin']")]);
    let (mut readout, url) = dir.start_graph(&appliance);
    let simulator = dir.start(&format!("hw-sim --to {url} --workload sparse {UNTIL_STOPPED} {TRUTH}"));
    readout.wait_for("run 1 opened");
    for step in 0..12 {
        dir.run("readout ctl restart plugin");
        dir.run(&format!("readout ctl set plugin.replicas={}", 1 + step % 2));
    }
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    assert!(dir.event_rows("all.csv") == expected(&dir, Oracle { window_ns: 20_000, ..PAIRS }, &[]));
    dir.run(&format!("{appliance} replay {RUN}"));
    assert!(dir.read(&format!("{RUN}/replays/run-000001/all.csv")) == dir.read("all.csv"));
}

#[test]
fn the_hits_that_a_failure_loses_are_counted_and_a_replay_loses_the_same() {
    let body = "readout_batch batch = readout_open();
         while (readout_next(&batch)) {
             if (batch.from_ns > 20000000 && unlink(\"fail\") == 0) return 1;
             for (size_t i = 0; i < batch.hits.count; i++)
                 readout_add_event(&batch, batch.hits.time_ns[i], batch.hits.time_ns[i], 1, 1);
         }";
    for on_failure in ["restart", "shed"] {
        let dir = Dir::new();
        compile(&dir, body);
        dir.write("fail", "");
        let plugin = program("['./plugin']", &format!("gives = 'events', on_failure = '{on_failure}'"));
        dir.write_live_graph(&[&plugin, &event_table("all", "['plugin']")]);
        let (mut readout, url) = dir.start_graph("readout");
        dir.run(&format!("hw-sim --to {url} --workload sparse --frames 8000 {TRUTH}"));
        readout.wait_for("run 1 closed");
        stop(readout, 0).logged("`./plugin` has ended (exit status: 1)");
        let missed = dir.json("summary.json")["actors"]["plugin"]["missed"]["hits"].as_u64().unwrap();
        assert!(missed > 0);
        assert_eq!(dir.json("truth.json")["hits"], missed + dir.event_rows("all.csv").len() as u64);
        dir.start(&format!("readout replay {RUN} --run-programs")).exits_with_any(&[0, 3]);
        assert!(
            dir.event_rows(&format!("{RUN}/replays/run-000001/all.csv")) == dir.event_rows("all.csv"),
            "{on_failure}"
        );
    }
}

#[test]
fn a_program_that_gives_hits_sees_the_neighbours_of_each_if_it_has_a_window() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload sparse --frames 3000 {TRUTH}"));
    compile(
        &dir,
        "readout_batch batch = readout_open();
         while (readout_next(&batch))
             for (size_t i = 0; i < batch.hits.count; i++)
                 for (size_t j = 0; j < batch.hits.count; j++)
                     if (i != j && llabs(batch.hits.time_ns[i] - batch.hits.time_ns[j]) <= batch.window_ns)
                         batch.hits.keep[i] = 0;",
    );
    let singles = "actors.beam = { engine = 'acwec', inputs = ['plugin'], min_hits = 1 }";
    dir.write_file_graph(&[
        &program("['./plugin']", "window_ns = 4000"),
        singles,
        &event_table("all", "['beam']"),
    ]);
    dir.run(&format!("readout run graph.toml {SUMMARY}"));
    let mut times: Vec<_> = rows(&dir.text("truth.csv")).iter().map(|hit| hit[6]).collect();
    times.sort_unstable();
    let chains = times.chunk_by(|a, b| b - a <= 4000);
    let alone: Vec<_> = chains.filter(|chain| chain.len() == 1).map(|chain| chain[0]).collect();
    assert!(alone.len() > 1000 && dir.event_rows("all.csv").iter().map(|event| &event[0]).eq(&alone));
    assert_eq!(dir.assert_totals_match_truth()["hits"]["masked"], times.len() - alone.len());
}

#[test]
fn a_forced_cut_is_logged_and_an_engine_that_takes_events_has_no_window() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload busy --frames 150");
    dir.write_file_graph(&[&in_rust("declares = true"), &event_table("all", "['plugin']")]);
    let ended = dir.run(&format!("{} run graph.toml {SUMMARY}", example_program("test-engines")));
    ended.logged("plugin: its hits have no gap longer than `window_ns`");
    let cuts = dir.json("summary.json")["actors"]["plugin"]["forced_cuts"].as_u64().unwrap() as usize;
    let flagged = dir.event_rows("all.csv").iter().filter(|event| event[4] == 1).count();
    assert!(cuts >= 2 && (2 * cuts..=3 * cuts).contains(&flagged), "{cuts} cuts, {flagged} flagged");

    dir.write_file_graph(&[FINDER, &program("['./plugin']", "window_ns = 16").replace("'hits'", "'events'")]);
    dir.start("readout check graph.toml").exits(2).logged("only an engine that takes hits");
}
