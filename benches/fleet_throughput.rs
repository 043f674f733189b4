//! Benchmarks the fleet: its throughput compared with that of NATS JetStream alone, and the CPU time of the
//! command, the server and the worker.

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use futures_util::{StreamExt, TryStreamExt};

use crate::process::{Dir, Process};
use crate::timing_helpers::{Spread, TRIALS, make_file, report_target, timed};

/// How many frames of hw-sim's `busy` workload are sent. They make 600 MB.
const FRAMES: u64 = 30_000;
/// How many unacknowledged messages the publisher in [`bare_jetstream`] may have at once.
const MAX_IN_FLIGHT: usize = 8;

/// Exercises JetStream alone: sends messages through a NATS stream like the fleet's, to a consumer that only
/// acknowledges them.
fn bare_jetstream(url: &str, messages: usize, bytes: usize) {
    // Create the NATS stream before the publisher and the consumer start. If both created it at the same
    // time, the server might refuse one of them.
    let config =
        Config { name: "bare".to_owned(), retention: RetentionPolicy::WorkQueue, ..Config::default() };
    client(url, async |jetstream| drop(jetstream.create_stream(config).await.unwrap()));
    let publish = async |jetstream: Context| {
        let payload: &[u8] = vec![0x5a; bytes].leak();
        let one = async |_| jetstream.publish("bare", payload.into()).await.unwrap().await.unwrap();
        assert_eq!(
            futures_util::stream::iter(0..messages).map(one).buffered(MAX_IN_FLIGHT).count().await,
            messages
        );
    };
    let consume = async |jetstream: Context| {
        let durable = pull::Config { durable_name: Some("all".to_owned()), ..Default::default() };
        let consumer = jetstream.create_consumer_on_stream(durable, "bare").await.unwrap();
        let mut arrivals = consumer.stream().max_messages_per_batch(16).messages().await.unwrap();
        for _ in 0..messages {
            let message = arrivals.try_next().await.unwrap().unwrap();
            assert_eq!(message.payload.len(), bytes);
            message.ack().await.unwrap();
        }
        jetstream.delete_stream("bare").await.unwrap();
    };
    std::thread::scope(|scope| {
        scope.spawn(|| client(url, publish));
        client(url, consume);
    });
}

/// Connects to the server at `url`, and runs `work` on this thread.
fn client(url: &str, work: impl AsyncFnOnce(Context)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime
        .block_on(async { work(async_nats::jetstream::new(async_nats::connect(url).await.unwrap())).await });
}

/// The sum of a running process's user and system CPU time. The kernel reports both in hundredths of a
/// second.
fn cpu_seconds(process: &Process) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.child.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|field| field.parse::<f64>().unwrap() / 100.0).sum()
}

pub fn fleet() -> bool {
    let dir = Dir::new();
    make_file(&dir, "busy", FRAMES);
    dir.run("readout cluster data --count --summary own.json");
    let local = dir.json("own.json");
    let nats = dir.nats("");
    let worker = dir.worker(&nats.url, "--threads 1");
    let bridge_settings = format!(
        "nats = '{}', \
         automaton = {{ application = 'plain', states = ['h'], start = 'h', final = 'h', takes = 'hits' }}",
        nats.url
    );
    let graph = format!(
        "actors.file = {{ engine = 'file-source', files = ['data'] }}
         actors.hits = {{ engine = 'fadc-decoder', inputs = ['file'] }}
         actors.sender = {{ engine = 'fleet-sink', inputs = ['hits'], {bridge_settings} }}
         actors.receiver = {{ engine = 'fleet-source', stop_at_end = true, {bridge_settings} }}"
    );
    std::fs::write(dir.path("graph.toml"), graph).unwrap();

    let trials = [(); TRIALS].map(|()| {
        let (bridged, _) = timed(|| dir.run("readout run graph.toml --summary summary.json"));
        let actors = dir.json("summary.json")["actors"].take();
        let [packets, bytes] =
            ["packets", "bytes"].map(|name| actors["sender"]["fleet"][name].as_u64().unwrap() as usize);
        assert_eq!(
            (&actors["receiver"]["fleet"]["packets"], &actors["receiver"]["fleet"]["lost"]),
            (&packets.into(), &0.into())
        );
        let (plain, ()) = timed(|| bare_jetstream(&nats.url, packets, bytes / packets));

        let before = [cpu_seconds(&nats.server), cpu_seconds(&worker)];
        let command = format!(
            "time -o cost -f %U,%S readout cluster data --count --nats {} --summary summary.json",
            nats.url
        );
        let (clustered, _) = timed(|| dir.run(&command));
        let summary = dir.json("summary.json");
        assert_eq!((&summary["hits"], &summary["events"]), (&local["hits"], &local["events"]));
        let client: f64 = dir.text("cost").trim().split(',').map(|field| field.parse::<f64>().unwrap()).sum();
        let cpu = [client, cpu_seconds(&nats.server) - before[0], cpu_seconds(&worker) - before[1]];
        let ns_a_hit = cpu.map(|seconds| seconds * 1e9 / local["hits"]["decoded"].as_f64().unwrap());
        ([plain, bridged, clustered].map(|seconds| bytes as f64 * 1e-6 / seconds), ns_a_hit, bytes / packets)
    });

    println!(
        "\nHits through one server on loopback, in messages of {} bytes: median (range) of {TRIALS}\n",
        trials[0].2
    );
    println!("| path | MB/s | × bare |\n|---|---|---|");
    let shares = [0, 1, 2].map(|path| Spread::of(trials.iter().map(|(rates, ..)| rates[path] / rates[0])));
    for (path, name) in
        ["bare JetStream", "bridge to bridge", "`cluster --nats`, through a worker"].iter().enumerate()
    {
        println!(
            "| {name} | {} | {:.2} |",
            Spread::of(trials.iter().map(|(rates, ..)| rates[path])),
            shares[path]
        );
    }
    println!("\n| part of `cluster --nats` | CPU ns a hit |\n|---|---|");
    for (part, name) in
        ["the command: reading, decoding and both bridges", "the server", "the worker"].iter().enumerate()
    {
        println!("| {name} | {:.1} |", Spread::of(trials.iter().map(|(_, costs, _)| costs[part])));
    }
    report_target("from bridge to bridge, 70% of bare JetStream's throughput", shares[1].median() >= 0.7)
}
