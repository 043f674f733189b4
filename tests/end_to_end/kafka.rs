//! `kafka-sink` and `kafka-source`, against librdkafka's mock cluster. To stop or spoil a run at a known
//! place, a test copies some of its messages to another topic.

mod broker_outages;
mod hits_and_events;
mod other_readers;
mod summed_images;
mod visibilities;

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
        assert!(!self.dir.is_partial("out.fits"));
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
