//! Events keep their ids through a fleet, no data arrives twice, and packets of format version 1 are still
//! read.

use super::*;
use crate::event_ids::{SERIES, columns, members};

const CLASSES: &str = "[{ state = 'big', min_charge = 12000 }, { state = 'small' }]";

impl Dir {
    /// Writes the automaton sort.toml, which finds events and sorts them into the final states `big` and
    /// `small`.
    pub(super) fn write_sorting_automaton(&self) {
        let automaton = format!(
            "application = 'test'\nstates = ['hits', 'events', 'big', 'small']\nstart = 'hits'
             final = ['big', 'small']
             functions = {{ find.engine = 'acwec', sort = {{ engine = 'classify', classes = {CLASSES} }} }}
             transitions = [{{ from = 'hits', by = 'find', to = 'events' }},
                            {{ from = 'events', by = 'sort', to = ['big', 'small'] }}]"
        );
        self.write("sort.toml", automaton);
    }

    /// Sends the hits of the file `data` to the fleet, for the automaton sort.toml. For comparison, it also
    /// finds their events locally, and writes those to local.csv.
    pub(super) fn send_to_be_sorted(&self, url: &str) {
        let both = bridges(url, "hits", "'sort.toml'", "");
        self.write_file_graph(&[FINDER, &event_table("local", "['beam']"), both.lines().next().unwrap()]);
        self.run("readout run graph.toml");
    }

    /// Starts a separate graph that receives the events of one final state, and writes them to STATE.csv.
    pub(super) fn receive_sorted(&self, url: &str, state: &str) -> Process {
        let graph = [sorted_source(url, state), event_table(state, &format!("['from-{state}']"))].join("\n");
        self.write(&format!("{state}.toml"), graph);
        self.start(&format!("readout run {state}.toml --summary {state}.json"))
    }
}

fn sorted_source(url: &str, state: &str) -> String {
    let keys = format!("nats = '{url}', automaton = 'sort.toml', state = '{state}', stop_at_end = true");
    format!("actors.from-{state} = {{ engine = 'fleet-source', {keys} }}")
}

#[test]
#[ignore = "needs NATS"]
fn the_receivers_of_different_states_give_the_ids_of_one_machine() {
    let dir = Dir::new();
    dir.write("small.conf", "max_payload: 262144");
    let nats = dir.nats("-c small.conf");
    let _workers = [(); 2].map(|()| dir.worker(&nats.url, ""));
    dir.run("hw-sim --to data --workload medium --frames 1000 --runs 2");
    dir.write_sorting_automaton();
    dir.send_to_be_sorted(&nats.url);
    for receiver in ["big", "small"].map(|state| dir.receive_sorted(&nats.url, state)) {
        receiver.exits(0);
    }
    let mut both = dir.events_by_id("big.csv");
    both.extend(dir.events_by_id("small.csv"));
    assert!(both == dir.events_by_id("local.csv"));

    // Now receive both states in one graph, and merge them with the events of a local finder.
    dir.send_to_be_sorted(&nats.url);
    let sources = ["big", "small"].map(|state| sorted_source(&nats.url, state)).join("\n");
    let first = FINDER.replace("inputs", "event_series = 0, inputs");
    dir.write_file_graph(&[&first, &sources, &event_table("merged", "['beam', 'from-big', 'from-small']")]);
    dir.run("readout run graph.toml");
    both.extend(dir.events_by_id("local.csv").into_iter().map(|(id, event)| (SERIES + id, event)));
    assert!(both == dir.events_by_id("merged.csv"));
}

#[test]
#[ignore = "needs NATS"]
fn events_that_are_sent_come_back_with_their_ids() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let _worker = dir.worker(&nats.url, "");
    dir.run("hw-sim --to data --workload medium --frames 500");
    let automaton = "{ application = 'test', states = ['in', 'long'], start = 'in', final = 'long', \
        functions.sort = { engine = 'classify', classes = [{ state = 'long', min_span_ns = 12 }] }, \
        transitions = [{ from = 'in', by = 'sort', to = 'long' }] }";
    let graph = |inputs: &str| {
        dir.write_file_graph(&[
            FINDER,
            &format!("actors.kinds = {{ engine = 'classify', inputs = ['beam'], classes = {CLASSES} }}"),
            &bridges(&nats.url, "kinds:big", automaton, ""),
            &event_table("local", "['beam']"),
            &members("members", "beam"),
            &event_table("fleet", "['back']"),
            &event_table("merged", inputs),
        ]);
        dir.start("readout run graph.toml")
    };
    graph("['kinds:small', 'back']").exits(0);
    for part in ["fleet.csv", "merged.csv"] {
        dir.assert_subset("local.csv", part);
        dir.assert_hits_join(part, "members.csv");
    }
    graph("['kinds:big', 'back']").exits(2).logged("would bring the same events twice");
}

