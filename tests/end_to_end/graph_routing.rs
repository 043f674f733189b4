//! Graphs that route events by state, merge and join branches, use replicas and fill histograms.

use crate::*;

const CLASSES: &str = "actors.kinds = { engine = 'classify', inputs = ['beam'], classes = [
    { state = 'big', min_charge = 12000 }, { state = 'slow', min_span_ns = 12 }] }";

#[test]
fn events_are_routed_by_state_and_merge_again_in_time_order() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload medium --frames 700 {TRUTH}"));
    dir.write_file_graph(&[
        FINDER,
        CLASSES,
        &event_table("all", "['beam']"),
        &event_table("big", "['kinds:big']"),
        &event_table("slow", "['kinds:slow']"),
        &event_table("merged", "['kinds:none', 'kinds:slow', 'kinds:big']"),
    ]);
    dir.run(&format!("readout run graph.toml {SUMMARY}"));
    dir.assert_events_match_truth(&dir.text("all.csv"), DEFAULT_ORACLE, &[]);
    let all = dir.event_rows("all.csv");
    let class = |&[start, end, _, charge, _]: &[i64; 5]| match () {
        () if charge >= 12_000 => "big",
        () if end - start >= 12 => "slow",
        () => "none",
    };
    let classed: Vec<_> = all.iter().map(|event| (*event, class(event).to_owned())).collect();
    assert!(dir.events_with_states("merged.csv") == classed);
    for state in ["big", "slow"] {
        let routed = dir.events_with_states(&format!("{state}.csv"));
        assert!(
            !routed.is_empty() && routed.iter().eq(classed.iter().filter(|event| event.1 == state)),
            "{state}"
        );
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
    dir.write_file_graph(&[
        "actors.other = { engine = 'file-source', files = ['other'] }",
        "actors.more = { engine = 'fadc-decoder', inputs = ['other'] }",
        "actors.beam = { engine = 'acwec', inputs = ['hits', 'more'] }",
        &event_table("all", "['beam']"),
    ]);
    dir.run("readout run graph.toml");
    let expected = DEFAULT_ORACLE.events(&hits, &[]);
    assert!(expected.len() > 1000 && dir.event_rows("all.csv") == expected);
}

#[test]
fn a_coincidence_and_its_veto_divide_the_events_as_a_plain_search_does() {
    let dir = Dir::new();
    dir.run("hw-sim --to data --workload medium --frames 1000 --loss 0.01");
    dir.write_file_graph(&[
        FINDER,
        "actors.tight = { engine = 'acwec', inputs = ['hits'], min_hits = 5, window_ns = 8, \
         mode = 'density' }",
        "actors.both = { engine = 'coincidence', inputs = ['beam', 'tight'], window_ns = 900 }",
        "actors.veto = { engine = 'coincidence', inputs = ['beam', 'tight'], window_ns = 900, veto = true }",
        &event_table("first", "['beam']"),
        &event_table("second", "['tight']"),
        &event_table("near", "['both']"),
        &event_table("far", "['veto']"),
    ]);
    dir.run("readout run graph.toml");
    let second = dir.event_rows("second.csv");
    let (near, far): (Vec<_>, Vec<_>) = dir.event_rows("first.csv").into_iter().partition(|event| {
        let next = second.partition_point(|other| other[0] < event[0] - 900);
        second.get(next).is_some_and(|other| other[0] <= event[0] + 900)
    });
    assert!(near.len() > 100 && far.len() > 100);
    assert!(dir.event_rows("near.csv") == near);
    // An event that has passed the veto is flagged if the vetoing stream has a gap within the window.
    let passed = dir.event_rows("far.csv");
    assert!(passed.iter().map(|event| &event[..4]).eq(far.iter().map(|event| &event[..4])));
    let newly_flagged = Vec::from_iter(passed.iter().zip(&far).filter(|(passed, first)| passed != first));
    assert!(!newly_flagged.is_empty());
    for (passed, first) in newly_flagged {
        let from_edge_ns = (passed[0] + 1000).rem_euclid(65_536);
        assert!(passed[4] == 2 && first[4] == 0 && from_edge_ns < 2000, "{passed:?}");
    }
}

