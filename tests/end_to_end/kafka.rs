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
        self.dir.start(&format!("readout run {name}.toml --summary {name}.json --socket {name}.sock"))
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

    /// Whether a group has stored a place at the end of the topic.
    fn is_taken(&self, topic: &str, group: &str) -> bool {
        let consumer: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, PARTITIONS - 1);
        // The place is after the first of a run's ends, of which each partition has one.
        let stored = consumer.committed_offsets(list, TIMEOUT).unwrap();
        let left = stored.elements().into_iter().map(|entry| {
            let end = consumer.fetch_watermarks(topic, entry.partition(), TIMEOUT).unwrap().1;
            end - entry.offset().to_raw().unwrap().max(0)
        });
        left.sum::<i64>() < PARTITIONS.into()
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
        assert!(!self.is_partial("out.fits"));
    }

    fn is_partial(&self, image: &str) -> bool {
        self.dir.read(image).chunks(80).any(|card| card.starts_with(b"PARTIAL ="))
    }

    fn image_partitions(&self, name: &str, partitions: &str) {
        self.start_imaging_partitions(name, partitions).exits(0);
    }

    /// Images some partitions of the topic `uv` into the topic `name`.
    fn start_imaging_partitions(&self, name: &str, partitions: &str) -> Process {
        let more = format!("partitions = {partitions}, group = '{name}', stop_at_end = true");
        let imager = format!("actors.imager = {{ engine = 'imager', inputs = 'uv', {GEOMETRY} }}");
        let sink = self.actor("out", "sink", name, "inputs = 'imager'");
        self.start(name, &[&self.actor("uv", "source", "uv", &more), &imager, &sink])
    }

    /// Sums the images of the topics `a` and `b`.
    fn start_summing(&self, is_job: bool) -> Process {
        let more = format!("gives = 'images', stop_at_end = {is_job}");
        let [a, b] = ["a", "b"].map(|name| self.actor(name, "source", name, &more));
        let file = "actors.file = { engine = 'image-file', inputs = ['a', 'b'], path = 'out.fits' }";
        self.start("sum", &[&a, &b, file])
    }

    /// The counters of a running graph.
    fn actors(&self, graph: &str) -> Value {
        let status = self.dir.run(&format!("readout ctl --socket {graph}.sock status --json")).out;
        serde_json::from_str::<Value>(&status).unwrap()["actors"].take()
    }

    fn count_lines(&self, name: &str) -> usize {
        std::fs::read_to_string(self.dir.path(name)).unwrap_or_default().lines().count()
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
    let sum = cluster.start_summing(true);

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
    cluster.assert_image_is_local();
    assert!(cluster.is_partial("out.partial.fits"));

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
    assert!(!cluster.dir.path("out.1.fits").exists() && cluster.is_partial("out.partial.fits"));
}

#[test]
fn a_service_does_not_number_the_picture_of_half_a_run() {
    let cluster = Cluster::with_observation();
    let messages = cluster.observation();
    let graph = [
        &cluster.actor("uv", "source", "uv", ""),
        "actors.imager = { engine = 'imager', inputs = 'uv', size = 16, cell = '1arcsec' }",
        "actors.file = { engine = 'image-file', inputs = 'imager', path = 'out.png' }",
    ];
    cluster.put("uv", &messages[..9]);
    let killed = cluster.start("image", &graph);
    cluster.wait_for_file("out.png");
    drop(killed);
    cluster.start("image", &graph).wait_for("the run before is now out.partial.png");
}

#[test]
fn a_service_that_sums_two_topics_keeps_the_image_of_every_run() {
    let cluster = Cluster::with_observation();
    let dir = &cluster.dir;
    let send = |more: &str| {
        cluster.start_sending("uv", more).exits(0);
        cluster.image_partitions("a", "[0, 3]");
        cluster.image_partitions("b", "[1, 2]");
    };
    for more in [&["", "channels = '3'"][..], &["channels = '4'"]] {
        let mut sum = cluster.start_summing(false);
        for more in more {
            send(more);
            sum.wait_for("wrote out.fits");
        }
        eventually("the place is stored", || {
            ["a", "b"].into_iter().all(|topic| cluster.is_taken(topic, &format!("readout-{topic}")))
        });
        stop(sum, 0);
    }
    for (name, more) in [("out.fits", "--channels 4"), ("out.2.fits", "--channels 3"), ("out.1.fits", "")] {
        dir.run(&format!("readout image data --size 400 --cell 1arcsec {more} -o local.fits"));
        std::fs::rename(dir.path(name), dir.path("out.fits")).unwrap();
        cluster.assert_image_is_local();
    }
}

