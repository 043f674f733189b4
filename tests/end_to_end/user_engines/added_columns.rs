//! Users' engines that read and add columns, and make events that own some of another event's hits.

use super::*;

/// After each event, the engines add one that owns the event's hits of 2,000 counts or more, if it has any.
const PYTHON: &str = "
import numpy as np, readout
for batch in readout.batches():
    events, hits = batch.events, batch.hits
    events['half'] = events['twice'] / 4
    large = hits.charge >= 2000
    parents, child = np.unique(hits.event[large], return_inverse=True)
    rows = batch.add_events(events.start_ns[parents], events.end_ns[parents], origin=events['twice'][parents])
    hits.event[large] = rows[child]
";

const C: &str = r#"
    readout_batch batch = readout_open();
    while (readout_next(&batch)) {
        int64_t *twice = readout_integer_column(&batch, "twice");
        int64_t *origin = readout_integer_column(&batch, "origin");
        double *half = readout_real_column(&batch, "half");
        for (size_t row = 0; row < batch.events.count; row++) half[row] = (double)twice[row] / 4;
        int32_t last = -1, child = -1;
        for (size_t hit = 0; hit < batch.hits.count; hit++) {
            int32_t parent = batch.hits.event[hit];
            if (batch.hits.charge[hit] < 2000) continue;
            if (parent != last) {
                int64_t start_ns = batch.events.start_ns[parent], end_ns = batch.events.end_ns[parent];
                child = (int32_t)readout_add_event(&batch, start_ns, end_ns, 0, 0);
                origin[child] = twice[last = parent];
            }
            batch.hits.event[hit] = child;
        }
    }"#;

/// Runs an engine with these settings between two `define`s, and checks its tables and a histogram.
fn assert_splits_events(dir: &Dir, program: &str, engine: &str) {
    dir.write_file_graph(&[
        FINDER,
        "actors.given = { engine = 'define', inputs = ['beam'], columns.twice = '2 * charge' }",
        &format!("actors.user = {{ inputs = ['given'], {engine} }}"),
        "actors.made = { engine = 'define', inputs = ['user'], keep = 'origin > 0', \
         columns.least = 'hits_min(charge)' }",
        "actors.copies = { engine = 'define', inputs = ['user'], keep = 'is_missing(origin)' }",
        "actors.origins = { engine = 'histogram', inputs = ['user'], x = 'origin', bins = 1, max = 1e9 }",
        "actors.members = { engine = 'event-hit-table', inputs = ['beam'], path = 'members.csv' }",
        "actors.owned = { engine = 'event-hit-table', inputs = ['made'], path = 'owned.csv' }",
        &event_table("before", "['beam']"),
        &event_table("after", "['copies']"),
        &event_table("new", "['made']"),
    ]);
    dir.run(&format!("{program} run graph.toml"));
    let before = dir.table("before.csv");
    let after = dir.table("after.csv");
    assert!(before.len() > 1000 && before.len() == after.len());
    for (before, after) in before.iter().zip(&after) {
        assert_eq!(after.integer("event"), before.integer("event"));
        assert_eq!([after.real("twice") / 2.0, after.real("half") * 2.0], [before.real("charge"); 2]);
    }
    let members = rows(&dir.text("members.csv"));
    let large = Vec::from_iter(members.into_iter().filter(|hit| hit[5] >= 2000 && hit[7] >= 0));
    let expected = large.chunk_by(|a, b| a[7] == b[7]).map(|hits| {
        let charges = hits.iter().map(|hit| hit[5]);
        let origin = 2 * before[hits[0][7] as usize].integer("charge");
        [hits.len() as i64, charges.clone().sum(), charges.min().unwrap(), origin]
    });
    let made = dir.table("new.csv");
    assert!(
        made.iter().map(|row| ["hits", "charge", "least", "origin"].map(|it| row.integer(it))).eq(expected)
    );
    assert!(made.iter().all(|row| row.optional::<f64>("half").is_none()));
    assert!(hit_rows(&dir.text("owned.csv")).iter().eq(large.iter().map(|hit| &hit[..7])));
    assert_eq!(dir.table(&format!("{RUN}/origins.csv"))[0].integer("count"), made.len() as i64);
}

fn process_engine(command: &str) -> String {
    format!(
        "engine = 'process', command = {command}, takes = 'events', members = true, adds_events = true, \
         columns = {{ half = 'real', origin = 'integer' }}"
    )
}

#[test]
fn a_rust_engine_adds_columns_and_events_that_own_hits() {
    let program = example_program("test-engines");
    assert_splits_events(&with_data().0, &program, "engine = 'large-hits', replicas = 2");
}

#[test]
fn a_c_engine_adds_columns_and_events_that_own_hits() {
    let (dir, _) = with_data();
    compile(&dir, C);
    assert_splits_events(&dir, "readout", &process_engine("['./plugin']"));
}

#[test]
#[ignore = "needs the SDK, which scripts/test prepares"]
fn a_python_engine_adds_columns_and_events_that_own_hits() {
    let (dir, _) = with_data();
    dir.write("split.py", PYTHON);
    assert_splits_events(&dir, "readout", &process_engine("['python3', 'split.py']"));
}
