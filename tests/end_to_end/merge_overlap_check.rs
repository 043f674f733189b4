//! `readout check` refuses a merge that would deliver the same data twice, and accepts one of disjoint
//! branches.

use crate::*;

/// A graph with branches of every kind. Each test case adds one actor that merges some of the branches.
const BRANCHES: &str = "[actors]
vtp = { engine = 'file-source', files = ['data'] }
alias = { engine = 'file-source', files = ['more', 'link'] }
other = { engine = 'file-source', files = ['other'] }
hits = { engine = 'fadc-decoder', inputs = ['vtp'] }
again = { engine = 'fadc-decoder', inputs = ['vtp'] }
aliased = { engine = 'fadc-decoder', inputs = ['alias'] }
others = { engine = 'fadc-decoder', inputs = ['other'] }
left = { engine = 'channel-map', inputs = ['hits'], channels = [
    { roc = 1, slot = 3, channel = 0, x = 0, y = 0 }] }
right = { engine = 'channel-map', inputs = ['again'], channels = [
    { roc = 1, slot = 3, channel = 1, x = 1, y = 0 }] }
whole = { engine = 'channel-map', inputs = ['hits'], channels = [
    { roc = 1, slot = 3, channel = 0, x = 0, y = 0 }, { roc = 1, slot = 3, channel = 1, x = 1, y = 0 }] }
loose = { engine = 'channel-map', inputs = ['hits'], on_failure = 'bypass', channels = [
    { roc = 1, slot = 3, channel = 1, x = 1, y = 0 }] }
low = { engine = 'process', inputs = ['hits'], takes = 'hits', command = ['low'] }
high = { engine = 'process', inputs = ['hits'], takes = 'hits', command = ['high'] }
plugin-left = { engine = 'process', inputs = ['left'], takes = 'hits', command = ['plugin'] }
beam = { engine = 'acwec', inputs = ['hits'] }
wide = { engine = 'acwec', inputs = ['hits'], window_ns = 40 }
kinds = { engine = 'classify', inputs = ['beam'], classes = [
    { state = 'big', min_hits = 6 }, { state = 'small' }] }
finer = { engine = 'classify', inputs = ['kinds'], classes = [{ state = 'huge', min_hits = 9 }] }
rival = { engine = 'classify', inputs = ['beam'], classes = [{ state = 'slow', min_span_ns = 9 }] }
marked = { engine = 'process', inputs = ['kinds'], takes = 'events', command = ['mark'], states = ['odd'] }
near = { engine = 'coincidence', inputs = ['beam', 'wide'] }
far = { engine = 'coincidence', inputs = ['beam', 'wide'], veto = true }
farther = { engine = 'coincidence', inputs = ['beam', 'wide'], veto = true, window_ns = 4 }
uv = { engine = 'uvfits-source', file = 'sky' }
same-uv = { engine = 'uvfits-source', file = './sky' }
q = { engine = 'uvfits-source', file = 'sky', stokes = 'Q' }
";

