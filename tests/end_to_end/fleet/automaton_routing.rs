//! Automata with several hops, forks and final states, receivers that start late or restart, and invalid
//! automata.

use super::*;

const SHOWERS: &str = include_str!("../../../configs/fleet/showers.toml");

impl Dir {
    /// Copies configs/fleet.toml to graph.toml, and edits it to use free ports and the NATS server at `url`.
    pub(super) fn write_fleet_example(&self, url: &str) {
        let graph =
            include_str!("../../../configs/fleet.toml").replace(":46100", ":0").replace(":8080", ":0");
        self.write("graph.toml", graph.replace("nats://127.0.0.1:4222", url));
        self.write("desy-map.csv", include_str!("../../../configs/desy-map.csv"));
        std::fs::create_dir_all(self.path("fleet")).unwrap();
        self.write("fleet/showers.toml", SHOWERS);
    }
}

#[test]
#[ignore = "needs NATS"]
fn the_example_routes_events_by_state_across_nodes_that_differ() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let _workers = ["acwec", "classify"].map(|engine| dir.worker(&nats.url, &format!("--engines {engine}")));
    dir.write_fleet_example(&nats.url);
    let classes = SHOWERS.split_once("classes = ").unwrap().1.split_once("\n\n").unwrap().0;
    let local = format!(
        "[actors]
         find = {{ engine = 'acwec', inputs = ['map'], mode = 'density', window_ns = 20 }}
         sort = {{ engine = 'classify', inputs = ['find'], classes = {classes} }}
         local-beam = {{ engine = 'event-table', inputs = ['sort:beam'], format = 'csv' }}
         local-cosmic = {{ engine = 'event-table', inputs = ['sort:cosmic'], format = 'csv' }}
         local-spectra = {{ engine = 'histogram', inputs = ['sort:beam'], bins = 512, max = 10240 }}"
    );
    dir.write("graph.toml", dir.text("graph.toml") + &local);
    let (readout, url) = dir.start_graph("readout");
    dir.run(&format!("hw-sim --scenario desy --to {url} --seconds 1"));
    dir.run("readout ctl stop");
    // Empty queues do not prove that the run is over, since they are also empty just before its last packet
    // is stored. So first wait until every hit has come back.
    eventually("every hit is back", || {
        let actors = &dir.status()["actors"];
        actors["beam"]["hits"] == actors["find"]["hits"]
    });
    eventually("the fleet is empty", || dir.fleet_status(&nats.url)["applications"][0]["bytes"] == 0);
    stop(readout, 0);

    let file = |name: &str| {
        (1..=3)
            .map(|run| format!("runs/run-00000{run}/{name}.csv"))
            .find(|path| dir.path(path).exists())
            .unwrap()
    };
    for (local, fleet) in
        [("local-beam", "beam-events"), ("local-cosmic", "cosmic-events"), ("local-spectra", "beam-spectra")]
    {
        dir.assert_same_table(&file(local), &file(fleet));
    }
    let actors = &dir.json("summary.json")["actors"];
    assert_same_counts(&actors["beam"]["hits"], &actors["find"]["hits"]);
    assert_same_counts(&actors["beam"]["states"], &actors["sort"]["states"]);

    // A replay needs neither the automaton's file nor a server, and sends nothing.
    drop(nats.server);
    std::fs::remove_dir_all(dir.path("fleet")).unwrap();
    dir.run(&format!(
        "readout replay {} --into again",
        file("local-beam").trim_end_matches("/local-beam.csv")
    ));
    dir.assert_same_table(&file("local-beam"), "again/run-000001/local-beam.csv");
}

#[test]
#[ignore = "needs NATS"]
fn two_functions_each_get_a_copy_and_their_paths_merge_beside_another_application() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let _worker = dir.worker(&nats.url, "");
    dir.run("hw-sim --to data --workload medium --frames 3000");
    dir.write(
        "fork.toml",
        "application = 'fork'\nstates = ['hits', 'events']\nstart = 'hits'\nfinal = 'events'
         functions = { a = { engine = 'acwec' }, b = { engine = 'acwec', mode = 'density', window_ns = 40 } }
         transitions = [{ from = 'hits', by = 'a', to = 'events' },
                        { from = 'hits', by = 'b', to = 'events' }]",
    );
    let wide = "actors.wide = { engine = 'acwec', inputs = ['hits'], mode = 'density', window_ns = 40 }";
    let tables = [event_table("local", "['beam', 'wide']"), event_table("fleet", "['back']")].join("\n");
    dir.write_file_graph(&[FINDER, wide, &tables, &bridges(&nats.url, "hits", "'fork.toml'", "")]);
    let other = dir.start(&format!("readout cluster data --nats {}", nats.url));
    dir.run("readout run graph.toml");
    dir.assert_same_table("local.csv", "fleet.csv");
    assert_eq!(other.exits(0).out, dir.run("readout cluster data").out);
}