#[test]
fn an_automaton_that_brings_data_twice_to_one_state_is_refused() {
    let dir = Dir::new();
    let check = |transitions: &[[&str; 3]], more: &str| {
        let line = |[from, by, to]: &[&str; 3]| format!("{{ from = '{from}', by = '{by}', to = {to} }}");
        let function = |by: &str| match by {
            "find" => "find.engine = 'acwec'".to_owned(),
            "sort" | "rank" => format!("{by} = {{ engine = 'classify', classes = {CLASSES} }}"),
            _ => format!(
                "{by} = {{ engine = 'process', takes = 'hits', stateless = true, command = ['{by}'] }}"
            ),
        };
        let unique = |column: usize| {
            std::collections::BTreeSet::from_iter(transitions.iter().map(|transition| transition[column]))
        };
        let states = Vec::from_iter(unique(0).into_iter().chain(["end"]));
        let functions = Vec::from_iter(unique(1).into_iter().map(function)).join(", ");
        let transitions = Vec::from_iter(transitions.iter().map(line)).join(", ");
        let automaton = format!(
            "application = 'test'\nstates = {states:?}\nstart = 'hits'\nfinal = 'end'\n{more}
             functions = {{ {functions} }}\ntransitions = [{transitions}]"
        );
        dir.write("automaton.toml", automaton);
        dir.write_file_graph(&[&bridges("nats://127.0.0.1:1", "hits", "'automaton.toml'", "")]);
        dir.start("readout check graph.toml")
    };
    let twice = [["hits", "find", "['a', 'b']"], ["a", "sort", "'end'"], ["b", "rank", "'end'"]];
    check(&twice, "disjoint_inputs = true")
        .exits(2)
        .logged("`find > a > sort > end` and")
        .logged("events twice");
    let found_twice = [["hits", "cut", "['a', 'b']"], ["a", "find", "'end'"], ["b", "find", "'end'"]];
    check(&found_twice, "").exits(2).logged("would bring the same events twice");
    let halves = [["hits", "low", "'end'"], ["hits", "high", "'end'"]];
    check(&halves, "").exits(2).logged("could bring the same hits twice");
    check(&halves, "disjoint_inputs = true").exits(0);
    let by_state = [
        ["hits", "find", "'a'"],
        ["a", "sort", "['big', 'small']"],
        ["big", "rank", "'end'"],
        ["small", "rank", "'end'"],
    ];
    check(&by_state, "").exits(0);

    // With the classes renamed to match no state, both final states get a copy of every event, so merging
    // them is refused.
    dir.write_sorting_automaton();
    let sources = ["big", "small"].map(|state| sorted_source("nats://127.0.0.1:1", state)).join("\n");
    dir.write("graph.toml", [sources, event_table("both", "['from-big', 'from-small']")].join("\n"));
    dir.run("readout check graph.toml");
    dir.write("sort.toml", dir.text("sort.toml").replace("state = '", "state = 'un"));
    dir.start("readout check graph.toml").exits(2).logged("would bring the same events twice");
}

/// The automaton that the packets in version-1-packets/ follow. The first release wrote those packets from
/// the data of `hw-sim --workload sparse --frames 4`. There are two for each of the automaton's queues, and
/// two from an archive, which has no automaton.
const VERSION_1_AUTOMATON: &str = "{ application = 'old', states = ['hits', 'events', 'done'], \
    start = 'hits', final = 'done', functions.find.engine = 'acwec', \
    functions.sort = { engine = 'classify', classes = [{ state = 'any' }] }, transitions = [\
    { from = 'hits', by = 'find', to = 'events' }, { from = 'events', by = 'sort', to = 'done' }] }";

const VERSION_1_PACKETS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/end_to_end/fleet/version-1-packets");

#[test]
#[ignore = "needs NATS"]
fn packets_of_version_1_are_read_from_every_queue_and_from_an_archive() {
    for (name, subject) in [
        ("hits", "application.old.hits.find.acwec"),
        ("events", "application.old.events.sort.classify"),
        ("done", "application.old.done"),
        ("archive", "archive.old.kept"),
    ] {
        let dir = Dir::new();
        let nats = dir.nats("");
        let url = &nats.url;
        let store = || {
            for index in 0..2 {
                let path = format!("{VERSION_1_PACKETS}/{name}-{index}.packet");
                let packet = std::fs::read(path).unwrap();
                let subject = format!("readout.{subject}");
                assert!(packet.starts_with(b"RDPK\x01\0"));
                eventually("the stream is there", || try_request(url, &subject, &packet)["seq"].is_u64());
            }
        };
        let start = |source: &str| {
            let tables = [event_table("fleet", "['back']"), members("members", "back")].join("\n");
            dir.write("graph.toml", [source, &tables].join("\n"));
            dir.start("readout run graph.toml")
        };
        if name == "archive" {
            let stream = br#"{"name":"readout-archive-old","subjects":["readout.archive.old.>"]}"#;
            request(url, "$JS.API.STREAM.CREATE.readout-archive-old", stream);
            store();
            let replay = format!("engine = 'fleet-replay', nats = '{url}', name = 'old', gives = 'hits'");
            start(&format!("actors.hits = {{ {replay} }}\n{}", FINDER.replace("beam", "back"))).exits(0);
        } else {
            let receiver = start(bridges(url, "", VERSION_1_AUTOMATON, "").lines().nth(1).unwrap());
            eventually("the receiver has made its queues", || dir.fleet_status(url)["nodes"][0].is_object());
            store();
            let _worker = dir.worker(url, "");
            receiver.exits(0);
        }
        let expected = [[0, 53_188, 9773], [1, 98_236, 5620], [2, 138_636, 9492], [3, 234_716, 10_486]];
        assert_eq!(columns(&dir.text("fleet.csv"), ["event", "start_ns", "charge"]), expected, "{name}");
        dir.assert_hits_join("fleet.csv", "members.csv");
    }
}
