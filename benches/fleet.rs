//! What the fleet costs beyond JetStream itself, and what each of its parts takes of a core.

use async_nats::jetstream::Context;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use futures_util::{StreamExt, TryStreamExt};

use crate::process::{Dir, Process};
use crate::{Spread, TRIALS, make_file, timed, verdict};

/// Of the busy workload: 600 MB.
const FRAMES: u64 = 30_000;
/// The messages that the bare publisher has on their way at once.
const WINDOW: usize = 8;

/// Sends messages through a stream like ours, to a consumer that acknowledges each, and does nothing else.
fn bare(url: &str, messages: usize, bytes: usize) {
    // It is made beforehand, since the server may refuse one of two clients that make it at once.
    let config =
        Config { name: "bare".to_owned(), retention: RetentionPolicy::WorkQueue, ..Config::default() };
    client(url, async |jetstream| drop(jetstream.create_stream(config).await.unwrap()));
    let publish = async |jetstream: Context| {
        let payload: &[u8] = vec![0x5a; bytes].leak();
        let one = async |_| jetstream.publish("bare", payload.into()).await.unwrap().await.unwrap();
        assert_eq!(futures_util::stream::iter(0..messages).map(one).buffered(WINDOW).count().await, messages);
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

fn client(url: &str, work: impl AsyncFnOnce(Context)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime
        .block_on(async { work(async_nats::jetstream::new(async_nats::connect(url).await.unwrap())).await });
}

/// The user and system time of a process that is running, which the kernel gives in hundredths.
fn cpu_seconds(process: &Process) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.child.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|field| field.parse::<f64>().unwrap() / 100.0).sum()
}

pub fn fleet() -> bool {
    let dir = Dir::new();
    make_file(&dir, "busy", FRAMES);
    dir.run("readout cluster data --count --summary own.json");
    let own = dir.json("own.json");
    let nats = dir.nats("");
    let worker = dir.worker(&nats.url, "--threads 1");
    let both = format!(
        "nats = '{}', automaton = {{ application = 'plain', states = ['h'], start = 'h', final = 'h', takes = 'hits' }}",
        nats.url
    );
    let graph = format!(
        "actors.file = {{ engine = 'file-source', files = ['data'] }}
         actors.hits = {{ engine = 'fadc-decoder', inputs = ['file'] }}
         actors.sender = {{ engine = 'fleet-sink', inputs = ['hits'], {both} }}
         actors.receiver = {{ engine = 'fleet-source', stop_at_end = true, {both} }}"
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
        let (plain, ()) = timed(|| bare(&nats.url, packets, bytes / packets));

        let before = [cpu_seconds(&nats.server), cpu_seconds(&worker)];
        let command = format!(
            "time -o cost -f %U,%S readout cluster data --count --nats {} --summary summary.json",
            nats.url
        );
        let (clustered, _) = timed(|| dir.run(&command));
        let summary = dir.json("summary.json");
        assert_eq!((&summary["hits"], &summary["events"]), (&own["hits"], &own["events"]));
        let client: f64 = dir.text("cost").trim().split(',').map(|field| field.parse::<f64>().unwrap()).sum();
        let cpu = [client, cpu_seconds(&nats.server) - before[0], cpu_seconds(&worker) - before[1]];
        let ns_a_hit = cpu.map(|seconds| seconds * 1e9 / own["hits"]["decoded"].as_f64().unwrap());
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
    verdict("from bridge to bridge, 70% of bare JetStream's throughput", shares[1].median() >= 0.7)
}
