//! Hits and events give the same tables after a topic, through stops and runs that are sent again.

use super::*;

const ANALYSIS: &str = "actors.found = { engine = 'acwec', inputs = 'hits' }
    actors.events = { engine = 'define', inputs = 'found', \
        columns = { mean = 'charge / hits', more = 'hits + 1' } }";

fn tables(prefix: &str) -> String {
    let table = |engine: &str| {
        format!(
            "actors.{engine} = {{ engine = '{engine}', inputs = 'events', path = '{prefix}-{engine}.csv' }}"
        )
    };
    ["event-table", "event-hit-table"].map(table).join("\n")
}

/// Sends the hits and the events of a file that lacks some frames, and writes their tables as `local-*`.
pub fn send_hits_and_events(cluster: &Cluster) {
    cluster.dir.run("hw-sim --to data --links 2 --hits 100 --frames 2000 --loss 0.05");
    let sinks = ["hits", "events"]
        .map(|data| cluster.actor(&format!("{data}-out"), "sink", data, &format!("inputs = '{data}'")));
    let hit_table = "actors.hit-table = { engine = 'hit-table', inputs = 'hits', path = 'hits.csv' }";
    cluster.dir.write_file_graph(&[ANALYSIS, &tables("local"), &sinks.join("\n"), hit_table]);
    cluster.dir.run("readout run graph.toml");
}

#[test]
fn hits_and_events_give_the_same_tables_after_a_topic() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    send_hits_and_events(&cluster);
    let hits = cluster.actor("hits", "source", "hits", "gives = 'hits', stop_at_end = true");
    cluster.start("hits", &[&hits, ANALYSIS, &tables("hits")]).exits(0);
    let events = |more: &str| {
        cluster.actor("events", "source", "events", &format!("gives = 'events', stop_at_end = true, {more}"))
    };
    let columns = "columns = { mean = 'real', more = 'integer' }";
    cluster.start("events", &[&events(columns), &tables("events")]).exits(0);
    assert!(dir.table("local-event-table.csv").len() > 1000);
    for (from, table) in
        [("hits", "event"), ("hits", "event-hit"), ("events", "event"), ("events", "event-hit")]
    {
        let [sent, received] = ["local", from].map(|prefix| dir.text(&format!("{prefix}-{table}-table.csv")));
        assert!(sent == received, "the {table} table from {from}");
    }
    let setting = "`columns = { mean = \"real\", more = \"integer\" }`";
    cluster.start("none", &[&events("group = 'none'")]).exits(0).logged(setting);
    cluster
        .start("wrong", &[&events("group = 'wrong', columns = { mean = 'integer' }")])
        .exits(1)
        .logged(setting);
}

/// Returns the messages with one name for all of their runs, as when a graph passes one run on twice.
fn as_one_run(mut messages: Vec<Stored>) -> Vec<Stored> {
    let find = |bytes: &[u8], text: &[u8]| bytes.windows(text.len()).position(|it| it == text).unwrap();
    for (_, _, bytes) in &mut messages {
        let name = find(bytes, br#""run":""#) + 7;
        let length = find(&bytes[name..], b",");
        bytes[name..][..length].copy_from_slice(format!("{:length$}", "one\"").as_bytes());
    }
    messages
}

#[test]
fn a_run_that_is_sent_again_in_other_batches_gives_each_row_and_count_once() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    let sinks = ["hits", "events"]
        .map(|data| cluster.actor(&format!("{data}-out"), "sink", data, &format!("inputs = '{data}'")));
    dir.run("hw-sim --to data --links 2 --hits 100 --frames 777 --loss 0.05");
    dir.write_file_graph(&[ANALYSIS, &sinks.join("\n")]);
    dir.run("readout run graph.toml");
    let before_kill = ["hits", "events"].map(|topic| cluster.messages(topic));
    std::fs::remove_file(dir.path("data")).unwrap();
    send_hits_and_events(&cluster);

    let settings = [("hits", "", ANALYSIS), ("events", "columns = { mean = 'real', more = 'integer' }", "")];
    for ((data, columns, analysis), first) in settings.into_iter().zip(before_kill) {
        let receive = |topic: &str, left_out: &[Stored]| {
            let mut messages = cluster.messages(data);
            messages.retain(|message| !left_out.contains(message));
            cluster.put(topic, &as_one_run(messages));
            let more = format!("gives = '{data}', stop_at_end = true, {columns}");
            let source = cluster.actor(data, "source", topic, &more);
            cluster.start(data, &[&source, analysis, &tables(data)]).exits(0);
            dir.json(&format!("{data}.json"))
        };
        let once = receive(&format!("{data}-once"), &first);
        let ends = &first[first.len() - PARTITIONS as usize..];
        let again = receive(&format!("{data}-again"), ends);
        assert!(cluster.count(data, data, "repeats") > 0);
        assert_eq!(again["hits"], once["hits"]);
        for table in ["event-table", "event-hit-table"] {
            let [sent, received] = ["local", data].map(|prefix| dir.text(&format!("{prefix}-{table}.csv")));
            assert!(sent == received, "the {table} from {data}");
        }
    }
}