#[test]
#[ignore = "needs NATS"]
fn packets_wait_for_a_receiver_and_repeats_count_once() {
    let dir = Dir::new();
    let nats = dir.nats("");
    dir.run("hw-sim --to data --workload medium --frames 200");
    let plain = "{ application = 'plain', states = ['events'], start = 'events', final = 'events', \
                 takes = 'events' }";
    let both = bridges(&nats.url, "beam", plain, "");
    let (sink, source) = both.split_once('\n').unwrap();
    let members = |name, input| {
        format!("actors.{name} = {{ engine = 'event-hit-table', inputs = ['{input}'], path = '{name}.csv' }}")
    };
    let all = "actors.all = { engine = 'classify', inputs = ['beam'], classes = [{ state = 'none' }] }";
    dir.write_file_graph(&[FINDER, all, &members("local", "all"), sink]);
    dir.run("readout run graph.toml");

    // Store the first packet again after the others, as a sender does if it misses the server's
    // acknowledgement.
    let stream = "readout-application-plain";
    let first = request(&nats.url, &format!("$JS.API.STREAM.MSG.GET.{stream}"), br#"{"seq":1}"#);
    dir.write("first.txt", first["message"]["data"].as_str().unwrap());
    dir.run("openssl base64 -d -A -in first.txt -out first.packet");
    assert!(
        request(&nats.url, "readout.application.plain.events", &dir.read("first.packet"))["seq"].is_u64()
    );
    dir.write("graph.toml", [&source.replace("true", "false"), &*members("fleet", "back")].join("\n"));
    let receiver = dir.start(&format!("readout run graph.toml {SUMMARY}"));
    eventually("the fleet is empty", || dir.fleet_status(&nats.url)["applications"][0]["bytes"] == 0);
    stop(receiver, 0);
    dir.assert_same_table("local.csv", "fleet.csv");
    assert_eq!(dir.json("summary.json")["actors"]["back"]["fleet"]["repeats"], 1);
}

#[test]
#[ignore = "needs NATS"]
fn a_restarted_appliance_receives_the_packets_that_were_in_flight() {
    let dir = Dir::new();
    let nats = dir.nats("");
    dir.write_live_graph(&[
        FINDER,
        &bridges(&nats.url, "hits", FIND, "sheds = false").replace("true", "false"),
    ]);
    let mut found = [0; 2];
    for is_last in [false, true] {
        let worker = dir.worker(&nats.url, "");
        let (readout, url) = dir.start_graph("readout");
        let send = |run| dir.run(&format!("hw-sim --to {url} --links 2 --frames 500 --run {run}"));
        send(1);
        let runs = if is_last { 2 } else { 1 };
        eventually("the runs are back", || {
            let status = dir.status();
            status["actors"]["back"]["fleet"]["runs"] == runs && status["open_runs"][0].is_null()
        });
        stop(worker, 0);
        if !is_last {
            send(2);
        }
        assert!(!stop(readout, 0).err.contains("ALARM"));
        let actors = &dir.json("summary.json")["actors"];
        for (sum, actor) in found.iter_mut().zip(["beam", "back"]) {
            *sum += actors[actor]["events"]["found"].as_u64().unwrap();
        }
    }
    assert!(found[0] > 0 && found[0] == found[1], "{found:?}");
}

#[test]
fn a_wrong_automaton_is_refused_with_its_cause() {
    let dir = Dir::new();
    dir.write_fleet_example("nats://127.0.0.1:1");
    dir.run("readout check graph.toml");
    for (old, new, cause) in [
        ("start = \"hits\"", "start = \"hitz\"", "`hitz` is not among the states; did you mean `hits`?"),
        ("final =", "finals =", "`finals`: unknown key; did you mean `final`?"),
        ("by = \"find\"", "by = \"Find\"", "`Find` is not among the functions; did you mean `find`?"),
        ("to = \"events\" }", "to = \"events\", host = \"a\" }", "`host`: unknown key"),
        ("to = [\"beam\",", "to = [\"hits\", \"beam\",", "cycle"),
        ("to = [\"beam\", \"cosmic\"]", "to = \"beam\"", "`cosmic` cannot be reached"),
        (
            "final = [\"beam\", \"cosmic\"]",
            "final = \"beam\"",
            "`cosmic` is not final, and no transition leaves it",
        ),
        ("by = \"sort\"", "by = \"find\"", "no transition is by `sort`"),
        (
            "application =",
            "takes = 'events'\napplication =",
            "`find` takes hits, but the state `hits` holds events",
        ),
        ("application =", "version = 2\napplication =", "reads version 1"),
        ("\"showers\"", "\"a.>\"", "letters, digits"),
        ("min_hits = 4", "min_hits = 0", "`functions.find.min_hits`: 0 is not from 1"),
        ("\"acwec\"", "\"channel-map\"", "needs the whole stream"),
        ("counts_per_gev = 1500", "counts_per_gev = 1400", "the `channel-map` before this actor"),
    ] {
        dir.write("fleet/showers.toml", SHOWERS.replacen(old, new, 1));
        dir.start("readout check graph.toml").exits(2).logged(cause);
    }
}