#[test]
fn a_sum_waits_for_an_imager_that_is_a_run_behind() {
    let cluster = Cluster::with_observation();
    cluster.start_sending("uv", "channels = '3'").exits(0);
    cluster.image_partitions("a", "[0, 3]");
    cluster.start_sending("uv", "").exits(0);
    cluster.image_partitions("b", "[1, 2]");
    let [sent_a, sent_b] = ["a", "b"].map(|topic| cluster.messages(topic));
    let more = "gives = 'images', stop_at_end = true";
    let [a, b] = ["a", "b"].map(|name| cluster.actor(name, "source", &format!("late-{name}"), more));
    let file = "actors.file = { engine = 'image-file', inputs = ['a', 'b'], path = 'out.fits' }";
    let mut sum = cluster.start("sum", &[&a, &b, file]);
    cluster.put("late-b", &sent_b);
    sum.wait_for("reads late-b from");
    eventually("both runs have begun", || cluster.actors("sum")["b"]["kafka"]["runs"] == 2);
    cluster.put("late-a", &sent_a);
    sum.wait_for("wrote out.fits");
    cluster.image_partitions("a", "[0, 3]");
    let mut second = cluster.messages("a");
    second.retain(|message| !sent_a.contains(message));
    cluster.put("late-a", &second);
    sum.exits(0);
    cluster.assert_image_is_local();
}

#[test]
fn a_sum_that_ends_while_it_waits_for_an_imager_takes_the_run_again() {
    for (is_job, is_killed) in [(true, false), (false, false), (false, true)] {
        let cluster = Cluster::with_observation();
        let dir = &cluster.dir;
        dir.run("cp local.fits out.fits");
        cluster.start_sending("uv", "").exits(0);
        cluster.image_partitions("a", "[0, 3]");
        let mut sum = cluster.start_summing(is_job);
        sum.wait_for("reads a from");
        let sent = cluster.messages("a").len() as u64;
        eventually("the first topic is read", || cluster.actors("sum")["a"]["kafka"]["messages"] == sent);
        if is_killed {
            drop(sum);
        } else {
            let ended = stop(sum, if is_job { 3 } else { 0 });
            ended.logged("only the partitions [0, 3] of 4").logged("stopped before the end");
            assert_eq!(cluster.count("sum", "a", "abandoned"), 1);
            let [earlier, half] =
                if is_job { ["out.fits", "out.partial.fits"] } else { ["out.1.fits", "out.fits"] };
            assert!(dir.read(earlier) == dir.read("local.fits") && cluster.is_partial(half));
        }
        cluster.image_partitions("b", "[1, 2]");
        cluster.start_summing(true).exits(0);
        cluster.assert_image_is_local();
    }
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
    cluster.start_sending("other-stokes", "stokes = 'RR'").exits(0);
    let parts = [
        ("a", "uv", "0, 1"),
        ("b", "uv", "1, 2, 3"),
        ("c", "uv", "2"),
        ("d", "other", "2, 3"),
        ("e", "other-stokes", "2, 3"),
    ];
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
    for other in ["d", "e"] {
        sum(other).exits(1).logged("parts of different runs");
    }
    for _ in 0..2 {
        let ended = sum("c").exits(3);
        ended.logged("only the partitions [0, 1, 2] of 4");
        assert!(!ended.err.contains("2 runs"), "{}", ended.err);
    }
}

#[test]
fn a_sum_is_whole_though_a_run_is_too_short_to_reach_an_imager() {
    let cluster = Cluster::with_observation();
    cluster.start_sending("uv", "channels = '3'").exits(0);
    assert!(cluster.messages("uv").len() <= 3 + PARTITIONS as usize);
    cluster.image_partitions("a", "[0, 1, 2]");
    cluster.image_partitions("b", "[3]");
    cluster.start_summing(true).exits(0);
    cluster.dir.run("readout image data --size 400 --cell 1arcsec --channels 3 -o local.fits");
    cluster.assert_image_is_local();
}

#[test]
fn a_sum_is_partial_if_an_imager_has_lost_batches_and_replaces_no_earlier_image() {
    // Partition 3 loses one batch, and then all of them.
    for loses_all in [false, true] {
        let cluster = Cluster::with_observation();
        cluster.dir.run("cp local.fits out.fits");
        let mut messages = cluster.observation();
        let end = messages.iter().rfind(|message| message.1 == 3).unwrap().0;
        messages.retain(|&(at, partition, _)| partition != 3 || at >= if loses_all { end } else { 1 });
        cluster.put("uv", &messages);
        cluster.image_partitions("a", "[0, 1, 2]");
        cluster.start_imaging_partitions("b", "[3]").exits(3);
        cluster.start_summing(true).exits(0).logged("out.fits is left as it was");
        cluster.assert_image_is_local();
        assert!(cluster.is_partial("out.partial.fits"));
    }
}

#[test]
fn a_job_that_takes_its_runs_again_keeps_each_image_once() {
    let cluster = Cluster::with_observation();
    let long = cluster.observation();
    cluster.start_sending("all", "channels = '3'").exits(0);
    cluster.start_sending("all", "").exits(0);
    let messages = cluster.messages("all");
    let (early, late) = messages.split_at(messages.len() - long.len() / 2);
    cluster.dir.run("cp local.fits out.fits");
    let mut killed = cluster.start_imaging("uv");
    killed.wait_for("is waiting for the topic uv");
    assert!(!cluster.dir.path("out.partial.fits").exists());
    cluster.put("uv", early);
    killed.wait_for("the run before is now out.2.fits");
    drop(killed);
    cluster.put("uv", late);
    cluster.start_imaging("uv").exits(0).logged("now out.1.fits").logged("now out.2.fits");
    cluster.assert_image_is_local();
    assert!(!cluster.dir.path("out.3.fits").exists());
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
