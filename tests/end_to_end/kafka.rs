//! `kafka-sink` and `kafka-source`, against librdkafka's mock cluster. To stop or spoil a run at a known
//! place, a test copies some of its messages to another topic.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::telescope::{Telescope, error, pixels};
use crate::*;

const PARTITIONS: i32 = 4;
const TIMEOUT: Duration = Duration::from_secs(120);
const GEOMETRY: &str = "size = 400, cell = '1arcsec'";

/// A message's number within its partition, its partition, and its bytes.
type Stored = (i64, i32, Vec<u8>);

struct Cluster {
    mock: MockCluster<'static, DefaultProducerContext>,
    dir: Dir,
}

impl Cluster {
    fn new() -> Self {
        Self { mock: MockCluster::new(1).unwrap(), dir: Dir::new() }
    }

    /// Also writes the UVFITS file `data`, which has a w term, and its image local.fits.
    fn with_observation() -> Self {
        let cluster = Self::new();
        Telescope { times: 200, channels: 8, by_baseline: false }.write(&cluster.dir.path("data"));
        cluster.dir.edit_card("EPOCH", "PZERO3  = 0.001");
        cluster.dir.run("readout image data --size 400 --cell 1arcsec -o local.fits");
        cluster
    }

    fn config(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", self.mock.bootstrap_servers()).clone()
    }

    fn actor(&self, name: &str, engine: &str, topic: &str, more: &str) -> String {
        let brokers = self.mock.bootstrap_servers();
        format!(
            "actors.{name} = {{ engine = 'kafka-{engine}', brokers = '{brokers}', \
             topic = '{topic}', {more} }}"
        )
    }

    fn start(&self, name: &str, lines: &[&str]) -> Process {
        self.dir.write(&format!("{name}.toml"), lines.join("\n"));
        self.dir.start(&format!("readout run {name}.toml --summary {name}.json"))
    }

    fn start_sending(&self, topic: &str, more: &str) -> Process {
        let source = format!("actors.uv = {{ engine = 'uvfits-source', file = 'data', {more} }}");
        self.start("send", &[&source, &self.actor("out", "sink", topic, "inputs = 'uv'")])
    }

    fn start_imaging(&self, topic: &str) -> Process {
        let imager = format!("actors.imager = {{ engine = 'imager', inputs = 'uv', {GEOMETRY} }}");
        let file = "actors.file = { engine = 'image-file', inputs = 'imager', path = 'out.fits' }";
        self.start("image", &[&self.actor("uv", "source", topic, "stop_at_end = true"), &imager, file])
    }

    /// Returns a topic's messages, a round of the partitions at a time.
    fn messages(&self, topic: &str) -> Vec<Stored> {
        let consumer: BaseConsumer = self.config().set("group.id", "test").create().unwrap();
        let mut list = TopicPartitionList::new();
        let mut count = 0;
        for partition in 0..PARTITIONS {
            list.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
            count += consumer.fetch_watermarks(topic, partition, TIMEOUT).unwrap().1;
        }
        consumer.assign(&list).unwrap();
        let mut messages = Vec::from_iter((0..count).map(|_| {
            let message = consumer.poll(TIMEOUT).unwrap().unwrap();
            (message.offset(), message.partition(), message.payload().unwrap().to_vec())
        }));
        messages.sort();
        messages
    }

