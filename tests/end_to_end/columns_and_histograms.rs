//! Histograms of expressions, and the messages for mistakes in expressions.

use std::collections::BTreeMap;

use crate::*;

#[test]
fn a_weighted_histogram_of_two_expressions_has_every_event_in_its_bin() {
    let dir = Dir::new();
    dir.run(&format!("hw-sim --to data --workload medium --frames 400 {TRUTH}"));
    dir.write_file_graph(&[
        FINDER,
        "actors.more = { engine = 'define', inputs = ['beam'], \
         columns.top = 'hits_max(charge, channel < 3)' }",
        "actors.both = { engine = 'histogram', inputs = ['more'], x = 'top', bins = 3, min = 500, \
         max = 3500, y = 'span_ns / 4', y_bins = 2, y_min = 1, y_max = 3, weight = 'hits - 0.5' }",
        "actors.phase = { engine = 'hit-histogram', inputs = ['hits'], x = 'time_ns % 16', \
         bins = 4, max = 16 }",
        &event_table("all", "['more']"),
    ]);
    dir.run("readout run graph.toml");
    let edges = |value: f64, edges: &[f64]| {
        let all = [&[f64::NEG_INFINITY], edges, &[f64::INFINITY]].concat();
        let bin = all.windows(2).find(|bin| bin[0] <= value && value < bin[1]).unwrap();
        format!("{},{}", bin[0], bin[1])
    };
    let events = dir.table("all.csv");
    let mut sums = BTreeMap::<_, f64>::new();
    for (event, top) in events.iter().filter_map(|event| Some((event, event.optional("top")?))) {
        let ticks = (event.real("end_ns") - event.real("start_ns")) / 4.0;
        let bin = (edges(top, &[500.0, 1500.0, 2500.0, 3500.0]), edges(ticks, &[1.0, 2.0, 3.0]));
        *sums.entry(bin).or_default() += event.real("hits") - 0.5;
    }
    assert!(sums.len() > 15 && events.iter().any(|event| event.optional::<i64>("top").is_none()));
    let expected = sums.iter().map(|((x, y), sum)| format!("both,{x},{sum},{y}"));
    let heading = "spectrum,low,high,count,y_low,y_high".to_owned();
    assert_eq!(
        std::collections::BTreeSet::from_iter(
            dir.text(&format!("{RUN}/both.csv")).lines().map(str::to_owned)
        ),
        expected.chain([heading]).collect()
    );

    let hits = rows(&dir.text("truth.csv"));
    let in_phase = |phase| hits.iter().filter(|hit| hit[6] % 16 == phase).count() as i64;
    let counts = dir.table(&format!("{RUN}/phase.csv"));
    assert!(counts.iter().map(|bin| bin.integer("count")).eq([0, 4, 8, 12].map(in_phase)));
}

#[test]
fn check_shows_the_place_of_a_mistake_and_the_nearest_name() {
    let dir = Dir::new();
    dir.write("data", "");
    let deep = format!("{}1{}", "(".repeat(40), ")".repeat(40));
    for (settings, message) in [
        ("keep = 'hits > 2 and chrage > 5'", "did you mean `charge`?"),
        ("keep = 'hits > 2 and'", "at the end: expected a name"),
        ("keep = 'hits = 2'", "`==`"),
        ("columns.a = 'sqr(hits)'", "did you mean `sqrt`?"),
        ("columns = { a = 'b + 1', b = 'a + 1' }", "in a circle"),
        ("columns.a = 'hits_min(channel == 3, time_ns)'", "the value comes first"),
        ("columns.hits = '1'", "`hits`"),
        ("columns.a = 'hits_sum(energy_gev)'", "channel-map"),
        (&format!("keep = '{deep}'"), "32"),
        (&format!("keep = '{}1'", "1 + ".repeat(300)), "1000"),
    ] {
        let define = format!("actors.more = {{ engine = 'define', inputs = ['beam'], {settings} }}");
        dir.write_file_graph(&[FINDER, &define]);
        dir.start("readout check graph.toml").exits(2).logged_line_number(4).logged(message);
    }
}
