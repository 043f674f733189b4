//! Added columns, and events that own their hits, on their way through the fleet.

use super::*;
use crate::trigger_live::TRIGGER;

#[test]
#[ignore = "needs NATS"]
fn triggers_become_islands_with_columns_as_they_do_on_one_machine() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let _workers = ["islands", "define"].map(|engine| dir.worker(&nats.url, &format!("--engines {engine}")));
    dir.run("hw-sim --to data --workload medium --frames 1500 --loss 0.01");
    let slots = (3..=10).chain(13..=20);
    let rows =
        slots.flat_map(|slot| (0..16).map(move |channel| format!("1,{slot},{channel},{channel},{slot}\n")));
    dir.write("map.csv", "roc,slot,channel,x,y\n".to_owned() + &String::from_iter(rows));
    let islands = "engine = 'islands', neighbour_distance = 4";
    let define =
        "engine = 'define', keep = 'hits > 1', columns.lag_ns = 'hits_min(time_ns, x > 7) - trigger_ns'";
    let automaton = format!(
        "{{ application = 'test', states = ['triggers', 'islands', 'done'], start = 'triggers',
            final = 'done',
            columns = {{ trigger_ns = 'integer', line_both = 'integer', line_loose = 'integer' }},
            escort = 'members', detector.file = 'map.csv',
            functions = {{ split = {{ {islands} }}, cut = {{ {define} }} }},
            transitions = [{{ from = 'triggers', by = 'split', to = 'islands' }},
                           {{ from = 'islands', by = 'cut', to = 'done' }}] }}"
    );
    dir.write_file_graph(&[
        "actors.map = { engine = 'channel-map', inputs = ['hits'], file = 'map.csv' }",
        &TRIGGER.replace("'hits'", "'map'"),
        &format!("actors.split = {{ inputs = ['trig'], {islands} }}"),
        &format!("actors.cut = {{ inputs = ['split'], {define} }}"),
        &bridges(&nats.url, "trig", &automaton, ""),
        &event_table("local", "['cut']"),
        &event_table("fleet", "['back']"),
        "actors.local-hits = { engine = 'event-hit-table', inputs = ['cut'], path = 'local-hits.csv' }",
        "actors.fleet-hits = { engine = 'event-hit-table', inputs = ['back'], path = 'fleet-hits.csv' }",
    ]);
    dir.run("readout run graph.toml");
    assert!(dir.table("fleet.csv").iter().any(|row| row.optional::<i64>("lag_ns").is_none()));
    dir.assert_same_table("local.csv", "fleet.csv");
    dir.assert_same_table("local-hits.csv", "fleet-hits.csv");
}