#[test]
fn three_replicas_share_the_work_and_give_the_same_tables_as_one() {
    let dir = Dir::new();
    let appliance = std::path::Path::new(process::READOUT).with_file_name("examples/test-engines");
    for (workload, oracle) in [
        ("medium --frames 3000", DEFAULT_ORACLE),
        ("busy --frames 400", Oracle { density: true, window_ns: 24, min_hits: 6, ..DEFAULT_ORACLE }),
        // A window this wide leaves few gaps at which one replica can take over from another.
        ("medium --frames 1000", Oracle { density: true, window_ns: 1500, min_hits: 8, max_span_ns: 50_000 }),
    ] {
        dir.run(&format!("hw-sim --to data --workload {workload} --loss 0.02 --runs 2 {TRUTH}"));
        let Oracle { min_hits, window_ns, max_span_ns, .. } = oracle;
        let mode = if oracle.density { "density" } else { "window" };
        let limits = format!("min_hits = {min_hits}, window_ns = {window_ns}, max_span_ns = {max_span_ns}");
        let rules = format!("mode = '{mode}', {limits}");
        let [one, several] = [1, 3].map(|count| {
            let replicas = format!("replicas = {count}");
            dir.write_file_graph(&[
                &format!("actors.more = {{ engine = 'fadc-decoder', inputs = ['vtp'], {replicas} }}"),
                &format!("actors.beam = {{ engine = 'acwec', inputs = ['more'], {replicas}, {rules} }}"),
                &CLASSES.replace("classes", &format!("{replicas}, classes")),
                &format!("actors.probe = {{ engine = 'replica-probe', inputs = ['beam'], {replicas} }}"),
                &event_table("all", "['kinds']"),
                "actors.members = { engine = 'event-hit-table', inputs = ['beam'], path = 'members.csv' }",
            ]);
            dir.run(&format!("{} run graph.toml {SUMMARY}", appliance.display()));
            let summary = dir.assert_totals_match_truth();
            assert!(summary["events"]["found"].as_u64() > Some(1000));
            // Check that every replica was given work, because the tables would also be equal if `replicas`
            // had no effect.
            assert_eq!(summary["actors"]["probe"]["own"]["replicas_used"], count);
            (dir.read("all.csv"), dir.read("members.csv"), summary["hits"].clone(), summary["events"].clone())
        });
        assert!(one == several, "{rules}");

        // Split the sent hits into the two runs at the point where the frame numbers start again. The events'
        // flags are not compared, since they depend on which frames were lost.
        let sent = rows(&dir.text("truth.csv"));
        let mut expected = Vec::new();
        for run in sent.chunk_by(|earlier, later| earlier[0] <= later[0]) {
            let hits: Vec<_> = run.iter().map(|hit| (hit[6], hit[5])).collect();
            expected.extend(oracle.events(&hits, &[]));
        }
        let found = dir.event_rows("all.csv");
        assert!(
            found.iter().map(|event| &event[..4]).eq(expected.iter().map(|event| &event[..4])),
            "{rules}"
        );
    }
}

#[test]
fn histograms_hold_the_charges_that_were_sent() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload medium --frames 300 {TRUTH}"));
    let spectra =
        "actors.spectra = { engine = 'hit-histogram', inputs = ['hits'], bins = 4, min = 1000, max = 5000 }";
    dir.write_file_graph(&[spectra]);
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
    assert!(expected.len() > 100);
    let text = dir.text(&format!("{RUN}/spectra.csv"));
    let bins = text.lines().skip(1).map(|line| line.rsplit_once(',').unwrap());
    assert!(expected == bins.map(|(bin, count)| (bin.to_owned(), count.parse().unwrap())).collect());
}
