//! Processing on a fleet of workers over NATS. Its results must equal those of one machine.

mod added_columns;
mod automaton_routing;
mod event_ids_and_v1_packets;
mod frames_split_across_appliances;
mod lost_packets;
mod node_failures;
mod wasm_and_program_functions;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::telescope::{Telescope, error, pixels};
use crate::*;

/// Sends a request to a NATS server over a plain socket, and returns the JSON reply.
#[track_caller]
fn request(url: &str, subject: &str, payload: &[u8]) -> Value {
    request_within(Duration::from_secs(60), url, subject, payload).expect("a reply from the server")
}

/// Sends a request that the NATS server may not be ready to answer, for a caller that retries. Returns the
/// JSON reply, or null if none comes within 3 s.
fn try_request(url: &str, subject: &str, payload: &[u8]) -> Value {
    request_within(Duration::from_secs(3), url, subject, payload).unwrap_or_default()
}

fn request_within(timeout: Duration, url: &str, subject: &str, payload: &[u8]) -> Option<Value> {
    let mut socket = TcpStream::connect(url.trim_start_matches("nats://")).unwrap();
    socket.set_read_timeout(Some(timeout)).unwrap();
    let head = format!(
        "CONNECT {{\"verbose\":false}}\r\nSUB answer 1\r\nPUB {subject} answer {}\r\n",
        payload.len()
    );
    socket.write_all(&[head.as_bytes(), payload, b"\r\n"].concat()).unwrap();
    let answer = BufReader::new(socket).lines().map_while(Result::ok).find(|line| line.starts_with('{'));
    answer.map(|line| serde_json::from_str(&line).unwrap())
}

/// A fleet automaton, as an inline TOML table for use in a graph. Its only function, `find`, makes events
/// from hits.
const FIND: &str = "{ application = 'test', states = ['hits', 'events'], start = 'hits', final = 'events', \
                    functions.find.engine = 'acwec', \
                    transitions = [{ from = 'hits', by = 'find', to = 'events' }] }";

/// Returns two TOML lines that define actors: `out` sends the data of `input` to the fleet to pass through
/// `automaton`, and `back` receives the result. `more` is further settings of `out`.
fn bridges(url: &str, input: &str, automaton: &str, more: &str) -> String {
    let both = format!("nats = '{url}', automaton = {automaton}");
    format!(
        "actors.out = {{ engine = 'fleet-sink', inputs = ['{input}'], {both}, {more} }}
         actors.back = {{ engine = 'fleet-source', {both}, stop_at_end = true }}"
    )
}

impl Dir {
    /// Returns the fleet status that `readout fleet --json` prints.
    fn fleet_status(&self, url: &str) -> Value {
        serde_json::from_str(&self.run(&format!("readout fleet --nats {url} --json")).out).unwrap()
    }

    /// Asserts that two tables are identical and have at least three rows.
    #[track_caller]
    pub fn assert_same_table(&self, one: &str, other: &str) {
        let [ours, theirs] = [one, other].map(|name| self.text(name));
        let difference = ours.lines().zip(theirs.lines()).find(|(a, b)| a != b);
        assert!(ours.lines().count() > 3 && ours == theirs, "{one} is not {other}: {difference:?}");
    }
}

