//! Other programs can read our messages.

use super::hits_and_events::send_hits_and_events;
use super::*;

#[test]
#[ignore = "needs kcat"]
fn kcat_and_pyarrow_read_the_messages_without_us() {
    let cluster = Cluster::with_observation();
    let dir = &cluster.dir;
    let read = |topic: &str, column: &str| {
        let script = format!("{CHECKOUT}/tests/support/sum_topic_column.py");
        dir.run(&format!("python3 {script} {} {topic} {column}", cluster.mock.bootstrap_servers())).out
    };
    cluster.start_sending("uv", "").exits(0);
    let telescope = Telescope { times: 200, channels: 8, by_baseline: false };
    let weight: f64 = telescope.visibilities().map(|visibility| f64::from(visibility.weight)).sum();
    assert_eq!(read("uv", "weight"), format!("visibilities 72000 {weight}\n"));

    std::fs::remove_file(dir.path("data")).unwrap();
    send_hits_and_events(&cluster);
    for (topic, table) in [("hits", "hits.csv"), ("events", "local-event-table.csv")] {
        let rows = dir.table(table);
        let charge: i64 = rows.iter().map(|row| row.integer("charge")).sum();
        assert_eq!(read(topic, "charge"), format!("{topic} {} {charge}\n", rows.len()));
    }
}