#[test]
fn a_service_that_is_stopped_in_mid_run_goes_on_with_the_next_event() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    send_hits_and_events(&cluster);
    let messages = cluster.messages("events");
    let source = cluster.actor("events", "source", "later", "gives = 'events'");
    let ids = |name: &str| Vec::from_iter(dir.table(name).iter().map(|row| row.integer("event")));
    let lines = || cluster.count_lines("later-event-table.csv");
    cluster.put("later", &messages[..4]);
    let service = cluster.start("later", &[&source, &tables("later")]);
    eventually("some events have come", || lines() > 1);
    stop(service, 0);
    let all = ids("local-event-table.csv");
    assert!(lines() < all.len());

    cluster.put("later", &messages[4..]);
    let service = cluster.start("later", &[&source, &tables("later")]);
    eventually("all events have come", || lines() > all.len());
    stop(service, 0);
    assert_eq!(ids("later-event-table.csv"), all);
}

#[test]
fn events_that_a_stop_has_cut_are_flagged() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    dir.run("hw-sim --to data --links 2 --hits 100 --frames 2000");
    dir.write_file_graph(&[&cluster.actor("out", "sink", "hits", "inputs = 'hits'")]);
    dir.run("readout run graph.toml");
    let messages = cluster.messages("hits");
    let graph = [
        &cluster.actor("hits", "source", "later", "gives = 'hits'"),
        "actors.found = { engine = 'acwec', inputs = 'hits', window_ns = 30000, min_hits = 1 }",
        "actors.table = { engine = 'event-table', inputs = 'found', path = 'events.csv' }",
    ];
    let mut rows = Vec::new();
    for part in [&messages[..4], &messages[4..]] {
        cluster.put("later", part);
        let service = cluster.start("later", &graph);
        eventually("some events have come", || cluster.count_lines("events.csv") > rows.len() + 1);
        stop(service, 0);
        let before = rows.len();
        rows = Vec::from_iter(dir.table("events.csv").iter().map(|row| row.integer("flags") & 2 != 0));
        assert!(rows[if before == 0 { rows.len() - 1 } else { before }]);
    }
    assert!(rows.iter().filter(|&&is_flagged| is_flagged).count() <= 6);
}

#[test]
fn a_graph_between_two_topics_that_is_killed_or_stopped_in_its_second_run_changes_no_event() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    send_hits_and_events(&cluster);
    let first = cluster.messages("hits");
    dir.run("readout run graph.toml");
    let mut second = cluster.messages("hits");
    second.retain(|message| !first.contains(message));
    let local = dir.text("local-event-table.csv");
    let second_rows = local.lines().skip(1).map(|row| format!("{},2\n", row.strip_suffix(",1").unwrap()));
    let expected = local.clone() + &String::from_iter(second_rows);

    for (is_job, is_killed) in [(false, true), (false, false), (true, true), (true, false)] {
        let [from, to] = ["from", "to"].map(|name| format!("{name}-{is_job}-{is_killed}"));
        let more = "gives = 'events', columns = { mean = 'real', more = 'integer' }";
        let last = cluster.start("last", &[&cluster.actor("events", "source", &to, more), &tables(&to)]);
        let source =
            cluster.actor("hits", "source", &from, &format!("gives = 'hits', stop_at_end = {is_job}"));
        let sink = cluster.actor("out", "sink", &to, "inputs = 'events'");
        let table = format!("{to}-event-table.csv");

        cluster.put(&from, &[&first, &second[..8]].concat());
        let between = cluster.start("between", &[&source, ANALYSIS, &sink]);
        eventually("the second run has begun", || cluster.count_lines(&table) > local.lines().count());
        if is_killed {
            drop(between);
        } else {
            stop(between, 0);
        }
        cluster.put(&from, &second[8..]);
        let _between = cluster.start("between", &[&source, ANALYSIS, &sink]);
        eventually("all events have come", || cluster.count_lines(&table) >= expected.lines().count());
        stop(last, 0);
        assert!(dir.text(&table) == expected, "{table}");
    }
}

#[test]
fn a_job_that_is_stopped_takes_its_run_again_and_one_with_no_run_leaves_its_table() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    send_hits_and_events(&cluster);
    let messages = cluster.messages("events");
    let source = cluster.actor("events", "source", "later", "gives = 'events', stop_at_end = true");
    let start = || cluster.start("later", &[&source, &tables("later")]);
    let ids = |name: &str| Vec::from_iter(dir.table(name).iter().map(|row| row.integer("event")));
    cluster.put("later", &messages[..4]);
    let job = start();
    eventually("some events have come", || cluster.count_lines("later-event-table.csv") > 1);
    stop(job, 0).logged("stopped before the end");
    cluster.put("later", &messages[4..]);
    start().exits(0);
    assert_eq!(ids("later-event-table.csv"), ids("local-event-table.csv"));

    let mut job = start();
    job.wait_for("give a new `group`");
    stop(job, 3).logged("is left as it was");
    assert_eq!(ids("later-event-table.csv"), ids("local-event-table.csv"));
}