#[test]
#[ignore = "needs NATS"]
fn cluster_gives_the_same_through_a_fleet() {
    let dir = Dir::new();
    dir.write("small.conf", "max_payload: 262144");
    let nats = dir.nats("-c small.conf");
    let workers = ["one", "two"].map(|name| dir.worker(&nats.url, &format!("--name {name} --threads 1")));
    for (data, rules) in [
        ("--workload medium --frames 3000 --loss 0.01 --runs 2", "--mode density"),
        ("--workload sparse --frames 3000", "--min-hits 2 --window-ns 4000"),
        ("--workload line-rate --frames 40", "--min-hits 16"),
        // This window is longer than a frame, so the run cannot be divided into packets. It travels as one
        // packet of many NATS messages.
        ("--workload medium --frames 600", "--mode density --window-ns 70000"),
    ] {
        dir.run(&format!("hw-sim --to data {data}"));
        for (name, flags) in [("local", String::new()), ("fleet", format!("--nats {}", nats.url))] {
            dir.run(&format!("readout cluster data {rules} {flags} -o {name}.csv --summary {name}.json"));
            dir.run(&format!("readout cluster data {rules} {flags} --count --hits {name}-hits.csv"));
        }
        dir.assert_same_table("local.csv", "fleet.csv");
        dir.assert_same_table("local-hits.csv", "fleet-hits.csv");
        println!("{data}");
        for group in ["frames", "hits", "events", "runs"] {
            assert_same_counts(&dir.json("local.json")[group], &dir.json("fleet.json")[group]);
        }
    }
    for mut worker in workers {
        worker.signal(Signal::SIGTERM);
        let packets: u64 = worker.wait_for("stopped after ").split(' ').next().unwrap().parse().unwrap();
        assert!(packets > 0, "the workers did not share the work");
        worker.exits(0);
    }
    let fleet = dir.fleet_status(&nats.url);
    assert_eq!((&fleet["nodes"], &fleet["applications"]), (&Value::Array(vec![]), &Value::Array(vec![])));
}

/// nats-server 2.9.10 crashes if it gets either request while another node has it create the stream.
#[test]
#[ignore = "needs NATS"]
fn a_stream_with_no_messages_is_asked_neither_for_its_keys_nor_for_a_message() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let mut socket = TcpStream::connect(nats.url.trim_start_matches("nats://")).unwrap();
    let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
    socket.write_all(b"CONNECT {}\r\nSUB $JS.API.STREAM.> 1\r\nPING\r\n").unwrap();
    lines.find(|line| line == "PONG").unwrap();
    dir.fleet_status(&nats.url);
    let replay = format!("engine = 'fleet-replay', nats = '{}', name = 'absent', gives = 'hits'", nats.url);
    dir.write("graph.toml", format!("actors.hits = {{ {replay} }}\n{FINDER}"));
    dir.start("readout run graph.toml").exits(1).logged("there is no archive");
    stop(dir.worker(&nats.url, ""), 0);
    socket.write_all(b"PING\r\n").unwrap();
    let requests = String::from_iter(lines.take_while(|line| line != "PONG"));
    assert!(requests.contains("INFO.readout-archive-absent") && requests.contains("CREATE"), "{requests}");
    assert!(!requests.contains("subjects_filter") && !requests.contains("MSG.GET"), "{requests}");
}

#[test]
#[ignore = "needs NATS"]
fn a_job_with_no_worker_reports_that_it_waits_and_keeps_within_its_backlog() {
    let dir = Dir::new();
    let nats = dir.nats("");
    dir.run("hw-sim --to data --workload medium --frames 10000");
    let mut stopped_job = dir.start(&format!("readout cluster data --count --nats {}", nats.url));
    stopped_job.wait_for("waiting for a worker");
    stop(stopped_job, 1).logged("has not got through");

    let lines = [FINDER, &event_table("local", "['beam']"), &event_table("fleet", "['back']")].join("\n");
    dir.write_file_graph(&[&lines, &bridges(&nats.url, "hits", FIND, "backlog_mib = 3")]);
    let mut job = dir.start("readout run graph.toml");
    job.wait_for("back: waiting for a worker");
    let mut backlog = 0;
    eventually("the backlog has filled", || {
        backlog = dir.fleet_status(&nats.url)["applications"][0]["bytes"].as_u64().unwrap();
        backlog >= 2 << 20
    });
    assert!((2 << 20..=4 << 20).contains(&backlog), "{backlog}");
    assert!(dir.run(&format!("readout fleet --nats {}", nats.url)).out.contains("NOBODY"));
    let _worker = dir.worker(&nats.url, "");
    job.exits(0);
    dir.assert_same_table("local.csv", "fleet.csv");
    dir.run(&format!("readout fleet --nats {} drop test", nats.url));
    dir.start(&format!("readout fleet --nats {} drop test", nats.url))
        .exits(1)
        .logged("nothing in the fleet");
}