#[test]
fn every_way_of_merging_data_twice_is_refused_and_branches_that_are_apart_are_not() {
    const CERTAIN_DUPLICATES: &str = "would bring the same";
    const POSSIBLE_DUPLICATES: &str = "set `disjoint_inputs = true` on `last`";
    let dir = Dir::new();
    dir.write("data", "");
    std::os::unix::fs::symlink("data", dir.path("link")).unwrap();
    for (engine, inputs, refusal) in [
        ("acwec", "'hits', 'hits'", CERTAIN_DUPLICATES),
        ("acwec", "'hits', 'again'", CERTAIN_DUPLICATES),
        ("acwec", "'others', 'hits', 'aliased'", CERTAIN_DUPLICATES),
        ("acwec", "'hits', 'left'", CERTAIN_DUPLICATES),
        ("hit-histogram", "'left', 'right', 'whole'", CERTAIN_DUPLICATES),
        ("acwec", "'left', 'loose'", CERTAIN_DUPLICATES),
        ("fadc-decoder", "'vtp', 'alias'", CERTAIN_DUPLICATES),
        ("event-table", "'beam', 'kinds:big'", CERTAIN_DUPLICATES),
        ("histogram", "'kinds', 'rival'", CERTAIN_DUPLICATES),
        ("event-table", "'kinds:big', 'finer:big'", CERTAIN_DUPLICATES),
        ("event-table", "'near', 'beam'", CERTAIN_DUPLICATES),
        ("imager", "'uv', 'same-uv'", CERTAIN_DUPLICATES),
        ("dcrb-table", "'left', 'right'", "drift chamber hits"),
        ("acwec", "'low', 'high'", POSSIBLE_DUPLICATES),
        ("acwec", "'low', 'hits'", POSSIBLE_DUPLICATES),
        ("event-table", "'kinds:big', 'rival:slow'", POSSIBLE_DUPLICATES),
        ("event-table", "'kinds:big', 'finer:huge'", POSSIBLE_DUPLICATES),
        ("event-table", "'kinds:big', 'marked:small'", POSSIBLE_DUPLICATES),
        ("event-table", "'near', 'farther'", POSSIBLE_DUPLICATES),
        ("acwec", "'hits', 'others'", ""),
        ("acwec", "'left', 'right'", ""),
        ("acwec", "'plugin-left', 'right'", ""),
        ("event-table", "'beam', 'wide'", ""),
        ("event-table", "'kinds:big', 'kinds:small'", ""),
        ("event-table", "'kinds:big', 'finer:small'", ""),
        ("event-table", "'marked:odd', 'marked:big'", ""),
        ("event-table", "'near', 'far', 'wide'", ""),
        ("coincidence", "'beam', 'kinds'", ""),
        ("imager", "'uv', 'q'", ""),
    ] {
        for is_declared in [false, true] {
            let last = format!("engine = '{engine}', inputs = [{inputs}], disjoint_inputs = {is_declared}");
            dir.write("graph.toml", format!("{BRANCHES}last = {{ {last} }}"));
            let check = dir.start("readout check graph.toml");
            println!("{last}");
            if refusal.is_empty() || (refusal == POSSIBLE_DUPLICATES && is_declared) {
                check.exits(0);
            } else {
                check.exits(2).logged(refusal);
            }
        }
    }
}

#[test]
fn a_graph_that_splits_and_merges_sixty_times_is_still_checked() {
    let dir = Dir::new();
    let stage = |number: usize| {
        let inputs = format!("['s{0}:a', 's{0}:b', 's{0}:none']", number - 1);
        let inputs = if number == 1 { "['beam']" } else { &inputs };
        let classes = "[{ state = 'a', min_hits = 6 }, { state = 'b', min_hits = 5 }]";
        format!("actors.s{number} = {{ engine = 'classify', inputs = {inputs}, classes = {classes} }}\n")
    };
    let stages = String::from_iter((1..=60).map(stage));
    dir.write_file_graph(&[FINDER, &stages]);
    dir.run("readout check graph.toml");
    dir.write_file_graph(&[FINDER, &stages, &event_table("all", "['s60:a', 'beam']")]);
    dir.start("readout check graph.toml").exits(2).logged("the same events twice");
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn engines_that_are_declared_disjoint_merge_into_the_events_of_all_the_hits() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload medium --frames 300 {TRUTH}"));
    let keep = "batch.hits.keep = batch.hits.channel % 2 == rest";
    dir.write(
        "half.py",
        format!(
            "import readout\nrest = readout.param('rest', 0)\nfor batch in readout.batches():\n    {keep}\n"
        ),
    );
    let half = "engine = 'process', inputs = ['hits'], takes = 'hits', command = ['python3', 'half.py']";
    dir.write_file_graph(&[
        "actors.raw = { engine = 'recorder', inputs = ['vtp'] }",
        &format!("actors.even = {{ {half}, params.rest = 0 }}\nactors.odd = {{ {half}, params.rest = 1 }}"),
        "actors.beam = { engine = 'acwec', inputs = ['even', 'odd'], disjoint_inputs = true }",
        &event_table("all", "['beam']"),
    ]);
    dir.run("readout run graph.toml");
    let hits = Vec::from_iter(rows(&dir.text("truth.csv")).iter().map(|row| (row[6], row[5])));
    let expected = DEFAULT_ORACLE.events(&hits, &[]);
    assert!(expected.len() > 1000 && dir.event_rows("all.csv") == expected);

    // Imitate a run that an earlier release recorded, whose settings have no `disjoint_inputs`. Its replay
    // must be given that key with `--set`.
    let name = format!("{RUN}/manifest.json");
    let mut manifest = dir.json(&name);
    manifest["settings"]["actors"]["beam"].as_object_mut().unwrap().remove("disjoint_inputs").unwrap();
    dir.write(&name, manifest.to_string());
    let replay = format!("readout replay {RUN} --run-programs --into again");
    dir.start(&replay).exits(2).logged("disjoint_inputs");
    dir.run(&format!("{replay} --set beam.disjoint_inputs=true"));
    assert!(dir.event_rows("again/run-000001/all.csv") == dir.event_rows("all.csv"));
}
