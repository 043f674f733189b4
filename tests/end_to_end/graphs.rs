//! Routing, merging, joining and replicas.

use crate::*;

const CLASSES: &str = "actors.kinds = { engine = 'classify', inputs = ['beam'], classes = [
    { state = 'big', min_charge = 12000 }, { state = 'slow', min_span_ns = 12 }] }";

#[test]
fn events_are_routed_by_state_and_merge_again_in_time_order() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload medium --frames 700 {TRUTH}"));
    dir.file_graph(&[
        FINDER,
        CLASSES,
        &table("all", "['beam']"),
        &table("big", "['kinds:big']"),
        &table("slow", "['kinds:slow']"),
        &table("merged", "['kinds:none', 'kinds:slow', 'kinds:big']"),
    ]);
    dir.run(&format!("readout run graph.toml {SUMMARY}"));
    dir.got_every_event(&dir.text("all.csv"), WINDOW, &[]);
    let all = dir.numbers("all.csv");
    let class = |&[start, end, _, charge, _]: &[i64; 5]| match () {
        () if charge >= 12_000 => "big",
        () if end - start >= 12 => "slow",
        () => "none",
    };
    let classed: Vec<_> = all.iter().map(|event| (*event, class(event).to_owned())).collect();
    assert!(dir.events("merged.csv") == classed);
    for state in ["big", "slow"] {
        let own = dir.events(&format!("{state}.csv"));
        assert!(!own.is_empty() && own.iter().eq(classed.iter().filter(|event| event.1 == state)), "{state}");
    }
}

#[test]
fn the_hits_of_two_sources_merge_into_the_events_of_both() {
    let dir = Dir::new();
    let mut hits = Vec::new();
    for (file, more) in [("data", "--seed 1"), ("other", "--seed 2 --crates 2")] {
        dir.run(&format!("hw-sim --to {file} --hits 2000 --frames 300 {more} {TRUTH}"));
        hits.extend(rows(&dir.text("truth.csv")).iter().map(|row| (row[6], row[5])));
    }
    dir.file_graph(&[
        "actors.other = { engine = 'file-source', files = ['other'] }",
        "actors.more = { engine = 'fadc-decoder', inputs = ['other'] }",
        "actors.beam = { engine = 'acwec', inputs = ['hits', 'more'] }",
        &table("all", "['beam']"),
    ]);
    dir.run("readout run graph.toml");
    assert!(dir.numbers("all.csv") == WINDOW.events(&hits, &[]));
}

#[test]
fn a_coincidence_and_its_veto_part_the_events_as_a_plain_search_does() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 1000 --loss 0.01");
    dir.file_graph(&[
        FINDER,
        "actors.tight = { engine = 'acwec', inputs = ['hits'], min_hits = 5, window_ns = 8, mode = 'density' }",
        "actors.both = { engine = 'coincidence', inputs = ['beam', 'tight'], window_ns = 900 }",
        "actors.veto = { engine = 'coincidence', inputs = ['beam', 'tight'], window_ns = 900, veto = true }",
        &table("first", "['beam']"),
        &table("second", "['tight']"),
        &table("near", "['both']"),
        &table("far", "['veto']"),
    ]);
    dir.run("readout run graph.toml");
    let second = dir.numbers("second.csv");
    let (near, far): (Vec<_>, Vec<_>) = dir.numbers("first.csv").into_iter().partition(|event| {
        let next = second.partition_point(|other| other[0] < event[0] - 900);
        second.get(next).is_some_and(|other| other[0] <= event[0] + 900)
    });
    assert!(near.len() > 100 && far.len() > 100);
    assert!(dir.numbers("near.csv") == near && dir.numbers("far.csv") == far);
}

#[test]
fn replicas_give_the_tables_of_one() {
    let dir = Dir::new();
    // The wide window leaves few gaps to cut at.
    for (workload, rules) in [
        ("medium --frames 3000", "mode = 'window'"),
        ("busy --frames 400", "mode = 'density', window_ns = 24, min_hits = 6"),
        ("medium --frames 1000", "mode = 'density', window_ns = 1500, min_hits = 8, max_span_ns = 50000"),
    ] {
        dir.run(&format!("hw-sim --to data --workload {workload} --loss 0.02 --runs 2"));
        let [one, several] = [1, 3].map(|replicas| {
            dir.file_graph(&[
                &format!(
                    "actors.more = {{ engine = 'fadc-decoder', inputs = ['vtp'], replicas = {replicas} }}"
                ),
                &format!(
                    "actors.beam = {{ engine = 'acwec', inputs = ['more'], replicas = {replicas}, {rules} }}"
                ),
                &CLASSES.replace("classes", &format!("replicas = {replicas}, classes")),
                &table("all", "['kinds']"),
                "actors.members = { engine = 'event-hit-table', inputs = ['beam'], path = 'members.csv' }",
            ]);
            dir.run(&format!("readout run graph.toml {SUMMARY}"));
            let summary = dir.json("summary.json");
            assert!(summary["events"]["found"].as_u64() > Some(1000));
            (dir.read("all.csv"), dir.read("members.csv"), summary["hits"].clone(), summary["events"].clone())
        });
        assert!(one == several, "{rules}");
    }
}

#[test]
fn histograms_hold_the_charges_that_were_sent() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload medium --frames 300 {TRUTH}"));
    let spectra =
        "actors.spectra = { engine = 'hit-histogram', inputs = ['hits'], bins = 4, min = 1000, max = 5000 }";
    dir.file_graph(&[spectra]);
    dir.run("readout run graph.toml");
    let mut expected = std::collections::BTreeMap::<_, u64>::new();
    for hit in rows(&dir.text("truth.csv")) {
        let edges = match hit[5] / 1000 * 1000 {
            0 => "-inf,1000".to_owned(),
            5000.. => "5000,inf".to_owned(),
            low => format!("{low},{}", low + 1000),
        };
        *expected.entry(format!("{}-{}-{},{edges}", hit[1], hit[3], hit[4])).or_default() += 1;
    }
    let text = dir.text(&format!("{RUN}/spectra.csv"));
    let bins = text.lines().skip(1).map(|line| line.rsplit_once(',').unwrap());
    assert!(expected == bins.map(|(bin, count)| (bin.to_owned(), count.parse().unwrap())).collect());
}