#[test]
#[ignore = "needs NATS"]
fn partial_images_add_up_and_an_archive_can_be_imaged_again() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let _workers = [(); 2].map(|()| dir.worker(&nats.url, ""));
    Telescope { times: 200, channels: 8, by_baseline: false }.write(&dir.path("data"));
    // Every baseline gets a w, whose term is 5 rad in the corners of the larger image.
    dir.edit_card("EPOCH", "PZERO3  = 0.001");
    for (source, flags) in
        [("data --keep sky", "--size 400"), ("--replay sky", "--size 64 --weighting uniform")]
    {
        dir.run(&format!("readout image data {flags} -o local.fits --beam local-beam.fits"));
        dir.run(&format!(
            "readout image {source} {flags} -o fleet.fits --beam fleet-beam.fits --nats {} {SUMMARY}",
            nats.url
        ));
        assert!(dir.json("summary.json")["actors"]["imager"]["refreshes"]["fft"].as_u64() > Some(1));
        let size = flags.split(' ').nth(1).unwrap().parse().unwrap();
        for plane in [".fits", "-beam.fits"] {
            let [local, fleet] =
                ["local", "fleet"].map(|name| pixels(&dir.read(&format!("{name}{plane}")), size));
            assert!(error(&fleet, &local) < 1e-5, "{source}");
        }
    }
    dir.start(&format!("readout image --replay sly -o none.fits --nats {}", nats.url))
        .exits(1)
        .logged("no archive");
}

#[test]
#[ignore = "needs NATS"]
fn credentials_and_tls_are_used_and_never_shown() {
    let dir = Dir::new();
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc";
    dir.run(&format!("{make} -subj /CN=authority -keyout ca.key -out ca.pem"));
    dir.run(&format!(
        "{make} -subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ));
    let nats = dir.nats(
        "--user shift --pass se@cret --tlsverify --tlscert node.pem --tlskey node.key --tlscacert ca.pem",
    );
    let url = nats.url.replace("nats", "tls");
    let tls = "env NATS_CA=ca.pem NATS_CERT=node.pem NATS_KEY=node.key";
    let with_password = url.replace("//", "//shift:se%40cret@");

    let mut worker =
        dir.start(&format!("{tls} NATS_USER=shift NATS_PASSWORD=se@cret readout worker --nats {url}"));
    worker.wait_for("ready");
    dir.run("hw-sim --to data --frames 100");
    let job = dir.run(&format!("{tls} readout cluster data --record runs --nats {with_password}"));
    assert_eq!(job.out, dir.run("readout cluster data").out);
    let manifest = dir.text(&format!("{RUN}/manifest.json"));
    assert!(manifest.contains(&url) && !(manifest + &job.err).contains("cret"));

    for command in
        [format!("{tls} readout fleet --nats {url}"), format!("readout fleet --nats {with_password}")]
    {
        assert!(!dir.start(&command).exits(1).logged("cannot connect").err.contains("cret"));
    }
    dir.start("readout worker --nats http://a:b@c").exits(2).logged("expected nats://");
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_nodes_routes_and_backlog() {
    let dir = Dir::new();
    let nats = dir.nats("");
    let _worker = dir.worker(&nats.url, "--name finder --engines acwec");
    dir.write_fleet_example(&nats.url);
    let (mut readout, url) = dir.start_graph("readout");
    let page = readout.wait_for("the page is at ");
    dir.run(&format!("hw-sim --scenario desy --to {url} --seconds 0.5"));
    dir.run_browser_script("fleet", &page);
}