    fn put(&self, topic: &str, messages: &[Stored]) {
        let producer: BaseProducer = self.config().set("enable.idempotence", "true").create().unwrap();
        for (_, partition, bytes) in messages {
            producer.send(BaseRecord::<(), _>::to(topic).partition(*partition).payload(bytes)).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
    }

    /// The messages of the whole observation.
    fn observation(&self) -> Vec<Stored> {
        self.start_sending("all", "").exits(0);
        self.messages("all")
    }

    #[track_caller]
    fn assert_image_is_local(&self) {
        let [out, local] = ["out.fits", "local.fits"].map(|name| pixels(&self.dir.read(name), 400));
        assert!(error(&out, &local) < 1e-5, "{:e}", error(&out, &local));
    }

    fn count(&self, graph: &str, actor: &str, name: &str) -> u64 {
        self.dir.json(&format!("{graph}.json"))["actors"][actor]["kafka"][name].as_u64().unwrap_or(0)
    }

    fn wait_for_file(&self, name: &str) {
        eventually("the file has been written", || {
            self.dir.path(name).metadata().is_ok_and(|it| it.len() > 0)
        });
    }
}

#[test]
fn an_imager_that_is_killed_or_stopped_takes_the_run_again_and_then_keeps_its_place() {
    let cluster = Cluster::with_observation();
    let messages = cluster.observation();
    cluster.put("uv", &messages[..9]);
    let imager = cluster.start_imaging("uv");
    cluster.wait_for_file("out.fits");
    drop(imager);

    let imager = cluster.start_imaging("uv");
    cluster.wait_for_file("out.partial.fits");
    stop(imager, 0).logged("stopped before the end of the input").logged("out.fits is left as it was");

    let imager = cluster.start_imaging("uv");
    cluster.put("uv", &messages[9..]);
    imager.exits(0);
    cluster.assert_image_is_local();

    cluster.start_sending("uv", "channels = '3'").exits(0);
    cluster.start_imaging("uv").exits(0).logged("from the place that was kept");
    assert_eq!(cluster.dir.json("image.json")["actors"]["uv"]["runs"], 1);
    cluster.dir.run("readout image data --size 400 --cell 1arcsec --channels 3 -o local.fits");
    cluster.assert_image_is_local();
}

#[test]
fn imagers_share_the_partitions_and_one_that_is_killed_adds_nothing_twice() {
    let cluster = Cluster::with_observation();
    let messages = cluster.observation();
    let start_imager = |name: &str, partitions: &str| {
        let more = format!("partitions = {partitions}, group = '{name}', stop_at_end = true");
        let imager = format!(
            "actors.imager = {{ engine = 'imager', inputs = 'uv', {GEOMETRY}, refresh_visibilities = 20000 }}"
        );
        let sink = cluster.actor("out", "sink", name, "inputs = 'imager'");
        cluster.start(name, &[&cluster.actor("uv", "source", "uv", &more), &imager, &sink])
    };
    let [a, b] =
        ["a", "b"].map(|name| cluster.actor(name, "source", name, "gives = 'images', stop_at_end = true"));
    let file = "actors.file = { engine = 'image-file', inputs = ['a', 'b'], path = 'out.fits' }";
    let sum = cluster.start("sum", &[&a, &b, file]);

    cluster.put("uv", &messages[..12]);
    let [a, b] = [start_imager("a", "[0, 3]"), start_imager("b", "[1, 2]")];
    cluster.mock.create_topic("a", PARTITIONS, 1).ok();
    eventually("the first partial image is whole", || cluster.messages("a").len() == 2);
    drop(a);
    let a = start_imager("a", "[0, 3]");
    cluster.put("uv", &messages[12..]);
    for process in [a, b, sum] {
        process.exits(0);
    }
    cluster.assert_image_is_local();
    assert_eq!(cluster.count("sum", "a", "repeats"), 1);
}

#[test]
fn repeats_and_strangers_are_passed_over_and_a_missing_batch_is_counted() {
    let cluster = Cluster::with_observation();
    let messages = cluster.observation();
    let stranger = [(0, 1, b"hello".to_vec())];
    cluster.put("noisy", &[&messages[..7], &stranger, &messages[4..]].concat());
    cluster.start_imaging("noisy").exits(0).logged("it is not an Arrow IPC stream");
    cluster.assert_image_is_local();
    assert_eq!(["repeats", "unreadable", "lost"].map(|name| cluster.count("image", "uv", name)), [3, 1, 0]);

    cluster.put("expired", &messages[2..]);
    cluster.start_imaging("expired").exits(3).logged("2 batches were left out");

    let hits = cluster.actor("hits", "source", "all", "gives = 'hits'");
    cluster.start("wrong", &[&hits]).exits(1).logged("set `gives = \"visibilities\"`");
}

#[test]
fn the_run_of_a_sender_that_is_stopped_gives_way_to_the_next() {
    let cluster = Cluster::with_observation();
    let imager = cluster.start_imaging("uv");
    let sender = cluster.start_sending("uv", "play_seconds = 1000");
    cluster.wait_for_file("out.fits");
    stop(sender, 0);
    cluster.start_sending("uv", "").exits(0);
    imager.exits(0).logged("a run has no end");
    cluster.assert_image_is_local();
    assert!(!cluster.dir.path("out.1.fits").exists());
}

#[test]
fn a_graph_waits_for_the_run_that_it_sends_and_keeps_the_image_of_an_earlier_one() {
    let cluster = Cluster::with_observation();
    cluster.start_sending("uv", "channels = '3'").exits(0);
    let graph = [
        "actors.file = { engine = 'uvfits-source', file = 'data', play_seconds = 3 }",
        &cluster.actor("out", "sink", "uv", "inputs = 'file'"),
        &cluster.actor("uv", "source", "uv", "stop_at_end = true"),
        &format!("actors.imager = {{ engine = 'imager', inputs = 'uv', {GEOMETRY} }}"),
        "actors.fits = { engine = 'image-file', inputs = 'imager', path = 'out.fits' }",
    ];
    cluster.start("both", &graph).exits(0).logged("the run before is now out.1.fits");
    cluster.assert_image_is_local();
    cluster.dir.run("readout image data --size 400 --cell 1arcsec --channels 3 -o local.fits");
    cluster.dir.run("mv out.1.fits out.fits");
    cluster.assert_image_is_local();
}

#[test]
fn images_are_summed_only_if_they_have_each_partition_of_one_run_once() {
    let cluster = Cluster::with_observation();
    for topic in ["uv", "other"] {
        cluster.start_sending(topic, "").exits(0);
    }
    let parts = [("a", "uv", "0, 1"), ("b", "uv", "1, 2, 3"), ("c", "uv", "2"), ("d", "other", "2, 3")];
    for (name, topic, partitions) in parts {
        let more = format!("partitions = [{partitions}], group = '{name}', stop_at_end = true");
        let imager = "actors.imager = { engine = 'imager', inputs = 'uv', size = 16, cell = '1arcsec' }";
        let sink = cluster.actor("out", "sink", name, "inputs = 'imager'");
        cluster.start(name, &[&cluster.actor("uv", "source", topic, &more), imager, &sink]).exits(0);
    }
    let sum = |other: &str| {
        let [one, two] = [("one", "a"), ("two", other)].map(|(name, topic)| {
            let more = format!("gives = 'images', group = '{name}-{other}', stop_at_end = true");
            cluster.actor(name, "source", topic, &more)
        });
        let file = "actors.file = { engine = 'image-file', inputs = ['one', 'two'], path = 'out.fits' }";
        cluster.start("sum", &[&one, &two, file])
    };
    sum("b").exits(1).logged("the groups a and b both image partition 1");
    sum("d").exits(1).logged("parts of different runs");
    let ended = sum("c").exits(0);
    ended.logged("only the partitions [0, 1, 2] of 4");
    assert!(!ended.err.contains("2 runs"), "{}", ended.err);
}

#[test]
fn two_senders_at_once_are_named() {
    let cluster = Cluster::with_observation();
    let one = cluster.observation();
    cluster.start_sending("other", "channels = '3'").exits(0);
    cluster.put("uv", &[&one[..4], &cluster.messages("other")[..4], &one[4..]].concat());
    cluster.start_imaging("uv").exits(3).logged("while another sender used the topic");
    cluster.assert_image_is_local();
}

#[test]
fn a_file_waits_for_a_broker_that_is_away_and_a_stop_does_not() {
    let cluster = Cluster::with_observation();
    cluster.mock.broker_down(1).unwrap();
    let mut processes = [cluster.start_sending("uv", ""), cluster.start_imaging("uv")];
    for process in &mut processes {
        process.wait_for("is waiting for the topic uv");
    }
    cluster.mock.broker_up(1).unwrap();
    for process in processes {
        process.exits(0);
    }
    cluster.assert_image_is_local();
    assert!(cluster.count("send", "out", "outages") > 0 && cluster.count("image", "uv", "outages") > 0);

    cluster.mock.broker_down(1).unwrap();
    let mut sender = cluster.start_sending("uv", "");
    sender.wait_for("is waiting for the topic uv");
    stop(sender, 1);
}

#[test]
fn live_data_is_shed_for_a_broker_that_is_away_and_is_still_recorded() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    cluster.mock.broker_down(1).unwrap();
    dir.write_live_graph(&[&cluster.actor("out", "sink", "hits", "inputs = 'hits'")]);
    let (mut readout, url) = dir.start_graph("readout");
    let simulator = dir.start(&format!("hw-sim --to {url} --links 2 --hits 1 {UNTIL_STOPPED} {TRUTH}"));
    readout.wait_for("is waiting for the topic hits");
    eventually("hits are shed", || dir.status()["actors"]["out"]["missed"]["hits"].as_u64() > Some(0));
    cluster.mock.broker_up(1).unwrap();
    eventually("messages are stored", || {
        dir.status()["actors"]["out"]["kafka"]["messages"].as_u64() > Some(0)
    });
    stop(simulator, 0);
    readout.wait_for("run 1 closed");
    stop(readout, 0);
    assert_eq!(dir.json("summary.json")["recorded"]["frames"], dir.json("truth.json")["frames"]["expected"]);
}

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
fn send_hits_and_events(cluster: &Cluster) {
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
    let lines =
        || std::fs::read_to_string(dir.path("later-event-table.csv")).unwrap_or_default().lines().count();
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
    eventually("some events have come", || {
        std::fs::read_to_string(dir.path("later-event-table.csv")).is_ok_and(|text| text.lines().count() > 1)
    });
    stop(job, 0).logged("stopped before the end");
    cluster.put("later", &messages[4..]);
    start().exits(0);
    assert_eq!(ids("later-event-table.csv"), ids("local-event-table.csv"));

    let mut job = start();
    job.wait_for("give a new `group`");
    stop(job, 3).logged("is left as it was");
    assert_eq!(ids("later-event-table.csv"), ids("local-event-table.csv"));
}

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

#[test]
#[ignore = "needs the samples"]
fn the_askap_example_gives_the_local_image_of_a_measurement_set() {
    let cluster = Cluster::new();
    let dir = &cluster.dir;
    let samples = std::env::var("READOUT_SAMPLES").unwrap();
    let set = "day2_TDEM0003_10s_norx_1src_1spw.ms";
    dir.run(&format!("tar -xf {samples}/ms/{set}.tar.gz"));
    std::os::unix::fs::symlink(set, dir.path("observation.ms")).unwrap();
    let graph =
        include_str!("../../configs/askap.toml").replace("127.0.0.1:9092", &cluster.mock.bootstrap_servers());
    dir.write(
        "graph.toml",
        graph.replace(":8080", ":0").replace("size = 2048", "size = 400").replace("image.fits", "out.fits"),
    );
    dir.run("readout run graph.toml");
    dir.run("readout image observation.ms --size 400 -o local.fits");
    cluster.assert_image_is_local();
}
